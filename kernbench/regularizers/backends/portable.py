"""The backend that serves any device: plain torch operations, none of which waits for a result."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.regularizers.backends.boruvka import boruvka, squared_distances
from kernbench.regularizers.limits import RESOLVED, SHORTEST, cosine_limit, live_filters

# A product of fewer multiply-adds than this costs less than a handful of further calls to torch.
SMALL = 1 << 20


class Edges(NamedTuple):
    """Each (B, n). An edge is the vector k[first] − sign · k[second]."""

    first: Tensor
    second: Tensor
    sign: Tensor

    @classmethod
    def between(cls, starts: Tensor, stops: Tensor, count: int, dtype: torch.dtype) -> "Edges":
        """From a tree on the rows of K or of [K; −K], where K has `count` rows."""
        sign = ((starts < count) == (stops < count)).to(dtype).mul_(2).sub_(1)
        return cls(starts % count, stops % count, sign)


class Portable:
    """What the cores and heads ask of a device. Other backends override what they do faster.

    `on_host` says that a call is cheap and its result can be read at once, as on a CPU and unlike on a GPU.
    A *stack* is (S, B, M, M): for each shift up to zero, which comes last, the products of M filters.
    With the zero shift alone it is (B, M, M).
    """

    on_host = False

    @property
    def routes(self) -> dict[str, str]:
        """What became of each fast route that has been tried, for the record."""
        return {}

    def with_every_route(self) -> "Portable":
        """This backend as it would be if no route had been left out."""
        return self

    def worth_batching(self, weight: Tensor) -> bool:
        """Whether to copy the weight beside others like it, so that they share each call."""
        return True

    def scratch(self, name: str, like: Tensor, shape: Sequence[int]) -> Tensor:
        """An uninitialised tensor, which is the caller's until this thread next asks for the same name."""
        return like.new_empty(shape)

    # Products

    def product(self, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
        """`left @ right` for shapes (B, M, K) and (B, K, N)."""
        if left.shape[2] == 1:  # depthwise layers: a library call per matrix would be all overhead
            return torch.mul(left, right, out=out)
        return torch.bmm(left, right, out=out)

    def gram(self, rows: Tensor) -> Tensor:
        """`rows @ rows.mT` for shape (B, M, D)."""
        return self.product(rows, rows.mT)

    def sum_squares(self, entries: Tensor, weight: float = 1, total: Tensor | None = None) -> Tensor:
        """`weight` times that of a contiguous tensor, added to `total` in place if there is one."""
        norm = torch.linalg.vector_norm(entries)
        if total is not None:
            return total.addcmul_(norm, norm, value=weight)
        return norm.square_() if weight == 1 else norm.square_().mul_(weight)

    # Transforms

    def mix(self, weights: Tensor, source: Tensor, out: Tensor, scale: float = 1.0) -> None:
        """Combine a few large matrices: `out[r] = scale · Σₖ weights[r, k] · source[k]`.

        `source` and `out` have four axes, with any strides. The first two together count the matrices.
        """
        rows, weights = source.reshape(weights.shape[1], -1), weights if scale == 1 else weights * scale
        if out.is_contiguous():
            torch.mm(weights, rows, out=out.view(len(weights), -1))
        else:
            out.copy_(torch.mm(weights, rows).view(out.shape))

    def mix_mirrored(self, weights: Tensor, source: Tensor, out: Tensor) -> None:
        """`mix` for contiguous (K, B, M, M) and (R, B, M, M). Weights past the Kth are for `source[k - K].mT`."""
        whole = torch.cat([source, source[: weights.shape[1] - len(source)].mT])
        torch.mm(weights, whole.view(len(whole), -1), out=out.view(len(out), -1))

    # Cosines

    def to_cosines(self, stack: Tensor, squares: Tensor, matrix: Tensor, filters: int) -> tuple[Tensor, Tensor]:
        """Turn a stack into cosines in place, with 0 on the diagonal and for dead filters.

        `squares` (B, M) are the squared norms of the rows of `matrix`, which come in layers of `filters`.
        Returns 1/norm, or 0 for a dead filter, and the stack of 1/sine.
        """
        inverse = self._normalise(stack, squares, filters, SHORTEST if stack.dtype == torch.float32 else 0.0)
        limit = cosine_limit(stack.dtype)
        cosecants = self._cosecants(stack.clamp_(-limit, limit))
        if stack.dtype == torch.float32:
            _measure_closest(_unshifted(stack), _unshifted(cosecants), matrix * inverse.unsqueeze(2))
        return inverse, cosecants

    def _normalise(self, stack: Tensor, squares: Tensor, filters: int, least: float) -> Tensor:
        inverse = squares.rsqrt().masked_fill_(~live_filters(squares, filters, least), 0.0)
        _unshifted(stack).diagonal(0, 1, 2).zero_()
        stack.mul_(inverse.unsqueeze(2) * inverse.unsqueeze(1))
        return inverse

    def _cosecants(self, cosines: Tensor) -> Tensor:
        out = self.scratch("cosecants", cosines, cosines.shape)
        return torch.addcmul(cosines.new_ones(()), cosines, cosines, value=-1, out=out).rsqrt_()

    def from_cosines(self, stack: Tensor, slopes: Tensor, inverse: Tensor, scale: float, own: Tensor) -> Tensor:
        """The chain rule through `to_cosines`: the slopes in the products, from the stack of cosines.

        The slopes in the cosines are `scale · slopes`, and those in the squares `own`. Both stacks may be spoilt.
        """
        radial = _unshifted(stack.mul_(slopes)).sum(2)
        if stack.ndim == 4:  # the shifts beyond zero are the transposes of those before it
            shifted = stack[:-1].sum(0)
            radial.add_(shifted.sum(2)).add_(shifted.sum(1))
        scaled = inverse * scale
        slopes.mul_(scaled.unsqueeze(2) * inverse.unsqueeze(1))
        torch.addcmul(own, radial.mul_(scaled), inverse, value=-1, out=_unshifted(slopes).diagonal(0, 1, 2))
        return slopes

    # Trees

    def spanning_tree(self, gram: Tensor, antipodal: bool) -> tuple[Tensor, Tensor]:
        """The Euclidean minimum spanning tree on the n rows of K or of [K; −K], given KKᵀ (B, M, M).

        A tree is two index tensors (B, n): its n − 1 edges, and one loop from a point to itself.
        """
        return boruvka(squared_distances(gram, antipodal))

    def edge_lengths(self, edges: Edges, matrix: Tensor, gram: Tensor) -> Tensor:
        """(B, n). From the rows' differences, as `gram` cannot resolve a short edge."""
        return torch.linalg.vector_norm(_differences(edges, matrix), dim=2)

    def along_edges(self, edges: Edges, matrix: Tensor, pushes: Tensor, own: Tensor) -> Tensor:
        """The gradient in K of Σ own · ‖k‖²/2 − Σ pushes · length²/2, for `own` (B, M) and `pushes` (B, n)."""
        moves = _differences(edges, matrix).mul_(pushes.unsqueeze(2))
        gradient = matrix * own.unsqueeze(2)
        gradient.scatter_add_(1, edges.first.unsqueeze(2).expand_as(moves), -moves)
        return gradient.scatter_add_(1, edges.second.unsqueeze(2).expand_as(moves), moves.mul_(edges.sign.unsqueeze(2)))


def _unshifted(stack: Tensor) -> Tensor:
    return stack[-1] if stack.ndim == 4 else stack


def _rows(matrix: Tensor, indices: Tensor) -> Tensor:
    return matrix.gather(1, indices.unsqueeze(2).expand(-1, -1, matrix.shape[2]))


def _differences(edges: Edges, matrix: Tensor) -> Tensor:
    return _rows(matrix, edges.first).addcmul_(edges.sign.unsqueeze(2), _rows(matrix, edges.second), value=-1)


def _measure_closest(cosines: Tensor, cosecants: Tensor, units: Tensor) -> None:
    """Where a filter's nearest neighbour is too close for a cosine to resolve, use the difference of the two."""
    size, nearest = cosines.abs().max(2, keepdim=True)
    sign = cosines.gather(2, nearest).sign_()
    chord = torch.linalg.vector_norm(_rows(units, nearest[..., 0]).mul_(sign).sub_(units), dim=2, keepdim=True)
    gap = chord.square_().div_(2).clamp_min_(1 - cosine_limit(cosines.dtype))  # 1 − |cosine|
    for entries, measured in ((cosines, sign * (1 - gap)), (cosecants, (gap * (2 - gap)).rsqrt_())):
        better = measured.where(size > RESOLVED, entries.gather(2, nearest))
        entries.scatter_(2, nearest, better).mT.scatter_(2, nearest, better)
