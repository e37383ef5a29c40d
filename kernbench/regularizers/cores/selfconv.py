"""The self-convolution core: inner products of filters at every shift where they overlap."""

import math

import torch
from torch import Tensor

from kernbench.regularizers.backends.cpu import mix, product, sum_squares, transpose
from kernbench.regularizers.backends.scratch import scratch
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
    """

    def __init__(self, kernels: Kernels, stride: tuple[int, ...], smaller: bool) -> None:
        matrix, channels = kernels.matrix, kernels.shape[1]
        batch, filters, width = matrix.shape
        self.kernels, taps = kernels, width // channels
        self.plan = plan = transforms(tuple(kernels.shape[2:]), stride, matrix.device, matrix.dtype)
        if kernels.channels_last:
            by_tap = matrix.view(-1, taps, channels).transpose(0, 1).reshape(taps, -1)
        else:
            by_tap = matrix.view(-1, taps).T
        forms = scratch("forms" if plan.phases == 1 else "shifts", matrix, (len(plan.evaluate), by_tap.shape[1]))
        mix(plan.evaluate, by_tap, out=forms)
        if plan.phases > 1:
            forms = _swapped(forms.view(-1, plan.phases, batch * filters, channels))
        forms = forms.view(-1, filters, plan.phases * channels)
        self.transposed = smaller and filters > forms.shape[2]
        self.forms = forms = forms.mT if self.transposed else forms

        size, firsts = forms.shape[1], plan.pairs * batch
        self.paired = paired = scratch("paired", matrix, (len(forms), size, size))
        product(forms[:firsts], forms[-firsts:].mT, out=paired[:firsts])
        product(forms[firsts:-firsts], forms[firsts:-firsts].mT, out=paired[firsts:-firsts])
        transpose(paired[:firsts], out=paired[-firsts:])

        half = len(plan.interpolate)
        self.shifts = scratch("shifts", matrix, (2 * half - 1, batch, size, size))
        self.products = self.shifts[:half]
        mix(plan.interpolate, paired.view(-1, batch * size * size), out=self.products.view(half, -1))
        self.diagonal = self.diagonal_of(self.products)

    def diagonal_of(self, entries: Tensor) -> Tensor:
        return entries[-1].diagonal(0, 1, 2)

    def sum_squares(self, entries: Tensor) -> Tensor:
        return sum_squares(entries[-1]).add_(sum_squares(entries[:-1]), alpha=2)

    def row_sums(self, entries: Tensor) -> Tensor:
        shifted = entries[:-1].sum(0)
        return (shifted + entries[-1]).sum(2).add_(shifted.sum(1))

    def pull(self, slopes: Tensor, scale: float) -> Tensor:
        plan, matrix, paired = self.plan, self.kernels.matrix, self.paired
        assert slopes is self.products, "a head leaves its slopes in `products`"
        shifts, firsts = self.shifts.view(-1, *paired.shape[1:]), (len(slopes) - 1) * len(matrix)
        transpose(shifts[:firsts], out=shifts[-firsts:])
        mix(plan.spread, shifts.view(len(self.shifts), -1), out=paired.view(len(plan.spread), -1))
        # Row p is now the slope in the partner's product, so this is the gradient in the partner's form.
        left, right = (self.forms.mT, paired.mT) if self.transposed else (paired, self.forms)
        forms = product(left, right, out=scratch("shifts", matrix, (*left.shape[:2], right.shape[2])))
        rows, channels = len(matrix) * matrix.shape[1], self.kernels.shape[1]
        if plan.phases > 1:
            forms = _swapped(forms.view(-1, rows, plan.phases, channels))
        by_tap = scratch("paired", matrix, (len(plan.gather), rows * channels))
        mix(plan.gather * (2 * scale), forms.view(len(plan.evaluate), -1), out=by_tap)
        gradient = torch.empty_like(matrix)
        if self.kernels.channels_last:
            gradient.view(rows, -1, channels).copy_(by_tap.view(-1, rows, channels).transpose(0, 1))
        else:
            transpose(by_tap[None], out=gradient.view(1, rows * channels, -1))
        return gradient


def _swapped(forms: Tensor) -> Tensor:
    """A copy with the two middle axes exchanged, to move the phases between the forms and the channels."""
    view = forms.transpose(1, 2)
    return scratch("forms", forms, view.shape).copy_(view)
