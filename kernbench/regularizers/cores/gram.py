"""The Gram core: inner products of the rows, or of the columns, of a kernel matrix."""

from torch import Tensor

from kernbench.regularizers.cores.kernels import Kernels


class Gram:
    """`products` is KKᵀ, shape (B, M, M); with `smaller`, KᵀK where that is the smaller matrix.

    Heads may overwrite `products`. `SelfConvolution` has the same members, so a head serves both.
    """

    __slots__ = ("backend", "diagonal", "matrix", "products", "transposed")

    def __init__(self, kernels: Kernels, smaller: bool = False) -> None:
        self.backend = kernels.backend
        self.matrix = matrix = kernels.matrix
        self.transposed = smaller and matrix.shape[1] > matrix.shape[2]
        self.products = self.backend.gram(matrix.mT if self.transposed else matrix)
        self.diagonal = self.products.diagonal(0, 1, 2)

    def sum_squares(self, entries: Tensor, weight: float = 1, total: Tensor | None = None) -> Tensor:
        """As the backend's, over the whole batch."""
        return self.backend.sum_squares(entries, weight, total)

    def sums(self, entries: Tensor) -> Tensor:
        """The sum of the entries for each matrix of the batch."""
        return entries.sum((1, 2))

    def pull(self, slopes: Tensor, scale: float) -> Tensor:
        """The gradient in K of a function whose symmetric gradient in `products` is `scale * slopes`."""
        slopes = slopes.mul_(2 * scale)
        if self.transposed:
            return self.backend.product(self.matrix, slopes)
        return self.backend.product(slopes, self.matrix)
