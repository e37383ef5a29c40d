"""Checks that apply to any method, built in or plugged in."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kernbench.checks.agreement import TOLERANCE, close_pair, engine_errors, relative_error, value_and_gradient
from kernbench.checks.outcome import outcome
from kernbench.checks.row import Checked
from kernbench.regularizers.api import penalty
from kernbench.regularizers.methods.registry import find_penalty


def check_method(name: str, weight: Tensor, stride: int, shape: str) -> Iterator[Checked]:
    against = "fast = reference" if find_penalty(name)[1].head else "float32 = float64"
    yield outcome(against, name, shape, TOLERANCE, lambda: max(engine_errors(name, weight, stride=stride)))
    yield outcome("finite differences", name, shape, 1e-5, lambda: _gradient_error(name, weight.double(), stride))


def _gradient_error(name: str, weight: Tensor, stride: int) -> float:
    """Central differences along three random directions, in float64.

    A long step may cross a kink and a short one meets rounding, so the better of two counts.
    """
    gradient = value_and_gradient(name, weight, stride=stride)[1]
    shape = (3, *weight.shape)
    directions = torch.randn(shape, generator=torch.Generator().manual_seed(1), dtype=weight.dtype).to(weight.device)
    slopes = (directions * gradient).flatten(1).sum(1)

    def differences(step: float) -> Tensor:
        ends = [[value_and_gradient(name, weight + s * d, stride=stride)[0] for s in (step, -step)] for d in directions]
        return torch.stack([(ahead - behind) / (2 * step) for ahead, behind in ends])

    error = relative_error(slopes, differences(1e-6))
    return error if error < 1e-6 else min(error, relative_error(slopes, differences(1e-8)))


def check_degenerate(name: str, weight: Tensor) -> Iterator[Checked]:
    """`weight` lends its first filter. The error is the number of entries that are not finite."""
    w = weight[:1]
    cases = {
        "w, w, -w, 0": torch.cat([w, w, -w, 0 * w]),
        "zeros": torch.zeros_like(weight),
        "one filter": w,
        "orthonormal": torch.eye(w.numel(), device=w.device)[: len(weight)].view(-1, *w.shape[1:]),
    }
    for case, degenerate in cases.items():

        def not_finite(degenerate: Tensor = degenerate) -> float:
            return float(sum((~result.isfinite()).sum() for result in value_and_gradient(name, degenerate)))

        yield outcome("finite", name, case, 0, not_finite)


def check_close_pair(name: str, weight: Tensor) -> Checked:
    close = close_pair(weight, 0.1)
    return outcome("fast = reference", name, "two filters 0.1° apart", 1e-3, lambda: max(engine_errors(name, close)))


def check_identities(names: list[str], weight: Tensor, shape: str) -> Iterator[Checked]:
    """The fast engine relies on these, so they are checked on the literal formulas."""
    weight = weight.double()
    filters, channels, width = len(weight), weight.shape[1], math.prod(weight.shape[1:])

    def value(name: str, **options: Any) -> Tensor:
        return penalty(name, weight, engine="reference", **options)

    identities = {
        "dso": ("dso = 2 so + D - M", lambda: (value("dso"), 2 * value("so") + width - filters)),
        "so": ("rows - columns = M - D", lambda: (value("so"), value("so", side="columns") + filters - width)),
        "ocnn": ("rows - columns = M - C", lambda: (value("ocnn"), value("ocnn", side="columns") + filters - channels)),
        "ph0": ("ph0 = mst", lambda: (value("ph0"), value("mst"))),
    }
    for name in names:
        if name in identities:
            statement, sides = identities[name]
            yield outcome(statement, name, shape, 1e-9, lambda sides=sides: relative_error(*sides()))  # type: ignore[misc]
