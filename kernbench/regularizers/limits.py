"""The limits that both engines keep: on options, on what counts as a filter, and on cosines."""

from typing import NamedTuple

import torch
from torch import Tensor

# A filter is dead when its norm is at most this share of its layer's largest.
DEAD = 1e-4

# Below this norm, 1/norm² leaves float32 no room for the slopes that it multiplies.
SHORTEST = 1e-12

# mhe counts rows closer than this as this far apart, which keeps duplicates finite.
MHE_FLOOR = 1e-3

# An angle θ taken from a cosine has relative error ε/θ². Up to here that is within 1e-4 in float32.
RESOLVED = 0.995


class Between(NamedTuple):
    """An option's range, as `Annotated` metadata. With `above`, the low end is excluded."""

    low: float
    high: float
    above: bool = False


def live_filters(squares: Tensor, filters: int, least: float) -> Tensor:
    """Which filters have a direction, given their squared norms. They come in layers of `filters`."""
    layers = squares.reshape(-1, filters)
    return (layers > (DEAD**2 * layers.amax(1, keepdim=True)).clamp_min_(least**2)).view(squares.shape)


def scalable(norms: Tensor, filters: int) -> Tensor:
    """Which filters `normalize` scales to unit length, given their norms. They come in layers of `filters`."""
    layers = norms.reshape(-1, filters)
    return (layers > (DEAD * layers.amax(1, keepdim=True)).clamp_min(SHORTEST)).view(norms.shape)


def cosine_limit(dtype: torch.dtype) -> float:
    """Cosines are held within this, where arccos has a finite slope: 5e-4 rad in float32, 1e-7 in float64."""
    return 1 - max(torch.finfo(dtype).eps, 5e-15)
