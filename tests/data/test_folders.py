import numpy as np
import pytest
from PIL import Image

from kernbench.data.datasets import load
from kernbench.errors import InputError

PIXELS = np.random.RandomState(0).randint(256, size=(200, 6, 8), dtype=np.uint8)
PIXELS[0, 0, :2] = 0, 255


def under(*parts, names="a b c"):
    return [f"{part}/{name}" for part in parts for name in names.split()]


def write(root, places, ending=".png", convert=lambda image: image):
    """Five images in each place, which are the next five of PIXELS."""
    for number, place in enumerate(places):
        (root / place).mkdir(parents=True, exist_ok=True)
        for i in range(5):
            Image.fromarray(convert(PIXELS[5 * number + i])).save(root / place / f"{i}{ending}")
    return root


def read(root, *layout):
    return load(str(root), root, layout=layout)


def assert_is_plain(data):
    """Three classes, with the first 15 images for training and the next 15 for testing."""
    np.testing.assert_array_equal(data.train.images, PIXELS[:15, ..., None])
    np.testing.assert_array_equal(data.test.images, PIXELS[15:30, ..., None])
    assert data.train.labels.tolist() == data.test.labels.tolist() == [0] * 5 + [1] * 5 + [2] * 5


SPLIT = {
    "training-testing": under("training", "testing"),
    "affixes": under("Train Set", "testImages"),
    "with a year": under("train2017", "val2017"),
    "wrapped": under("export/v1/train", "export/v1/test"),
    "each split wrapped": [*under("seg_train/seg_train", "seg_test/seg_test"), "seg_pred/seg_pred"],
    "letter case": under("train", names="A_x B C") + under("test", names="a-x b c"),
    "accents": under("train", names="a b \xe9") + under("test", names="a b e\u0301"),
    "test in one folder": [*under("train", "val"), "test/images"],
    "loose test images": [*under("train", "valid"), "test"],
    "test before validation": under("training", "testing", "validation"),
    "a second copy inside": under("train", "test", "copy/train", "copy/test"),
    "splits inside classes": [f"{name}/{part}" for part in ("train", "test") for name in "abc"],
}


@pytest.mark.parametrize("layout", SPLIT)
def test_splits(tmp_path, layout):
    assert_is_plain(read(write(tmp_path, SPLIT[layout])))


@pytest.mark.parametrize(
    ("places", "classes"),
    [
        (["bus", "car", "train"], ("bus", "car", "train")),
        (["bullet_train", "cat", "test_tube"], ("bullet_train", "cat", "test_tube")),
        (["a/images", "b/images", "c/images"], ("a", "b", "c")),
        (["A", "a1", "b"], ("A", "a1", "b")),
        (under("photos"), ("a", "b", "c")),
        ([*under("train"), "test"], ("a", "b", "c")),
        ([*under("train"), "test/unknown"], ("a", "b", "c")),
    ],
)
def test_a_fifth_is_held_out_without_labelled_test_images(tmp_path, places, classes):
    data = read(write(tmp_path, places))
    assert (data.class_names, len(data.train.labels), data.test.labels.tolist()) == (classes, 12, [0, 1, 2])


@pytest.mark.parametrize(
    "places",
    [
        under("bus", "car", "train", names="day night"),
        under("bullet_train", "cat", "test_tube", names="day night"),
        under("학습", "시험"),
        under("learn", "test"),
        under("first", "second", names="bus car train"),
        under("train_1", "train_2", "test"),
        under("one/train", "one/test", "two/train", "two/test"),
        [*under("export/train", "export/test"), "previews"],
        ["train", "test"],
        ["train_images", "test_images"],
        ["cat", "dog", "test"],
    ],
)
def test_two_readings_are_refused_until_the_suite_picks_one(tmp_path, places):
    write(tmp_path, places)
    with pytest.raises(InputError, match=r"could be .*`layout: classes`"):
        read(tmp_path)
    assert set(read(tmp_path, "classes").class_names) == {place.split("/")[0] for place in places}


def test_labels_in_a_list(tmp_path):
    write(tmp_path, [*under("train", names="a/images b/images"), "val/images", "test/images"])
    (tmp_path / "val" / "val_annotations.txt").write_text("".join(f"{i}.png\t{'ba'[i % 2]}\t0\t9\n" for i in range(5)))
    data = read(tmp_path)
    np.testing.assert_array_equal(data.test.images[..., 0], PIXELS[[10, 12, 14, 11, 13]])
    assert data.test.labels.tolist() == [1, 1, 1, 0, 0]
    assert data.notes == ("the test images are those in val/val_annotations.txt", "images left out: 5 in test/")


