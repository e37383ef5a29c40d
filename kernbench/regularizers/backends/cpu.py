"""The CPU's backend: half a Gram matrix, kept buffers, Prim's tree, and the faster of torch's two libraries."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.backends.scratch import kept_buffer

# torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on
# every make, but costs more per call and takes one matrix at a time.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_FROM = 1 << 22  # multiply-adds per matrix; a single row, which waits for memory, counts as four
_PIECE = 21_872  # columns; no power of two, whose rows would compete for the same cache sets
_BLOCK = 128  # rows in a strip of a Gram matrix
_BATCH_BELOW = 1 << 17  # entries; copying a larger weight costs more than batching saves


class Cpu(Portable):
    name = "cpu"
    can_look = True

    def worth_batching(self, weight: Tensor) -> bool:
        return weight.numel() < _BATCH_BELOW

    def scratch(self, name: str, like: Tensor, shape: Sequence[int]) -> Tensor:
        return kept_buffer(name, like, shape)

    def product(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        batch, rows, inner = left.shape
        columns = right.shape[2]
        if inner == 1 or max(rows, 4) * inner * columns < _ONEDNN_FROM or not _suits_onednn(left):
            return super().product(left, right, out)
        if batch == 1 and out is None:
            return _onednn(left[0], right[0])[None]
        if out is None:
            out = left.new_empty(batch, rows, columns)
        for a, b, result in zip(left, right, out, strict=True):
            result.copy_(_onednn(a, b))
        return out

    def gram(self, rows: Tensor) -> Tensor:
        """A large one is computed on one side of its diagonal only."""
        batch, count, width = rows.shape
        if count < 2 * _BLOCK or width < 4 * _BLOCK:
            return self.product(rows, rows.mT)
        rows = rows.contiguous()
        result = rows.new_empty(batch, count, count)
        for start in range(0, count, _BLOCK):
            stop = start + _BLOCK
            strip = self.product(rows[:, start:], rows[:, start:stop].mT)
            result[:, start:, start:stop] = strip
            result[:, start:stop, stop:] = strip[:, _BLOCK:].mT
        return result

    def mix(self, weights: Tensor, rows: Tensor, out: Tensor) -> Tensor:
        """In pieces that stay in the cache."""
        if rows.shape[1] < _PIECE or not _suits_onednn(rows):
            return super().mix(weights, rows, out)
        for piece, result in zip(rows.split(_PIECE, 1), out.split(_PIECE, 1), strict=True):
            result.copy_(_onednn(weights, piece if piece.stride(0) == 1 else piece.contiguous()))
        return out

    def transpose(self, matrices: Tensor, out: Tensor) -> Tensor:
        """torch's channel shuffle does this four times as fast as its general copy."""
        _, rows, columns = matrices.shape
        if rows * columns < 1 << 12:
            return super().transpose(matrices, out)
        step = max(2, (1 << 18) // (rows * columns))  # results this small are made in pages already touched
        for piece, result in zip(matrices.split(step), out.split(step), strict=True):
            pixels = piece.view(1, len(piece), 1, -1).permute(0, 3, 1, 2)
            result.copy_(torch.channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(result.shape))
        return out

    def spanning_tree(self, gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
        from kernbench.regularizers.backends.prim import prim

        parents = torch.from_numpy(prim(gram.numpy(), antipodal))
        return torch.arange(parents.shape[1]).expand_as(parents), parents


def _suits_onednn(left: Tensor) -> bool:
    return _ONEDNN and left.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
