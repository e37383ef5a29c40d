import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from kernbench.runs import store
from kernbench.training.stepper import Stepper
from tests.helpers import arrays


def stored(out="runs"):
    return {run.label: (folder, run) for folder, run in store.scan([Path(out)]).items()}


def test_train_then_compare(cli, tiny):
    result = cli("train tiny.yaml --set seeds=[0,1] --format json --device cpu")
    assert "toy resnet8 eadk seed 1: epoch 2/2" in result.err
    assert result.rows == cli("compare runs/tiny --format json").rows
    base, eadk = result.rows
    assert (base["method"], base["relative_time"], eadk["method"], eadk["runs"]) == ("base", 1, "eadk", 2)
    assert 0 < eadk["min_angle"] < eadk["mean_angle"] < 90
    environment = json.loads(result.out)["environment"]
    assert (environment["device"], environment["precision"]) == ("cpu", "fp32") and environment["versions"]["torch"]
    assert [epoch["coefficient"] for epoch in stored()["eadk"][1].epochs] == [0.2, 1e-6]
    assert "mean angle" in cli("compare runs --geometry").out
    assert [row["method"] for row in cli("compare runs --baseline EADK --format json").rows if row["pairs"]] == ["base"]


def test_methods_share_weights_order_and_augmentation(cli, tiny):
    cli("train tiny.yaml --device cpu --set methods=[base,srip] --set coefficient=1e-30")
    base, srip = ((folder / store.WEIGHTS).read_bytes() for folder, _ in stored().values())
    assert base == srip and stored()["srip"][1].epochs[0]["penalty"] > 0


def test_additions_reuse_runs_and_edits_do_not(cli, tiny):
    def work(*more):
        lines = cli("train tiny.yaml", *more).err.splitlines()
        return next(line for line in lines if "runs to train" in line).partition(", in")[0]

    assert work() == "2 runs to train, 0 already done"
    before = {path: path.read_bytes() for path in Path("runs").glob("*/*/*")}
    assert work("--set", "methods.eadk.ratio=1e-1", "--set", "momentum=0.9") == "0 runs to train, 2 already done"
    states = [row["state"] for row in cli("train tiny.yaml --set seeds=[0,1] --dry-run --format json").rows]
    assert states == ["finished", "finished", "pending", "pending"]
    assert work("--set", "methods.so={}") == "1 runs to train, 2 already done"
    assert work("--set", "methods.eadk.ratio=0.2") == "1 runs to train, 1 already done"
    np.savez("toy.npz", **arrays(seed=1))
    assert work() == "2 runs to train, 0 already done"
    assert all(path.read_bytes() == content for path, content in before.items())
    assert {row["runs"] for row in cli("compare runs --format json").rows} == {1}


@pytest.mark.parametrize("method", ["so", "ph0", "mst"])
def test_a_diverged_run_stops_and_is_counted(cli, tiny, method):
    rows = cli(
        "train tiny.yaml --epochs 9 --format json --set", f"methods={{{method}: {{coefficient: 1e9}}, base: }}"
    ).rows
    assert [(row["runs"], row["diverged"], row["top1"] is None) for row in rows] == [(0, 1, True), (1, 0, False)]
    assert len(stored()[method][1].epochs) < 4
    assert (
        "0 runs to train" in cli("train tiny.yaml --epochs 9 --set", f"methods={{{method}: {{coefficient: 1e9}}}}").err
    )


def test_labels_and_names_stay_inside_the_folder(cli, tiny, tmp_path):
    labels = ["../../up", "/root", "a\\b", "x" * 200, "a/b", "a_b"]
    suite = yaml.safe_load(tiny.read_text()) | {"name": "../out", "epochs": 1}
    tiny.write_text(yaml.safe_dump(suite | {"methods": {label: {"method": "base"} for label in labels}}))
    assert {row["method"] for row in cli("train tiny.yaml --format json").rows} == set(labels)
    assert [path.parent.parent for path in tmp_path.rglob("run.json")] == [tmp_path / "runs" / "out"] * len(labels)


def test_estimate_trains_nothing(cli, tiny):
    result = cli("train tiny.yaml --estimate --format json")
    assert json.loads(result.out)["total_hours"] == sum(row["hours"] for row in result.rows)
    assert not Path("runs").exists()


def test_bf16_is_recorded(cli, tiny):
    assert cli("train tiny.yaml --set precision=bf16 --device cpu --format json").rows[1]["precision"] == "bf16"


def test_an_absent_device_is_an_error(cli, tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for command in ("train tiny.yaml --device cuda", "train tiny.yaml --devices cpu,cuda:1", "time --device cuda:0"):
        assert "absent" in cli(command, status=2).err


def test_devices_share_the_work_and_outlive_a_dead_worker(cli, tiny):
    Path("fatal.py").write_text("import os, kernbench\nkernbench.register('fatal')(lambda weight: os._exit(9))")
    command = "train tiny.yaml --devices cpu,cpu --plugin fatal.py --set methods=[fatal,base,so,eadk] --format json"
    rows = cli(command, status=1).rows
    assert [(row["runs"], row["failed"]) for row in rows] == [(0, 1), (1, 0), (1, 0), (1, 0)]
    assert "process died" in rows[0]["note"]


@pytest.mark.parametrize(
    ("images", "batch_size", "steps", "joined"), [(44, 20, 2, True), (45, 20, 3, False), (41, 20, 2, False)]
)
def test_a_small_remainder_is_no_step_and_marks_the_run(cli, tiny, monkeypatch, images, batch_size, steps, joined):
    np.savez("toy.npz", **arrays(train=images))
    sizes, real = [], Stepper.__call__
    monkeypatch.setattr(Stepper, "__call__", lambda self, batch: sizes.append(len(batch[0])) or real(self, batch))
    cli(f"train tiny.yaml --methods base --epochs 1 --set batch_size={batch_size}")
    ((folder, run),) = stored().values()
    assert (len(sizes), sum(sizes), run.settings.remainder_joined) == (steps, images, joined)
    if joined:  # the same run as it was stored before, with a step of four images
        old = run.as_json()
        del old["settings"]["remainder_joined"]
        folder.with_name("old").mkdir()
        folder.with_name("old").joinpath(store.RECORD).write_text(json.dumps(old))
        assert [row["runs"] for row in cli("compare runs --format json").rows] == [1, 1]


def test_the_table_counts_leaked_images(cli, tiny):
    data = arrays()
    data["x_test"][:3] = data["x_train"][:3]
    np.savez("toy.npz", **data)
    cli("train tiny.yaml")
    assert "toy: 3 of the test images are also in the training set" in cli("compare runs --format markdown").out


@pytest.mark.parametrize("command", ["--help", "compare runs --published --plot a.svg", "status runs"])
def test_reading_results_needs_no_torch(cli, tiny, command):
    cli("train tiny.yaml --set seeds=[0,1]")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kernbench", *command.split()], capture_output=True, text=True
    )
    assert done.returncode == 0 and " typer" in done.stderr and " torch" not in done.stderr
