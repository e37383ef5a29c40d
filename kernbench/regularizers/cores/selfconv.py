"""The self-convolution core: inner products of filters at every shift where they overlap."""

import math

import torch
from torch import Tensor

from kernbench.regularizers.cores.gram import Gram
from kernbench.regularizers.cores.kernels import Kernels
from kernbench.regularizers.cores.transforms import transforms


def self_convolution(kernels: Kernels, smaller: bool = False) -> "Gram | SelfConvolution":
    """The core for Z. Where a filter never overlaps its neighbour, Z is the Gram matrix."""
    # Dilated taps meet only at shifts that are multiples of the dilation; the rest of Z is zero.
    layout = kernels.layout
    stride = tuple(s // math.gcd(s, d) for s, d in zip(layout.stride, layout.dilation, strict=True))
    if all(k <= s for k, s in zip(kernels.shape[2:], stride, strict=False)):
        return Gram(kernels, smaller)
    return SelfConvolution(kernels, stride, smaller)


class SelfConvolution:
    """`products` is Z at the shifts up to zero, shape (S // 2 + 1, B, M, M). The rest are transposes.

    With `smaller`, channels are paired instead of filters where there are fewer of them (Lemma 1).
    The members mean what they do in `Gram`, with sums taken over all S shifts.

    The way there is taps → forms → paired forms → shifts (see `transforms.py`), and `pull` goes back along it.
    """

    def __init__(self, kernels: Kernels, stride: tuple[int, ...], smaller: bool) -> None:
        self.kernels, self.backend, matrix = kernels, kernels.backend, kernels.matrix
        self.plan = transforms(tuple(kernels.shape[2:]), stride, matrix.device, matrix.dtype)
        forms = self._evaluate()
        self.transposed = smaller and forms.shape[1] > forms.shape[2]
        self.forms = forms.mT if self.transposed else forms
        self.paired = self._pair()
        self.shifts = self._interpolate()
        self.products = self.shifts[: len(self.plan.interpolate)]
        self.diagonal = self.products[-1].diagonal(0, 1, 2)

    def sum_squares(self, entries: Tensor) -> Tensor:
        return self.backend.sum_squares(entries[-1]).add_(self.backend.sum_squares(entries[:-1]), alpha=2)

    def row_sums(self, entries: Tensor) -> Tensor:
        shifted = entries[:-1].sum(0)
        return (shifted + entries[-1]).sum(2).add_(shifted.sum(1))

    def pull(self, slopes: Tensor, scale: float) -> Tensor:
        assert slopes is self.products, "a head leaves its slopes in `products`"
        self._spread()
        # Row p of `paired` is now the slope in the partner's product, so this is the gradient in the partner's form.
        left, right = (self.forms.mT, self.paired.mT) if self.transposed else (self.paired, self.forms)
        in_forms = self._scratch("slopes in forms", *left.shape[:2], right.shape[2])
        return self._gather(self.backend.product(left, right, out=in_forms), scale)

    def _evaluate(self) -> Tensor:
        """The forms (P·B, M, phases·C)."""
        plan, matrix, channels = self.plan, self.kernels.matrix, self.kernels.shape[1]
        batch, filters, width = matrix.shape
        taps = width // channels
        if self.kernels.channels_last:
            by_tap = matrix.view(-1, taps, channels).transpose(0, 1).reshape(taps, -1)
        else:
            by_tap = matrix.view(-1, taps).T
        forms = self.backend.mix(plan.evaluate, by_tap, self._scratch("forms", len(plan.evaluate), by_tap.shape[1]))
        if plan.phases > 1:
            forms = self._swapped("forms by filter", forms.view(-1, plan.phases, batch * filters, channels))
        return forms.view(-1, filters, plan.phases * channels)

    def _pair(self) -> Tensor:
        """Each form times its partner's transpose (P·B, M, M)."""
        forms, firsts = self.forms, self.plan.pairs * len(self.kernels.matrix)
        paired = self._scratch("paired", len(forms), forms.shape[1], forms.shape[1])
        self.backend.product(forms[:firsts], forms[-firsts:].mT, out=paired[:firsts])
        self.backend.product(forms[firsts:-firsts], forms[firsts:-firsts].mT, out=paired[firsts:-firsts])
        self.backend.transpose(paired[:firsts], out=paired[-firsts:])
        return paired

    def _interpolate(self) -> Tensor:
        """Room for all shifts (S, B, M, M), with those up to zero filled in."""
        half, points = self.plan.interpolate.shape
        shifts = self._scratch("shifts", 2 * half - 1, len(self.kernels.matrix), *self.paired.shape[1:])
        self.backend.mix(self.plan.interpolate, self.paired.view(points, -1), out=shifts[:half].view(half, -1))
        return shifts

    def _spread(self) -> None:
        """From the slopes in `products` to those in `paired`, in place."""
        matrices = self.shifts.view(-1, *self.paired.shape[1:])
        negative = (len(self.products) - 1) * len(self.kernels.matrix)
        self.backend.transpose(matrices[:negative], out=matrices[-negative:])
        points, shifts = self.plan.spread.shape
        self.backend.mix(self.plan.spread, matrices.view(shifts, -1), out=self.paired.view(points, -1))

    def _gather(self, in_forms: Tensor, scale: float) -> Tensor:
        """From the slopes in the forms to the gradient in K."""
        plan, matrix, channels = self.plan, self.kernels.matrix, self.kernels.shape[1]
        rows = len(matrix) * matrix.shape[1]
        if plan.phases > 1:
            in_forms = self._swapped("slopes by phase", in_forms.view(-1, rows, plan.phases, channels))
        by_tap = self._scratch("slopes in taps", len(plan.gather), rows * channels)
        self.backend.mix(plan.gather * (2 * scale), in_forms.view(len(plan.evaluate), -1), out=by_tap)
        gradient = torch.empty_like(matrix)
        if self.kernels.channels_last:
            gradient.view(rows, -1, channels).copy_(by_tap.view(-1, rows, channels).transpose(0, 1))
        else:
            self.backend.transpose(by_tap[None], out=gradient.view(1, rows * channels, -1))
        return gradient

    def _swapped(self, name: str, forms: Tensor) -> Tensor:
        """A copy with the two middle axes exchanged, to move the phases between the forms and the channels."""
        view = forms.transpose(1, 2)
        return self._scratch(name, *view.shape).copy_(view)

    def _scratch(self, name: str, *shape: int) -> Tensor:
        return self.backend.scratch(name, self.kernels.matrix, shape)
