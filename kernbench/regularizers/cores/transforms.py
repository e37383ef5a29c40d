"""The constant matrices that turn a self-convolution into a few matrix products.

Read a kernel as a matrix polynomial K(z). Its self-convolution is Z(z) = K(z)K(1/z)ᵀ. So: take P linear
forms Fₚ of the taps, multiply each by its partner's transpose, and interpolate the shifts of Z from those
products. A partner's product is the transpose of one's own, so only half are computed.
"""

import functools
import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

# Evaluation points (x : y) for 1, 2 and 3 taps, with z = x/y. Reversing a list inverts each point.
# For 3 taps these round ten times less than {1, ±2, ±½}, which fail 1e-4 on very overcomplete layers.
_REAL_POINTS = {1: [(1, 1)], 2: [(1, 0), (1, 1), (0, 1)], 3: [(1, 0), (3, -2), (1, 1), (-2, 3), (0, 1)]}


class Transforms(NamedTuple):
    """Forms are ordered as [`pairs` firsts, self-partnered ones, `pairs` seconds].

    Shifts are ordered as [the negative half, zero, the positive half in the negative half's order].
    """

    pairs: int
    phases: int
    evaluate: Tensor  # (P·phases, taps): taps to forms
    interpolate: Tensor  # (S // 2 + 1, P): products to the shifts up to zero
    spread: Tensor  # (P, S): slopes in the shifts to slopes in the partners' products
    gather: Tensor  # (taps, P·phases): the transpose of `evaluate`, with the partners swapped


@functools.cache  # never evicted: a CUDA graph may hold the addresses
def transforms(
    kernel: tuple[int, ...], stride: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> Transforms:
    """A strided kernel is a stride-1 kernel of ⌈k/s⌉ taps on min(s, k) times the channels, per axis."""
    with torch.inference_mode(False), torch.device("cpu"):
        taps = [-(-k // s) for k, s in zip(kernel, stride, strict=True)]
        forms, shifts, pairs = _real_points(taps) if max(taps) <= 3 else _roots_of_unity(taps)
        phases = _phases(kernel, stride)
        evaluate = torch.einsum("pt,tfk->pfk", forms, phases)
        half = len(shifts) // 2
        ordered = torch.cat([shifts[: half + 1], shifts[half + 1 :].flip(0)])
        partner = torch.cat(torch.arange(len(forms)).tensor_split([pairs, -pairs])[::-1])
        matrices = (evaluate.flatten(0, 1), shifts[: half + 1], ordered.T[partner], evaluate[partner].flatten(0, 1).T)
        return Transforms(pairs, phases.shape[1], *(m.to(device, dtype).contiguous() for m in matrices))


def _phases(kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """(stride-1 taps, phases, taps): 1 where a tap of the kernel lands."""
    axes = []
    for k, s in zip(kernel, stride, strict=True):
        tap = torch.arange(k)
        axis = torch.zeros(-(-k // s), min(s, k), k, dtype=torch.float64)
        axis[tap // s, tap % s, tap] = 1
        axes.append(axis)
    return functools.reduce(torch.kron, axes)


def _real_points(taps: list[int]) -> tuple[Tensor, Tensor, int]:
    """Toom-Cook: the fewest products there can be, but ill conditioned beyond three taps."""
    axes = []
    for k in taps:
        x, y = torch.tensor(_REAL_POINTS[k], dtype=torch.float64).T[:, :, None]
        low, high = torch.arange(k), torch.arange(2 * k - 1)
        axes.append((x**low * y ** low.flip(0), torch.linalg.inv(x**high * y ** high.flip(0)).contiguous()))
    forms, shifts = (functools.reduce(torch.kron, matrices) for matrices in zip(*axes, strict=True))
    pairs = len(forms) // 2
    order = [*range(pairs + 1), *range(2 * pairs, pairs, -1)]
    return forms[order], shifts[:, order], pairs


def _roots_of_unity(taps: list[int]) -> tuple[Tensor, Tensor, int]:
    """The discrete Fourier transform in real arithmetic, at three products per conjugate pair.

    With K(ω) = A + iB, the partners (B + A, B − A) give Y = BBᵀ − AAᵀ + ABᵀ − BAᵀ, and A gives AAᵀ. Then
    Re Z(ω) = 2AAᵀ + (Y + Yᵀ)/2 and Im Z(ω) = (Yᵀ − Y)/2.
    """
    positions = torch.tensor(list(itertools.product(*map(range, taps))), dtype=torch.float64)
    lags = torch.tensor(list(itertools.product(*(range(1 - k, k) for k in taps))), dtype=torch.float64)
    pairs = len(lags) // 2
    frequencies = 2 * math.pi * lags[:pairs] / (2 * torch.tensor(taps) - 1)
    at_taps, at_lags = frequencies @ positions.T, lags @ frequencies.T
    a, b, cos, sin = at_taps.cos(), at_taps.sin(), at_lags.cos(), at_lags.sin()
    forms = torch.cat([b + a, a, torch.ones_like(a[:1]), b - a])
    shifts = torch.cat([cos - sin, 4 * cos, torch.ones_like(cos[:, :1]), cos + sin], 1) / len(lags)
    return forms, shifts, pairs
