import pickle
import struct
import urllib.error

import numpy as np
import pytest
import scipy.io
import torchvision
from PIL import Image

from kernbench.data.builtin import MissingDownload
from kernbench.data.datasets import load
from kernbench.data.images import from_arrays
from kernbench.errors import InputError
from tests.helpers import arrays

CLEAN = arrays(train=20, test=8, size=32)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **keywords):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("urllib.request.urlopen", refuse)


def assert_holds(data, expected=CLEAN):
    for got, wanted in zip((*data.train, *data.test), expected.values(), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar(name, tmp_path, monkeypatch):
    kind = getattr(torchvision.datasets, name.upper())
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda path, md5: True)
    folder = tmp_path / kind.base_folder
    folder.mkdir()
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: list("abcd")}))
    for part, files in (("train", kind.train_list), ("test", kind.test_list)):
        rows = CLEAN[f"x_{part}"].transpose(0, 3, 1, 2).reshape(-1, 3072)
        for (file, _), x, y in zip(
            files, np.split(rows, len(files)), np.split(CLEAN[f"y_{part}"], len(files)), strict=True
        ):
            labels = (
                {"labels": y.tolist()}
                if name == "cifar10"
                else {"fine_labels": y.tolist(), "coarse_labels": [0] * len(y)}
            )
            (folder / file).write_bytes(pickle.dumps({"data": x} | labels))
    assert_holds(load(name, tmp_path))


def test_svhn_with_its_label_10(tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.svhn.check_integrity", lambda path, md5: True)
    for part in ("train", "test"):
        x, y = CLEAN[f"x_{part}"], CLEAN[f"y_{part}"]
        scipy.io.savemat(
            tmp_path / f"{part}_32x32.mat", {"X": x.transpose(1, 2, 3, 0), "y": np.where(y, y, 10)[:, None]}
        )
    assert_holds(load("svhn", tmp_path))


def test_fashion_mnist(tmp_path):
    grey = {key: value[..., :1] if key[0] == "x" else value for key, value in CLEAN.items()}
    folder = tmp_path / "FashionMNIST" / "raw"
    folder.mkdir(parents=True)
    names = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
    for name, array in zip(names, grey.values(), strict=True):
        array = array.squeeze().astype(np.uint8)
        (folder / name).write_bytes(
            struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        )
    assert_holds(load("fashion-mnist", tmp_path), grey)


@pytest.mark.parametrize("download", [True, False])
@pytest.mark.parametrize("length", [0, 6, 12])
def test_a_truncated_fashion_mnist_file_is_named(tmp_path, length, download):
    path = tmp_path / "FashionMNIST" / "raw" / "t10k-labels-idx1-ubyte"
    path.parent.mkdir(parents=True)
    path.write_bytes((struct.pack(">2I", 0x801, 8) + bytes(8))[:length])
    with pytest.raises(InputError, match=r"t10k-labels-idx1-ubyte is cut short or damaged\. Delete it"):
        load("fashion-mnist", tmp_path, download)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("cifar10", "cifar-10-python.tar.gz"),
        ("cifar100", "cifar-100-python.tar.gz"),
        ("svhn", "test_32x32.mat"),
        ("fashion-mnist", "t10k-labels-idx1-ubyte.gz"),
    ],
)
def test_a_failed_download_says_which_file_goes_where(name, file, tmp_path):
    with pytest.raises(MissingDownload):
        load(name, tmp_path, download=False)
    with pytest.raises(InputError) as error:
        load(name, tmp_path)
    assert file in str(error.value) and str(tmp_path) in str(error.value)


def test_digits(tmp_path):
    data = load("digits", tmp_path)
    assert (data.train.images.shape, len(data.test.labels), data.classes) == ((1438, 8, 8, 1), 359, 10)


def saved(tmp_path, x=lambda x: x, y=lambda y: y, **replaced):
    content = {key: (x if key[0] == "x" else y)(value) for key, value in CLEAN.items()} | replaced
    np.savez(tmp_path / "data.npz", **{key: value for key, value in content.items() if value is not None})
    return load(str(tmp_path / "data.npz"), tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"y": lambda y: y[:, None]},
        {"y": lambda y: 3 * y + 1},
        {"y": lambda y: y.astype(float)},
        {"y": lambda y: np.array(["ant", "bee", "cat", "dog"])[y]},
        {"y": lambda y: np.eye(4)[y]},
        {"x": lambda x: x.transpose(0, 3, 1, 2)},
        {"x": lambda x: (x / 255).astype(np.float32)},
        {"x": lambda x: x.astype(np.int64)},
        {"x": np.asfortranarray},
    ],
)
def test_npz_as_people_save_it(change, tmp_path):
    data = saved(tmp_path, **change)
    assert_holds(data)
    assert data.digest == from_arrays(**CLEAN).digest


