"""The CPU's backend: half a Gram matrix, kept buffers, Prim's tree, and the faster of torch's two libraries."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.regularizers.backends.portable import SMALL, Edges, Portable
from kernbench.regularizers.backends.scratch import kept_buffer
from kernbench.regularizers.limits import RESOLVED

# torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it on
# every make, but costs more per call and takes one matrix at a time.
_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_FROM = 1 << 22  # multiply-adds per matrix; a single row, which waits for memory, counts as four
_PIECE = 21_872  # columns; no power of two, whose rows would compete for the same cache sets
_BLOCK = 128  # rows in a strip of a Gram matrix
_BATCH_BELOW = 1 << 17  # entries; copying a larger weight costs more than batching saves

_LONGEST_DOT = 21_872


class NeedsDouble(Exception):
    """Two filters are too close for a float32 Gram matrix to resolve the gap between them."""


class Cpu(Portable):
    on_host = True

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

    def sum_squares(self, entries: Tensor, weight: float = 1, total: Tensor | None = None) -> Tensor:
        """One long sum would lose digits here, so a large tensor is summed by rows."""
        if entries.numel() > _LONGEST_DOT:
            norms = torch.linalg.vector_norm(entries, dim=-1)
            found = norms.mul_(norms).sum()
        else:
            flat = entries.view(-1)
            found = torch.dot(flat, flat)
        if total is not None:
            return total.add_(found, alpha=weight)
        return found if weight == 1 else found.mul_(weight)

    def to_cosines(self, stack: Tensor, squares: Tensor, matrix: Tensor, filters: int) -> tuple[Tensor, Tensor]:
        if stack.dtype != torch.float32:
            return super().to_cosines(stack, squares, matrix, filters)
        inverse = self._normalise(stack, squares, filters)
        low, high = torch.aminmax(stack)
        if max(-low.item(), high.item()) > RESOLVED:
            raise NeedsDouble
        return inverse, self._cosecants(stack)

    def spanning_tree(self, gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
        from kernbench.regularizers.backends.prim import prim

        parents = torch.from_numpy(prim(gram.numpy(), antipodal))
        return torch.arange(parents.shape[1]).expand_as(parents), parents

    def edge_lengths(self, edges: Edges, matrix: Tensor, gram: Tensor) -> Tensor:
        first, second, sign = edges
        squares, entries = gram.diagonal(0, 1, 2), torch.add(second, first, alpha=gram.shape[1])
        sums = squares.gather(1, first) + squares.gather(1, second)
        squared = torch.addcmul(sums, sign, gram.flatten(1).gather(1, entries), value=-2)
        if gram.dtype == torch.float32 and ((squared < (1 - RESOLVED) * sums) & (first != second)).any():
            raise NeedsDouble
        return squared.mul_(squared > 4 * torch.finfo(gram.dtype).eps * sums).abs_().sqrt_()  # less is rounding

    def along_edges(self, edges: Edges, matrix: Tensor, pushes: Tensor, own: Tensor) -> Tensor:
        """A sparse matrix times K."""
        (i, j, sign), (batch, count, width) = edges, matrix.shape
        own, across = own.scatter_add_(1, i, -pushes).scatter_add_(1, j, -pushes), pushes * sign
        if count * count * width < SMALL:
            half = matrix.new_zeros(batch, count, count)
            half.view(batch, -1).scatter_add_(1, torch.add(j, i, alpha=count), across)
            return self.product(torch.diag_embed(own).add_(half).add_(half.mT), matrix)
        everyone = torch.arange(batch * count)
        index = everyone.view(batch, count)
        a, b = i + index[:, :1], j + index[:, :1]
        rows, order = torch.cat([index, a, b], 1).view(-1).sort(stable=True)
        return torch.nn.functional.embedding_bag(
            torch.cat([index, b, a], 1).view(-1)[order],
            matrix.view(-1, width),
            torch.searchsorted(rows, everyone),
            mode="sum",
            per_sample_weights=torch.cat([own, across, across], 1).view(-1)[order],
        ).view_as(matrix)


def _suits_onednn(left: Tensor) -> bool:
    return _ONEDNN and left.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
