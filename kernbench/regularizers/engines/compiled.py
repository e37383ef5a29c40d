"""The fast engine as one operator, which `torch.compile` calls instead of tracing."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.types import Number

from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.fast import Task, value_and_gradients
from kernbench.regularizers.engines.precision import working_dtype
from kernbench.regularizers.methods.registry import find


def compiled_sum(
    name: str, options: dict[str, Any], weights: list[Tensor], layouts: Sequence[Layout], noise: Tensor | None
) -> Tensor:
    """An operator takes only tensors, numbers and text, so options and layouts are passed flattened."""
    wordy = (str, bool)  # torch 2.9 cannot trace a union of types
    words = [f"{key}={value}" for key, value in options.items() if isinstance(value, wordy)]
    numeric = [key for key, value in options.items() if not isinstance(value, wordy)]
    sizes = []
    for stride, dilation, groups in layouts:
        sizes += [len(stride), *stride, *dilation, groups]
    numbers = [options[key] for key in numeric]
    return _operator(weights, noise, " ".join([name, *numeric, *words]), numbers, sizes)[0]


@functools.lru_cache(maxsize=256)
def _decode(text: str, numbers: tuple[float, ...], sizes: tuple[int, ...]) -> Task:
    name, *words = text.split()
    options: dict[str, Any] = dict(zip(words, numbers, strict=False))
    options.update(word.partition("=")[::2] for word in words[len(numbers) :])
    layouts, rest = [], list(sizes)
    while rest:
        axes, *rest = rest
        layouts.append(Layout(tuple(rest[:axes]), tuple(rest[axes : 2 * axes]), rest[2 * axes]))
        rest = rest[2 * axes + 1 :]
    method = find(name)
    return Task(method, method.resolve(options), layouts, None)


@torch.library.custom_op("kernbench::penalty", mutates_args=())
def _operator(
    weights: list[Tensor], noise: Tensor | None, text: str, numbers: list[Number], sizes: list[int]
) -> list[Tensor]:
    """The value, then each weight's gradient."""
    task = _decode(text, tuple(numbers), tuple(sizes))._replace(noise=noise)
    value, gradients = value_and_gradients(task, [weight.detach() for weight in weights], wanted=True)
    return [value, *(_like(weight).copy_(g) for weight, g in zip(weights, gradients, strict=True))]


def _like(weight: Tensor) -> Tensor:
    return torch.empty_like(weight, dtype=working_dtype(weight.dtype))


@_operator.register_fake
def _(weights: list[Tensor], noise: Tensor | None, text: str, numbers: list[Number], sizes: list[int]) -> list[Tensor]:
    widest = functools.reduce(torch.promote_types, (working_dtype(weight.dtype) for weight in weights))
    return [weights[0].new_empty((), dtype=widest), *map(_like, weights)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.no_numbers = None if inputs[3] else []  # torch takes an empty list for a list of tensors


def _backward(ctx: Any, scales: list[Tensor]) -> tuple[Any, ...]:
    return [gradient * scales[0] for gradient in ctx.saved_tensors], None, None, ctx.no_numbers, None


_operator.register_autograd(_backward, setup_context=_save)
