"""Spreading points with the regularizers that training uses (section 5.2.1 of the thesis)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernbench.errors import RunError
from kernbench.geometry import bounds
from kernbench.geometry.angles import unit
from kernbench.geometry.descent import descend, descend_with_free_target
from kernbench.regularizers.api import penalty
from kernbench.regularizers.methods.registry import find

_STEPS, _FIRST_RATE, _LAST_RATE = 1500, 0.1, 1e-5
_SHRINK, _LEAST_SCALE = 0.98, 0.01

Advance = Callable[[float], None]  # told the share of the work that was just done


class Dispersed(NamedTuple):
    points: np.ndarray
    target: float | None


def options_for(name: str, antipodal: bool, target: float | None) -> dict[str, Any]:
    wanted = {"antipodal": antipodal, "target_angle": target}
    method = find(name)
    options = {key: value for key, value in wanted.items() if key in method.options and value is not None}
    method.resolve(options)
    return options


def disperse(
    name: str, count: int, dim: int, options: dict[str, Any], seed: int, device: torch.device, advance: Advance
) -> Dispersed:
    """Of several random starts, the arrangement with the lowest penalty. All methods get the same directions."""

    def value(points: Tensor) -> float:
        return float(penalty(name, points, generator=torch.Generator().manual_seed(seed), **options))

    shape = (min(8, max(1, 1000 // count)), count, dim)
    starts = torch.from_numpy(unit(np.random.default_rng(seed).normal(size=shape))).to(device)
    scale = _preferred_scale(value, starts[0])
    spacing = scale * math.radians(bounds.ceiling(count, dim, False)) * math.sqrt(3 / dim)
    rates, tick = spacing * np.geomspace(_FIRST_RATE, _LAST_RATE, _STEPS), functools.partial(advance, 1 / _STEPS)
    if "target_angle" in find(name).options and "target_angle" not in options:
        ends, options = descend_with_free_target(name, scale * starts, options, rates, seed, tick)
    else:
        ends = descend(name, scale * starts, options, rates, seed, tick)
    values = [value(end) for end in ends]
    if not (np.isfinite(values).any() and ends.isfinite().all()):
        raise RunError(f"{name} diverged on {count} points. Run `kernbench check` on it.")
    return Dispersed(ends[int(np.nanargmin(values))].cpu().numpy(), options.get("target_angle"))


def _preferred_scale(value: Callable[[Tensor], float], start: Tensor) -> float:
    """Shrink while the penalty falls. Steps are sized to the gaps between points, too short to change a norm much."""
    scale, least = 1.0, value(start)
    while scale > _LEAST_SCALE and (smaller := value(_SHRINK * scale * start)) < least - 1e-9 * abs(least):
        scale, least = _SHRINK * scale, smaller
    return scale


def angle_update(name: str, angles: np.ndarray, strength: float) -> np.ndarray:
    """How far one gradient step turns a unit vector that is `angles` radians from a fixed one.

    `strength` is the λ of (4.7) and (4.14), which count the pair once where a penalty counts it twice.
    """
    pairs = torch.zeros(len(angles), 2, 2, dtype=torch.float64)
    pairs[:, 0, 1] = 1
    pairs[:, 1] = torch.from_numpy(np.stack([np.sin(angles), np.cos(angles)], 1))
    options: dict[str, Any] = {"ratio": 1} if "ratio" in find(name).options else {}
    value = penalty(name, pairs.requires_grad_().flatten(0, 1), groups=len(angles), **options)
    moved = (pairs.detach() - strength / 2 * torch.autograd.grad(value, pairs)[0])[:, 1].numpy()
    return np.arctan2(moved[:, 0], moved[:, 1]) - angles
