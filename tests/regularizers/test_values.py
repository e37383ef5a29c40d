"""Values that can be worked out by hand."""

import math

import pytest
import torch

import kernbench
from kernbench.checks.agreement import value_and_gradient
from kernbench.errors import InputError
from kernbench.regularizers.target import reachable_angle
from tests.helpers import ENGINES, NAMES, VARIANTS, weight

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def rays(*degrees):
    angles = torch.tensor(degrees, dtype=torch.float64).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1).float()


def kernel(*middle_row):
    return torch.tensor([[[[0.0, 0, 0], middle_row, [0, 0, 0]]]])


ENDS = kernel(0.5**0.5, 0, 0.5**0.5)
TWINS = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
TWO_PLANES = torch.block_diag(rays(0, 60, 120), rays(0, 60, 120))
KNOWN = [
    ("so", 2 * torch.eye(3), {}, 27),
    ("mc", 2 * torch.eye(3), {}, 3),
    ("srip", 2 * torch.eye(3), {}, 3),
    ("so", rays(0, 60), {}, 0.5),
    ("eadk", rays(0, 60), {}, 0.2 * (math.pi / 6) ** 2),
    ("mst", rays(0, 60), {}, -0.1 * (2 + 3**0.5)),
    ("mst", rays(0, 60), {"antipodal": False}, -0.1),
    ("mst", TWINS, {"antipodal": False, "ratio": 1}, -(2**0.5)),
    ("ph0", TWINS, {"antipodal": False, "ratio": 1}, -(2**0.5)),
    ("mst", TWO_PLANES, {"ratio": 1}, -(10 + 2**0.5)),
    ("ph0", TWO_PLANES, {"ratio": 1}, -(10 + 2**0.5)),
    ("ocnn", kernel(0, 1, 0), {}, 0),
    ("ocnn", kernel(0, 1, 0), {"stride": 2}, 0),
    ("so", ENDS, {}, 0),
    ("ocnn", ENDS, {}, 0.5),
    ("ocnn", ENDS, {"stride": 2}, 0.5),
    ("ocnn", ENDS, {"stride": 3}, 0),
    ("eadc", ENDS, {}, 0.2 * (math.pi / 6) ** 2),
    ("mma", rays(0, 60, 150), {}, -math.radians(70)),
    ("mhe", rays(0, 90), {}, (4 / 2 + 2 / 4) / 6),
    ("mhe", rays(0, 90), {"power": 1}, (4 / 2**0.5 + 2 / 2) / 6),
]


@pytest.mark.parametrize(("name", "w", "options", "expected"), KNOWN)
def test_known_value(engine, name, w, options, expected):
    assert kernbench.penalty(name, w, engine=engine, **options) == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize(
    ("name", "options"), [(n, {}) for n in ("so", "mc", "srip", "eadk")] + [("so", {"squared": False})]
)
def test_the_identity_costs_nothing(engine, name, options, size):
    value, gradient = value_and_gradient(name, torch.eye(size), engine=engine, **options)
    assert value == pytest.approx(0, abs=1e-9)
    assert gradient.abs().max() < 1e-7


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
@pytest.mark.parametrize("case", ["mixed", "zeros", "one filter", "all equal"])
def test_degenerate_weights_stay_finite(engine, name, options, case):
    w = weight(1, 2, 3, 3)
    rows = {"mixed": [w, w, -w, 0 * w], "zeros": [0 * w] * 3, "one filter": [w], "all equal": [w] * 4}[case]
    value, gradient = value_and_gradient(name, torch.cat(rows), engine=engine, **options)
    assert value.isfinite() and gradient.isfinite().all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_diverged_weight_gives_a_value_or_gradient_that_shows_it(engine, name, poison):
    w = weight(6, 2, 3, 3)
    w[2, 0, 0, 0] = poison
    value, gradient = value_and_gradient(name, w, engine=engine)
    assert not (value.isfinite() and gradient.isfinite().all())


def test_close_filters_are_pushed_apart_at_full_strength(engine):
    gradient = value_and_gradient("eadk", rays(0, math.degrees(0.01)), engine=engine, ratio=1)[1]
    assert gradient[0, 1] == pytest.approx(4 * (math.pi / 2 - 0.01), rel=1e-3)


@pytest.mark.parametrize("shape", [(7, 3, 3, 3), (3, 7, 2, 5), (30, 2, 3, 3)])
def test_identities(engine, shape):
    w = weight(*shape, dtype=torch.float64)
    value = lambda name, **options: float(kernbench.penalty(name, w, engine=engine, **options))  # noqa: E731
    assert value("ocnn") - value("ocnn", side="columns") == pytest.approx(shape[0] - shape[1])
    assert value("dso") == pytest.approx(2 * value("so") + w[0].numel() - shape[0])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_dilation_is_the_kernel_with_its_zeros_written_out(engine, name, stride):
    w, full = weight(5, 2, 3, 2), torch.zeros(5, 2, 5, 4)
    full[:, :, ::2, ::3] = w
    dilated = value_and_gradient(name, w, stride=stride, dilation=(2, 3), engine=engine)[0]
    torch.testing.assert_close(dilated, value_and_gradient(name, full, stride=stride, engine=engine)[0])


def test_auto_target(engine):
    assert reachable_angle(64, 576, True) == 90
    assert reachable_angle(9, 2, True) == pytest.approx(20)
    assert reachable_angle(9, 2, False) == pytest.approx(40)
    w = weight(30, 4)
    fixed = kernbench.penalty("eadk", w, engine=engine, target_angle=reachable_angle(30, 4, True))
    assert kernbench.penalty("eadk", w, engine=engine, target_angle="auto") == fixed


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("eadj", {}, "Did you mean 'ead"),
        ("so", {"ratio": 1}, "unknown option 'ratio'"),
        ("so", {"side": "up"}, "'rows' or 'columns'"),
        ("eadk", {"ratio": -1}, "from 0"),
        ("eadk", {"ratio": math.nan}, "finite"),
        ("eadk", {"target_angle": 100}, "at most 90"),
        ("eadk", {"target_angle": 0}, "above 0"),
        ("srip", {"iterations": 1.5}, "whole number"),
        ("ocnn", {"side": "columns", "stride": 2}, "stride 1 only"),
        ("ocnn", {"stride": 0}, "positive"),
        ("ocnn", {"stride": (1, 1, 1)}, "or 2 of them"),
        ("so", {"groups": 3}, "must divide"),
    ],
)
def test_bad_arguments(engine, name, arguments, message):
    with pytest.raises(InputError, match=message):
        kernbench.penalty(name, weight(4, 2, 3, 3), engine=engine, **arguments)
