"""The reference engine: a formula applied to each group of each layer, under autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.limits import DEAD, SHORTEST, scalable
from kernbench.regularizers.precision import full_precision, traced, working_dtype


def reference_sum(task: Task, weights: Sequence[Tensor]) -> Tensor:
    noises = [None] * len(weights) if task.noise is None else task.noise.split([len(w) for w in weights])
    with full_precision(weights[0], convolutions=True):
        values = [_layer(task, *layer) for layer in zip(weights, task.layouts, noises, strict=True)]
    return sum((value.to(values[0].device) for value in values[1:]), values[0])


def reference_gradients(task: Task, weights: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """As the fast engine's `value_and_gradients`. Here the backward pass is in full precision too."""
    with torch.enable_grad(), full_precision(weights[0], convolutions=True):
        leaves = [weight.detach().to(working_dtype(weight.dtype)).requires_grad_() for weight in weights]
        value = reference_sum(task, leaves)
        gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
    # Autograd may return an expanded tensor, or one tensor twice, and the caller scales them in place.
    return value.detach(), [gradient.clone() for gradient in gradients]


def _layer(task: Task, weight: Tensor, layout: Layout, noise: Tensor | None) -> Tensor:
    penalty, options = task.penalty, task.options_for(weight, layout)
    weight = given = weight.to(working_dtype(weight.dtype))
    weight = _written_out(weight, layout.dilation)
    if task.normalize:
        weight = _unit_filters(weight)
    per_filter = {}
    if noise is not None:
        per_filter["noise"] = noise.to(weight)
    if "live" in penalty.supplied:
        norms = torch.linalg.vector_norm(weight.detach().flatten(1), dim=1)
        largest = norms.max()
        floor = DEAD * largest
        if weight.dtype == torch.float32 and weight.is_cpu and not traced():  # too short a filter: as the fast engine
            if 0 < floor.item() < SHORTEST:
                return _layer(task, given.double(), layout, noise).float()
        elif weight.dtype == torch.float32:
            floor = floor.clamp_min(SHORTEST)
        per_filter["live"] = norms > floor
    if "stride" in penalty.supplied:
        options = options | {"stride": layout.stride}

    def group(part: Tensor, *own: Tensor) -> Tensor:
        if task.normalize and penalty.extremal:
            part = _dead_set_apart(part)
        return penalty.formula(part, **options, **dict(zip(per_filter, own, strict=True)))

    if layout.groups == 1:
        value = group(weight, *per_filter.values())
    else:
        parts = (tensor.chunk(layout.groups) for tensor in (weight, *per_filter.values()))
        value = torch.stack([group(*part) for part in zip(*parts, strict=True)]).sum()
    if penalty.angles_only:  # beside a NaN no filter is live, so the formula would not show it
        return value.add(largest, alpha=0)
    return value


def _unit_filters(weight: Tensor) -> Tensor:
    """A dead filter becomes zero."""
    k = weight.flatten(1)
    live = scalable(torch.linalg.vector_norm(k.detach(), dim=1), len(k))[:, None]
    return (k * live / torch.linalg.vector_norm(k.where(live, 1.0), dim=1, keepdim=True)).view(weight.shape)


def _dead_set_apart(units: Tensor) -> Tensor:
    """Each zero filter becomes a unit filter on an axis of its own."""
    k = units.flatten(1)
    return torch.cat([k, torch.diag((k == 0).all(1).to(k.dtype))], 1)[:, :, None, None]


def _written_out(weight: Tensor, dilation: tuple[int, ...]) -> Tensor:
    """The weight as a convolution's, with the zeros of its dilation. A linear layer is a 1×1 kernel."""
    if weight.ndim == 2:
        return weight[:, :, None, None]
    if max(dilation) == 1:
        return weight
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)]
    full = weight.new_zeros(*weight.shape[:2], *spans)
    full[tuple(slice(None, None, step) for step in (1, 1, *dilation))] = weight
    return full
