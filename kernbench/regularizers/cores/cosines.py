"""Cosines between filters, on either core, and the chain rule back through them."""

import torch
from torch import Tensor

from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import Kernels, NeedsDouble
from kernbench.regularizers.cores.selfconv import SelfConvolution
from kernbench.regularizers.limits import cosine_limit

# An angle θ taken from a cosine has relative error ε/θ². Up to here that is within 1e-4 in float32.
RESOLVED = 0.995


class Cosines:
    """`values` is shaped like the core's products, inside (−1, 1), and 0 wherever there is no pair.

    There is no pair on the diagonal, nor with a dead filter. `squares` (B, M) holds the squared norms.
    """

    def __init__(self, kernels: Kernels, core: Gram | SelfConvolution) -> None:
        self.core = core
        self.squares = core.diagonal.clone()
        self.live = kernels.live(self.squares)
        self.inverse = self.squares.rsqrt().masked_fill_(~self.live, 0.0)
        self.scales = self.inverse.unsqueeze(2) * self.inverse.unsqueeze(1)
        core.diagonal.zero_()
        self.values = core.products.mul_(self.scales)
        if kernels.must_resolve():
            low, high = torch.aminmax(self.values)
            if max(-low.item(), high.item()) > RESOLVED:
                raise NeedsDouble
        else:
            limit = cosine_limit(self.values.dtype)
            self.values.clamp_(-limit, limit)

    def pairs(self) -> Tensor:
        """The mask (B, M, M) of distinct live filters."""
        mask = self.scales > 0
        mask.diagonal(0, 1, 2).fill_(False)
        return mask

    def pull(self, slopes: Tensor, scale: float, in_squares: Tensor | None = None) -> Tensor:
        """The gradient in K, given `scale * slopes` in `values` and `in_squares` in `squares`.

        `slopes` must be symmetric, and 0 wherever there is no pair.
        """
        if slopes.dtype == torch.float64:  # at the limit lie duplicates, where the slope is all rounding
            slopes.mul_(self.values.abs() < cosine_limit(slopes.dtype))
        radial = self.core.row_sums(self.values.mul_(slopes)).mul_(self.inverse.square()).mul_(-scale)
        torch.mul(slopes, self.scales.mul_(scale), out=self.values)
        self.core.diagonal.copy_(radial if in_squares is None else radial.add_(in_squares))
        return self.core.pull(self.values, 1.0)
