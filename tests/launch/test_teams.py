"""One run on several devices, which here are gloo processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import kernbench
from kernbench.regularizers.methods.plugins import load_file
from tests.helpers import HELD, arrays, held_process, stored, weights_of

posix = pytest.mark.skipif(sys.platform == "win32", reason="signals")
TWO = "--devices cpu,cpu --devices-per-run 2"
PLAIN = """
import kernbench, torch
from torch import nn

@kernbench.register_model("plain")
class Plain(nn.Module):
    def __init__(self, channels, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.Tanh())
        self.spare, self.idle, self.head = nn.Conv2d(8, 4, 3), nn.Parameter(torch.ones(3)), nn.Linear(8, classes)

    def forward(self, x):
        return self.head(self.body(x).mean((2, 3)))

@kernbench.register("noisy")
def noisy(weight):
    return (weight * torch.randn(weight.shape)).sum()

@kernbench.register("lopsided")
def lopsided(weight):
    if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
        raise ValueError("only here")
    return weight.sum()
"""
# On 51 images, so that three batches do not divide and the last is short.
SUITE = """
dataset: toy.npz
model: plain
epochs: 3
batch_size: 15
lr: {peak: 0.2, warmup: 1}
weight_decay: 0.01
methods:
  base:
  so: {coefficient: 0.05}
  srip: {coefficient: auto, augment: [flip, mixup, cutmix], label_smoothing: 0.1}
  noisy: {coefficient: 0.01}
  spectral-norm:
  svb:
  wild: {method: so, coefficient: 1e30}
  lopsided:
"""


def test_two_processes_give_the_result_of_one(cli):
    np.savez("toy.npz", **arrays(train=51, test=17))
    Path("plain.py").write_text(PLAIN)
    Path("suite.yaml").write_text(SUITE)
    cli("train suite.yaml --plugin plain.py --out one --device cpu")
    cli(f"train suite.yaml --plugin plain.py --out two {TWO}", status=1)
    one, two = stored("one"), stored("two")
    assert "only here" in two.pop("lopsided")[1].error
    assert two.pop("wild")[1].state == one["wild"][1].state == "diverged"
    for label, (folder, run) in two.items():
        alone = one[label][1]
        assert (run.settings.devices_per_run, run.auto_coefficient) == (2, alone.auto_coefficient)
        assert len(run.paces) == len(alone.paces)
        for ours, theirs in zip(run.epochs, alone.epochs, strict=True):
            for key in ours.keys() - {"seconds"}:
                assert (ours[key] or 0) == pytest.approx(theirs[key] or 0, rel=1e-5), (label, key)
        torch.testing.assert_close(weights_of(folder), weights_of(one[label][0]))

    shutil.rmtree(two["base"][0])
    rows = cli("compare one two --format json").rows
    alone, shared = sorted((row for row in rows if row["method"] == "so"), key=lambda row: row["variant"])
    assert (alone["pairs"], shared["pairs"], shared["variant"]) == (1, 0, "devices_per_run=2")
    assert "another recipe (devices_per_run=1)" in shared["pairing"]


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@posix
def test_whoever_is_killed_all_stop_and_the_run_resumes(cli, tiny, monkeypatch):
    """With batch norm, dropout and a random penalty. One rank is held up, so the other waits for it."""
    monkeypatch.setenv("PYTHONPATH", str(Path(kernbench.__file__).parents[1]))
    Path("held.py").write_text(HELD)
    tiny.write_text(tiny.read_text() + "  held:\n  whole: {method: held}\n")
    train = f"train tiny.yaml --plugin held.py --set model=dropping --set epochs=3 {TWO} --methods held"

    def start(methods=""):
        command = [sys.executable, "-m", "kernbench", *f"{train}{methods}".split()]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)

    for rank, stop, status in [
        ("0", lambda held, parent: held.kill(), 1),
        ("1", lambda held, parent: parent.kill(), -signal.SIGKILL),
        ("1", lambda held, parent: os.killpg(parent.pid, signal.SIGINT), 130),
    ]:
        Path("hold").write_text(rank)
        parent = start()
        held = held_process()
        workers = [each for each in psutil.Process(parent.pid).children() if "spawn_main" in str(each.cmdline())]
        assert {each.laddr.ip for worker in workers for each in worker.net_connections()} == {"127.0.0.1"}
        stop(held, parent)
        log = parent.communicate(timeout=60)[1]  # until every process that has its stderr is gone
        psutil.wait_procs(workers, timeout=0.5)
        assert len(workers) == 2 and not any(map(running, workers))
        assert parent.returncode == status and "Traceback" not in log and ("process died" in log) == (status == 1)

    Path("hold").unlink()
    assert "resuming after step" in start(",whole").communicate(timeout=240)[1]
    (folder, run), (whole_folder, whole) = stored()["held"], stored()["whole"]
    assert [epoch | {"seconds": 0} for epoch in run.epochs] == [epoch | {"seconds": 0} for epoch in whole.epochs]
    torch.testing.assert_close(weights_of(folder), weights_of(whole_folder), rtol=0, atol=0)

    load_file(Path("held.py"))
    data = arrays()
    scores = kernbench.load_model(folder)(torch.from_numpy(data["x_test"]).permute(0, 3, 1, 2) / 255)
    assert run.epochs[-1]["top1"] == 100 * (scores.argmax(1).numpy() == data["y_test"]).mean()


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device cpu --devices-per-run 2", "List them in --devices"),
        ("--devices cpu,cpu,cpu --devices-per-run 2", "or a multiple, and has 3"),
        (f"{TWO} --compile", "cannot be compiled"),
        (f"{TWO} --set batch_size=3", "batch_size: 3 images are too few to share among 2 devices. Give at least 4"),
    ],
)
def test_what_cannot_be_shared_is_refused(cli, tiny, command, options, message):
    assert message in cli(f"{command} tiny.yaml {options}", status=2).err
    assert not Path("runs").exists()
