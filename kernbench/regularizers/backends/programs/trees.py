"""Prim's tree, its edges' lengths, and the gradient along them. All tensors are contiguous."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernbench.regularizers.backends.portable import Edges
from kernbench.regularizers.backends.programs import launch

MOST_POINTS = 8192  # an instance holds a whole tree in its registers
_RUN = 1024


def spanning_tree(gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
    """One instance a layer. Each edge leads from a point to its parent, and point 0 is its own."""
    batch, count, _ = gram.shape
    points = 2 * count if antipodal else count
    ends = gram.new_empty((2, batch, points), dtype=torch.int64)
    block = max(32, triton.next_power_of_2(points))
    launch.launch(_prim, batch, ends[0], ends[1], gram, count, points, BLOCK=block, num_warps=max(1, block // 512))
    return ends[0], ends[1]


@triton.jit(do_not_specialize=["count", "points"])
def _prim(children, parents, gram, count, points, BLOCK: tl.constexpr):
    layer = tl.program_id(0).to(tl.int64)
    gram += layer * count * count
    point = tl.arange(0, BLOCK)
    row, mirrored = point % count, point >= count
    squares = tl.load(gram + row * count + row)
    # A point outside the tree is always at a finite distance, so that one is chosen even if all rows are NaN.
    distance = tl.where((point > 0) & (point < points), 1e38, float("inf"))
    parent, newest = tl.zeros((BLOCK,), tl.int32), tl.zeros((), tl.int32)
    for _ in range(1, points):
        its = gram + newest % count * count
        factor = tl.where(mirrored == (newest >= count), -2.0, 2.0)
        direct = tl.abs(tl.load(its + newest % count) + squares + factor * tl.load(its + row))
        nearer = (direct < distance) & (distance < float("inf"))
        distance, parent = tl.where(nearer, direct, distance), tl.where(nearer, newest, parent)
        newest = tl.argmin(distance, 0).to(tl.int32)
        distance = tl.where(point == newest, float("inf"), distance)
    tl.store(children + layer * points + point, point.to(tl.int64), point < points)
    tl.store(parents + layer * points + point, parent.to(tl.int64), point < points)


def edge_lengths(edges: Edges, matrix: Tensor) -> Tensor:
    """One instance an edge."""
    out = torch.empty_like(edges.sign)
    launch.launch(_edge_lengths, out.numel(), out, *edges, matrix, out.shape[1], *matrix.shape[1:], RUN=_RUN)
    return out


@triton.jit
def _edge_lengths(out, firsts, seconds, signs, matrix, edges, count, width, RUN: tl.constexpr):
    edge = tl.program_id(0).to(tl.int64)
    matrix += edge // edges * count * width
    first, second = matrix + tl.load(firsts + edge) * width, matrix + tl.load(seconds + edge) * width
    sign, total = tl.load(signs + edge), tl.zeros((RUN,), tl.float32)
    for start in range(0, width, RUN):
        d = start + tl.arange(0, RUN)
        apart = tl.load(first + d, d < width, 0.0) - sign * tl.load(second + d, d < width, 0.0)
        total += apart * apart
    tl.store(out + edge, tl.sqrt_rn(tl.sum(total)))


def along_edges(edges: Edges, matrix: Tensor, pushes: Tensor, own: Tensor) -> Tensor:
    """An instance takes a run of one row, and looks for the edges that end in it. So it needs no atomics."""
    out = torch.empty_like(matrix)
    batch, count, width = matrix.shape
    arguments = *edges, pushes, own, matrix, pushes.shape[1], count, width
    launch.launch(_along_edges, batch * count * triton.cdiv(width, _RUN), out, *arguments, RUN=_RUN)
    return out


@triton.jit
def _along_edges(out, firsts, seconds, signs, pushes, own, matrix, edges, count, width, RUN: tl.constexpr):
    instance, runs, run = tl.program_id(0).to(tl.int64), tl.cdiv(width, RUN), tl.arange(0, RUN)
    row, d = instance // runs, instance % runs * RUN + run
    layer, i = row // count, row % count
    ours = tl.load(matrix + row * width + d, d < width, 0.0)
    total = tl.load(own + row) * ours
    for start in range(0, edges, RUN):
        listed, base = start + run < edges, layer * edges + start
        meets = (tl.load(firsts + base + run, listed, -1) == i) | (tl.load(seconds + base + run, listed, -1) == i)
        for _ in range(tl.sum(meets.to(tl.int32))):
            place = tl.min(tl.where(meets, run, RUN))
            other = tl.load(firsts + base + place) + tl.load(seconds + base + place) - i
            theirs = tl.load(matrix + (layer * count + other) * width + d, d < width, 0.0)
            push = tl.load(pushes + base + place) * tl.where(other == i, 2.0, 1.0)  # both ends of k to −k
            total -= push * (ours - tl.load(signs + base + place) * theirs)
            meets = meets & (run != place)
    tl.store(out + row * width + d, total, d < width)
