import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from kernbench.data import datasets
from kernbench.data.survey import BUILT_IN
from kernbench.runs.names import DATASETS
from kernbench.suite import reader
from tests.helpers import arrays


def folder(name, sizes, classes="ab", each=10):
    """With these sizes in turn."""
    random = np.random.RandomState(0)
    for label in classes:
        Path(name, label).mkdir(parents=True)
        for i in range(each):
            width, height = sizes[i % len(sizes)]
            Image.fromarray(random.randint(256, size=(height, width, 3), dtype=np.uint8)).save(
                f"{name}/{label}/{i}.jpg"
            )
    return name


def suite(cli, data, *more):
    """What init prints, which must plan its 12 runs from another folder. Tests have no pretrained weights."""
    text = cli("init", data, *more).out
    Path("suites").mkdir(exist_ok=True)
    Path("suites/first.yaml").write_text(text, encoding="utf-8")
    assert (
        len(cli("train suites/first.yaml --dry-run --data-dir cache --format json --set pretrained=false").rows) == 12
    )
    return reader.parse(text, "init")


def test_photos_are_fine_tuned(cli):
    found = suite(cli, folder("photos", [(200, 150), (140, 300)]))
    assert (found["model"], found["pretrained"], found["image_size"]) == ("timm/resnet18.a1_in1k", True, 128)
    assert (found["optimizer"], found["lr"]["decay"], found["batch_size"]) == ("adamw", "cosine", 8)
    assert found["methods"]["base"] == {} and found["methods"]["eadk"] == {"coefficient": "auto"}


def test_without_timm_the_weights_are_torchvisions(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    found = suite(cli, folder("photos", [(100, 120)]))
    assert (found["model"], found["pretrained"], found["image_size"]) == ("torchvision/resnet18", True, 96)


@pytest.mark.parametrize(("sizes", "size"), [([(32, 32)], 32), ([(60, 20)], None), ([(30, 40), (50, 30), (9, 9)], 30)])
def test_small_images_are_trained_from_scratch(cli, sizes, size):
    found = suite(cli, folder("small", sizes))
    assert (found["model"], found.get("image_size"), "pretrained" in found) == ("resnet20", size, False)


def test_one_turned_image_outside_the_sample_is_found(cli):
    folder("small", [(12, 8)], each=110)
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (12, 8)).save("small/a/1.jpg", exif=tags)
    assert suite(cli, "small")["image_size"] == 8


@pytest.mark.parametrize("name", ["1e3", "no", 'it\'s "a": #b', "사진 \\n [1]", "line\nbreak\x85", "~x", "digits"])
def test_odd_names_stay_text(cli, name):
    folder(name, [(8, 8)])
    assert Path(suite(cli, f"./{name}")["dataset"]) == Path(name).resolve()


def test_two_readings_ask_for_a_layout(cli):
    folder("odd", [(8, 8)], classes=["cat", "dog", "test"])
    refused = cli("init odd", status=2)
    assert "add --layout classes to the command" in refused.err and not refused.out
    assert suite(cli, "odd", "--layout", "classes")["layout"] == ["classes"]
    np.savez("odd.npz", **{key: x[:, :, :, [0] * 8] if x.ndim > 1 else x for key, x in arrays().items()})
    assert "--layout channels-first or --layout channels-last" in cli("init odd.npz", status=2).err
    assert suite(cli, "odd.npz", "--layout", "channels-last")["layout"] == ["channels-last"]


@pytest.mark.parametrize(
    ("size", "channels", "model", "image_size"),
    [(8, 3, "resnet8", None), (100, 1, "timm/resnet18.a1_in1k", 96), (100, 2, "resnet20", 64)],
)
def test_arrays(cli, size, channels, model, image_size):
    given = {key: x[..., :channels] if x.ndim > 1 else x for key, x in arrays(size=size).items()}
    np.savez_compressed("toy.npz", **given)
    found = suite(cli, "toy.npz")
    assert (found["model"], found.get("image_size")) == (model, image_size)


def test_built_in_datasets_are_not_downloaded(cli):
    found, digits = suite(cli, "CIFAR-100"), datasets.load("digits", Path())
    assert (found["dataset"], found["batch_size"], found["epochs"]) == ("built-in:cifar100", 128, 30)
    assert set(BUILT_IN) == set(DATASETS)
    assert BUILT_IN["digits"][:3] == (len(digits.train.labels), len(digits.test.labels), digits.classes)


def test_the_suite_trains(cli):
    Path("first.yaml").write_text(cli("init", folder("small", [(8, 8), (9, 12)])).out)
    rows = cli("train first.yaml --epochs 1 --set seeds=[0] --data-dir cache --format json").rows
    assert [(row["runs"], row["diverged"]) for row in rows] == [(1, 0)] * 4


def test_no_image_is_decoded_and_torch_is_not_loaded(cli, monkeypatch):
    folder("photos", [(200, 150)])
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    assert "16 training and 4 test images in 2 classes" in cli("init photos").out
    script = "import sys; from kernbench.cli.init import init; init('photos'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [("absent", "no file or folder"), ("a.txt", "cannot be read as an .npz"), ("digits --layout class", "'classes'?")],
)
def test_bad_input(cli, arguments, said):
    Path("a.txt").write_text("text")
    refused = cli(f"init {arguments}", status=2)
    assert said in refused.err and not refused.out
