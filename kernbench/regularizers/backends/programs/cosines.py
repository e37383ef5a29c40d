"""From products to cosines and back, in one pass each. All tensors are contiguous."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernbench.regularizers.backends.programs import launch
from kernbench.regularizers.limits import DEAD, RESOLVED, SHORTEST, cosine_limit

_RUN, _ROWS, _COLUMNS = 512, 16, 128


def _sizes(stack: Tensor) -> tuple[int, int, int]:
    """The number of shifts, the entries of each, and the filters in a group."""
    entries = stack.shape[-3:].numel()
    return stack.numel() // entries, entries, stack.shape[-1]


def to_cosines(stack: Tensor, squares: Tensor, matrix: Tensor, filters: int) -> tuple[Tensor, Tensor]:
    """An instance takes one filter. Unlike the portable route, it measures all close pairs, not just the closest."""
    inverse, cosecants = torch.empty_like(squares), torch.empty_like(stack)
    sizes = *_sizes(stack), matrix.shape[2], filters
    limits = {"DEAD": DEAD**2, "SHORTEST": SHORTEST**2, "RESOLVED": RESOLVED, "LIMIT": cosine_limit(torch.float32)}
    launch.launch(_to_cosines, squares.numel(), stack, cosecants, inverse, squares, matrix, *sizes, **limits, RUN=_RUN)
    return inverse, cosecants


@triton.jit
def _inverse_norm(squares, floor):
    return tl.where(squares > floor, tl.div_rn(1.0, tl.sqrt_rn(squares)), 0.0)


@triton.jit
def _gap(first, first_scale, second, second_scale, width, RUN: tl.constexpr):
    """Half the squared distance of two scaled rows. For unit rows that is 1 − cosine."""
    total = tl.zeros((RUN,), tl.float32)
    for start in range(0, width, RUN):
        d = start + tl.arange(0, RUN)
        apart = tl.load(first + d, d < width, 0.0) * first_scale - tl.load(second + d, d < width, 0.0) * second_scale
        total += apart * apart
    return tl.sum(total) / 2


@triton.jit
def _to_cosines(
    stack, cosecants, inverse, squares, matrix, shifts, shift_stride, count, width, filters,
    DEAD: tl.constexpr, SHORTEST: tl.constexpr, RESOLVED: tl.constexpr, LIMIT: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    group, layer, run = row // count * count, row // filters * filters, tl.arange(0, RUN)
    largest = tl.zeros((RUN,), tl.float32)
    for start in range(0, filters, RUN):
        some = tl.load(squares + layer + start + run, start + run < filters, 0.0)
        largest = tl.maximum(largest, tl.where(some == some, some, float("inf")))  # a NaN leaves no filter live
    floor = tl.maximum(DEAD * tl.max(largest), SHORTEST)
    own = _inverse_norm(tl.load(squares + row), floor)
    tl.store(inverse + row, own)
    for start in range(0, count, RUN):
        j = start + run
        others = _inverse_norm(tl.load(squares + group + j, j < count, 0.0), floor)
        for shift in range(shifts):
            at = tl.cast(shift, tl.int64) * shift_stride + row * count + j
            unshifted = shift == shifts - 1
            c = tl.load(stack + at, (j < count) & ~(unshifted & (group + j == row)), 0.0) * (own * others)
            c = tl.where(c > LIMIT, LIMIT, tl.where(c < -LIMIT, -LIMIT, c))  # which keeps a NaN
            gap = 1 - tl.abs(c)
            if unshifted:
                close = tl.abs(c) > RESOLVED
                for _ in range(tl.sum(close.to(tl.int32))):
                    place = tl.min(tl.where(close, run, RUN))
                    it = run == place
                    signed = tl.sum(tl.where(it, tl.where(c < 0, -others, others), 0.0))
                    measured = _gap(
                        matrix + row * width, own, matrix + (group + start + place) * width, signed, width, RUN
                    )
                    gap = tl.where(it, tl.maximum(measured, 1 - LIMIT), gap)
                    c = tl.where(it, tl.where(c < 0, gap - 1, 1 - gap), c)
                    close = close & ~it
            tl.store(stack + at, c, j < count)
            tl.store(cosecants + at, tl.rsqrt(gap * (2 - gap)), j < count)


def from_cosines(cosines: Tensor, slopes: Tensor, inverse: Tensor, scale: float, own: Tensor) -> Tensor:
    """An instance takes a few filters. It reads their columns too, so the result is a new stack."""
    out = torch.empty_like(slopes)
    batch, count = inverse.shape
    arguments = cosines, slopes, inverse, own, scale, *_sizes(out)
    launch.launch(_from_cosines, batch * triton.cdiv(count, _ROWS), out, *arguments, ROWS=_ROWS, COLUMNS=_COLUMNS)
    return out


@triton.jit
def _from_cosines(
    out, cosines, slopes, inverse, own, scale, shifts, shift_stride, count, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    instance, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(count, ROWS)
    group, i = instance // blocks * count, instance % blocks * ROWS + tl.arange(0, ROWS)[:, None]
    ours = tl.load(inverse + group + i, i < count, 0.0)
    radial = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, count, COLUMNS):
        j = start + tl.arange(0, COLUMNS)[None, :]
        inside, scales = (i < count) & (j < count), scale * ours * tl.load(inverse + group + j, j < count, 0.0)
        for shift in range(shifts):
            base, unshifted = tl.cast(shift, tl.int64) * shift_stride + group * count, shift == shifts - 1
            at, mirrored = base + i * count + j, base + j * count + i
            slope = tl.load(slopes + at, inside, 0.0)
            radial += slope * tl.load(cosines + at, inside, 0.0)
            if not unshifted:  # the shifts beyond zero are the transposes of those before it
                radial += tl.load(slopes + mirrored, inside, 0.0) * tl.load(cosines + mirrored, inside, 0.0)
            tl.store(out + at, slope * scales, inside & ~(unshifted & (i == j)))
    diagonal = tl.load(own + group + i, i < count, 0.0) - tl.sum(radial, 1)[:, None] * (scale * ours) * ours
    tl.store(out + tl.cast(shifts - 1, tl.int64) * shift_stride + (group + i) * count + i, diagonal, i < count)
