"""The backend that serves any device: plain torch operations, none of which waits for a result."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.regularizers.backends.boruvka import boruvka, squared_distances

_LONGEST_DOT = 21_872


class Portable:
    """What the cores and heads ask of a device. Other backends override what they do faster.

    `can_look` says that reading a result in Python costs nothing, so that a head may branch on it.
    `small` is the number of multiply-adds that cost as much as a handful of further calls to torch.
    """

    name = "portable"
    can_look = False
    small = 1 << 20

    def worth_batching(self, weight: Tensor) -> bool:
        """Whether to copy the weight beside others of its shape, so that they share each call."""
        return True

    def scratch(self, name: str, like: Tensor, shape: Sequence[int]) -> Tensor:
        """An uninitialised tensor, which is the caller's until this thread next asks for the same name."""
        return like.new_empty(shape)

    def product(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        """`left @ right` for shapes (B, M, K) and (B, K, N)."""
        if left.shape[2] == 1:  # depthwise layers: a library call per matrix would be all overhead
            return torch.mul(left, right, out=out)
        return torch.bmm(left, right, out=out)

    def gram(self, rows: Tensor) -> Tensor:
        """`rows @ rows.mT` for shape (B, M, D)."""
        return self.product(rows, rows.mT)

    def mix(self, weights: Tensor, rows: Tensor, out: Tensor) -> Tensor:
        """`weights @ rows` for a small matrix and a few very long rows."""
        return torch.mm(weights, rows, out=out)

    def transpose(self, matrices: Tensor, out: Tensor) -> Tensor:
        """Copy `matrices.mT` to `out`, for contiguous (B, M, N)."""
        return out.copy_(matrices.mT)

    def sum_squares(self, entries: Tensor) -> Tensor:
        """Of a contiguous tensor. One long dot product would lose digits, so a large one is summed by rows."""
        if entries.numel() > _LONGEST_DOT:
            entries = torch.linalg.vector_norm(entries, dim=-1)
            return entries.mul_(entries).sum()
        flat = entries.view(-1)
        return torch.dot(flat, flat)

    def spanning_tree(self, gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
        """The Euclidean minimum spanning tree on the n rows of K or of [K; −K], given KKᵀ (B, M, M).

        A tree is two index tensors (B, n): its n − 1 edges, and one loop from a point to itself.
        """
        return boruvka(squared_distances(gram, antipodal))
