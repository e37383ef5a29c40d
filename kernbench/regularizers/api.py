"""The public names: `penalty`, `Regularizer` and `register`."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kernbench.errors import InputError, RunError, unknown
from kernbench.hardware import streams
from kernbench.regularizers.cores.kernels import Layout
from kernbench.regularizers.engines.compiled import compiled_sum
from kernbench.regularizers.engines.fast import Compute, fast_sum
from kernbench.regularizers.engines.reference import reference_sum
from kernbench.regularizers.engines.replayed import Replayed
from kernbench.regularizers.engines.task import Task
from kernbench.regularizers.layers import Selector, select
from kernbench.regularizers.methods.method import Penalty
from kernbench.regularizers.methods.registry import find_penalty, register
from kernbench.regularizers.names import ENGINES

__all__ = ["Regularizer", "penalty", "register"]

_GENERATOR = torch.Generator().manual_seed(0)


def penalty(
    name: str,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    *,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    engine: str = "fast",
    generator: torch.Generator | None = None,
    **options: Any,
) -> Tensor:
    """One layer's penalty: a differentiable scalar in the weight's precision, and at least float32.

    `weight` is (M, C, *kernel) with up to three kernel axes, or (M, D) for a linear layer. A random method
    such as srip draws from `generator`, or else from one of kernbench's own, never from torch's global one.
    """
    method, term = find_penalty(name)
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
    if not (torch.compiler.is_compiling() and term.head and engine == "fast"):  # else the operator resolves them
        options = method.share(term.formula, method.resolve(options, layouts))
    noise = _draw(term, shape[0], generator or _GENERATOR, weight.device)
    return _evaluate(method.name, Task(term, options, layouts, noise), engine, [weight])


class Regularizer:
    """The sum of a penalty over a model's layers: `loss = criterion(...) + coefficient * regularizer()`.

    `layers` takes kinds ("conv", "pointwise", "linear"), name patterns ("layer4.*"), or a predicate on
    `(name, module)`. Kinds leave out the network's first convolution. `seed` starts a random method's own
    generator. Print the regularizer to see what it covers.
    """

    def __init__(
        self,
        model: nn.Module,
        name: str,
        *,
        layers: Selector = "conv",
        engine: str = "fast",
        seed: int = 0,
        **options: Any,
    ) -> None:
        _check_engine(engine)
        (self.method, self.penalty), self.engine = find_penalty(name), engine
        self.layers, self.skipped = select(model, layers)
        self.generator = torch.Generator().manual_seed(seed)
        self.replayed: Replayed | None = Replayed()
        self._layouts = [layer.layout for layer in self.layers]
        self._filters = sum(len(layer.module.weight) for layer in self.layers)
        self.options = self.method.share(self.penalty.formula, self.method.resolve(options, self._layouts))

    def __call__(self, noise: Tensor | None = None) -> Tensor:
        """Inside a CUDA graph, pass a fixed tensor as `noise`, and refill it from `draw()` for each replay."""
        if noise is None and "noise" in self.penalty.supplied:
            noise = self.draw()
        return self.at(self.weights(), noise)

    @property
    def name(self) -> str:
        return self.method.name

    def weights(self) -> list[Tensor]:
        """Each covered layer's weight as it is now."""
        return [layer.module.weight for layer in self.layers]

    def parameters(self) -> list[Tensor]:
        """The trainable parameters that those weights are made from, each once."""
        covered = nn.ModuleList(layer.module for layer in self.layers)
        return [p for name, p in covered.named_parameters() if p.requires_grad and not name.endswith(".bias")]

    def at(self, weights: Sequence[Tensor], noise: Tensor | None) -> Tensor:
        """The penalty if the layers had these weights."""
        task = Task(self.penalty, self.options, self._layouts, noise)
        return _evaluate(self.name, task, self.engine, list(weights), self._compute(list(weights)))

    def _compute(self, weights: list[Tensor]) -> Compute | None:
        """On one GPU and outside any other graph, a penalty on plain parameters replays a graph of its own."""
        device = weights[0].device
        if device.type != "cuda" or torch.compiler.is_compiling() or self.penalty.on_host or streams.capturing(device):
            return None
        return self.replayed if all(type(w) is nn.Parameter and w.device == device for w in weights) else None

    def draw(self, generator: torch.Generator | None = None) -> Tensor | None:
        """The random numbers for one call, or None if the method uses none."""
        return _draw(self.penalty, self._filters, generator or self.generator, self.layers[0].module.weight.device)

    def __repr__(self) -> str:
        settings = "".join(f", {key}={value!r}" for key, value in self.options.items())
        lines = [f"Regularizer({self.method.name!r}, engine={self.engine!r}{settings})"]
        for name, module, layout in self.layers:
            groups = f" in {layout.groups} groups" if layout.groups > 1 else ""
            lines.append(f"  covers {name or 'the model'}: {'x'.join(map(str, module.weight.shape))}{groups}")
        return "\n".join(lines + [f"  skips {name}: {reason}" for name, reason in self.skipped.items()])


def _evaluate(name: str, task: Task, engine: str, weights: list[Tensor], compute: Compute | None = None) -> Tensor:
    if engine == "reference" or task.penalty.head is None:
        return reference_sum(task, weights)
    if torch.compiler.is_compiling():
        return compiled_sum(name, task, weights)
    return fast_sum(task, weights, compute)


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
    if streams.capturing(device):
        raise RunError("a CUDA graph would replay one draw for ever. Call regularizer(noise): see its docs.")
    noise = torch.randn(count, generator=generator, device=generator.device, dtype=torch.float32)
    return noise.to(device, non_blocking=device.type != "cpu")
