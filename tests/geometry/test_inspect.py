import math
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import kernbench
from kernbench.geometry.angles import similarity_counts
from kernbench.geometry.redundancy import measure
from kernbench.models.resnets import build
from kernbench.runs import store
from tests.helpers import record, weight

STATE = {"b2.weight": weight(6, 3, 3, 3), "b2.bias": torch.zeros(6), "b10.weight": weight(4, 6).bfloat16()}


def test_measures():
    five = math.radians(5)
    row = measure(torch.tensor([[2, 0, 0], [-math.cos(five), math.sin(five), 0], [0, 0, 1], [1e-4, 0, 1e-4]])).row
    assert (row["filters"], row["dead"], row["near_duplicates"]) == (4, 1, 2)
    assert (row["min_angle"], row["mean_angle"], row["coherence"]) == pytest.approx((5, 100 / 3, math.cos(five)))
    row = measure(torch.diag(torch.tensor([2.0, 1, 1]))).row
    assert (row["effective_rank"], row["condition"], row["mean_norm"]) == pytest.approx((2**1.5, 2, 4 / 3))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": state},
        lambda state: {"model": {f"module.{key}": value for key, value in state.items()}},
    ],
)
def test_every_format_gives_the_same_rows(cli, wrap):
    safetensors.torch.save_file(STATE, "a.safetensors")
    torch.save(wrap(STATE), "a.pt")
    rows = cli("inspect a.pt --format json").rows
    assert [(row["layer"], row["filters"]) for row in rows] == [("b2", 6), ("b10", 4)]
    assert rows == [row | {"checkpoint": "a.pt"} for row in cli("inspect a.safetensors --format json").rows]


def test_degenerate_layers_and_the_plot(cli):
    torch.save(
        {"zero.weight": torch.zeros(3, 3), "one.weight": torch.ones(1, 3), "$x^.weight": torch.full((2, 2), math.nan)},
        "a.pt",
    )
    rows = cli("inspect a.pt --plot a.svg --format json").rows
    assert [(row["dead"], row["min_angle"]) for row in rows] == [(3, None), (0, None), (None, None)]
    assert "$x^" in Path("a.svg").read_text()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_pickle_is_never_executed(cli, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"state_dict": STATE, "extra": Trap()}, "a.pt")
    assert len(cli("inspect a.pt --format json").rows) == 2
    torch.save({"a.weight": Trap()}, "a.pt")
    assert "pickle" in cli("inspect a.pt", status=2).err
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_files_that_are_no_checkpoint(cli, name):
    assert "no file" in cli(f"inspect {name}", status=2).err
    Path(name).write_text("hello")
    assert "damaged" in cli(f"inspect {name}", status=2).err
    assert "holds no weights" in cli("inspect .", status=2).err


def explicit(layer, size):
    """The singular values of a circular convolution's whole matrix."""
    basis = torch.eye(layer.in_channels * size * size).reshape(-1, layer.in_channels, size, size)
    return torch.linalg.svdvals(layer(basis).detach().flatten(1).double()).tolist()


def circular(*shape, **more):
    return nn.Conv2d(*shape, padding="same", padding_mode="circular", bias=False, **more)


def save_run(folder, run, model):
    Path(folder).mkdir()
    store.save(Path(folder), run)
    safetensors.torch.save_file(model.state_dict(), Path(folder, store.WEIGHTS))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_file_s_spectra_are_those_of_the_explicit_matrices(cli, channels):
    torch.manual_seed(0)
    model = nn.Sequential(circular(channels, 4, 3), circular(4, 4, 3, groups=4), circular(4, 2, 1))
    torch.save(model.state_dict(), "a.pt")
    quick = cli("inspect a.pt --size 5 --format json").rows
    whole = cli("inspect a.pt --size 5 --singular-values --format json").rows
    for layer, row, full in zip(model, quick, whole, strict=True):
        assert full["singular_values"] == pytest.approx(explicit(layer, 5), abs=1e-5)
        assert row["operator_norm"] == pytest.approx(explicit(layer, 5)[0]) and "singular_values" not in row
    assert "--format json" in cli("inspect a.pt --singular-values", status=2).err


GROUPED = """
import kernbench
from torch import nn

@kernbench.register_model("grouped")
def grouped(channels, classes):
    conv = nn.Conv2d(4, 4, 3, padding="same", padding_mode="circular", bias=False, groups=2, dilation=2)
    return nn.Sequential(nn.Conv2d(channels, 4, 1), conv, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))
"""


def test_a_run_and_a_live_model_know_their_groups_and_dilation(cli):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), circular(4, 4, 3, groups=2, dilation=2))
    save_run("run", record(model="grouped"), model)
    Path("plugin.py").write_text(GROUPED)
    stored = cli("inspect run --plugin plugin.py --format json").rows[1]
    averaged = torch.optim.swa_utils.AveragedModel(model)
    for row in stored, *(kernbench.measure(each, operator_norm=True)[1] for each in (model, averaged)):
        assert (row["groups"], row["operator_norm"]) == (2, pytest.approx(explicit(model[1], 16)[0]))


def test_several_side_by_side(cli):
    for folder, run in {"a": record("eadk"), "b": record(), "c": record(seed=1)}.items():
        save_run(folder, run, build("resnet8", 3, 10))
    Path("a/other.safetensors").write_bytes(Path("b", store.WEIGHTS).read_bytes())
    command = "inspect a b c ./b a/other.safetensors --layers layer1,f? --size 4"
    rows = cli(f"{command} --format json --plot a.svg").rows
    assert [(row["checkpoint"], row["method"]) for row in rows[:4]] == [
        ("a", "eadk"),
        ("b", "base"),
        ("c", "base"),
        ("a/other.safetensors", None),
    ]
    assert [row["layer"] for row in rows] == ["layer1.0.conv1"] * 4 + ["layer1.0.conv2"] * 4 + ["fc"] * 4
    alone = cli("inspect c --layers layer1,fc --size 4 --format json").rows
    assert rows[2::4] == [row | {"operator_norm": pytest.approx(row["operator_norm"])} for row in alone]
    assert all(f"<!-- {label} -->" in Path("a.svg").read_text() for label in ("eadk", "base (2 runs)"))
    assert "| fc | base, seed 1 |" in cli(f"{command} --format markdown").out
    assert "Did you mean 'fc'" in cli("inspect a --layers fcc", status=2).err


def test_an_overlay_of_unlike_and_degenerate_networks(cli):
    torch.save(STATE, "a.pt")
    torch.save({"x.weight": torch.eye(3), "same.weight": torch.ones(3, 3)}, "b.pt")
    for name in ("zero.pt", "zero2.pt"):
        torch.save({"x.weight": torch.zeros(3, 3), "y.weight": torch.full((2, 4, 3), math.nan)}, name)
    assert "The plot lacks zero.pt" in cli("inspect a.pt b.pt zero.pt --plot a.png").out
    assert [row["operator_norm"] for row in cli("inspect zero.pt --format json").rows] == [0, None]
    assert "nothing to draw" in cli("inspect zero.pt zero2.pt --plot b.png", status=2).err


def test_similarities_count_each_pair_once():
    rows = weight(1100, 3, dtype=torch.float64)
    cosines = (1 - torch.pdist(nn.functional.normalize(rows)) ** 2 / 2).abs()
    edges = np.linspace(0, 1, 11)
    assert similarity_counts(rows.numpy(), edges).tolist() == np.histogram(cosines, edges)[0].tolist()
