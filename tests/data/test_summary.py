from pathlib import Path

import numpy as np
from PIL import Image

from kernbench.data.images import from_arrays
from kernbench.data.summary import summary
from kernbench.launch import grid
from kernbench.suite.expansion import load
from tests.helpers import arrays

CLEAN = arrays(train=20, test=8, size=8)


def test_train_says_what_it_read(cli, tiny):
    np.savez("toy.npz", **CLEAN | {"x_test": np.concatenate([CLEAN["x_train"][:3], CLEAN["x_test"][3:]])})
    assert [line.partition("toy.npz: ")[2] for line in cli("train tiny.yaml --dry-run").err.splitlines()] == [
        "20 training and 8 test images, 4 classes, 8×8 pixels, 3 channels",
        "warning: 3 of the 8 test images are also training images",
    ]
    held_out = cli("train tiny.yaml --dry-run --set validation=0.2").err
    assert "16 training and 4 validation images" in held_out and "warning" not in held_out


def test_doubtful_data_get_a_warning():
    data = from_arrays(CLEAN["x_train"] >> 4, CLEAN["y_train"], CLEAN["x_test"], CLEAN["y_test"] % 3)
    _, absent, dark = summary(data, "test")
    assert "no test images in 1 of the classes (3)" in absent and "reach only 13 of 255" in dark


def test_the_layout_reaches_the_jobs_and_planning_again_is_silent(tiny, tmp_path, caplog):
    suite = load(str(tiny), ["layout=Channels-Last"])
    with caplog.at_level("INFO", "kernbench"):
        for _ in range(2):
            jobs = grid.plan(suite, tmp_path, tmp_path, [], ["fp32"], download=False)
    assert {job.layout for job in jobs} == {("channels-last",)} and len(caplog.messages) == 1


def test_a_folder_named_like_a_built_in_dataset(cli, tiny):
    Path("Digits/run").mkdir(parents=True)
    Path("Digits/run/run.json").touch()
    assert "digits: 1,438 training" in cli("train tiny.yaml --dry-run --set dataset=Digits").err
    for i, image in enumerate(CLEAN["x_train"]):
        Path(f"Digits/{i % 2}").mkdir(exist_ok=True)
        Image.fromarray(image).save(f"Digits/{i % 2}/{i}.png")
    tiny.write_text(tiny.read_text().replace("toy.npz", "Digits"))
    assert "Write ./Digits or built-in:digits" in cli("train tiny.yaml", status=2).err
    assert "Digits: 16 training" in cli("train tiny.yaml --dry-run --set dataset=./Digits").err
    assert "digits: 1,438 training" in cli("train tiny.yaml --dry-run --set dataset=built-in:digits").err
