"""Cosines between filters, on either core, and the chain rule back through them."""

import torch
from torch import Tensor

from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import Kernels
from kernbench.regularizers.cores.selfconv import SelfConvolution
from kernbench.regularizers.limits import cosine_limit


class Cosines:
    """`values` is shaped like the core's products, inside (−1, 1), and 0 wherever there is no pair.

    There is no pair on the diagonal, nor with a dead filter. `cosecants` holds 1/sine, which stays accurate for
    close filters. `squares` (B, M) holds the squared norms, and `inverse` 1/norm, or 0 for a dead filter.
    """

    def __init__(self, kernels: Kernels, core: Gram | SelfConvolution) -> None:
        self.core, self.backend, self.values = core, kernels.backend, core.products
        self.squares = core.diagonal.clone(memory_format=torch.contiguous_format)
        self.inverse, self.cosecants = self.backend.to_cosines(
            self.values, self.squares, kernels.matrix, kernels.shape[0]
        )

    def pairs(self) -> Tensor:
        """The mask (B, M, M) of distinct live filters."""
        live = self.inverse > 0
        mask = live.unsqueeze(2) & live.unsqueeze(1)
        mask.diagonal(0, 1, 2).fill_(False)
        return mask

    def pull(self, slopes: Tensor, scale: float, own: Tensor | None = None) -> Tensor:
        """The gradient in K, given `scale * slopes` in `values` and `2 * own` in `squares`.

        `slopes` must be symmetric, and 0 wherever there is no pair.
        """
        if slopes.dtype == torch.float64:  # at the limit lie duplicates, where the slope is all rounding
            slopes.mul_(self.values.abs() < cosine_limit(slopes.dtype))
        own = torch.zeros_like(self.squares) if own is None else own
        return self.core.pull(self.backend.from_cosines(self.values, slopes, self.inverse, scale / 2, own), 2.0)
