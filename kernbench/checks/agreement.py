"""How far the fast engine is from the float64 reference."""

import math
from typing import Any

import torch
from torch import Tensor

from kernbench.regularizers.api import penalty

TOLERANCE = 1e-4
_FLOOR = 1e-2  # a result smaller than this is a difference of larger numbers, and is judged absolutely


def value_and_gradient(name: str, weight: Tensor, **arguments: Any) -> tuple[Tensor, Tensor]:
    """With the same random numbers on every call."""
    weight = weight.detach().requires_grad_()
    with torch.random.fork_rng([weight.device] if weight.is_cuda else []):  # a plug-in may draw from torch's own
        torch.manual_seed(0)
        value = penalty(name, weight, generator=torch.Generator().manual_seed(0), **arguments)
    return value.detach(), torch.autograd.grad(value, weight)[0]


def relative_error(got: Tensor, expected: Tensor) -> float:
    """In the Euclidean norm; infinite if either is not finite."""
    got, expected = got.double().cpu(), expected.double().cpu()
    error = (got - expected).norm() / expected.norm().clamp_min(_FLOOR)
    return float(error) if error.isfinite() else float("inf")


def engine_errors(name: str, weight: Tensor, **arguments: Any) -> tuple[float, float]:
    """The errors in value and in gradient."""
    fast = value_and_gradient(name, weight, **arguments)
    exact = value_and_gradient(name, weight.double(), engine="reference", **arguments)
    return relative_error(fast[0], exact[0]), relative_error(fast[1], exact[1])


def close_pair(weight: Tensor, degrees: float) -> Tensor:
    """The weight with its second filter turned to that angle from its first, and as long."""
    first, second = weight[:2].flatten(1).double()
    across = second - first * (first @ second) / (first @ first)
    angle = math.radians(degrees)
    turned = math.cos(angle) * first + math.sin(angle) * across * first.norm() / across.norm()
    return torch.cat([weight[:1], turned.to(weight.dtype).view_as(weight[:1]), weight[2:]])
