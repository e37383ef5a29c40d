"""Runs on images that are read from disk."""

import functools
import os
import sys
from pathlib import Path

import pytest
import torch

from kernbench.data import streaming
from kernbench.hardware import trials
from kernbench.hardware.environment import is_compiled
from kernbench.runs import store
from kernbench.training import checkpoint, compiling, stepper
from tests.helpers import DROPPING, stored, weights_of
from tests.launch.test_teams import PLAIN, TWO
from tests.training.test_mid_epoch import RECIPE, fail_after_saving, outcome
from tests.training.test_step import traced

OPTIONS = "tiny.yaml --plugin mine.py --set model=dropping --set batch_size=9 --device cpu --data-dir cache"
TRAIN = f"train {OPTIONS} --set methods=srip --out"


@pytest.fixture(autouse=True)
def _suite(cli, tiny):
    Path("mine.py").write_text(DROPPING)
    tiny.write_text(f"{tiny.read_text()}{RECIPE}image_size: 10\nvalidation: 0.2\ntrain_fraction: 0.9\n")


def result(out):
    record, weights = outcome(out)
    return [epoch | {"seconds": 0} for epoch in record.epochs], record.auto_coefficient, record.inputs, weights


@pytest.fixture
def resident(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(streaming, "is_streamed", lambda *_: False)
        cli(TRAIN, "resident")
    assert "streamed" not in outcome("resident")[0].environments[0]
    return result("resident")


def test_a_run_is_the_resident_one_bit_for_bit_also_if_resumed_within_an_epoch(cli, resident, monkeypatch):
    cli(TRAIN, "whole")
    fail_after_saving(cli, monkeypatch, f"{TRAIN} parts", 2)
    assert "resuming after step 2 of epoch 1" in cli(TRAIN, "parts").err
    assert result("whole") == result("parts") == resident
    assert outcome("whole")[0].environments[0]["streamed"] and outcome("whole")[0].paces


def test_a_captured_step_takes_its_pixels_as_an_input(cli, monkeypatch):
    command = TRAIN.replace("dropping", "resnet8").replace("srip", "base")
    cli(command, "eager", "--set", "optimizer=sgd")
    monkeypatch.setattr("kernbench.training.preparation.Stepper", functools.partial(stepper.Stepper, capture=traced))
    cli(command, "captured", "--set", "optimizer=sgd")
    assert outcome("captured")[0].eager is None and result("captured") == result("eager")


def test_a_compiled_step_does_so_too(cli, resident, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(compiling, "_verdicts", {})
    monkeypatch.setattr(trials, "_milliseconds", lambda action, device: 1.0)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    cli(TRAIN, "compiled", "--compile")
    assert is_compiled(outcome("compiled")[0].environments[0]) and result("compiled") == resident


@pytest.mark.skipif(sys.platform == "win32", reason="changes an open file")
def test_a_store_cut_short_fails_the_run_and_the_same_command_mends_it(cli, resident, monkeypatch):
    after_epoch = checkpoint.Checkpoints.after_epoch

    def cutting(*arguments):
        after_epoch(*arguments)
        os.truncate(next(Path("cache").rglob("pixels.npy")), 5000)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoints, "after_epoch", cutting)
        assert "it is cut short" in cli(TRAIN, "cut", status=1).err
    assert stored("cut")["srip"][1].state == "failed"
    cli(TRAIN, "cut")
    assert result("cut") == resident


def test_two_processes_give_the_result_of_one(cli):
    Path("mine.py").write_text(PLAIN)
    command = TRAIN.replace("dropping", "plain")
    cli(command, "one", "--set", "optimizer=sgd")
    cli(command.replace("--device cpu", TWO), "two", "--set", "optimizer=sgd")
    (folder, one), (shared_folder, two) = (stored(out)["srip"] for out in ("one", "two"))
    assert two.environments[0]["streamed"] and two.epochs[-1]["top1"] == one.epochs[-1]["top1"]
    torch.testing.assert_close(weights_of(shared_folder), weights_of(folder))


def test_an_estimate(cli):
    assert [row["hours"] > 0 for row in cli(f"train {OPTIONS} --estimate --format json").rows] == [True, True]


def test_tuning_tries_and_scores_what_it_would_on_resident_images(cli, monkeypatch):
    command = f"tune {OPTIONS} --set methods=so --set epochs=1 --set lr=0.01 --trials 2 --format json --out"
    cli(command, "streamed")
    monkeypatch.setattr(streaming, "is_streamed", lambda *_: False)
    cli(command, "resident")
    ours, theirs = (
        {path.parent.name: path.read_bytes() for path in Path(out).rglob(store.WEIGHTS)}
        for out in ("streamed", "resident")
    )
    assert len(ours) >= 2 and ours == theirs
