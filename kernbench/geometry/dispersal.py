"""Spreading points with the regularizers that training uses (section 5.2.1 of the thesis)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernbench.errors import RunError
from kernbench.geometry import bounds
from kernbench.geometry.angles import unit
from kernbench.regularizers.api import penalty
from kernbench.regularizers.methods.registry import find

_STEPS, _FIRST_RATE, _LAST_RATE = 1500, 0.1, 1e-5


def options_for(name: str, count: int, dim: int, antipodal: bool, target: float | None) -> dict[str, Any]:
    """Without a target, the upper bound: aiming too high costs little, and aiming too low stops short."""
    wanted = {"antipodal": antipodal, "target_angle": target or bounds.ceiling(count, dim, antipodal)}
    method = find(name)
    options = {key: value for key, value in wanted.items() if key in method.options}
    if "target_angle" in options and "antipodal" not in options and target is None:
        options["target_angle"] = bounds.ceiling(count, dim, True)  # such a method always spreads lines
    method.resolve(options)
    return options


def descend(name: str, starts: Tensor, options: dict[str, Any], rates: np.ndarray, seed: int) -> Tensor:
    """Adam on a batch of arrangements (S, N, dim), each of them a group of one layer."""
    points = starts.clone().requires_grad_()
    generator = torch.Generator().manual_seed(seed)
    mean, square = torch.zeros_like(points), torch.zeros_like(points[:, :1, :1])
    for step, rate in enumerate(rates, 1):
        value = penalty(name, points.flatten(0, 1), groups=len(starts), generator=generator, **options)
        (gradient,) = torch.autograd.grad(value, points)
        with torch.no_grad():  # one scale for each arrangement, so that it follows the true gradient
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient.square().mean((1, 2), keepdim=True), 0.01)
            points.addcdiv_(mean, (square / (1 - 0.99**step)).sqrt_().add_(1e-12), value=-rate)
    return points.detach()


def disperse(name: str, count: int, dim: int, options: dict[str, Any], seed: int, device: torch.device) -> np.ndarray:
    """Of several random starts, the arrangement with the lowest penalty. All methods get the same starts."""
    shape = (min(8, max(1, 1000 // count)), count, dim)
    starts = torch.from_numpy(unit(np.random.default_rng(seed).normal(size=shape))).to(device)
    spacing = math.radians(bounds.ceiling(count, dim, False)) * math.sqrt(3 / dim)
    ends = descend(name, starts, options, spacing * np.geomspace(_FIRST_RATE, _LAST_RATE, _STEPS), seed)
    values = [float(penalty(name, end, generator=torch.Generator().manual_seed(seed), **options)) for end in ends]
    if not (np.isfinite(values).any() and ends.isfinite().all()):
        raise RunError(f"{name} diverged on {count} points. Run `kernbench check` on it.")
    return ends[int(np.nanargmin(values))].cpu().numpy()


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
