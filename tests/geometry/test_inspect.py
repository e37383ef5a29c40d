import math
from pathlib import Path

import pytest
import safetensors.torch
import torch

from kernbench.geometry.redundancy import measure
from tests.helpers import weight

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
    assert rows == cli("inspect a.safetensors --format json").rows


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
