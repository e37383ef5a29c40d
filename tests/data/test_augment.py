import hashlib
import math

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from kernbench.data import transforms
from kernbench.data.augment import DeviceImages, batch_sizes, channel_statistics
from kernbench.data.images import Split
from kernbench.data.rows import pick

ALL = ["crop", "flip", "rotate", "resized-crop", "cutout", "mixup", "cutmix"]


def images(count, height, width, channels, augment):
    pixels = np.random.default_rng(0).integers(1, 256, (count, height, width, channels), dtype=np.uint8)
    return pixels, DeviceImages(
        Split(pixels, np.arange(count)), channel_statistics(pixels), torch.device("cpu"), augment, count
    )


@pytest.mark.parametrize("size", [(32, 32, 3), (9, 14, 1)])
@pytest.mark.parametrize("augment", [[], ["crop"], ["flip"], ["rotate"], ALL[:2], ALL[:3]], ids=str)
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


def test_the_draws_of_stored_runs_stay_as_they_were():
    (_, data), generator = images(30, 9, 14, 3, ALL[:3]), torch.Generator().manual_seed(0)
    batches = [batch for _ in range(2) for batch in data.epoch(8, generator)]
    drawn = [(batch.indices.tolist(), (batch.draws * 100).round().long().tolist()) for batch in batches]
    assert hashlib.sha256(repr(drawn).encode()).hexdigest()[:16] == "2d225e8cdb7dc023"


def epoch(data, batch_size):
    return data.epoch(batch_size, torch.Generator().manual_seed(0))


def drawn(part, augment, count=3000, batch_size=2, size=(32, 32)):
    _, data = images(count, *size, 1, augment)
    return torch.cat([batch.draws[:, data.columns[part]] for batch in epoch(data, batch_size)])


def assert_alike(ours, theirs):
    for one, other in zip(ours.T, torch.tensor(theirs).T, strict=True):
        assert ks_2samp(one, other).pvalue > 1e-3


@pytest.mark.parametrize("size", [(32, 32, 3), (9, 14, 1), (1, 1, 2)])
@pytest.mark.parametrize("before", [[], ["flip"], ALL[:2], ALL[:3]], ids=str)
@pytest.mark.parametrize("route", ["the CPU's", "a GPU's"])
def test_a_resized_crop_is_torchvisions(size, before, route, monkeypatch):
    if route == "a GPU's":
        monkeypatch.setattr(transforms, "_sampled_on_cpu", transforms.sampled)
    (_, data), (_, uncropped) = images(40, *size, [*before, "resized-crop"]), images(40, *size, before)
    (batch,) = epoch(data, 40)
    plain, boxes = uncropped.take(epoch(uncropped, 40)[0])[0], batch.draws[:, 4:].long().tolist()
    expected = [F.resized_crop(image, *box, size[:2]) for image, box in zip(plain, boxes, strict=True)]
    torch.testing.assert_close(data.take(batch)[0], torch.stack(expected), atol=2e-5, rtol=0)


def test_resized_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    transform = v2.RandomResizedCrop(32, scale=(0.35, 1))
    theirs = [list(transform.make_params([torch.empty(1, 32, 32)]).values()) for _ in range(3000)]
    assert_alike(drawn("resized-crop", ["resized-crop"]), theirs)


def test_cutout_zeroes_a_box_of_half_the_sides_around_any_pixel():
    _, data = images(1500, 8, 12, 3, ["cutout"])
    (batch,) = epoch(data, 1500)
    x, plain = data.take(batch)[0], data.normalised(data.images[batch.indices])
    masks = torch.ones(8, 12, 8, 12)
    for row, column in np.ndindex(8, 12):
        masks[row, column, max(row - 2, 0) : row + 2, max(column - 3, 0) : column + 3] = 0
    kept = (x != 0).any(1).float()
    assert torch.equal(kept.unique(dim=0), masks.flatten(0, 1).unique(dim=0))
    assert torch.equal(x, plain * kept[:, None])


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_mixing_is_torchvisions(name):
    _, data = images(60, 9, 14, 3, [name])
    for batch in epoch(data, 6):
        top, left, height, width, weight = batch.draws[0, 4:].tolist()
        box = [int(edge) for edge in (left, top, left + width, top + height)]
        transform = (v2.MixUp if name == "mixup" else v2.CutMix)(num_classes=60)
        given = {"lam": weight, "box": box, "lam_adjusted": 1 - height * width / (9 * 14)}
        transform.make_params = lambda _, given=given: given
        expected = transform(data.normalised(data.images[batch.indices]), batch.indices)
        torch.testing.assert_close(data.take(batch), expected)


def test_mixes_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    like = [torch.empty(1, 1, 20, 32)]
    weights = [[v2.MixUp().make_params(like)["lam"]] for _ in range(1500)]
    assert_alike(drawn("mix", ["mixup"])[::2, 4:], weights)
    boxes = [v2.CutMix().make_params(like)["box"] for _ in range(1500)]
    theirs = [[top, left, bottom - top, right - left] for left, top, right, bottom in boxes]
    assert_alike(drawn("mix", ["cutmix"], size=(20, 32))[::2, :4], theirs)


def test_with_both_a_batch_gets_mixup_or_cutmix():
    mixup, cutmix, both = (drawn("mix", names, batch_size=3) for names in (["mixup"], ["cutmix"], ALL))
    is_mixup, is_cutmix = ((both == alone).view(1000, -1).all(1) for alone in (mixup, cutmix))
    assert (is_mixup ^ is_cutmix).all() and 450 < is_mixup.sum() < 550


@pytest.mark.parametrize(("part", "alone"), [("moves", ALL[:3]), ("resized-crop", ALL[3:4]), ("cutout", ALL[4:5])])
def test_draws_do_not_depend_on_the_other_augmentations(part, alone):
    assert torch.equal(drawn(part, alone, 50), drawn(part, ALL, 50))


def test_mixing_needs_the_number_of_classes():
    pixels, _ = images(4, 2, 2, 1, [])
    with pytest.raises(ValueError, match="number of classes"):
        DeviceImages(Split(pixels, np.arange(4)), channel_statistics(pixels), torch.device("cpu"), ["cutmix"])


@pytest.mark.parametrize("augment", [ALL, ALL[:2] + ALL[3:], ALL[1:2] + ALL[3:]], ids=["all", "upright", "unshifted"])
def test_a_batch_is_one_graph_that_reads_no_value(augment):
    pixels, _ = images(30, 9, 14, 3, [])
    rows, statistics = np.arange(1, 30, 2), channel_statistics(pixels)
    picked, copied, absent = (
        DeviceImages(Split(source, rows), statistics, torch.device(device), augment, 30)
        for source, device in ((pick(pixels, rows), "cpu"), (pixels[rows], "cpu"), (pick(pixels, rows), "meta"))
    )
    batch = epoch(picked, 5)[0]
    x, y = copied.take(batch)
    assert all(map(torch.equal, picked.take(batch), (x, y))) and x.permute(0, 2, 3, 1).is_contiguous()
    torch.testing.assert_close(torch.compile(picked.take, fullgraph=True, backend="aot_eager")(batch), (x, y))
    assert [each.shape for each in absent.take(epoch(absent, 5)[0])] == [x.shape, y.shape]


def test_statistics_are_exact_in_any_number_of_chunks(monkeypatch):
    pixels, _ = images(30, 9, 14, 3, [])
    whole = channel_statistics(pixels[::2])
    monkeypatch.setattr("kernbench.data.rows._CHUNK_BYTES", 1000)
    assert all(map(torch.equal, channel_statistics(pick(pixels, np.arange(0, 30, 2))), whole))
