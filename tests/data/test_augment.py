import math

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as F

from kernbench.data.augment import DeviceImages, batch_sizes, channel_statistics
from kernbench.data.images import Split


def images(count, height, width, channels, augment):
    pixels = np.random.default_rng(0).integers(1, 256, (count, height, width, channels), dtype=np.uint8)
    return pixels, DeviceImages(
        Split(pixels, np.arange(count)), channel_statistics(pixels), torch.device("cpu"), augment
    )


@pytest.mark.parametrize("size", [(32, 32, 3), (9, 14, 1)])
@pytest.mark.parametrize("augment", [[], ["crop"], ["flip"], ["rotate"], ["crop", "flip", "rotate"]], ids=str)
def test_against_torchvision(size, augment):
    pixels, data = images(60, *size, augment)
    (batch,) = data.epoch(60, torch.Generator().manual_seed(0))
    x, labels = data.take(batch)
    mean, deviation = (pixels / 255).mean((0, 1, 2)).tolist(), (pixels / 255).std((0, 1, 2)).tolist()
    expected = []
    for index, (down, right, flip, angle) in zip(labels, batch.draws.tolist(), strict=True):
        image = F.crop(
            F.pad(torch.from_numpy(pixels[index]).permute(2, 0, 1), 4), 4 + int(down), 4 + int(right), *size[:2]
        )
        image = F.rotate(F.horizontal_flip(image) if flip < 0 else image, math.degrees(angle))
        expected.append(F.normalize(image / 255, mean, deviation))
    differing = ((x - torch.stack(expected)).abs() > 1e-5).any(1).sum()
    assert differing <= 2 * ("rotate" in augment)  # a source exactly between two pixels may round either way
    assert x.permute(0, 2, 3, 1).is_contiguous()


def test_each_image_has_its_own_draw_over_the_whole_range():
    _, data = images(4000, 2, 2, 1, ["crop", "flip", "rotate"])
    (batch,) = data.epoch(4000, torch.Generator().manual_seed(0))
    down, right, flip, angle = batch.draws.T
    assert sorted(batch.indices.tolist()) == list(range(4000))
    assert len(set(zip(down.tolist(), right.tolist(), strict=True))) == 81 and down.abs().max() == 4
    assert abs(flip.mean()) < 0.05
    assert (angle.min().rad2deg().item(), angle.max().rad2deg().item()) == pytest.approx((-15, 15), abs=0.1)


@pytest.mark.parametrize(("count", "sizes"), [(10, [4, 4, 2]), (9, [4, 5]), (8, [4, 4]), (3, [3]), (1, [1])])
def test_every_image_is_trained_on(count, sizes):
    assert batch_sizes(count, 4) == sizes


@pytest.mark.parametrize(("count", "last"), [(900, 68), (911, 79), (912, 16), (897, 65), (10, 10)])
def test_a_remainder_under_a_quarter_of_a_batch_joins_the_last_one(count, last):
    sizes = batch_sizes(count, 64)
    assert (sum(sizes), sizes[-1], set(sizes[:-1]) - {64}) == (count, last, set())
