import pytest
import torch

from kernbench.data import augment, images, shares
from kernbench.hardware.team import Team
from kernbench.training import draws
from tests.helpers import arrays


@pytest.mark.parametrize("mixes", [[], ["mixup", "cutmix"]])
@pytest.mark.parametrize(("count", "batch_size", "size"), [(48, 16, 2), (47, 11, 3), (21, 8, 4), (3, 20, 5)])
def test_the_shares_make_up_the_batches_of_one_process(count, batch_size, size, mixes):
    split = images.from_arrays(**arrays(count, classes=3)).train
    statistics = augment.channel_statistics(split.images)

    def epoch(team):
        source = augment.DeviceImages(split, statistics, torch.device("cpu"), ["crop", "flip", *mixes], 3, team)
        batches = source.epoch(batch_size, torch.Generator().manual_seed(0))
        return [(*source.take(batch), source.weights(batch)) for batch in batches]

    for (x, y, _), *parts in zip(epoch(Team()), *(epoch(Team(rank, size)) for rank in range(size)), strict=True):
        (length,) = {len(tensor) for part in parts for tensor in part}
        assert length >= 2
        xs, ys, weights = map(torch.cat, zip(*parts, strict=True))
        counted = weights > 0
        torch.testing.assert_close((xs[counted], ys[counted]), (x, y))
        assert weights[counted].tolist() == pytest.approx([1 / len(x)] * len(x))


@pytest.mark.parametrize("size", [2, 3, 7])
def test_each_test_image_is_in_one_share(size):
    split = images.from_arrays(**arrays(test=5)).test
    parts = [shares.of_split(split, Team(rank, size)) for rank in range(size)]
    assert [image.tolist() for part in parts for image in part.images[:]] == split.images.tolist()
    assert [label for part in parts for label in part.labels] == split.labels.tolist()


def test_ranks_drop_other_units_in_every_step_and_otherwise_draw_alike():
    inside, outside = set(), set()
    for rank in range(3):
        torch.manual_seed(0)
        for _ in range(2):
            with draws.of_rank(rank, torch.device("cpu")):
                inside.add(torch.rand(1 + rank)[0].item())
        outside.add(torch.rand(()).item())
    assert (len(inside), len(outside)) == (6, 1)
