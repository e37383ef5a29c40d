"""The constant matrices that turn a self-convolution into a few matrix products.

Read a kernel as a matrix polynomial K(z). Its self-convolution is Z(z) = K(z)K(1/z)ᵀ. So: take P linear
forms Fₚ of the taps, multiply each by its partner's transpose, and interpolate the shifts of Z from those
products. A partner's product is the transpose of one's own, so only half are computed.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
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
    spread: Tensor  # (P − pairs, S): slopes in the shifts to slopes in the partners' products
    gather: Tensor  # (taps, P·phases): the transpose of `evaluate`, with the partners swapped


@functools.cache  # never evicted: a CUDA graph may hold the addresses
def transforms(
    kernel: tuple[int, ...], stride: tuple[int, ...], apart: bool, device: torch.device, dtype: torch.dtype
) -> Transforms:
    """A strided kernel is a stride-1 kernel of ⌈k/s⌉ taps on min(s, k) times the channels, per axis.

    Those phases of a form are multiplied side by side, or with `apart` each as a form of its own. That makes
    more products to interpolate from, but leaves out the phases that are zero: half of a 3×3 kernel's at stride 2.
    """
    taps = [-(-k // s) for k, s in zip(kernel, stride, strict=True)]
    forms, shifts, pairs = _real_points(taps) if max(taps) <= 3 else _roots_of_unity(taps)
    phases, half = _phases(kernel, stride), len(shifts) // 2
    evaluate = np.tensordot(forms, phases, 1)
    if apart:
        evaluate, shifts, pairs = _phases_apart(evaluate, shifts, pairs)
    ordered = np.concatenate([shifts[: half + 1], shifts[:half:-1]])
    partner = _partners(len(evaluate), pairs)
    there, back = (each.reshape(-1, math.prod(kernel)) for each in (evaluate, evaluate[partner]))
    matrices = (there, shifts[: half + 1], ordered.T[partner[:-pairs]], back.T)
    with torch.inference_mode(False):
        constants = [torch.tensor(np.ascontiguousarray(m), dtype=dtype, device=device) for m in matrices]
    return Transforms(pairs, evaluate.shape[1], *constants)


def _partners(count: int, pairs: int) -> np.ndarray:
    return np.concatenate(np.split(np.arange(count), [pairs, -pairs])[::-1])


def _phases_apart(evaluate: np.ndarray, shifts: np.ndarray, pairs: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A phase is kept if it is zero in neither a form nor its partner."""
    filled = np.abs(evaluate).sum(2) > 0
    points, phases = np.nonzero(filled & filled[_partners(len(filled), pairs)])
    return evaluate[points, phases, None], shifts[:, points], int((points < pairs).sum())


def _phases(kernel: tuple[int, ...], stride: tuple[int, ...]) -> np.ndarray:
    """(stride-1 taps, phases, taps): 1 where a tap of the kernel lands."""
    axes: list[np.ndarray] = []
    for k, s in zip(kernel, stride, strict=True):
        tap, axis = np.arange(k), np.zeros((-(-k // s), min(s, k), k))
        axis[tap // s, tap % s, tap] = 1
        axes.append(axis)
    return functools.reduce(np.kron, axes)


def _real_points(taps: list[int]) -> tuple[np.ndarray, np.ndarray, int]:
    """Toom-Cook: the fewest products there can be, but ill conditioned beyond three taps."""
    axes = []
    for k in taps:
        x, y = np.array(_REAL_POINTS[k], float).T[:, :, None]
        low, high = np.arange(k), np.arange(2 * k - 1)
        axes.append((x**low * y ** low[::-1], np.linalg.inv(x**high * y ** high[::-1])))
    forms, shifts = (functools.reduce(np.kron, matrices) for matrices in zip(*axes, strict=True))
    pairs = len(forms) // 2
    order = [*range(pairs + 1), *range(2 * pairs, pairs, -1)]
    return forms[order], shifts[:, order], pairs


def _roots_of_unity(taps: list[int]) -> tuple[np.ndarray, np.ndarray, int]:
    """The discrete Fourier transform in real arithmetic, at three products per conjugate pair.

    With K(ω) = A + iB, the partners (B + A, B − A) give Y = BBᵀ − AAᵀ + ABᵀ − BAᵀ, and A gives AAᵀ. Then
    Re Z(ω) = 2AAᵀ + (Y + Yᵀ)/2 and Im Z(ω) = (Yᵀ − Y)/2.
    """
    positions = np.array(list(itertools.product(*map(range, taps))))
    lags = np.array(list(itertools.product(*(range(1 - k, k) for k in taps))))
    pairs = len(lags) // 2
    frequencies = 2 * math.pi * lags[:pairs] / (2 * np.array(taps) - 1)
    at_taps, at_lags = frequencies @ positions.T, lags @ frequencies.T
    a, b, cos, sin = np.cos(at_taps), np.sin(at_taps), np.cos(at_lags), np.sin(at_lags)
    forms = np.concatenate([b + a, a, np.ones_like(a[:1]), b - a])
    shifts = np.concatenate([cos - sin, 4 * cos, np.ones_like(cos[:, :1]), cos + sin], 1) / len(lags)
    return forms, shifts, pairs
