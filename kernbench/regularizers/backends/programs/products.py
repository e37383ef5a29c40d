"""Float32 products on tensor cores: each operand is split into two TF32 halves, which gives three products."""

import triton
import triton.language as tl
from torch import Tensor

from kernbench.regularizers.backends.programs import launch

_FILLS_A_CARD = 128  # instances


def product(left: Tensor, right: Tensor, out: Tensor | None, symmetric: bool) -> Tensor:
    """With `symmetric`, the tiles above the diagonal are copied from those below it."""
    batch, rows, columns = *left.shape[:2], right.shape[2]
    if out is None:
        out = left.new_empty(batch, rows, columns)

    def tiles(side: int) -> int:
        return batch * triton.cdiv(rows, side) * triton.cdiv(columns, side)

    side = 128 if min(rows, columns) >= 128 and tiles(128) >= _FILLS_A_CARD else 64
    sizes = rows, columns, left.shape[2], *out.stride(), *left.stride(), *right.stride()
    shape = {"SIDE": side, "DEPTH": 32, "num_warps": side // 16, "num_stages": 2}
    launch.launch(_product, tiles(side), out, left, right, *sizes, SYMMETRIC=symmetric, **shape)
    return out


@triton.jit
def _product(
    out, left, right, rows, columns, inner,
    out_batch, out_row, out_column, left_batch, left_row, left_inner, right_batch, right_inner, right_column,
    SYMMETRIC: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    across, down = tl.cdiv(columns, SIDE), tl.cdiv(rows, SIDE)
    tile = tl.program_id(0).to(tl.int64)
    batch, top, start = tile // (across * down), tile // across % down * SIDE, tile % across * SIDE
    if SYMMETRIC and start > top:
        return
    i, j, k = top + tl.arange(0, SIDE)[:, None], start + tl.arange(0, SIDE)[None, :], tl.arange(0, DEPTH)
    left += batch * left_batch + i * left_row + k[None, :] * left_inner
    right += batch * right_batch + k[:, None] * right_inner + j * right_column
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for done in range(0, inner, DEPTH):
        a = tl.load(left, (i < rows) & (done + k[None, :] < inner), other=0.0)
        b = tl.load(right, (done + k[:, None] < inner) & (j < columns), other=0.0)
        total = tl.dot(a, b, total, input_precision="tf32x3")
        left += DEPTH * left_inner
        right += DEPTH * right_inner
    inside = (i < rows) & (j < columns)
    out += batch * out_batch
    if SYMMETRIC:
        tl.store(out + j * out_row + i * out_column, total, inside & (j < i))
        inside = inside & (j <= i)
    tl.store(out + i * out_row + j * out_column, total, inside)
