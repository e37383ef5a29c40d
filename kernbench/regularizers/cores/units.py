"""Filters scaled to unit length, for `normalize`, and the chain rule back through that."""

import torch
from torch import Tensor

from kernbench.regularizers.cores.kernels import Kernels
from kernbench.regularizers.limits import scalable


class Units:
    """Puts unit rows in the kernels' matrix. A dead filter becomes zero, and gets no gradient."""

    def __init__(self, kernels: Kernels) -> None:
        norms = torch.linalg.vector_norm(kernels.matrix, dim=2)
        kernels.dead = scalable(norms, kernels.shape[0]).logical_not_()
        self.inverse = norms.reciprocal_().masked_fill_(kernels.dead, 0.0).unsqueeze(2)
        self.matrix = kernels.matrix = kernels.matrix * self.inverse

    def pull(self, gradient: Tensor) -> Tensor:
        """Only the part across each filter is left."""
        along = torch.linalg.vecdot(gradient, self.matrix).unsqueeze(2)
        return gradient.addcmul_(along, self.matrix, value=-1).mul_(self.inverse)
