"""Checkpoints within an epoch."""

import itertools
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from kernbench.runs import store
from kernbench.training import checkpoint
from kernbench.training.step import Step
from tests.helpers import DROPPING, record, stored

NOISY = """
import random, numpy
@kernbench.register("noisy")
def noisy(weight):
    return (weight * torch.randn_like(weight)).sum() * random.gauss() * numpy.random.randn()
"""
RECIPE = "optimizer: adamw\nlr: {peak: 0.01, warmup: 1}\ncoefficient: auto\naugment: [crop, mixup]\n"
TRAIN = "train tiny.yaml --plugin mine.py --set model=dropping --set batch_size=12 --device cpu --set"


@pytest.fixture
def suite(cli, tiny):
    Path("mine.py").write_text(DROPPING + NOISY)
    tiny.write_text(tiny.read_text() + RECIPE)


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second and a save a hundred, and nothing else takes any time."""
    now, step, write = [0.0], Step.__call__, checkpoint.write_tensors

    def taking(seconds, function):
        return lambda *arguments: (now.append(now.pop() + seconds), function(*arguments))[1]

    monkeypatch.setattr(Step, "__call__", taking(1, step))
    monkeypatch.setattr(checkpoint, "write_tensors", taking(100, write))
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])


def fail_after_saving(cli, monkeypatch, command, saves):
    save, count = checkpoint.Checkpoints.within_epoch, itertools.count(saves - 1, -1)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "MOST_LOST_SECONDS", 0)
        patch.setattr(checkpoint.Checkpoints, "within_epoch", lambda *arguments: (save(*arguments), 1 / next(count)))
        return cli(command, status=1).err


def outcome(out):
    ((folder, run),) = stored(out).values()
    assert store.checkpoints(folder) == []
    return run, (folder / store.WEIGHTS).read_bytes()


@pytest.mark.parametrize("method", ["srip", "noisy", "spectral-norm", "svb"])
def test_a_run_resumed_after_every_step_is_the_same_bit_for_bit(cli, suite, clock, monkeypatch, method):
    command = f"{TRAIN} methods={method} --out"
    cli(command, "whole")
    logs = [fail_after_saving(cli, monkeypatch, f"{command} parts", 1) for _ in range(6)]
    assert "resuming after step 1 of epoch 1" in logs[1]
    assert "resuming after step 3 of epoch 2" in cli(command, "parts").err
    assert outcome("parts") == outcome("whole")
    assert [epoch["seconds"] for epoch in outcome("parts")[0].epochs] == [4, 4]


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_the_last_whole_epoch_stays_where_earlier_releases_look(cli, suite, clock, monkeypatch, lose):
    command = f"{TRAIN} methods=srip --out"
    cli(command, "whole")
    fail_after_saving(cli, monkeypatch, f"{command} parts", 5)
    folder, run = stored("parts")["srip"]
    assert run.progress == (1, 2)
    lose(folder / store.MID_EPOCH)
    assert "resuming after epoch 1" in cli(command, "parts").err
    assert outcome("parts") == outcome("whole")


def test_a_run_in_its_first_epoch_can_be_inspected(cli, suite, monkeypatch):
    fail_after_saving(cli, monkeypatch, f"{TRAIN} methods=srip", 1)
    rows = cli("inspect --format json", stored()["srip"][0] / store.MID_EPOCH).rows
    assert [row["filters"] for row in rows] == [8, 8, 4]


def test_a_checkpoint_that_was_overtaken_is_passed_over(tmp_path):
    run = record(state="running")
    checkpoint.write_tensors(tmp_path / store.MID_EPOCH, {}, replace(run, epochs=run.epochs[:9], steps=70))
    checkpoint.write_tensors(tmp_path / store.CHECKPOINT, {}, run)
    assert checkpoint.read(tmp_path)[1].progress == (10, 0)


@pytest.mark.parametrize("seconds", [0.004, 0.3, 7, 100])
def test_a_long_epoch_risks_a_minute_and_seldom_waits_for_the_device(seconds, monkeypatch, tmp_path):
    """The host runs ahead without limit, so the clock moves only while it waits."""
    now, queued, waits, saves = [0.0], [], [], [0.0]

    def wait(device):
        now[0] += sum(queued)
        queued.clear()
        waits.append(now[0])

    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(checkpoint, "synchronize", wait)
    monkeypatch.setattr(checkpoint, "write_tensors", lambda *arguments: saves.append(now[0]))
    checkpoints = checkpoint.Checkpoints(tmp_path)
    due = checkpoints.due(torch.device("cpu"))
    for _ in range(int(600 / seconds)):
        queued.append(seconds)
        if next(due):
            checkpoints.within_epoch({}, record())
    gaps = [b - a for a, b in itertools.pairwise(saves)]
    assert len(gaps) >= 6 and 50 < min(gaps) <= max(gaps) <= max(60, seconds) + 1e-6
    assert len(waits) < 600 / 4
