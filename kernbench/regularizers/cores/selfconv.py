"""The self-convolution core: inner products of filters at every shift where they overlap."""

import torch
from torch import Tensor

from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import Kernels
from kernbench.regularizers.cores.transforms import transforms


def self_convolution(kernels: Kernels, smaller: bool = False) -> "Gram | SelfConvolution":
    """The core for Z. Where a filter never overlaps its neighbour, Z is the Gram matrix."""
    if not kernels.layout.overlaps(kernels.shape[2:]):
        return Gram(kernels, smaller)
    return SelfConvolution(kernels, kernels.layout.stride_in_taps, smaller)


class SelfConvolution:
    """`products` is Z at the shifts up to zero, shape (S // 2 + 1, B, M, M). The rest are transposes.

    With `smaller`, channels are paired instead of filters where there are fewer of them (Lemma 1).
    The members mean what they do in `Gram`, with sums taken over all S shifts.

    The way there is taps → forms → paired forms → shifts (see `transforms.py`), and `pull` goes back along it.
    """

    def __init__(self, kernels: Kernels, stride: tuple[int, ...], smaller: bool) -> None:
        self.kernels, self.backend = kernels, kernels.backend
        backend, matrix = kernels.backend, kernels.matrix
        batch, filters, _ = matrix.shape
        apart = max(stride) > 1 and 32 <= filters <= 2 * kernels.shape[1]  # where products cost more than transforms
        self.plan = plan = transforms(tuple(kernels.shape[2:]), stride, apart, matrix.device, matrix.dtype)
        points, width = len(plan.evaluate) // plan.phases, plan.phases * kernels.shape[1]
        self.forms = backend.scratch("forms", matrix, (points * batch, filters, width))
        backend.mix(plan.evaluate, self._by_tap(matrix), self._by_form(self.forms))

        self.transposed = smaller and filters > width and not apart
        forms, firsts = self.forms.mT if self.transposed else self.forms, plan.pairs * batch
        size = forms.shape[1]
        self.paired = backend.scratch("paired", matrix, (points - plan.pairs, batch, size, size))
        paired = self.paired.flatten(0, 1)
        backend.product(forms[:firsts], forms[-firsts:].mT, out=paired[:firsts])
        backend.product(forms[firsts:-firsts], forms[firsts:-firsts].mT, out=paired[firsts:])

        self.products = backend.scratch("shifts", matrix, (len(plan.interpolate), batch, size, size))
        backend.mix_mirrored(plan.interpolate, self.paired, self.products)
        self.diagonal = self.products[-1].diagonal(0, 1, 2)

    def sum_squares(self, entries: Tensor, weight: float = 1, total: Tensor | None = None) -> Tensor:
        return self.backend.sum_squares(entries[:-1], 2 * weight, self.backend.sum_squares(entries[-1], weight, total))

    def sums(self, entries: Tensor) -> Tensor:
        return entries[-1].sum((1, 2)).add_(entries[:-1].sum((0, 2, 3)), alpha=2)

    def pull(self, slopes: Tensor, scale: float) -> Tensor:
        backend, matrix = self.backend, self.kernels.matrix
        in_paired = self.paired  # the products themselves are needed no more
        backend.mix_mirrored(self.plan.spread, slopes, in_paired)
        # The slope in a product, times one of its two forms, is the slope in the other.
        in_paired, in_partners = in_paired.flatten(0, 1), backend.scratch("slopes in forms", matrix, self.forms.shape)
        own, firsts = len(in_paired), self.plan.pairs * len(matrix)
        for slope, part in ((in_paired, slice(own)), (in_paired[:firsts].mT, slice(own, None))):
            left, right = (self.forms[part], slope.mT) if self.transposed else (slope, self.forms[part])
            backend.product(left, right, out=in_partners[part])
        gradient = torch.empty_like(matrix)
        backend.mix(self.plan.gather, self._by_form(in_partners), self._by_tap(gradient), 2 * scale)
        return gradient

    def _by_tap(self, matrix: Tensor) -> Tensor:
        """A view (taps, 1, B·M, C)."""
        rows, channels = matrix.shape[0] * matrix.shape[1], self.kernels.shape[1]
        if self.kernels.channels_last:
            return matrix.view(rows, -1, 1, channels).permute(1, 2, 0, 3)
        return matrix.view(rows, channels, 1, -1).permute(3, 2, 0, 1)

    def _by_form(self, forms: Tensor) -> Tensor:
        """A view (P, phases, B·M, C)."""
        batch, filters, _ = self.kernels.matrix.shape
        return forms.view(-1, batch * filters, self.plan.phases, self.kernels.shape[1]).transpose(1, 2)
