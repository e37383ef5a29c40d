"""A penalty as one operator, which `torch.compile` calls instead of tracing."""

import ast
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.fast import value_and_gradients
from kernbench.regularizers.engines.reference import reference_gradients
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.methods.registry import find_penalty
from kernbench.regularizers.precision import working_dtype

# An operator takes no dictionaries, and each of its lists has one type. So the options come as the names and
# values of two kinds, numbers and the `repr` of all others, and the layouts as four lists, in which a layer has
# `axes` strides and dilations.
_SCHEMA = """(Tensor[] weights, Tensor? noise, str method, bool fast, bool normalize,
    str[] number_names, Scalar[] numbers, str[] word_names, str[] words,
    int[] axes, int[] strides, int[] dilations, int[] groups) -> Tensor[]"""


def compiled_sum(method: str, task: Task, weights: list[Tensor], fast: bool) -> Tensor:
    """The task's options need not be resolved: the operator does that, outside the traced code."""
    numbers = {name: value for name, value in task.options.items() if isinstance(value, (int, float))}
    words = {name: repr(value) for name, value in task.options.items() if name not in numbers}
    axes = [len(layout.stride) for layout in task.layouts]
    strides = [step for layout in task.layouts for step in layout.stride]
    dilations = [step for layout in task.layouts for step in layout.dilation]
    groups = [layout.groups for layout in task.layouts]
    options = list(numbers), list(numbers.values()), list(words), list(words.values())
    return _operator(weights, task.noise, method, fast, task.normalize, *options, axes, strides, dilations, groups)[0]


@torch.library.custom_op("kernbench::penalty", mutates_args=(), schema=" ".join(_SCHEMA.split()))
def _operator(
    weights: list[Tensor], noise: Tensor | None, method: str, fast: bool, normalize: bool, *lists: Sequence[Any]
) -> list[Tensor]:
    """The value, then each weight's gradient."""
    make = _task if fast else _task.__wrapped__  # a plug-in can be registered anew
    task = make(method, *map(tuple, lists))._replace(noise=noise, normalize=normalize)
    compute = value_and_gradients if fast else _by_autograd
    value, gradients = compute(task, [weight.detach() for weight in weights])
    return [value, *(_like(weight).copy_(g) for weight, g in zip(weights, gradients, strict=True))]


def _by_autograd(task: Task, weights: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """An operator's body runs with autograd and its record of views switched off, beyond `enable_grad`'s reach."""
    with torch.inference_mode(False), torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        value, gradients = reference_gradients(task, [weight.clone() for weight in weights])
    return value.to(_value_dtype(weights)), gradients


@functools.lru_cache(maxsize=256)
def _task(name: str, *lists: tuple[Any, ...]) -> Task:
    number_names, numbers, word_names, words, axes, strides, dilations, groups = lists
    options = dict(zip(number_names + word_names, [*numbers, *map(ast.literal_eval, words)], strict=True))
    spans = itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(axes)]))
    layouts = [Layout(strides[span], dilations[span], count) for span, count in zip(spans, groups, strict=True)]
    method, penalty = find_penalty(name)
    defaults = {name: option.default for name, option in method.options.items()}  # which need not pass the checks
    options = {key: value for key, value in options.items() if key not in defaults or value != defaults[key]}
    return Task(penalty, method.share(penalty.formula, method.resolve(options, layouts)), layouts, None)


def _like(weight: Tensor) -> Tensor:
    return torch.empty_like(weight, dtype=working_dtype(weight.dtype))


def _value_dtype(weights: Sequence[Tensor]) -> torch.dtype:
    return functools.reduce(torch.promote_types, (working_dtype(weight.dtype) for weight in weights))


@_operator.register_fake
def _(weights: list[Tensor], *others: Any) -> list[Tensor]:
    return [weights[0].new_empty((), dtype=_value_dtype(weights)), *map(_like, weights)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.nothing = [[] if value == [] else None for value in inputs[3:]]  # torch takes [] for a list of tensors


def _backward(ctx: Any, scales: list[Tensor]) -> tuple[Any, ...]:
    return [gradient * scales[0] for gradient in ctx.saved_tensors], None, None, *ctx.nothing


_operator.register_autograd(_backward, setup_context=_save)
