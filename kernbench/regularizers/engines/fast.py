"""The fast engine: a head applied to batches of layers, as one node of the autograd graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernbench.regularizers.backends.choice import backend_for
from kernbench.regularizers.cores.kernels import Kernels, Layout, NeedsDouble
from kernbench.regularizers.engines.precision import full_precision, working_dtype
from kernbench.regularizers.engines.reference import reference_sum
from kernbench.regularizers.engines.task import Task

_CROWDED = 8  # in so few dimensions close pairs are the rule, so a GPU, which cannot look, takes float64


def fast_sum(task: Task, weights: Sequence[Tensor]) -> Tensor:
    if torch.is_grad_enabled() and any(weight.requires_grad for weight in weights):
        return _Penalty.apply(task, *weights)
    return value_and_gradients(task, [weight.detach() for weight in weights], wanted=False)[0]


def value_and_gradients(task: Task, weights: Sequence[Tensor], wanted: bool) -> tuple[Tensor, Sequence[Tensor]]:
    """Without autograd. Each gradient is made at once, while its layer's intermediates are in the cache."""
    layouts = task.layouts
    with full_precision(weights[0]):
        if len(weights) == 1:
            return _batch(task, weights, layouts[0], task.noise, wanted)
        values = []
        gradients: dict[int, Tensor] = {}
        noises = None if task.noise is None else task.noise.split([len(weight) for weight in weights])
        for members in _batches(weights, layouts):
            noise = None if noises is None else torch.cat([noises[i] for i in members])
            value, parts = _batch(task, [weights[i] for i in members], layouts[members[0]], noise, wanted)
            values.append(value.to(weights[0].device))
            gradients.update(zip(members, parts, strict=False))
    return torch.stack(values).sum(), [gradients[i] for i in range(len(gradients))]


def _batches(weights: Sequence[Tensor], layouts: Sequence[Layout]) -> list[list[int]]:
    batches: dict[object, list[int]] = {}
    for i, (weight, layout) in enumerate(zip(weights, layouts, strict=True)):
        key: object = i
        if backend_for(weight).worth_batching(weight):
            key = (weight.shape, weight.stride(), weight.dtype, weight.device, layout)
        batches.setdefault(key, []).append(i)
    return list(batches.values())


def _batch(
    task: Task, weights: Sequence[Tensor], layout: Layout, noise: Tensor | None, wanted: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    head, first = task.penalty.head, weights[0]
    assert head is not None
    backend, dtype, options = backend_for(first), working_dtype(first.dtype), task.options_for(first, layout)
    crowded = not backend.can_look and first.numel() <= _CROWDED * len(first)
    try:
        kernels = Kernels(weights, layout, backend, torch.float64 if crowded else dtype, noise)
        value, gradient = head(kernels, **options)
    except NeedsDouble:
        kernels = Kernels(weights, layout, backend, torch.float64, noise)
        value, gradient = head(kernels, **options)
    if value.dtype != dtype:
        return value.to(dtype), kernels.split(gradient().to(dtype)) if wanted else ()
    return value, kernels.split(gradient()) if wanted else ()


class _Penalty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, task: Task, *weights: Tensor) -> Tensor:
        value, ctx.gradients = value_and_gradients(task, weights, wanted=True)
        ctx.task = task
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
            gradients = value_and_gradients(task, weights, wanted=True)[1]
        for gradient in gradients:
            gradient.mul_(scale.to(gradient.device))
        return None, *gradients
