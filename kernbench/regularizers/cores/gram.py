"""The Gram core: inner products of the rows, or of the columns, of a kernel matrix."""

from torch import Tensor

from kernbench.regularizers.backends.cpu import product, sum_squares
from kernbench.regularizers.cores.kernels import Kernels

_BLOCK = 128


def gram(rows: Tensor) -> Tensor:
    """`rows @ rows.mT` for shape (B, M, D). On the CPU a large one is computed above its diagonal only."""
    batch, count, width = rows.shape
    if count < 2 * _BLOCK or width < 4 * _BLOCK or not rows.is_cpu:
        return product(rows, rows.mT)
    rows = rows.contiguous()
    result = rows.new_empty(batch, count, count)
    for start in range(0, count, _BLOCK):
        stop = start + _BLOCK
        strip = product(rows[:, start:], rows[:, start:stop].mT)
        result[:, start:, start:stop] = strip
        result[:, start:stop, stop:] = strip[:, _BLOCK:].mT
    return result


class Gram:
    """`products` is KKᵀ, shape (B, M, M); with `smaller`, KᵀK where that is the smaller matrix.

    Heads may overwrite `products`. `SelfConvolution` has the same members, so a head serves both.
    """

    __slots__ = ("diagonal", "matrix", "products", "transposed")

    def __init__(self, kernels: Kernels, smaller: bool = False) -> None:
        self.matrix = matrix = kernels.matrix
        self.transposed = smaller and matrix.shape[1] > matrix.shape[2]
        self.products = gram(matrix.mT if self.transposed else matrix)
        self.diagonal = self.diagonal_of(self.products)

    def diagonal_of(self, entries: Tensor) -> Tensor:
        """A view (B, M) of the entries that pair a filter with itself."""
        return entries.diagonal(0, 1, 2)

    def sum_squares(self, entries: Tensor) -> Tensor:
        """The sum of the squared entries over the whole batch."""
        return sum_squares(entries)

    def row_sums(self, entries: Tensor) -> Tensor:
        """For each filter (B, M), the sum of the entries that pair it with any other."""
        return entries.sum(2)

    def pull(self, slopes: Tensor, scale: float) -> Tensor:
        """The gradient in K of a function whose symmetric gradient in `products` is `scale * slopes`."""
        slopes = slopes.mul_(2 * scale)
        return product(self.matrix, slopes) if self.transposed else product(slopes, self.matrix)
