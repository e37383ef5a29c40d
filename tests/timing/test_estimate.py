import json
import time

import pytest
import torch

from kernbench.timing import estimate
from kernbench.training import evaluation
from kernbench.training.step import Step


@pytest.mark.parametrize(
    ("change", "timings"),
    [
        ("lr: 0.5", 1),
        ("epochs: 3", 1),
        ("coefficient: 0.5", 1),
        ("batch_size: 10", 2),
        ("augment: []", 2),
        ("precision: bf16", 2),
        ("engine: reference", 2),
        ("layers: linear", 2),
        ("side: columns", 2),
        ("coefficient: 0", 2),
    ],
)
def test_runs_share_a_timing_only_if_their_steps_are_alike(cli, tiny, monkeypatch, change, timings):
    calls = []
    monkeypatch.setattr(estimate, "_epoch_seconds", lambda job, *more: calls.append(job) or 1800)
    methods = f"methods={{so: , other: {{method: so, {change}}}}}"
    result = cli("train tiny.yaml --estimate --device cpu --format json --set seeds=[0,1] --set", methods)
    assert len(calls) == timings
    assert json.loads(result.out)["total_hours"] == sum(row["epochs"] for row in result.rows) / 2


@pytest.fixture
def clock(monkeypatch):
    """A step takes 0.1 s an image, or 0.15 s with a penalty, and evaluation 0.05 s an image."""
    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(
        Step, "__call__", lambda self, batch, noise: spend(len(batch[0]) * (0.15 if self.active else 0.1))
    )
    monkeypatch.setattr(evaluation, "accuracy", lambda step, images, size: spend(0.05 * len(images)))


def test_the_hours_are_those_of_the_steps_and_evaluations(cli, tiny, clock):
    rows = cli(
        "train tiny.yaml --estimate --device cpu --format json --set epochs=10 --set", "coefficient={0: 1, 4: 0}"
    ).rows
    plain, penalised = 48 * 0.1 + 16 * 0.05, 48 * 0.15 + 16 * 0.05
    assert [3600 * row["hours"] for row in rows] == pytest.approx([10 * plain, 4 * penalised + 6 * plain])


def test_a_tuning_s_hours_cover_all_its_trials(cli, tiny, clock):
    result = cli("tune tiny.yaml --estimate --trials 3 --validation 0.25 --device cpu --format json")
    plain, penalised = 36 * 0.1 + 12 * 0.05, 36 * 0.15 + 12 * 0.05
    assert 3600 * json.loads(result.out)["total_hours"] == pytest.approx(2 * (5 * plain + 3 * penalised))


@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_step_that_fails_gives_no_estimate(cli, tiny, monkeypatch, command):
    def fail(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Step, "__call__", fail)
    result = cli(f"{command} tiny.yaml --estimate", status=1)
    assert "out of memory" in result.err and "hours" not in result.out