def test_greyscale_with_no_channel_axis(tmp_path):
    assert saved(tmp_path, x=lambda x: x[..., 0]).digest == saved(tmp_path, x=lambda x: x[..., :1]).digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_train": CLEAN["y_train"][1:]}, "20 images but y_train has 19"),
        ({"y_test": None}, "no y_test"),
        ({"y_test": CLEAN["y_test"] + 1}, "label 4 is not among"),
        ({"x_test": CLEAN["x_test"][:, 1:]}, "one size"),
        ({"x": lambda x: x / 100 - 1}, "from 0 to 255"),
        ({"x": lambda x: x * np.nan}, "from 0 to 255"),
        ({"x": lambda x: x.reshape(len(x), -1)}, "Save images as"),
        ({"y": lambda y: y / 2}, "whole number"),
        ({"y_train": np.eye(4)[CLEAN["y_train"]], "y_test": np.eye(3)[CLEAN["y_test"] % 3]}, "4 columns but .* 3"),
        ({"x": lambda x: x / 255 / 1000}, "images are the same"),
        ({"x_train": None, "train_x": CLEAN["x_train"], "train_data": CLEAN["x_train"]}, "train_x or train_data"),
        ({"y": lambda y: 0 * y}, "only one class"),
        ({"y": lambda y: y.astype(object)}, "plain arrays"),
    ],
)
def test_bad_npz(change, message, tmp_path):
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        saved(tmp_path, **change)


def test_an_untidy_image_folder(tmp_path):
    expected = {}
    for part, name in (("train", "train"), ("test", "Val")):
        x, y = CLEAN[f"x_{part}"].copy(), CLEAN[f"y_{part}"]
        for i in range(len(x)):
            path = tmp_path / name / f"class {y[i]}" / f"{i:02}{['.png', '.PNG', '.JPG'][i % 3]}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(x[i]).convert("RGBA" if i % 3 == 1 else "RGB").save(path)
            x[i] = np.asarray(Image.open(path).convert("RGB"))  # JPEG is lossy
            for stray in (".DS_Store", f"._{path.name}", "Thumbs.db"):
                path.with_name(stray).write_bytes(b"not an image")
        (tmp_path / name / ".ipynb_checkpoints").mkdir()
        order = np.argsort(y, kind="stable")
        expected |= {f"x_{part}": x[order], f"y_{part}": y[order]}
    assert_holds(load(str(tmp_path), tmp_path), expected)


def test_class_folders_alone_and_16_bit_grey(tmp_path):
    for i in range(20):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        Image.fromarray(np.full((4, 4), 257 * i, np.uint16)).save(tmp_path / str(i % 2) / f"{i}.png")
    data = load(str(tmp_path), tmp_path)
    assert data.test.labels.tolist() == [0, 0, 1, 1]
    assert sorted([*data.train.images[:, 0, 0, 0], *data.test.images[:, 0, 0, 0]]) == list(range(20))
    Image.new("L", (5, 4)).save(tmp_path / "1" / "wide.png")
    (tmp_path / "edited").touch()
    with pytest.raises(InputError, match=r"wide\.png is 5x4"):
        load(str(tmp_path), tmp_path)


def test_validation_comes_from_the_training_set_alone():
    data = from_arrays(**CLEAN).held_out(0.2)
    parts = sorted(image.tobytes() for split in (data.train, data.test) for image in split.images)
    assert parts == sorted(image.tobytes() for image in CLEAN["x_train"])
    assert sorted(data.test.labels) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "keys",
    [
        "train_images train_labels test_images test_labels",
        "train_images train_labels val_images val_labels",
        "trainX trainY testX testY",
        "Xtrain ytrain Xtest ytest",
        "training_data training_targets testing_data testing_targets",
    ],
)
def test_npz_keys(keys, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip(keys.split(), CLEAN.values(), strict=True)), train_ids=np.arange(20))
    data = load(str(tmp_path / "a.npz"), tmp_path)
    assert_holds(data)
    assert data.notes[-1] == "arrays left out: train_ids"


def test_the_test_set_comes_before_the_validation_set(tmp_path):
    assert_holds(saved(tmp_path, x_val=CLEAN["x_test"][:4], y_val=CLEAN["y_test"][:4]))


def shaped(tmp_path, shape, *layout):
    x, y = np.random.default_rng(0).integers(256, size=(8, *shape), dtype=np.uint8), np.arange(8) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    return x, load(str(tmp_path / "a.npz"), tmp_path, layout=layout).train.images


@pytest.mark.parametrize("shape", [(5, 8, 8), (13, 8, 8), (3, 4, 4), (3, 6, 9), (1, 6, 9)])
def test_channels_are_found_at_either_end(shape, tmp_path):
    x, images = shaped(tmp_path, shape)
    np.testing.assert_array_equal(images, x.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(*shaped(tmp_path, (*shape[1:], shape[0])))


@pytest.mark.parametrize("shape", [(8, 8, 8), (5, 6, 7), (3, 3, 3), (20, 3, 3), (4, 4, 20)])
def test_an_ambiguous_shape_needs_a_layout(shape, tmp_path):
    with pytest.raises(InputError, match=f"with {shape[0]} channels or .* with {shape[2]} channels.*layout"):
        shaped(tmp_path, shape)
    np.testing.assert_array_equal(*shaped(tmp_path, shape, "channels-last"))
    x, images = shaped(tmp_path, shape, "channels-first")
    np.testing.assert_array_equal(images, x.transpose(0, 2, 3, 1))


def test_leaked_images_are_counted_in_the_set_that_is_scored():
    x, y = CLEAN["x_train"], CLEAN["y_train"]
    data = from_arrays(x, y, np.concatenate([x[[0, 0, 5]], CLEAN["x_test"]]), y[:11])
    assert (from_arrays(**CLEAN).leaked, data.leaked, data.held_out(0.2).leaked) == (0, 3, 0)
    thrice = from_arrays(np.concatenate([x] * 3), np.tile(y, 3), CLEAN["x_test"], CLEAN["y_test"])
    assert (thrice.leaked, thrice.held_out(0.07).leaked) == (0, 4)
