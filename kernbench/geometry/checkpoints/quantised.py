"""Weights that are stored in eight bits, beside their scales."""

import torch
from torch import Tensor


def dequantise(parts: dict[str, Tensor]) -> Tensor | None:
    """(weight − zero point) · scale. None where the scheme is unknown, as when several values share a byte."""
    weight = parts[""]
    if weight.element_size() > 1 or len(parts) == 1:
        return weight  # scales beside a wide weight say how it will be quantised, not how it was
    others = {name: part for name, part in parts.items() if name not in ("", "_zero_point")}
    if others.keys() not in ({"_scale"}, {"_scale_inv"}) or (
        weight.dtype == torch.uint8 and "_zero_point" not in parts
    ):
        return None
    scale = _spread(next(iter(others.values())), weight.shape)
    zero = _spread(parts.get("_zero_point", torch.zeros(())), weight.shape)
    if scale is None or zero is None:
        return None
    return (weight.float() - zero) * scale


def _spread(values: Tensor, shape: torch.Size) -> Tensor | None:
    """One value for the whole weight, one a filter, or one for each of equal blocks, made to broadcast."""
    values = values.float().reshape(*values.shape, *[1] * (len(shape) - values.ndim))
    if values.ndim > len(shape) or any(size % count for size, count in zip(shape, values.shape, strict=True)):
        return None
    for axis, count in enumerate(values.shape):
        if count > 1:
            values = values.repeat_interleave(shape[axis] // count, axis)
    return values
