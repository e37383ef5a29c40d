"""A batch of like weights, read as kernel matrices."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kernbench.regularizers.backends.portable import Portable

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

    @property
    def stride_in_taps(self) -> tuple[int, ...]:
        """Dilated taps meet only at shifts that are multiples of the dilation."""
        return tuple(s // math.gcd(s, d) for s, d in zip(self.stride, self.dilation, strict=True))

    def overlaps(self, kernel: Sequence[int]) -> bool:
        """Whether a filter of this size meets its own shifts."""
        return any(k > s for k, s in zip(kernel, self.stride_in_taps, strict=False))


class Kernels:
    """Weights of one shape, layout and memory format.

    `matrix` is (B, M, D): one kernel matrix for each group of each weight. Its columns are in memory
    order, so a lone weight is not copied. `noise` is (B, M) standard normal, for methods that use it.

    For a head that sees only the filters' inner products, the weights may differ in stride and in channels.
    Narrower ones are then filled up with zeros, and `shape` is that of the widest.

    Under `normalize`, `dead` (B, M) marks the filters that have become zero. Otherwise it is None.
    """

    __slots__ = ("backend", "channels_last", "dead", "layout", "matrix", "noise", "shape", "shapes")

    def __init__(
        self, weights: Sequence[Tensor], layout: Layout, backend: Portable, dtype: torch.dtype, noise: Tensor | None
    ) -> None:
        first = weights[0]
        self.layout, self.backend, self.channels_last = layout, backend, is_channels_last(first)
        self.shapes = [weight.shape for weight in weights]
        self.shape = max(self.shapes)
        size = (layout.groups, self.shape[0] // layout.groups, -1)
        matrices = [(w.movedim(1, -1) if self.channels_last else w).reshape(*size) for w in weights]
        matrix = matrices[0] if len(matrices) == 1 else _joined(matrices)
        self.matrix = (matrix if matrix.dtype == dtype else matrix.to(dtype)).contiguous()
        self.noise = None if noise is None else noise.to(matrix.device, dtype).view(-1, size[1])
        self.dead: Tensor | None = None

    @property
    def width(self) -> int:
        """D, counting the zeros that dilation puts between the taps."""
        spans = ((k - 1) * d + 1 for k, d in zip(self.shape[2:], self.layout.dilation, strict=False))
        return self.shape[1] * math.prod(spans)

    def split(self, gradient: Tensor) -> Sequence[Tensor]:
        """Cut a gradient shaped like `matrix` into one per weight, each in its weight's memory format."""
        if len(self.shapes) == 1:
            return (self._shaped(gradient, self.shape),)
        if len(set(self.shapes)) == 1:
            return self._shaped(gradient, (len(self.shapes), *self.shape)).unbind()
        parts = zip(gradient.split(self.layout.groups), self.shapes, strict=True)
        return [self._shaped(part[..., : math.prod(shape[1:])].contiguous(), shape) for part, shape in parts]

    def _shaped(self, gradient: Tensor, shape: Sequence[int]) -> Tensor:
        if not self.channels_last:
            return gradient.view(*shape)
        channels = 1 - len(self.shape)  # counted from the last axis
        return gradient.view(*shape[:channels], *shape[channels:][1:], shape[channels]).movedim(-1, channels)


def is_channels_last(weight: Tensor) -> bool:
    return not weight.is_contiguous() and weight.stride(1) == 1


def _joined(matrices: list[Tensor]) -> Tensor:
    width = max(matrix.shape[2] for matrix in matrices)
    return torch.cat([m if m.shape[2] == width else nn.functional.pad(m, (0, width - m.shape[2])) for m in matrices])
