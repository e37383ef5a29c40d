"""The public names: `penalty`, `Regularizer` and `register`."""

import functools
import logging
import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kernbench.errors import InputError, RunError, unknown
from kernbench.hardware import streams
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.compiled import compiled_sum
from kernbench.regularizers.engines.fast import Compute, fast_sum, value_and_gradients, wants_gradient
from kernbench.regularizers.engines.reference import reference_gradients, reference_sum
from kernbench.regularizers.engines.replayed import Replayed
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.layers.network import Layer, read
from kernbench.regularizers.layers.selection import Selection, Selector
from kernbench.regularizers.layers.ties import tie_output
from kernbench.regularizers.layers.weights import gathered
from kernbench.regularizers.methods.method import Method, Options, Penalty
from kernbench.regularizers.methods.registry import find_penalty, register
from kernbench.regularizers.names import ENGINES
from kernbench.regularizers.precision import backward_is_reduced, traced

__all__ = ["Regularizer", "penalty", "register"]

_GENERATOR = torch.Generator().manual_seed(0)
log = logging.getLogger(__name__)


def penalty(
    name: str,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    *,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    normalize: bool | None = None,
    engine: str = "fast",
    generator: torch.Generator | None = None,
    **options: Any,
) -> Tensor:
    """One layer's penalty: a differentiable scalar in the weight's precision, and at least float32.

    `weight` is (M, C, *kernel) with up to three kernel axes, or (M, D) for a linear layer. A random method
    such as srip draws from `generator`, or else from one of kernbench's own, never from torch's global one.
    With `normalize=True` the penalty sees the filters scaled to unit length.
    """
    if isinstance(weight, str):
        raise InputError(f"the method's name comes first, and the weight second: penalty({weight!r}, weight).")
    method, term = find_penalty(name)
    normalize, options = _normalize_or_option(method, normalize, options)
    if not isinstance(weight, Tensor) or not weight.is_floating_point():
        raise InputError("the weight must be a floating-point tensor, such as conv.weight.")
    shape = weight.shape
    if not 2 <= len(shape) <= 5 or 0 in shape:
        raise InputError(f"the weight must have 2 to 5 axes, none of them empty, not shape {tuple(shape)}.")
    if not isinstance(groups, int) or groups < 1 or shape[0] % groups:
        raise InputError(f"groups must divide the {shape[0]} filters, and {groups!r} does not.")
    axes = len(shape) - 2 or 2
    layouts = [Layout(_per_axis("stride", stride, axes), _per_axis("dilation", dilation, axes), groups)]
    _check_engine(engine)
    task = Task(term, options, layouts, _draw(term, shape[0], generator or _GENERATOR, weight.device), normalize)
    if not _as_operator(task):  # which resolves them itself
        task = task._replace(options=method.share(term.formula, method.resolve(options, layouts)))
    return _evaluate(method.name, task, engine, [gathered(weight)])


