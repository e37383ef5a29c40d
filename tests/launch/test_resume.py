"""Whatever stops a study, running it again gives the result of an uninterrupted one."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from kernbench.cli.app import main
from kernbench.runs import store
from kernbench.training import checkpoint
from tests.helpers import record

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
PLUGIN = """
import random, numpy, torch, kernbench
@kernbench.register("noisy")
def noisy(weight):
    return (weight * torch.randn_like(weight)).sum() * random.random() * numpy.random.rand()
"""
TRAIN = "train tiny.yaml --set methods=[srip,noisy] --set coefficient=0.01 --epochs 6 --plugin noisy.py --device cpu"
posix = pytest.mark.skipif(sys.platform == "win32", reason="forks and signals")


def results(out):
    """Everything that is stored, but for times."""
    found = {}
    for folder, run in store.scan([Path(out)]).items():
        assert sorted(path.name for path in folder.glob("[!.]*")) == [store.RECORD, store.WEIGHTS]
        found[folder.name] = (
            replace(run, paces=len(run.paces), epochs=[epoch | {"seconds": 0} for epoch in run.epochs]),
            (folder / store.WEIGHTS).read_bytes(),
        )
    return found


@pytest.fixture
def expected(cli, tiny):
    Path("noisy.py").write_text(PLUGIN)
    cli(f"{TRAIN} --out clean")
    return results("clean")


@pytest.fixture
def always_checkpoint(monkeypatch):
    monkeypatch.setattr(checkpoint, "MOST_LOST_SECONDS", 0)


def start(out):
    """Forked from a server that has the imports done, so that a kill lands in the work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kernbench.training.run", "kernbench.launch.grid", "kernbench.cli.app"])
    process = context.Process(target=main, args=([*TRAIN.split(), "--out", out],))
    process.start()
    return process


def wait_for(pattern):
    deadline = time.monotonic() + 120
    while not list(Path().glob(pattern)):
        assert time.monotonic() < deadline
        time.sleep(0.002)


@posix
def test_sigkill_at_20_random_moments(expected, cli):
    process = start("timed")
    wait_for("timed/*/run.json")
    began = time.monotonic()
    process.join()
    length, moments, kills, study = time.monotonic() - began, random.Random(0), 0, 0
    while kills < 20:
        out = f"killed-{study}"
        finished = {
            path: path.read_bytes() for path in Path(out).glob("*/run.json") if b'"finished"' in path.read_bytes()
        }
        process = start(out)
        wait_for(f"{out}/*/run.json")
        process.join(moments.uniform(0, length))
        process.kill()
        process.join()
        assert all(path.read_bytes() == content for path, content in finished.items())
        if process.exitcode == 0:
            assert results(out) == expected
            study += 1
        else:
            assert process.exitcode == -signal.SIGKILL
            kills += 1
    cli(f"{TRAIN} --out {out}")
    assert results(out) == expected


@posix
def test_ctrl_c(expected, cli):
    process = start("out")
    wait_for("out/*/checkpoint.safetensors")
    os.kill(process.pid, signal.SIGINT)
    process.join()
    assert process.exitcode in (1, 130)
    assert "interrupted" in {row["state"] for row in cli("status out --format json").rows}
    assert "resuming after epoch" in cli(f"{TRAIN} --out out").err
    assert results("out") == expected


@posix
def test_two_processes_on_one_folder(expected):
    processes = [start("out"), start("out")]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert results("out") == expected


def fill_disk(monkeypatch, after):
    syncs, real = iter(range(10_000)), os.fsync

    def fsync(descriptor):
        if next(syncs) >= after:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("after", [0, 2, 5, 6, 7, 8, 37, 38, 42])
def test_a_full_disk(expected, cli, monkeypatch, always_checkpoint, after):
    with monkeypatch.context() as patch:
        fill_disk(patch, after)
        assert "No space left" in cli(f"{TRAIN} --out out", status=1).err
    cli(f"{TRAIN} --out out")
    assert results("out") == expected


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:]]
)
def test_a_damaged_checkpoint(expected, cli, monkeypatch, always_checkpoint, damage):
    with monkeypatch.context() as patch:
        fill_disk(patch, 9)
        cli(f"{TRAIN} --out out", status=1)
    (path,) = Path("out").glob("*/checkpoint.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    assert "damaged" in cli(f"{TRAIN} --out out").err
    assert results("out") == expected


@pytest.mark.parametrize(("epoch", "cost"), [(1, 0.3), (1, 0.01), (7, 0.3), (45, 0.5), (600, 2)])
def test_checkpoints_risk_a_minute_or_an_epoch_and_cost_under_2_percent(epoch, cost, monkeypatch, tmp_path):
    clock, saves = [0.0], [0.0]

    def write(*arguments):
        saves.append(clock[0])
        clock[0] += cost

    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(checkpoint, "write_tensors", write)
    checkpoints, run = checkpoint.Checkpoints(tmp_path), record()
    for _ in range(200):
        clock[0] += epoch
        checkpoints.after_epoch({}, run)
    assert max(b - a for a, b in zip(saves, [*saves[1:], clock[0]], strict=True)) <= max(60, epoch) + cost
    assert (len(saves) - 1) * cost < 0.02 * clock[0]


def test_format_1_opens_is_reused_and_resumes(cli):
    shutil.copytree(FIXTURE, "old")
    (base,) = Path("old/runs").glob("*-base-*/run.json")
    before = base.read_bytes()
    top1 = [epoch["top1"] for epoch in json.loads(before)["epochs"]]
    rows = cli("compare old/runs --format json").rows
    assert [(row["method"], row["runs"], row["unfinished"]) for row in rows] == [("base", 1, 0), ("eadk", 0, 1)]
    assert rows[0]["top1"] == top1[-1]  # the window of a two-epoch run
    assert [len(cli("inspect --format json", folder).rows) for folder in Path("old/runs").iterdir()] == [10, 10]
    result = cli("train old/suite.yaml --out old/runs --device cpu")
    assert "1 runs to train, 1 already done" in result.err and "resuming after epoch 1" in result.err
    assert base.read_bytes() == before


@pytest.mark.parametrize(("content", "message"), [('{"format": 2}', "Upgrade"), ('{"format": 1, "la', "damaged")])
def test_a_record_that_cannot_be_read_is_named_and_kept(cli, tiny, content, message):
    cli("train tiny.yaml --methods base")
    (path,) = Path("runs").glob("*/*/run.json")
    path.write_text(content)
    for command in ("compare runs", "train tiny.yaml"):
        error = cli(command, status=2).err
        assert message in error and path.parent.name in error
    assert path.read_text() == content
