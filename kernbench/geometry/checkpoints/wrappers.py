"""The weight that a layer computes with in eval mode, from the parts that a wrapper stored in its place."""

from typing import Any

import torch
from torch import Tensor

from kernbench.geometry.checkpoints.pickles import StandIn
from kernbench.geometry.checkpoints.quantised import dequantise


class NotRebuilt(Exception):
    """Its text is the reason."""


def effective(stored: dict[str, Any]) -> Tensor:
    """`stored` is keyed by what follows the weight's name, such as "", "_orig" or "original0"."""
    try:
        parts = {name: _dense(value) for name, value in stored.items() if isinstance(value, Tensor | StandIn)}
        weight = _rebuilt(_pruned(parts))
    except (RuntimeError, IndexError) as error:
        raise NotRebuilt(f"its parts do not fit together ({str(error).splitlines()[0]})") from None
    if weight is None:
        names = ", ".join(name.strip("_.") or "weight" for name in stored)
        raise NotRebuilt(f"the file does not say how its parts ({names}) make the weight")
    if not weight.is_floating_point():
        kind = str(weight.dtype).removeprefix("torch.")
        raise NotRebuilt(f"it holds {kind} values, and nothing known turns them into real numbers")
    return weight


def _dense(value: Tensor | StandIn) -> Tensor:
    if isinstance(value, StandIn):
        raise NotRebuilt(f"it is made by {value.origin}, which only running the pickle could load")
    if value.is_meta:
        raise NotRebuilt("it is a meta tensor, which has a shape but no values")
    return value.dequantize() if value.is_quantized else value.detach().to_dense()


def _pruned(parts: dict[str, Tensor]) -> dict[str, Tensor]:
    """Pruning may wrap the weight, or any part of another wrapper."""
    parts = dict(parts)
    for name in [name.removesuffix("_mask") for name in parts if name.endswith("_mask")]:
        source = f"{name}_orig" if f"{name}_orig" in parts else name
        if source in parts:
            parts[name] = parts.pop(source) * parts.pop(f"{name}_mask")
    return parts


def _rebuilt(parts: dict[str, Tensor]) -> Tensor | None:
    if "" in parts:
        return dequantise(parts)
    if parts.keys() == {"_g", "_v"}:
        return _weight_norm(parts["_g"], parts["_v"])
    if parts.keys() == {"_orig", "_u", "_v"}:
        return _spectral_norm(parts["_orig"], parts["_u"], parts["_v"])
    return _parametrized(dict(parts))


def _parametrized(parts: dict[str, Tensor]) -> Tensor | None:
    """A chain of parametrizations, numbered from 0. Only their buffers tell what they were."""
    if parts.keys() >= {"original0", "original1"}:
        weight, step = _weight_norm(parts.pop("original0"), parts.pop("original1")), 1
    elif "original" in parts and len(parts) > 1:
        weight, step = parts.pop("original"), 0
    else:
        return None
    while parts and weight is not None:
        if parts.keys() >= {f"{step}._u", f"{step}._v"}:
            weight = _spectral_norm(weight, parts.pop(f"{step}._u"), parts.pop(f"{step}._v"))
        elif f"{step}.mask" in parts and parts[f"{step}.mask"].shape == weight.shape:
            weight = weight * parts.pop(f"{step}.mask")
        else:
            return None
        step += 1
    return weight


def _weight_norm(g: Tensor, v: Tensor) -> Tensor | None:
    """g · v/‖v‖. The lengths g run along one axis at most, and the norm is over the others."""
    if g.ndim not in (0, v.ndim) or g.squeeze().ndim > 1:
        return None
    axes = [axis for axis in range(v.ndim) if g.ndim == 0 or g.shape[axis] == 1]
    return g.double() * v.double() / torch.linalg.vector_norm(v.double(), dim=axes, keepdim=True)


def _spectral_norm(weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """W/(uᵀWv). A transposed convolution has its rows on axis 1; where both axes fit, u ∥ Wv tells them apart."""
    weight, u, v = weight.double(), u.double(), v.double()
    images = [weight.movedim(axis, 0).flatten(1) @ v for axis in range(weight.ndim) if weight.shape[axis] == len(u)]
    aligned = [image for image in images if u @ image > 0.99 * image.norm()]
    return weight / (u @ (aligned or images)[0])
