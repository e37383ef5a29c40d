"""Against a real cluster: tests/launch/with-cluster .venv/bin/pytest tests/launch/test_slurm.py"""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import torch

from kernbench.runs import store
from tests.helpers import HELD, held_process, stored, weights_of

cluster = pytest.mark.skipif("KERNBENCH_TEST_SLURM" not in os.environ, reason="needs tests/launch/with-cluster")
SLOW = """
import pathlib, time, kernbench
@kernbench.register("slow")
def slow(weight):
    while pathlib.Path("hold").exists() and list(pathlib.Path().glob("runs/tiny/*-slow-*/checkpoint.safetensors")):
        pathlib.Path("holding").touch()
        time.sleep(0.05)
    return weight.square().sum()
"""
STUCK = """
import os, pathlib, time, kernbench
@kernbench.register("stuck")
def stuck(weight):
    while "SLURM_JOB_ID" in os.environ:
        pathlib.Path("holding").touch()
        time.sleep(0.05)
    return weight.square().sum()
"""
TRAIN = "train tiny.yaml --set methods=[base,slow] --epochs 4 --plugin slow.py --format json"


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, [path.read_text() for path in Path().glob("runs/*/slurm/*_log.*")]
        time.sleep(0.3)


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@cluster
def test_an_array_with_one_requeue(cli, tiny):
    Path("slow.py").write_text(SLOW)
    Path("hold").touch()
    submitted = cli(f"{TRAIN} --launcher slurm --partition tests --time-limit 30 --parallelism 1 --no-wait")
    assert [row["state"] for row in submitted.rows] == ["pending", "pending"]
    job = re.search(r"Slurm job (\d+)", submitted.err)[1] + "_1"

    until(Path("holding").exists)  # mid-step, with a checkpoint behind it
    assert [row["state"] for row in cli("status runs --format json").rows] == ["finished", "running"]
    assert "submitted 1" not in (again := cli(f"{TRAIN} --launcher slurm --no-wait").err) and "already queued" in again
    assert slurm("squeue", "--noheader", "--array", "--format=%i").split() == [job]
    settings = slurm("scontrol", "show", "job", job)
    assert "TimeLimit=00:30:00" in settings and "ArrayTaskThrottle=1" in settings
    slurm("scancel", "--signal=USR2", job)  # the warning that precedes pre-emption and the time limit
    until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job))
    Path("hold").unlink()
    until(lambda: not slurm("squeue", "--noheader"))
    assert any("resuming after epoch" in path.read_text() for path in Path("runs/tiny/slurm").glob("*_log.*"))

    rows = cli(f"{TRAIN} --launcher slurm --set seeds=[0,1] --methods base").rows  # waits, this time
    assert rows[0]["runs"] == 2
    cli(f"{TRAIN} --out local --device cpu")
    for folder in store.scan([Path("local")]):
        assert (folder / store.WEIGHTS).read_bytes() == Path("runs/tiny", folder.name, store.WEIGHTS).read_bytes()


@cluster
def test_a_turn_that_reaches_no_checkpoint_is_the_last(cli, tiny):
    Path("stuck.py").write_text(STUCK)
    err = cli("train tiny.yaml --set methods=[stuck] --plugin stuck.py --launcher slurm --time-limit 1 --no-wait").err
    until(Path("holding").exists)
    slurm("scancel", "--signal=USR2", re.search(r"Slurm job (\d+)", err)[1])
    until(lambda: not slurm("squeue", "--noheader"))
    (row,) = cli("status runs --format json").rows
    assert row["state"] == "failed" and "longer --time-limit" in row["error"]


@cluster
def test_two_tasks_outlive_a_requeue_and_a_killed_task(cli, tiny):
    Path("held.py").write_text(HELD)
    tiny.write_text(tiny.read_text() + "  held:\n  whole: {method: held}\n")
    train = "train tiny.yaml --plugin held.py --set model=dropping --devices-per-run 2 --methods held"
    submit = f"{train} --launcher slurm --cpus 1"
    Path("hold").write_text("1")
    job = re.search(r"Slurm job (\d+)", cli(f"{submit} --no-wait").err)[1]
    first = held_process()
    slurm("scancel", "--signal=USR2", job)
    until(lambda: any("Caught signal" in path.read_text() for path in Path("runs/tiny/slurm").glob("*_1_log.*")))
    Path("go").touch()  # the first task hears of it only when the step that it waits in has ended
    until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job) and not first.is_running())
    Path("go").unlink()
    held_process().kill()
    killed = time.monotonic()
    until(lambda: not slurm("squeue", "--noheader"))
    assert time.monotonic() - killed < 60

    Path("hold").unlink()
    cli(submit)
    assert any("resuming after step" in path.read_text() for path in Path("runs/tiny/slurm").glob("*_log.*"))
    cli(f"{submit} --methods whole")
    runs = stored()
    assert runs["held"][1].settings.devices_per_run == 2
    torch.testing.assert_close(weights_of(runs["held"][0]), weights_of(runs["whole"][0]), rtol=0, atol=0)


@cluster
def test_an_unknown_partition(cli, tiny):
    assert "--partition" in cli("train tiny.yaml --launcher slurm --partition nowhere", status=2).err


def test_without_slurm_nothing_runs_locally(cli, tiny, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch" in cli("train tiny.yaml --launcher slurm", status=2).err
    assert not Path("runs").exists()
