import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from kernbench import measure
from kernbench.geometry import redundancy
from tests.regularizers.test_network import Conv1D


def test_it_gives_the_rows_of_inspect_and_changes_nothing(cli):
    torch.manual_seed(0)
    model = nn.Sequential(
        parametrizations.spectral_norm(nn.Conv2d(3, 4, 3)),
        prune.ln_structured(nn.Conv2d(4, 8, 3), "weight", 2, 2, 0),
        nn.BatchNorm2d(8),
        nn.utils.spectral_norm(nn.Linear(8, 4)),
        nn.MultiheadAttention(4, 2),
        nn.Embedding(5, 4),
    )
    before = copy.deepcopy(model.state_dict())
    torch.save(before, "a.pt")
    rows = measure(torch.compile(model), operator_norm=True)
    assert all(quick.items() < row.items() for quick, row in zip(measure(model), rows, strict=True))
    for row, expected in zip(rows, cli("inspect a.pt --format json").rows, strict=True):
        assert (expected.pop("checkpoint"), expected.pop("method")) == ("a.pt", None)
        assert row == expected | {key: pytest.approx(x, rel=1e-5) for key, x in expected.items() if type(x) is float}
    assert [row["dead"] for row in rows] == [0, 2, 0, 0, 0, 0]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())


def test_it_knows_what_a_file_does_not_say():
    orthogonal, transposed = measure(nn.Sequential(parametrizations.orthogonal(nn.Linear(6, 4)), Conv1D(3, 4)))
    assert (orthogonal["layer"], orthogonal["min_angle"]) == ("0", pytest.approx(90))
    assert (transposed["layer"], transposed["shape"]) == ("1", "3x4")


def test_what_is_left_out_is_said(monkeypatch):
    monkeypatch.setattr(redundancy, "MOST_ROWS", 4)
    model = nn.Sequential(nn.Linear(2, 5), nn.Linear(2, 2, device="meta"), nn.Linear(2, 2).bfloat16())
    with pytest.warns(UserWarning) as said:
        assert [row["layer"] for row in measure(model)] == ["2"]
    assert "meta tensor" in str(said[0].message) and "more than 4 rows" in str(said[1].message)
    with pytest.raises(ValueError, match=r"must be a torch\.nn\.Module"):
        measure(model.state_dict())
