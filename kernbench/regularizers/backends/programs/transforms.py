"""Combinations of a few large matrices, in one pass and in exact float32."""

import triton
import triton.language as tl
from torch import Tensor

from kernbench.regularizers.backends.programs import launch

_SIDE, _MOST_OUTPUTS = 16, 32  # an instance makes a square tile of so many of the matrices


def mix(weights: Tensor, source: Tensor, out: Tensor, scale: float) -> None:
    """`source` and `out` have five axes: two that count the matrices, a batch, rows and columns."""
    outputs, terms = weights.shape
    *_, batch, rows, columns = out.shape
    block = min(triton.next_power_of_2(outputs), _MOST_OUTPUTS)
    count = triton.cdiv(outputs, block) * batch * triton.cdiv(rows, _SIDE) * triton.cdiv(columns, _SIDE)
    sizes = outputs, terms, source.shape[0] * source.shape[1], out.shape[1], source.shape[1], rows, columns
    strides = *out.stride(), *source.stride()
    launch.launch(_mix, count, out, source, weights, scale, *sizes, *strides, BLOCK=block, SIDE=_SIDE, num_warps=4)


@triton.jit
def _mix(
    out, source, weights, scale, outputs, terms, sources, out_minors, source_minors, rows, columns,
    out_major, out_minor, out_batch, out_row, out_column,
    source_major, source_minor, source_batch, source_row, source_column,
    BLOCK: tl.constexpr, SIDE: tl.constexpr,
):  # fmt: skip
    """Terms past the number of sources are for the sources' transposes."""
    blocks, across, down = tl.cdiv(outputs, BLOCK), tl.cdiv(columns, SIDE), tl.cdiv(rows, SIDE)
    instance = tl.program_id(0).to(tl.int64)
    tile, batch = instance // blocks, instance // (blocks * across * down)
    r = instance % blocks * BLOCK + tl.arange(0, BLOCK)[:, None, None]
    i = tile // across % down * SIDE + tl.arange(0, SIDE)[None, :, None]
    j = tile % across * SIDE + tl.arange(0, SIDE)[None, None, :]
    inside = (i < rows) & (j < columns)
    source += batch * source_batch
    weights += r * terms
    total = tl.zeros((BLOCK, SIDE, SIDE), tl.float32)
    for k in range(sources):
        matrix = source + tl.cast(k // source_minors, tl.int64) * source_major + k % source_minors * source_minor
        entries = tl.load(matrix + i * source_row + j * source_column, inside, other=0.0)
        total += tl.load(weights + k, r < outputs, other=0.0) * entries
    for k in range(terms - sources):
        matrix = source + tl.cast(k, tl.int64) * source_major
        entries = tl.load(matrix + j * source_row + i * source_column, inside, other=0.0)
        total += tl.load(weights + sources + k, r < outputs, other=0.0) * entries
    out += r // out_minors * out_major + r % out_minors * out_minor + batch * out_batch
    tl.store(out + i * out_row + j * out_column, total * scale, inside & (r < outputs))