def test_a_class_of_one_image_is_trained_on(tmp_path):
    write(tmp_path, "abc")
    for name in ("a/0", "b/1", "b/2", "b/3", "b/4"):  # so that b's image is the fifth
        (tmp_path / f"{name}.png").unlink()
    data = read(tmp_path)
    assert (np.bincount(data.train.labels).tolist(), data.test.labels.tolist()) == ([4, 1, 4], [2])


def test_a_test_class_that_was_not_trained_on_is_named(tmp_path):
    with pytest.raises(InputError, match=r"test.d is not one of the training classes \(a, b, c\)"):
        read(write(tmp_path, under("train") + under("test", names="a d")))


def test_any_ending_is_read_and_other_files_are_counted(tmp_path):
    write(tmp_path, under("train", "test"))
    for i, (ending, form) in enumerate({".tga": "TGA", ".pnm": "PPM", "": "PNG", ".dat": "BMP"}.items()):
        (tmp_path / f"train/a/{i}.png").unlink()
        Image.fromarray(PIXELS[i]).save(tmp_path / f"train/a/{i}{ending}", form)
    for name in ("notes.txt", "train/a/features.h5", ".DS_Store"):
        (tmp_path / name).write_text("no image")
    Image.fromarray(PIXELS[0]).save(tmp_path / "train/cover.png")
    (tmp_path / "train/a/up").symlink_to(tmp_path / "train")
    data = read(tmp_path)
    assert_is_plain(data)
    assert data.notes[1] == "images left out: 1 in train/" and "not images: 2 (notes.txt" in data.notes[2]


def test_files_that_pillow_cannot_read_are_named_as_the_cause(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(InputError, match=r"scan\.dcm\. Convert them"):
        read(tmp_path)


DEEP = {
    "fractions": (".tiff", lambda x: x.astype(np.float32) / 255),
    "signed floats": (".tiff", lambda x: x.astype(np.float32) / 64 - 2),
    "integer TIFF": (".tiff", lambda x: x.astype(np.int32) * 1000 - 5000),
    "8 bits in 16": (".png", lambda x: x.astype(np.uint16)),
    "12 bits in 16": (".png", lambda x: x.astype(np.uint16) * 16),
    "offset": (".png", lambda x: x.astype(np.uint16) * 4 + 32000),
    "16 bits": (".png", lambda x: x.astype(np.uint16) * 257),
    "big-endian": (".tiff", lambda x: (x.astype(np.uint16) * 4).astype(">u2")),
    "deep PGM": (".pgm", lambda x: x.astype(np.int32) * 16),
}


@pytest.mark.parametrize("depth", DEEP)
def test_deep_pixels_share_one_scale(tmp_path, depth):
    assert_is_plain(read(write(tmp_path, under("train", "test"), *DEEP[depth])))


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        (np.full((6, 8), np.nan, np.float32), r"stray\.tiff has pixels that are NaN"),
        (np.full((6, 8), -9999, np.float32), r"30 images blank.*stray\.tiff"),
        (PIXELS[0], r"stray\.tiff has 8 bits"),
    ],
)
def test_an_image_off_the_scale_is_named(tmp_path, stray, message):
    write(tmp_path, under("train", "test"), *DEEP["fractions"])
    Image.fromarray(stray).save(tmp_path / "test/b/stray.tiff")
    with pytest.raises(InputError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.float32])
def test_constant_images_are_refused(tmp_path, kind):
    with pytest.raises(InputError, match="all 15 train images are the same"):
        read(write(tmp_path, under("train", "test"), ".tiff", lambda x: np.full(x.shape, 7, kind)))


STORED = {
    "train and test": (under("train", "test"), ".png", lambda x: x),
    "test beside val": (under("Train", "val", "test"), ".bmp", lambda x: np.dstack([x, ~x, x])),
    "classes alone": (["b/2", "b/1", "a", "B2"], ".png", lambda x: x),
    "train alone": (under("train"), ".gif", lambda x: x),
    "16 bits": (under("train", "valid"), ".png", lambda x: x.astype(np.uint16) * 200 + 77),
}
DIGESTS = {
    "train and test": "96a88d62642fdb065e331a8b",
    "test beside val": "25749419c4d85fdfd2d5a374",
    "classes alone": "fe798222d976fa988d203de4",
    "train alone": "6e6f08457f1b871937a3db82",
    "16 bits": "85641b40a114adc900b7eeb9",
}


@pytest.mark.parametrize("layout", STORED)
def test_stored_runs_find_their_data_by_these_digests(tmp_path, layout):
    assert read(write(tmp_path, *STORED[layout])).digest == DIGESTS[layout]
