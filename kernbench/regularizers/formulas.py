"""The literal formulas under autograd: the oracle for the fast engine, and the "as published" baseline.

Each function takes one group of one layer, shape (M, C, *kernel), and has a plug-in's signature. Its
keyword arguments are the method's options in both engines. K is the weight as an M × D matrix, and
equation numbers are those of Bae (2022).
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from kernbench.regularizers.limits import MHE_FLOOR, Between, cosine_limit

Side = Literal["rows", "columns"]
Ratio = Annotated[float, Between(0, math.inf)]
Angle = Annotated[float, Between(0, 180, above=True)] | Literal["auto"]  # a formula is given the angle for its layer
Stride = tuple[int, ...]


def so(weight: Tensor, side: Side = "rows", squared: bool = True) -> Tensor:
    """‖KKᵀ − I‖²"""
    k = weight.flatten(1)
    return _frobenius(_residual(k if side == "rows" else k.T), squared)


def dso(weight: Tensor) -> Tensor:
    """‖KKᵀ − I‖² + ‖KᵀK − I‖²"""
    return so(weight, "rows") + so(weight, "columns")


def mc(weight: Tensor) -> Tensor:
    """max |KKᵀ − I|"""
    return _residual(weight.flatten(1)).abs().flatten().max(0).values


def srip(weight: Tensor, noise: Tensor, iterations: Annotated[int, Between(1, 1000)] = 2) -> Tensor:
    """‖v‖/‖u‖ after rounds of u ← Av, v ← Au, with A = KKᵀ − I"""
    a, v = _residual(weight.flatten(1)), noise
    tiny = torch.finfo(a.dtype).tiny
    for _ in range(iterations):
        u = a @ (v / vector_norm(v.detach()).clamp_min(tiny))  # the result ignores the scale of v
        v = a @ u
    size = vector_norm(u)
    return vector_norm(v) / size.where(size > 0, 1.0)


def ocnn(weight: Tensor, stride: Stride, side: Side = "rows", squared: bool = True) -> Tensor:
    """‖Z − I₀‖², with Z = conv(K, K)"""
    z, identity = _self_convolution(weight if side == "rows" else weight.transpose(0, 1), stride)
    return _frobenius(z - identity, squared)


def mst(weight: Tensor, ratio: Ratio = 0.1, antipodal: bool = True) -> Tensor:
    """N(P) − ratio · length of the minimum spanning tree on P = [K; −K]"""
    from scipy.sparse.csgraph import minimum_spanning_tree

    points = _points(weight, antipodal)
    distances = torch.cdist(points.detach(), points.detach()).cpu().double()
    weights = (distances + 1).triu(1)  # SciPy reads 0 as no edge
    i, j = _OnHost.apply(lambda array: np.array(minimum_spanning_tree(array).nonzero()), weights)
    return _norm_term(points) - ratio * vector_norm(points[i] - points[j], dim=1).sum()


def ph0(weight: Tensor, ratio: Ratio = 0.1, antipodal: bool = True) -> Tensor:
    """N(P) − ratio · length of ripser's finite H₀ bars on P = [K; −K]"""
    from kernbench.regularizers.backends.persistence import bar_ends

    points = _points(weight, antipodal)
    distances = torch.cdist(points.detach(), points.detach()).fill_diagonal_(0)
    i, j = _OnHost.apply(bar_ends, distances.cpu())[:, 1:]
    return _norm_term(points) - ratio * vector_norm(points[i] - points[j], dim=1).sum()


def eadk(
    weight: Tensor, live: Tensor, ratio: Ratio = 0.1, target_angle: Angle = 90.0, antipodal: bool = True
) -> Tensor:
    """N(K) + ratio · Σ max(0, E − θ)² over pairs of filters"""
    k = weight.flatten(1)
    cosine, pairs = _cosines(k, live)
    angle = _arccos(cosine.abs() if antipodal else cosine)
    shortfall = (math.radians(float(target_angle)) - angle).relu()
    return _norm_term(k) + ratio * (shortfall.square() * pairs).sum()


