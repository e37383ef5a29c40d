"""The CPU's backend: half a Gram matrix, kept buffers, Prim's tree, and float64 for close filters."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.hardware.environment import TAKEN
from kernbench.regularizers.backends import onednn
from kernbench.regularizers.backends.portable import SMALL, Edges, Portable
from kernbench.regularizers.backends.scratch import kept_buffer
from kernbench.regularizers.limits import RESOLVED, SHORTEST

_BATCH_BELOW = 1 << 17  # entries; copying a larger weight costs more than batching saves
_LARGE = 1 << 24  # multiply-adds of a product that is worth a few more calls
_LONGEST_DOT = 21_872
_CACHED = 1 << 15  # entries of each matrix that are mixed at once
_SKEW = 80  # entries between matrices, whose rows would otherwise compete for the same cache sets


class NeedsDouble(Exception):
    """Two filters are too close for a float32 Gram matrix to resolve the gap between them, or a filter too short."""


class Cpu(Portable):
    on_host = True

    @property
    def routes(self) -> dict[str, str]:
        return {"oneDNN": TAKEN} if onednn.in_use() else {}

    def worth_batching(self, weight: Tensor) -> bool:
        return weight.numel() < _BATCH_BELOW

    def scratch(self, name: str, like: Tensor, shape: Sequence[int]) -> Tensor:
        return kept_buffer(name, like, shape)

    def product(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        (batch, rows, inner), columns = left.shape, right.shape[2]
        if rows * inner * columns < SMALL:
            return Portable.product(self, left, right, out)
        if onednn.suits(left, columns):
            return onednn.product(left, right, out)
        odd = batch % torch.get_num_threads()
        if out is not None and 0 < odd < batch and rows * inner * columns >= _LARGE:
            # A thread takes whole matrices of a batch, so the others would wait for the last few.
            torch.bmm(left[:-odd], right[:-odd], out=out[:-odd])
            for a, b, result in zip(left[-odd:], right[-odd:], out[-odd:], strict=True):
                torch.mm(a, b, out=result)
            return out
        return Portable.product(self, left, right, out)

    def gram(self, rows: Tensor) -> Tensor:
        """Of a large one, the block above the diagonal is copied from that below, and so on within the halves."""
        batch, count, width = rows.shape
        if count < 128 or width < 512 or batch * count * count * width < _LARGE or (count < 256 and onednn.in_use()):
            return self.product(rows, rows.mT)
        rows, half, result = rows.contiguous(), count // 2, rows.new_empty(batch, count, count)
        top, bottom = rows[:, :half], rows[:, half:]
        across = self.product(bottom, top.mT)
        result[:, half:, :half], result[:, :half, half:] = across, across.mT
        if count % 2:
            result[:, :half, :half], result[:, half:, half:] = self.gram(top), self.gram(bottom)
        else:
            halves = self.gram(rows.view(2 * batch, half, width))
            result[:, :half, :half], result[:, half:, half:] = halves[::2], halves[1::2]
        return result

    def mix(self, weights: Tensor, source: Tensor, out: Tensor, scale: float = 1.0) -> None:
        """Where the result is not contiguous, a few rows at a time, each a small product that stays in the cache."""
        _, phases, _, columns = source.shape
        if out.is_contiguous() or phases > 1 or columns < 64:
            return super().mix(weights, source, out, scale)
        weights, step = weights * scale, max(1, _CACHED // columns)
        for part, result in zip(source[:, 0].split(step, 1), out.split(step, 2), strict=True):
            mixed = self.scratch("mixed rows", source, (part.shape[1], len(weights), columns))
            torch.bmm(weights.expand(len(mixed), -1, -1), part.transpose(0, 1), out=mixed)
            result.copy_(mixed.transpose(0, 1).unflatten(0, out.shape[:2]))

    def mix_mirrored(self, weights: Tensor, source: Tensor, out: Tensor) -> None:
        """torch's channel shuffle transposes faster than its general copy."""
        (count, _, size, _), entries = source.shape, source[0].numel()
        if size < 64:
            return super().mix_mirrored(weights, source, out)
        whole = self.scratch("mirrored", source, (weights.shape[1], entries + _SKEW))[:, :entries]
        whole[:count] = source.view(count, -1)
        step = max(2, (1 << 18) // entries)  # results this small are made in pages already touched
        for part, result in zip(source[: len(whole) - count].split(step), whole[count:].split(step), strict=True):
            pixels = part.view(1, -1, 1, size * size).permute(0, 3, 1, 2)
            result.copy_(torch.channel_shuffle(pixels, size).permute(0, 2, 3, 1).reshape(result.shape))
        torch.mm(weights, whole, out=out.view(len(out), -1))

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
        inverse = self._normalise(stack, squares, filters, 0.0)
        low, high = torch.aminmax(stack)
        if max(-low.item(), high.item()) > RESOLVED or inverse.max().item() > 1 / SHORTEST:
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
