"""Descending a method's penalty with a batch of arrangements."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernbench.geometry import bounds
from kernbench.geometry.angles import adjacent_angles
from kernbench.regularizers.api import penalty

_STAGES, _YIELD = 30, 0.2  # a free target is lowered this often, by this share of what the points fall short of it
_SETTLED = 0.2  # and only below this share of the first rate, above which the points jitter too much to be judged


def descend(
    name: str,
    starts: Tensor,
    options: dict[str, Any],
    rates: np.ndarray,
    seed: int,
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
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
        tick()
    return points.detach()


def descend_with_free_target(
    name: str, points: Tensor, options: dict[str, Any], rates: np.ndarray, seed: int, tick: Callable[[], None]
) -> tuple[Tensor, dict[str, Any]]:
    """Lower the target from the upper bound to what the points reach. Also returns the last options.

    A target that is too low stops them short. One that is too high lets a few pairs close up for the sake of the rest.
    """
    lines = options.get("antipodal", True)  # a method without that option always spreads lines
    size = points.shape[1], points.shape[2], lines
    target, proven = bounds.ceiling(*size), bounds.ideal(*size) or 0
    for stage in np.array_split(rates, _STAGES):
        options = options | {"target_angle": target}
        points = descend(name, points, options, stage, seed, tick)
        reached = max(proven, *(float(adjacent_angles(each, lines).min()) for each in points.cpu().numpy()))
        if stage[0] < _SETTLED * rates[0] and reached < target:
            target -= _YIELD * (target - reached)
    return points, options
