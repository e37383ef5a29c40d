import io
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.transforms.v2 import functional as F

from kernbench.data import datasets, photos
from kernbench.data.augment import DeviceImages, channel_statistics
from kernbench.data.store import StoredRows
from kernbench.data.summary import summary
from kernbench.errors import InputError
from tests.data.test_folders import DEEP, SPLIT, under, write
from tests.helpers import arrays


def picture(width=96, height=64, seed=0):
    """Smooth, so that JPEG keeps it, and unlike itself when turned or mirrored."""
    coarse = np.random.RandomState(seed).randint(256, size=(4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


@pytest.fixture
def folder(tmp_path):
    for number, place in enumerate(under("train", "test", names="a b")):
        (tmp_path / "photos" / place).mkdir(parents=True)
        for i in range(3):
            picture(40 + 30 * i, 90 - 20 * number, 3 * number + i).save(tmp_path / "photos" / place / f"{i}.jpg")
    return tmp_path / "photos"


def read(source, size=16, **more):
    return datasets.load(str(source), source.parent / "cache", image_size=size, **more)


def stores(source):
    return sorted(path.name for path in source.parent.glob("cache/decoded/*/*") if path.is_dir())


def first(folder, image, ending, **options):
    """What becomes of this image, as the first of the training set."""
    image.save(folder / f"train/a/-{ending}", **options)
    return read(folder).train.images[0].astype(int)


def expected(image, size=16):
    return np.asarray(F.center_crop(F.resize(image.convert("RGB"), size), size))


def forbid_decoding(monkeypatch):
    monkeypatch.setattr(photos, "_decode", lambda *_: pytest.fail("decoded again"))


@pytest.mark.parametrize("size", [(96, 64), (64, 128), (8, 12), (16, 16)])
def test_the_shorter_side_is_resized_and_the_centre_kept(folder, size):
    noise = Image.fromarray(np.random.RandomState(0).randint(256, size=(*size, 3), dtype=np.uint8))
    assert np.abs(first(folder, noise, ".png") - expected(noise)).max() <= 1


KINDS = {
    "JPEG": ("RGB", ".jpg", {}),
    "progressive": ("RGB", ".jpg", {"progressive": True}),
    "CMYK": ("CMYK", ".jpg", {}),
    "grey among colour": ("L", ".jpg", {}),
    "alpha": ("RGBA", ".png", {}),
    "grey with alpha": ("LA", ".png", {}),
    "palette": ("P", ".png", {"transparency": bytes([255, 9])}),
    "one bit": ("1", ".tiff", {}),
    "WebP": ("RGB", ".webp", {"quality": 95}),
    "damaged tags": ("RGB", ".jpg", {"exif": b"Exif\0\0II*\0\x08\0\0\0\xff\xffnonsense"}),
    "no tags at all": ("RGB", ".png", {"exif": b"Exif\0\0nonsense"}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_photos_as_people_have_them(folder, kind):
    mode, ending, options = KINDS[kind]
    image = picture(303, 202).convert(mode)
    assert np.abs(first(folder, image, ending, **options) - expected(image)).mean() < 2.5


def test_16_bits_among_8(folder):
    grey = picture().convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert np.abs(first(folder, deep, ".png") - expected(grey)).max() <= 1


@pytest.mark.parametrize("depth", DEEP)
def test_deep_pixels_share_the_scale_that_they_have_without_a_store(tmp_path, depth):
    ending, convert = DEEP[depth]
    root = write(tmp_path / "deep", under("train", "test"), ending, convert)
    stored, plain = read(root, 6), read(root, None)
    assert np.array_equal(stored.train.images, plain.train.images[:, :, 1:7]) and stored.notes == plain.notes


@pytest.mark.parametrize("ending", [".jpg", ".png", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(folder, ending, orientation):
    image = picture()
    image.getexif()[ExifTags.Base.Orientation] = orientation
    got = first(folder, image, ending, exif=image.getexif())
    assert np.abs(got - expected(ImageOps.exif_transpose(image))).mean() < 4


def test_a_jpeg_beyond_the_limits_is_decoded_small(folder, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    monkeypatch.setattr("kernbench.data.squares._MOST_PIXELS", 10_000)
    assert np.abs(first(folder, picture(600, 400), ".jpg") - expected(picture(600, 400))).mean() < 2
    with pytest.raises(InputError, match=r"-\.png is 600x400, which is too large"):
        first(folder, picture(600, 400), ".png")
    assert Image.MAX_IMAGE_PIXELS == 10_000


@pytest.mark.parametrize("places", [*SPLIT.values(), ["a", "b", "c"]], ids=[*SPLIT, "classes alone"])
def test_every_layout_is_read_as_without_a_store(tmp_path, places):
    root = write(tmp_path / "data", places, convert=lambda image: image[:, :6])
    stored, plain = read(root, 6), read(root, None)
    assert all(map(np.array_equal, (*stored.train, *stored.test), (*plain.train, *plain.test)))
    assert (stored.class_names, stored.notes) == (plain.class_names, plain.notes)


def test_mixed_sizes_are_refused_with_the_remedy(folder):
    with pytest.raises(InputError, match=r"1\.jpg is 70x90 but .*0\.jpg is 40x90.*`image_size: 128`"):
        read(folder, None)


def test_all_damaged_files_are_named_and_nothing_is_kept(folder):
    whole = io.BytesIO()
    picture(600, 400).save(whole, "JPEG")
    (folder / "train/b/cut.jpg").write_bytes(whole.getvalue()[:3000])
    (folder / "test/a/page.jpg").write_text("<html>Not found</html>")
    (folder / "test/b/empty.png").touch()
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read.*truncated.* 2 more .*page\.jpg, .*empty\.png"):
        read(folder)
    assert not stores(folder)


def test_a_store_is_reused_and_knows_its_leaks(folder, monkeypatch):
    shutil.copy(folder / "train/a/0.jpg", folder / "test/b/copy.jpg")
    shutil.copy(folder / "train/a/0.jpg", folder / "train/a/3.jpg")
    before = read(folder)
    (folder / "suite.yaml").write_text("dataset: .")
    forbid_decoding(monkeypatch)
    data = read(folder)
    assert data.digest == before.digest and not data.train.images.source.flags.writeable
    assert "1 of the 7 test images are also" in summary(data, "test")[-1] and "suite.yaml" in data.notes[-1]
    parts = [data.held_out(0.5), *(data.with_train_fraction(0.3, seed).with_label_noise(1, 0) for seed in range(6))]
    for part in parts:
        trained_on = {image.tobytes() for image in part.train.images}
        assert part.leaked == sum(image.tobytes() in trained_on for image in part.test.images)


@pytest.mark.parametrize("size", [15, 16, 256])  # the last count that fits a byte, and the first that need 2 and 4
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_statistics_and_warnings_are_those_of_the_pixels_but_read_none(folder, monkeypatch, size, mode):
    for number, path in enumerate(sorted(folder.rglob("*.jpg"))):
        path.unlink()
        picture(seed=number).point(lambda level: level >> 4).convert(mode).save(path.with_suffix(".png"))
    Image.new(mode, (9, 9)).save(folder / "train/a/black.png")
    whole = read(folder, size)
    parts = [whole, whole.held_out(0.3), whole.held_out(0.3).with_train_fraction(0.5, 1)]
    plain = [replace(part, train=in_memory(part.train), test=in_memory(part.test)) for part in parts]
    monkeypatch.setattr(StoredRows, "__getitem__", lambda *_: pytest.fail("read pixels"))
    for part, same in zip(parts, plain, strict=True):
        mean, deviation = channel_statistics(part.train.images)
        assert all(map(torch.equal, (mean, deviation), channel_statistics(same.train.images)))
        pixels = torch.from_numpy(same.train.images).flatten(0, 2).double()
        torch.testing.assert_close((mean, deviation), (pixels.mean(0).float(), pixels.std(0, correction=0).float()))
        assert summary(part, "test") == summary(same, "test")
        assert f"reach only {int(pixels.max())} of" in summary(part, "test")[-1]


def in_memory(split):
    return split._replace(images=split.images[:])


def test_a_store_without_histograms_is_written_again_with_the_same_digest(folder):
    before = read(folder)
    next(folder.parent.glob("cache/decoded/*/*/levels.npy")).unlink()
    after = planned(folder, before.digest)
    assert after.digest == before.digest and np.array_equal(after.train.images, before.train.images)
    assert all(map(torch.equal, channel_statistics(after.train.images), channel_statistics(before.train.images[:])))


def planned(source, digest):
    return datasets.load_planned(str(source), source.parent / "cache", (), 16, digest)


def test_a_run_finds_its_planned_images_without_the_folder(folder):
    before = read(folder)
    folder.rename(folder.with_name("away"))
    after = planned(folder, before.digest)
    assert all(map(np.array_equal, (*after.train, *after.test), (*before.train, *before.test)))
    assert (after.digest, after.class_names, after.classes) == (before.digest, ("a", "b"), 2)


def test_a_run_never_gets_the_labels_that_a_store_was_written_with_if_they_have_changed(folder):
    (folder / "val/images").mkdir(parents=True)
    for number in range(3):
        (folder / f"test/a/{number}.jpg").rename(folder / f"val/images/{number}.jpg")
    shutil.rmtree(folder / "test")
    (folder / "val/labels.txt").write_text("0.jpg a\n1.jpg a\n2.jpg b\n")
    before = read(folder), stores(folder)
    (folder / "val/labels.txt").write_text("0.jpg a\n1.jpg b\n2.jpg b\n")
    digest = read(folder).digest
    assert digest != before[0].digest and stores(folder) == before[1]
    assert planned(folder, digest).test.labels.tolist() == [0, 1, 1]


def swap(folder):
    one, other = folder / "train/a/0.jpg", folder / "train/b/0.jpg"
    one.rename(folder / "spare"), other.rename(one), (folder / "spare").rename(other)


def edit_in_secret(folder):
    path = folder / "train/a/0.jpg"
    before = path.stat()
    picture(20, 20).save(path)
    os.truncate(path, before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "edit": lambda folder: picture(seed=99).save(folder / "train/a/0.jpg"),
    "edit that keeps size and date": edit_in_secret,
    "addition": lambda folder: picture(seed=99).save(folder / "test/a/9.jpg"),
    "removal": lambda folder: (folder / "test/a/0.jpg").unlink(),
    "rename": lambda folder: (folder / "train/a/0.jpg").rename(folder / "train/a/9.jpg"),
    "new class for the same order": lambda folder: (folder / "train/a/2.jpg").rename(folder / "train/b/-.jpg"),
    "swap": swap,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_replaces_the_stores(folder, change):
    before, _ = read(folder), read(folder, 8)
    pixels = before.train.images[:]
    assert len(stores(folder)) == 2
    CHANGES[change](folder)
    after, fresh = read(folder), read(shutil.copytree(folder, folder.parent / "elsewhere" / "copy"))
    assert before.digest != after.digest == fresh.digest and len(stores(folder)) == 1
    assert np.array_equal(after.train.images, fresh.train.images) and np.array_equal(before.train.images, pixels)


def test_the_digest_follows_the_size_but_not_the_decoder(folder, monkeypatch):
    before = read(folder)
    assert read(folder, 8).digest != before.digest
    shutil.rmtree(folder.parent / "cache")
    monkeypatch.setattr("kernbench.data.squares.plain", ImageOps.invert)
    after = read(folder)
    assert after.digest == before.digest and not np.array_equal(after.train.images, before.train.images)


@pytest.mark.parametrize("name", ["pixels.npy", "levels.npy", "marks.npy", "facts.json"])
@pytest.mark.parametrize("length", [0, 70, 130])
def test_a_damaged_store_is_written_again(folder, name, length):
    before = read(folder).test.images[:]
    os.truncate(next(folder.parent.glob(f"cache/decoded/*/*/{name}")), length)
    assert np.array_equal(read(folder).test.images, before)


def test_a_killed_pass_leaves_no_worker_and_nothing_that_is_read(folder):
    script = (
        "import os, pathlib; from kernbench.data import datasets, depth, parallel; parallel.FOR_PROCESSES = 1\n"
        "depth.Depths.join = lambda *_: os.kill(os.getpid(), 9)\n"
        f"datasets.load({str(folder)!r}, pathlib.Path({str(folder.parent / 'cache')!r}), image_size=16)"
    )
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)  # waits for workers too
    assert killed.returncode == -signal.SIGKILL
    assert [name.split("-")[0] for name in stores(folder)] == ["partial"]
    assert read(folder).test.images[:].any((1, 2, 3)).all() and [name[-3:] for name in stores(folder)] == ["-16"]


def test_runs_at_once_decode_once(folder, monkeypatch):
    fills, fill = [], photos._fill
    monkeypatch.setattr(photos, "_fill", lambda *given: fills.append(1) or fill(*given))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(read, [folder] * 4))
    assert len(fills) == 1 and len({data.test.images[:].tobytes() for data in loaded}) == 1


def test_processes_give_what_threads_give(folder, monkeypatch):
    before = read(folder)
    shutil.rmtree(folder.parent / "cache")
    monkeypatch.setattr("kernbench.data.parallel.FOR_PROCESSES", 1)
    after = read(folder)
    assert after.digest == before.digest and np.array_equal(after.test.images, before.test.images)


def test_a_store_that_would_not_fit_is_refused_before_decoding(folder, monkeypatch):
    forbid_decoding(monkeypatch)
    usage = shutil.disk_usage(folder)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"take 1\.8 MB, .* has 1\.0 MB free.*--data-dir"):
        read(folder, 224)


def test_the_room_needed_counts_the_histograms_and_train_exits_with_the_size(cli, tiny, monkeypatch):
    """64 images of 3 channels take 49,152 bytes of pixels, and twice that of histograms."""
    usage = shutil.disk_usage(".")._replace(free=147_455)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    command = "train tiny.yaml --dry-run --data-dir cache --set image_size=16"
    assert "its images take 0.1 MB" in cli(command, status=2).err and not stores(tiny)
    usage = usage._replace(free=147_456)
    cli(command)


def test_a_terminal_gets_a_bar(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    read(folder)
    out, err = capsys.readouterr()
    assert "decoding images" in err and not out


def test_nothing_copies_the_pixels(tmp_path, monkeypatch):
    for number in range(200):
        (tmp_path / "many" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture(20, 30, number).save(tmp_path / "many" / "ab"[number % 2] / f"{number}.jpg")
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    tracemalloc.start()
    try:
        data = read(tmp_path / "many", 400).held_out(0.4).with_train_fraction(0.9, 0).with_label_noise(0.1, 0)
        summary(data, "validation")
        statistics = channel_statistics(data.train.images)
        train, test = (DeviceImages(split, statistics, torch.device("cpu")) for split in (data.train, data.test))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * 400 * 400 * 3 / 6 and train.images.source.data_ptr() == data.train.images.source.ctypes.data
    assert np.array_equal(torch.cat(list(test.images.split(10))), data.test.images)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_npz_is_resized_once(tmp_path, monkeypatch, channels):
    given = arrays(size=12)
    for key in ("x_train", "x_test"):
        given[key] = given[key][:, :8, :, [0, 1, 2, 0][:channels]]
    np.savez(tmp_path / "toy.npz", **given)
    before = read(tmp_path / "toy.npz")
    with monkeypatch.context() as patch:
        patch.setattr(datasets, "read_npz", lambda *_: pytest.fail("read again"))
        data = read(tmp_path / "toy.npz")
    wanted = F.center_crop(F.resize(torch.from_numpy(given["x_test"]).permute(0, 3, 1, 2).float(), 16), 16)
    assert np.abs(data.test.images - wanted.permute(0, 2, 3, 1).numpy()).max() <= 1
    assert (data.digest, data.classes, data.test.labels.tolist()) == (before.digest, 4, given["y_test"].tolist())
    np.savez(tmp_path / "toy.npz", **arrays(seed=1))
    assert read(tmp_path / "toy.npz").digest != data.digest and len(stores(tmp_path / "toy.npz")) == 1


def test_a_built_in_dataset_is_itself_only_at_its_own_size(tmp_path):
    plain, same, larger = (datasets.load("digits", tmp_path, image_size=size) for size in (None, 8, 12))
    assert plain.digest == same.digest and not larger.digest.endswith(":digits")
    assert larger.train.images.shape == (len(plain.train.labels), 12, 12, 1)
