"""Submitting, against scripts that answer as Slurm's commands do."""

import os
import sys
from pathlib import Path

import pytest

from kernbench.launch import grid, runner, task
from kernbench.runs import store
from kernbench.suite.expansion import load

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="shell scripts")
TRAIN = "train tiny.yaml --launcher slurm --no-wait"
SCRIPTS = {
    "sinfo": 'case "$*" in *--partition=big*) grep ^big nodes;; *) cat nodes;; esac',
    "squeue": "cat queue",
    "sbatch": 'cp "$1" script; echo >>submissions; echo Submitted batch job $(wc -l <submissions)',
    "srun": "",
}


@pytest.fixture(autouse=True)
def commands(cli, tiny, monkeypatch):
    for name, script in SCRIPTS.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("SBATCH_PARTITION", raising=False)
    Path("nodes").write_text("gpu-less* (null)\nbig gpu:a100:4(S:0-1)\n")


def test_only_what_is_neither_done_nor_queued_is_submitted(cli):
    assert "submitted 2 runs" in cli(TRAIN).err
    Path("queue").write_text("1_0\n1_1\n")
    assert "2 runs are already queued" in cli(TRAIN).err and Path("submissions").read_text() == "\n"
    Path("queue").write_text("1_1\n")  # the other was cancelled
    assert "submitted 1 runs" in cli(TRAIN).err
    Path("queue").write_text("1_1\n2\n")
    assert "submitted 2 runs" in cli(f"{TRAIN} --set seeds=[0,1]").err
    Path("queue").unlink()
    assert "squeue failed" in cli(TRAIN, status=1).err and Path("submissions").read_text() == "\n" * 3


@pytest.mark.parametrize(
    ("option", "variable", "gpu"), [("", "", False), ("--partition big", "", True), ("", "big", True)]
)
def test_the_partition_in_use_decides_the_device(cli, monkeypatch, option, variable, gpu):
    monkeypatch.setenv("SBATCH_PARTITION", variable)
    cli(f"{TRAIN} {option}")
    assert ("--gres=gpu:1" in Path("script").read_text()) == gpu


def test_no_default_partition(cli):
    Path("nodes").write_text("big gpu:1\n")
    assert "no default partition" in cli(TRAIN, status=2).err


def test_a_run_on_several_gpus_is_one_job_on_one_node(cli):
    cli(f"{TRAIN} --partition big --devices-per-run 4")
    script = Path("script").read_text()
    assert all(
        option in script for option in ("--gres=gpu:4", "--ntasks-per-node=4", "--nodes=1", "--kill-on-bad-exit")
    )


def test_srun_is_told_the_cores(cli):
    cli(f"{TRAIN} --cpus 6")
    (line,) = [line for line in Path("script").read_text().splitlines() if line.startswith("srun")]
    assert "--cpus-per-task=6" in line


@pytest.mark.parametrize(
    ("seconds", "epochs", "steps", "requeued"),
    [(14_300, 0, 0, False), (14_300, 1, 0, True), (14_300, 0, 5, True), (600, 0, 0, True)],
)
def test_only_a_whole_turn_without_a_checkpoint_is_not_requeued(tiny, monkeypatch, seconds, epochs, steps, requeued):
    job = runner.register(grid.plan(load(str(tiny)), Path("runs"), Path(), [], ["fp32"], download=False))[0]
    turn, again = task.Task(minutes=240), []

    def train(job, device, *others):
        record = store.record_of(job)
        record.epochs += [{"top1": 1.0, "top5": 1.0, "seconds": 1.0, "coefficient": 0.0}] * epochs
        record.steps = steps
        store.save(job.folder, record)
        again.append(turn.checkpoint(job, device))

    monkeypatch.setattr(runner, "train", train)
    monkeypatch.setattr("psutil.Process.create_time", lambda process: task.time.time() - seconds)
    with pytest.raises(SystemExit):
        turn(job, "cpu")
    assert bool(again) == requeued
    assert requeued or "longer --time-limit" in store.record_of(job).error
