"""Batched matrix products, through the faster of the libraries that torch ships."""

import torch
from torch import Tensor

# torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on
# every make, but costs more per call and takes one matrix at a time.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_FROM = 1 << 22  # multiply-adds per matrix; a single row, which waits for memory, counts as four
_PIECE = 21_872  # columns; no power of two, whose rows would compete for the same cache sets

# A product of fewer multiply-adds than this costs less than a handful of further calls to torch.
SMALL = 1 << 20


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right` for shapes (B, M, K) and (B, K, N)."""
    batch, rows, inner = left.shape
    columns = right.shape[2]
    if inner == 1:  # depthwise layers: a library call per matrix would be all overhead
        return torch.mul(left, right, out=out)
    if max(rows, 4) * inner * columns < _ONEDNN_FROM or not _suits_onednn(left):
        return torch.bmm(left, right, out=out)
    if batch == 1 and out is None:
        return _onednn(left[0], right[0])[None]
    if out is None:
        out = left.new_empty(batch, rows, columns)
    for a, b, result in zip(left, right, out, strict=True):
        result.copy_(_onednn(a, b))
    return out


def _suits_onednn(left: Tensor) -> bool:
    return _ONEDNN and left.is_cpu and left.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")


def sum_squares(entries: Tensor) -> Tensor:
    """Of a contiguous tensor. One long dot product would lose digits, so a large one is summed by rows."""
    if entries.numel() > _PIECE:
        entries = torch.linalg.vector_norm(entries, dim=-1)
        return entries.mul_(entries).sum()
    flat = entries.view(-1)
    return torch.dot(flat, flat)


def mix(weights: Tensor, rows: Tensor, out: Tensor) -> Tensor:
    """`weights @ rows` for a small matrix and a few very long rows, in pieces that stay in the cache."""
    if rows.shape[1] < _PIECE or not _suits_onednn(rows):
        return torch.mm(weights, rows, out=out)
    for piece, result in zip(rows.split(_PIECE, 1), out.split(_PIECE, 1), strict=True):
        result.copy_(_onednn(weights, piece if piece.stride(0) == 1 else piece.contiguous()))
    return out


def transpose(matrices: Tensor, out: Tensor) -> Tensor:
    """Copy `matrices.mT` to `out`, for contiguous (B, M, N).

    On the CPU, torch's channel shuffle does this four times as fast as its general copy.
    """
    _, rows, columns = matrices.shape
    if rows * columns < 1 << 12 or not matrices.is_cpu:
        return out.copy_(matrices.mT)
    step = max(2, (1 << 18) // (rows * columns))  # results this small are made in pages already touched
    for piece, result in zip(matrices.split(step), out.split(step), strict=True):
        pixels = piece.view(1, len(piece), 1, -1).permute(0, 3, 1, 2)
        result.copy_(torch.channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(result.shape))
    return out
