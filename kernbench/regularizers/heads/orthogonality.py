"""Distances from the identity: so, dso, ocnn and mc."""

import torch
from torch import Tensor

from kernbench.regularizers.backends.portable import SMALL
from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import ONE, Evaluated, Kernels
from kernbench.regularizers.cores.selfconv import SelfConvolution, self_convolution


def so(kernels: Kernels, side: str, squared: bool) -> Evaluated:
    size = kernels.matrix.shape[1] if side == "rows" else kernels.width
    return _from_identity(Gram(kernels, smaller=True), size, squared)


def dso(kernels: Kernels) -> Evaluated:
    """‖KKᵀ − I‖² + ‖KᵀK − I‖²: twice the same number, apart from the sizes of the identities."""
    size = (kernels.matrix.shape[1] + kernels.width) / 2
    return _from_identity(Gram(kernels, smaller=True), size, squared=True, times=2)


def ocnn(kernels: Kernels, side: str, squared: bool) -> Evaluated:
    size = kernels.matrix.shape[1] if side == "rows" else kernels.shape[1]
    return _from_identity(self_convolution(kernels, smaller=True), size, squared)


def _from_identity(core: Gram | SelfConvolution, size: float, squared: bool, times: int = 1) -> Evaluated:
    """The distance on the side whose identity has `size` ones, whichever side the core computed.

    Both sides have the same nonzero spectrum, so the squared distances differ by the difference in size.
    """
    batch, computed = core.diagonal.shape
    core.diagonal.sub_(ONE)
    residual = core.products
    if squared:
        value = core.sum_squares(residual, times)
        if size != computed:
            value.add_(times * batch * (size - computed))
        return value, lambda: core.pull(residual, 2 * times)
    norms = core.sums(residual.square()).add_(size - computed).sqrt_()
    return norms.sum(), lambda: core.pull(residual.div_(norms.where(norms > 0, 1.0)[:, None, None]), 1.0)


def mc(kernels: Kernels) -> Evaluated:
    """The largest entry of |A|. Its gradient touches the two rows that meet there."""
    core, matrix = Gram(kernels), kernels.matrix
    core.diagonal.sub_(ONE)
    if kernels.dead is not None:  # unit filters, so the diagonal holds only rounding and the dead
        core.diagonal.mul_(0)  # which keeps a NaN
    batch, count, width = matrix.shape
    residual = core.products.view(batch, -1, 1)
    where = residual.abs().argmax(1, keepdim=True)
    largest = residual.gather(1, where)

    def gradient() -> Tensor:
        if count * count * width < SMALL:
            residual.zero_().scatter_(1, where, largest.sign_())
            return kernels.backend.product(core.products + core.products.mT, matrix)
        rows = torch.cat([where // count, where % count], 1)
        pushes = matrix.gather(1, rows.flip(1).expand(-1, -1, width)).mul_(largest.sign_())
        return torch.zeros_like(matrix).scatter_add_(1, rows.expand(-1, -1, width), pushes)

    return torch.linalg.vector_norm(largest, 1), gradient