def eadc(weight: Tensor, stride: Stride, live: Tensor, ratio: Ratio = 0.1, target_angle: Angle = 90.0) -> Tensor:
    """N(K) + ratio · Σ max(0, E − θ)² over pairs of shifted filters"""
    k = weight.flatten(1)
    z, identity = _self_convolution(weight, stride)
    norms = vector_norm(k, dim=1).where(live, 1.0)
    angle = _arccos((z / (norms[:, None] * norms)[..., None]).abs())
    shortfall = (math.radians(float(target_angle)) - angle).relu()
    pairs = (live[:, None] & live)[..., None] & (identity == 0)
    return _norm_term(k) + ratio * (shortfall.square() * pairs).sum()


def mma(weight: Tensor, live: Tensor) -> Tensor:
    """−mean of each filter's smallest angle to another"""
    cosine, pairs = _cosines(weight.flatten(1), live)
    counted = pairs.any(1)
    smallest = _arccos(cosine.where(pairs, -1.0).max(1).values)
    return -(smallest * counted).sum() / counted.sum().clamp_min(1)


def mhe(weight: Tensor, live: Tensor, power: Annotated[float, Between(1, 2)] = 2.0) -> Tensor:
    """mean of 1/distance^power over pairs of unit rows of [K; −K]"""
    cosine, pairs = _cosines(_points(weight, True), live.repeat(2))
    energy = (2 - 2 * cosine).clamp_min(MHE_FLOOR**2) ** (-power / 2)
    return (energy * pairs).sum() / pairs.sum().clamp_min(1)


def orthoreg(weight: Tensor, live: Tensor, sharpness: Annotated[float, Between(0, 100, above=True)] = 10.0) -> Tensor:
    """Σ log(1 + exp(sharpness · (cos θ − 1))) over pairs of filters"""
    cosine, pairs = _cosines(weight.flatten(1), live)
    return ((sharpness * (cosine - 1)).exp().log1p() * pairs).sum()


class _OnHost(torch.autograd.Function):
    """Indices from a NumPy function. Under `torch.func`, only a Function is given tensors that NumPy can read."""

    @staticmethod
    def forward(function: Callable[[np.ndarray], np.ndarray], tensor: Tensor) -> Tensor:
        return torch.from_numpy(function(tensor.numpy())).long()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: tuple[None, int], function: Any, tensor: Tensor) -> tuple[Tensor, int]:
        return torch.stack([_OnHost.apply(function, each) for each in tensor.unbind(axes[1])]), 0


def _residual(k: Tensor) -> Tensor:
    return k @ k.T - torch.eye(len(k), dtype=k.dtype, device=k.device)


def _frobenius(residual: Tensor, squared: bool) -> Tensor:
    return residual.square().sum() if squared else vector_norm(residual)


def _norm_term(k: Tensor) -> Tensor:
    return (k.square().sum(1) - 1).square().sum()


def _points(weight: Tensor, antipodal: bool) -> Tensor:
    k = weight.flatten(1)
    return torch.cat([k, -k]) if antipodal else k


def _cosines(k: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """All cosines, and the mask of distinct live pairs."""
    norms = vector_norm(k, dim=1).where(live, 1.0)
    pairs = live[:, None] & live & ~torch.eye(len(k), dtype=torch.bool, device=k.device)
    return k @ k.T / (norms[:, None] * norms), pairs


def _arccos(cosine: Tensor) -> Tensor:
    limit = cosine_limit(cosine.dtype)
    return cosine.clamp(-limit, limit).acos()


def _self_convolution(weight: Tensor, stride: Stride) -> tuple[Tensor, Tensor]:
    """Z (2.20) and I₀, both with shape (M, M, shifts)."""
    padding = [(k - 1) // s * s for k, s in zip(weight.shape[2:], stride, strict=True)]
    convolve = (torch.conv1d, torch.conv2d, torch.conv3d)[len(stride) - 1]
    z = convolve(weight, weight, stride=stride, padding=padding).flatten(2)
    identity = torch.zeros_like(z)
    identity[:, :, z.shape[2] // 2].diagonal().fill_(1)
    return z, identity
