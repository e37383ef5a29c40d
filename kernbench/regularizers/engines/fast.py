"""The fast engine: a head applied to batches of layers, as one node of the autograd graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernbench.hardware import streams
from kernbench.hardware.runtime import widest_dtype
from kernbench.regularizers.backends.choice import backend_for
from kernbench.regularizers.backends.cpu import NeedsDouble
from kernbench.regularizers.cores.kernels import Evaluated, Kernels, Layout, is_channels_last
from kernbench.regularizers.cores.units import Units
from kernbench.regularizers.engines.reference import reference_sum
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.precision import full_precision, working_dtype

_MOST_ENTRIES = 1 << 26  # of a batch's weights or Gram matrices; a large transformer's would not fit at once
_CROWDED = 8  # in so few dimensions close pairs are the rule, so a GPU, which cannot look, takes float64


Compute = Callable[[Task, Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]


def wants_gradient(weights: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(weight.requires_grad for weight in weights)


def fast_sum(task: Task, weights: Sequence[Tensor], compute: Compute | None = None) -> Tensor:
    """`compute` stands in for `value_and_gradients`."""
    if wants_gradient(weights):
        return _Penalty.apply((task, compute or value_and_gradients), *weights)
    return value_and_gradients(task, [weight.detach() for weight in weights], wanted=False)[0]


def value_and_gradients(task: Task, weights: Sequence[Tensor], wanted: bool = True) -> tuple[Tensor, Sequence[Tensor]]:
    """Without autograd. Each gradient is made at once, while its layer's intermediates are in the cache.

    In a CUDA graph, where launches cost nothing, the batches run side by side.
    """
    layouts, device = task.layouts, weights[0].device
    with full_precision(weights[0]):
        if len(weights) == 1:
            return _batch(task, weights, layouts[0], task.noise, wanted)
        values = []
        gradients: dict[int, Tensor] = {}
        noises = None if task.noise is None else task.noise.split([len(weight) for weight in weights])
        with streams.Fork("batches", device, streams.capturing(device)) as fork:
            for members in _batches(task, weights):
                with fork.branch():
                    noise = None if noises is None else torch.cat([noises[i] for i in members])
                    value, parts = _batch(task, [weights[i] for i in members], layouts[members[0]], noise, wanted)
                values.append(value.to(device))
                gradients.update(zip(members, parts, strict=False))
    return torch.stack(values).sum(), [gradients[i] for i in range(len(gradients))]


def _batches(task: Task, weights: Sequence[Tensor]) -> list[list[int]]:
    batches: dict[object, list[int]] = {}
    for i, (weight, layout) in enumerate(zip(weights, task.layouts, strict=True)):
        key = _likeness(task, weight, layout) if backend_for(weight).worth_batching(weight) else i
        batches.setdefault(key, []).append(i)
    parts = []
    for members in batches.values():
        first = weights[members[0]]
        most = max(1, _MOST_ENTRIES // max(first.numel(), len(first) ** 2 // task.layouts[members[0]].groups))
        parts += [members[start : start + most] for start in range(0, len(members), most)]
    return parts


def _likeness(task: Task, weight: Tensor, layout: Layout) -> tuple[object, ...]:
    """Equal for weights that can share a batch."""
    kind = is_channels_last(weight), weight.dtype, weight.device
    if not task.penalty.by_filters:
        return weight.shape, layout, kind
    filters, channels, *kernel = weight.shape
    if 2 * channels == filters:  # a layer that doubles a network's width joins those after it
        channels = filters
    return filters, channels, *kernel, layout.groups, kind, *task.options_for(weight, layout).values()


def _batch(
    task: Task, weights: Sequence[Tensor], layout: Layout, noise: Tensor | None, wanted: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    head, first = task.penalty.head, weights[0]
    assert head is not None
    backend, dtype, options = backend_for(first), working_dtype(first.dtype), task.options_for(first, layout)
    crowded = not backend.on_host and first.numel() <= _CROWDED * len(first)
    if task.normalize:
        head = functools.partial(_on_unit_filters, head)
    try:
        kernels = Kernels(weights, layout, backend, widest_dtype(first.device) if crowded else dtype, noise)
        value, gradient = head(kernels, **options)
    except NeedsDouble:
        kernels = Kernels(weights, layout, backend, torch.float64, noise)
        value, gradient = head(kernels, **options)
    if value.dtype != dtype:
        return value.to(dtype), kernels.split(gradient().to(dtype)) if wanted else ()
    return value, kernels.split(gradient()) if wanted else ()


def _on_unit_filters(head: Callable[..., Evaluated], kernels: Kernels, **options: Any) -> Evaluated:
    units = Units(kernels)
    value, gradient = head(kernels, **options)
    return value, lambda: units.pull(gradient())


class _Penalty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: tuple[Task, Compute], *weights: Tensor) -> Tensor:
        ctx.task, ctx.compute = how
        value, ctx.gradients = ctx.compute(ctx.task, weights)
        ctx.save_for_backward(*weights)
        return value

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        task, weights = ctx.task, ctx.saved_tensors
        gradients, ctx.gradients = ctx.gradients, None  # handed over, so that autograd need not copy them
        if torch.is_grad_enabled():  # a second derivative may follow, and only the formula has one
            value = reference_sum(task, weights)
            found = iter(torch.autograd.grad(value, [w for w in weights if w.requires_grad], scale, True, True))
            return None, *(next(found) if weight.requires_grad else None for weight in weights)
        if gradients is None:  # the graph was retained
            gradients = ctx.compute(task, weights)[1]
        if len(gradients) > 1 and all(gradient.device == scale.device for gradient in gradients):
            torch._foreach_mul_(list(gradients), scale)  # in one launch
        else:
            for gradient in gradients:
                gradient.mul_(scale if gradient.device == scale.device else scale.to(gradient.device))
        return None, *gradients
