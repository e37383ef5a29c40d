"""A batch of equally shaped weights, read as kernel matrices."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.regularizers.backends.portable import Portable
from kernbench.regularizers.limits import DEAD

# torch wraps a Python number anew for each operation, which small layers feel.
ONE = torch.ones((), device="cpu")

# What a head returns: the batch's penalty, and a function, to be called once at most, that gives the
# gradient with respect to `Kernels.matrix`.
Evaluated = tuple[Tensor, Callable[[], Tensor]]


class Layout(NamedTuple):
    """How a weight slides over its input. `stride` and `dilation` have one entry per kernel axis."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


class NeedsDouble(Exception):
    """Two filters are too close for a float32 Gram matrix to resolve the gap between them."""


class Kernels:
    """Weights of one shape, layout and memory format.

    `matrix` is (B, M, D): one kernel matrix for each group of each weight. Its columns are in memory
    order, so a lone weight is not copied. `noise` is (B, M) standard normal, for methods that use it.
    """

    __slots__ = ("backend", "channels_last", "layout", "matrix", "noise", "shape")

    def __init__(
        self, weights: Sequence[Tensor], layout: Layout, backend: Portable, dtype: torch.dtype, noise: Tensor | None
    ) -> None:
        first = weights[0]
        self.layout, self.backend, self.shape = layout, backend, first.shape
        self.channels_last = not first.is_contiguous() and first.stride(1) == 1
        size = (layout.groups, self.shape[0] // layout.groups, -1)
        matrices = [(w.movedim(1, -1) if self.channels_last else w).reshape(*size) for w in weights]
        matrix = matrices[0] if len(matrices) == 1 else torch.cat(matrices)
        self.matrix = (matrix if matrix.dtype == dtype else matrix.to(dtype)).contiguous()
        self.noise = None if noise is None else noise.to(matrix.device, dtype).view(-1, size[1])

    @property
    def width(self) -> int:
        """D, counting the zeros that dilation puts between the taps."""
        spans = ((k - 1) * d + 1 for k, d in zip(self.shape[2:], self.layout.dilation, strict=False))
        return self.shape[1] * math.prod(spans)

    def live(self, squares: Tensor) -> Tensor:
        """Which filters have a direction, given their squared norms (B, M)."""
        layers = squares.reshape(-1, self.shape[0])
        return (layers > DEAD**2 * layers.amax(1, keepdim=True)).view(squares.shape)

    def must_resolve(self) -> bool:
        """Whether a head should look for close pairs and raise `NeedsDouble`. A GPU would have to wait."""
        return self.backend.can_look and self.matrix.dtype == torch.float32

    def split(self, gradient: Tensor) -> Sequence[Tensor]:
        """Cut a gradient shaped like `matrix` into one per weight, each in its weight's memory format."""
        filters, channels, *kernel = self.shape
        if self.channels_last:
            return gradient.reshape(-1, filters, *kernel, channels).movedim(-1, 2).unbind()
        if gradient.shape[0] == self.layout.groups:
            return (gradient.view(*self.shape),)
        return gradient.reshape(-1, *self.shape).unbind()