class Regularizer:
    """The sum of a penalty over a model's layers: `loss = criterion(...) + coefficient * regularizer()`.

    `layers` takes "auto", kinds ("conv", "pointwise", "linear"), name patterns ("layer4.*"), or a predicate on
    `(name, module)`. Kinds leave out the network's first convolution, and a layer counts while it is not frozen.
    With `normalize=True` the penalty sees the filters scaled to unit length. `seed` starts a random method's own
    generator. Print the regularizer to see what it covers.
    """

    joins_loss = True  # so its gradient reaches the parameters in the loss's backward pass

    def __init__(
        self,
        model: nn.Module,
        name: str,
        *,
        layers: Selector = "conv",
        normalize: bool | None = None,
        engine: str = "fast",
        seed: int = 0,
        **options: Any,
    ) -> None:
        if isinstance(model, str):
            raise InputError(f"the model comes first, and the method's name second: (model, {model!r}).")
        _check_engine(engine)
        if not isinstance(seed, int | numbers.Integral) or not -(2**63) <= seed < 2**64:
            raise InputError(f"seed must be a whole number of at most 64 bits, not {seed!r}.")
        (self.method, self.penalty), self.engine = find_penalty(name), engine
        self.normalize, options = _normalize_or_option(self.method, normalize, options)
        self._selection = Selection(model, layers, functools.partial(_idle, self.penalty, self.normalize))
        self.generator = torch.Generator().manual_seed(int(seed))
        self.replayed: Replayed | None = Replayed()
        layouts = [layer.layout for layer in self._selection.chosen]
        self.options = self.method.share(self.penalty.formula, self.method.resolve(options, layouts))
        if self.joins_loss:
            tie_output(model, self._selection.chosen, self)
        if not self.layers:
            log.warning("every layer that %s would cover is frozen, so it is 0 until one is unfrozen", self.name)

    def __call__(self, noise: Tensor | None = None) -> Tensor:
        """Inside a CUDA graph, pass a fixed tensor as `noise`, and refill it from `draw()` for each replay."""
        layers = self.layers
        if noise is None:
            noise = self._noise(layers, self.generator)
        if not layers:
            return torch.zeros((), device=self._selection.chosen[0].device)
        weights = read(layers)
        compute = self.replayed if self.replayable(weights) else None
        return _evaluate(self.name, self._task(layers, noise), self.engine, weights, compute)

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def layers(self) -> list[Layer]:
        """The layers that are covered now. Freezing and unfreezing changes them, and may leave none."""
        return self._selection.layers

    @property
    def skipped(self) -> dict[str, str]:
        """By name, the reason for leaving out each other layer and each other matrix parameter."""
        return self._selection.skipped

    def weights(self) -> list[Tensor]:
        """Each covered layer's weight as it is now, with its filters on the first axis."""
        return read(self.layers)

    def parameters(self) -> list[Tensor]:
        """The trainable parameters that those weights are made from, each once."""
        return list(dict.fromkeys(p for layer in self.layers for p in layer.sources if p.requires_grad))

    def gradients_at(self, weights: Sequence[Tensor], noise: Tensor | None) -> list[Tensor]:
        """The penalty if the layers had these weights, and then its gradient in each. Autograd sees none of it."""
        layers = self.layers
        if len(weights) != len(layers):
            raise InputError(f"{len(layers)} layers are covered now, and {len(weights)} weights were given.")
        compute = value_and_gradients if _by_head(self.penalty, self.engine) else reference_gradients
        value, gradients = compute(self._task(layers, noise), [weight.detach() for weight in weights])
        return [value, *gradients]

    def replayable(self, weights: Sequence[Tensor]) -> bool:
        """On one GPU and outside any other graph, a fast head on parameters or their views can have its own."""
        device = weights[0].device
        if device.type != "cuda" or torch.compiler.is_compiling() or streams.capturing(device):
            return False
        if not _by_head(self.penalty, self.engine) or self.penalty.on_host:
            return False
        return all(nn.Parameter in (type(w), type(w._base)) and w.device == device for w in weights)

    @torch.no_grad()
    def by_layer(self) -> dict[str, Tensor]:
        """Each covered layer's value now. A random method uses the numbers that the next call will draw."""
        layers = self.layers
        noise = self._noise(layers, self.generator.clone_state())
        noises = [None] * len(layers) if noise is None else noise.split([layer.shape[0] for layer in layers])
        return {
            layer.name: _evaluate(self.name, self._task([layer], own), self.engine, [weight])
            for layer, weight, own in zip(layers, read(layers), noises, strict=True)
        }

    def draw(self, generator: torch.Generator | None = None) -> Tensor | None:
        """The random numbers for one call, or None if the method uses none."""
        return self._noise(self.layers, generator or self.generator)

    def __repr__(self) -> str:
        options = self.options | {"normalize": True} if self.normalize else self.options
        settings = "".join(f", {key}={value!r}" for key, value in options.items())
        lines = [f"Regularizer({self.method.name!r}, engine={self.engine!r}{settings})"]
        for layer in self.layers:
            groups = f" in {layer.layout.groups} groups" if layer.layout.groups > 1 else ""
            lines.append(f"  covers {layer.name or 'the model'}: {'x'.join(map(str, layer.shape))}{groups}")
        return "\n".join(lines + [f"  skips {name or 'the model'}: {why}" for name, why in self.skipped.items()])

    def _task(self, layers: list[Layer], noise: Tensor | None) -> Task:
        return Task(self.penalty, self.options, [layer.layout for layer in layers], noise, self.normalize)

    def _noise(self, layers: list[Layer], generator: torch.Generator) -> Tensor | None:
        if not layers or "noise" not in self.penalty.supplied:
            return None
        return _draw(self.penalty, sum(layer.shape[0] for layer in layers), generator, layers[0].device)


def _idle(term: Penalty, normalize: bool, layer: Layer) -> str:
    """Why the penalty is a constant on this layer, if it is. What a plug-in does is not known."""
    if not (term.angles_only or (normalize and term.head)):
        return ""
    if math.prod(layer.shape[1:]) == 1:
        return "its filters are single numbers, so there is no angle to change"
    if layer.shape[0] > layer.layout.groups or (term.by_shifts and layer.layout.overlaps(layer.shape[2:])):
        return ""
    return "each group has one filter, so there is no angle to change"


def _normalize_or_option(method: Method, normalize: bool | None, options: Options) -> tuple[bool, Options]:
    """A plug-in with an option of this name does its own scaling, so the keyword goes to it instead."""
    if normalize is None:
        return False, options
    if "normalize" in method.options:
        return False, options | {"normalize": normalize}
    if not isinstance(normalize, bool):
        raise InputError(f"normalize must be True or False, not {normalize!r}.")
    return normalize, options


def _evaluate(name: str, task: Task, engine: str, weights: list[Tensor], compute: Compute | None = None) -> Tensor:
    fast = _by_head(task.penalty, engine)
    if _as_operator(task):
        return compiled_sum(name, task, weights, fast)
    if traced():  # these can follow only a formula
        return reference_sum(task, weights)
    if fast:
        return fast_sum(task, weights, compute)
    if wants_gradient(weights) and backward_is_reduced(weights[0]) and task.self_contained:
        return fast_sum(task, weights, reference_gradients)
    return reference_sum(task, weights)


def _by_head(term: Penalty, engine: str) -> bool:
    return engine == "fast" and term.head is not None


def _as_operator(task: Task) -> bool:
    return torch.compiler.is_compiling() and task.self_contained and not torch._C._are_functorch_transforms_active()


def _check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(unknown("engine", engine, ENGINES))


def _per_axis(name: str, value: int | Sequence[int], axes: int) -> tuple[int, ...]:
    if type(value) is int and value > 0:
        return (value,) * axes
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(values) != axes or not all(isinstance(v, numbers.Integral) and int(v) > 0 for v in values):
        raise InputError(f"{name} must be a positive whole number, or {axes} of them, not {value!r}.")
    return tuple(map(int, values))


def _draw(term: Penalty, count: int, generator: torch.Generator, device: torch.device) -> Tensor | None:
    if "noise" not in term.supplied:
        return None
    if not isinstance(generator, torch.Generator):
        raise InputError(f"generator must be a torch.Generator, not {type(generator).__name__}.")
    if streams.capturing(device):
        raise RunError("a CUDA graph would replay one draw for ever. Call regularizer(noise): see its docs.")
    noise = torch.randn(count, generator=generator, device=generator.device, dtype=torch.float32)
    return noise.to(device, non_blocking=device.type == "cuda")
