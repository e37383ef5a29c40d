"""Methods that are no penalty, through the commands."""

import itertools
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import kernbench
from kernbench.errors import InputError
from kernbench.regularizers.hooks import Hooks
from kernbench.regularizers.methods.registry import METHODS
from kernbench.training.step import Step
from tests.helpers import RIVALS, stored, weights_of

PLUGIN = """
import kernbench, torch

@kernbench.register("clip", when="after_step", tuned="bound")
def clip(module, bound: float = 0.05):
    module.weight.clamp_(-bound, bound)

@kernbench.register("hooked", when="before_training")
def hooked(module):
    torch.nn.utils.spectral_norm(module)

@kernbench.register("broken", when="before_epoch")
def broken(module):
    module.wieght
"""


@pytest.fixture
def plugin(tmp_path):
    Path(tmp_path, "mine.py").write_text(PLUGIN)


def top1_of(folder):
    data = np.load("toy.npz")
    scores = kernbench.load_model(folder)(torch.from_numpy(data["x_test"]).permute(0, 3, 1, 2) / 255)
    return 100 * (scores.argmax(1).numpy() == data["y_test"]).mean()


def test_each_rival_trains_is_paced_and_stores_the_weights_that_it_computes_with(cli, tiny):
    rows = cli("train tiny.yaml --device cpu --format json --set", f"methods=[base, {', '.join(RIVALS)}]").rows
    assert [row["time_basis"] for row in rows[1:]] == ["steps"] * len(RIVALS)
    runs = stored()
    for folder, run in runs.values():
        assert weights_of(folder).keys() == weights_of(runs["base"][0]).keys()
        assert top1_of(folder) == run.epochs[-1]["top1"]
    filters = weights_of(runs["weight-standardization"][0])["layer1.0.conv1.weight"].flatten(1)
    torch.testing.assert_close(filters.var(1, correction=0), torch.ones(16))


def test_what_is_done_once_an_epoch_counts_in_the_relative_time(cli, tiny, monkeypatch):
    now, real_step, real_hook = [0.0], Step.__call__, Hooks.before_epoch

    def step(self, *arguments):
        now[0] += 0.01
        real_step(self, *arguments)

    def before_epoch(self):
        now[0] += 0.015 * bool(self.method.before_epoch)
        real_hook(self)

    monkeypatch.setattr(Step, "__call__", step)
    monkeypatch.setattr(Hooks, "before_epoch", before_epoch)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    base, svb = cli("train tiny.yaml --device cpu --format json --set", "methods=[base, svb]").rows
    assert [svb["relative_time"], svb["epoch_seconds"] / base["epoch_seconds"]] == pytest.approx([1.5, 1.5])


def test_time_takes_them_for_whole_steps_only(cli, plugin):
    rows = cli(
        "time --model resnet8 --batch-size 4 --budget 0 --plugin mine.py --methods svb,oni,clip --format json"
    ).rows
    assert [row["method"] for row in rows if row["relative_time"]] == ["base", "svb", "oni", "clip"]
    assert "works in a suite, in `time --model`" in cli("time --methods svb", status=2).err


def test_tune_searches_the_option_that_a_method_names(cli, tiny, plugin):
    command = "tune tiny.yaml --epochs 1 --keep-recipe --trials 3 --plugin mine.py --format json --set"
    rows = cli(command, "methods={base: , spectral-norm: , oni: {rounds: 2}, clip: }").rows
    tried = {name: [row["value"] for row in some] for name, some in itertools.groupby(rows, lambda row: row["setting"])}
    assert tried.keys() == {"rounds", "bound"} and {1, 2} <= set(tried["rounds"]) and {0.02, 0.05} < set(tried["bound"])
    written = yaml.safe_load(Path("runs/tiny-tune/tuned.yaml").read_text())["methods"]
    assert "spectral-norm" in written
    assert [written["oni"]["rounds"], written["clip"]["bound"]] == [row["value"] for row in rows if row["best"]]
    assert "Give it a number above 0" in cli(command, "methods={clip: {bound: 0}}", status=2).err


def test_a_network_that_a_plugin_changed_loads_once_the_plugin_is_there(cli, tiny, plugin):
    cli("train tiny.yaml --device cpu --plugin mine.py --set methods=hooked")
    folder, run = stored()["hooked"]
    assert top1_of(folder) == run.epochs[-1]["top1"]
    del METHODS["hooked"]
    with pytest.raises(InputError, match="Import its file first"):
        kernbench.load_model(folder)


def test_a_fault_in_a_hook_points_to_its_line(cli, tiny, plugin):
    assert "mine.py:14: AttributeError" in cli("train tiny.yaml --plugin mine.py --set methods=broken", status=1).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"when": "after-step"}, "after_step"), ({"when": "after_step", "tuned": "other"}, "must name an option")],
)
def test_a_wrong_registration_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        kernbench.register("mine", **arguments)(lambda module, bound=1.0: None)
    assert "mine" not in METHODS
