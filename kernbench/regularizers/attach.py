"""`attach`: a method that joins an optimiser's step, and leaves the loss and the backward pass alone."""

import logging
import math
import numbers
from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from kernbench.errors import InputError
from kernbench.regularizers import balance
from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.handle import ELSEWHERE, Handle, parameters_of
from kernbench.regularizers.hooks import Hooks
from kernbench.regularizers.layers import Selector, select
from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.limits import Between
from kernbench.regularizers.methods.options import Option
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.names import AUTO, STRENGTH
from kernbench.regularizers.pushes import Pushes, add_gradients
from kernbench.regularizers.stepping import innermost

Coefficient = float | Literal["auto"] | Callable[[int], float]

_MOST_STARTS = 2  # beside backward passes, between two steps
_EPOCH = Option("steps_per_epoch", Annotated[int, Between(1, math.inf)], 391)  # CIFAR's at batch 128, as in SVB's code
log = logging.getLogger(__name__)


def attach(
    model: nn.Module,
    optimizer: Optimizer,
    name: str,
    *,
    coefficient: Coefficient = "auto",
    strength: float | None = None,
    layers: Selector = AUTO,
    **options: Any,
) -> Handle:
    """Put a method to work in each `optimizer.step()`. The loop needs no other change.

    A penalty's gradient is added to the model's. `coefficient` is a number, a function of the steps taken, or "auto".
    That is fixed in the first step, so that the penalty's gradient has `strength` (0.1) times the norm of the loss's.
    A method that acts once an epoch, as svb does, takes `steps_per_epoch` (391). The rest is as for `Regularizer`.
    """
    optimizer, method = innermost(optimizer), find(name)
    if not method.parts:
        raise InputError(f"{method.name} has no penalty, and does nothing else. Leave attach out for plain training.")
    if not callable(coefficient) and coefficient != AUTO:
        coefficient = _amount('coefficient, unless it is "auto" or a function of the step,', coefficient)
    if strength is not None and coefficient != AUTO:
        raise InputError('strength sets the "auto" coefficient. Give one or the other.')
    if strength is not None and "strength" in method.options:
        if method.penalty:
            raise InputError(f"strength could mean the option of {name}, or that of attach. Rename the option.")
        options, strength = options | {"strength": strength}, None
    if not method.penalty and (strength is not None or coefficient != AUTO):
        raise InputError(f"{method.name} has no penalty, so it takes no coefficient or strength. Remove that.")
    period = _EPOCH.check(options.pop(_EPOCH.name, _EPOCH.default)) if method.before_epoch else 1
    held = set(parameters_of(optimizer))
    if not method.penalty:
        return Handle(optimizer, Hooks(model, method, _among(held, model, select(model, layers)[0]), options), period)
    regularizer = _OnOptimizer(model, name, layers=layers, **options)
    own = {key: value for key, value in options.items() if key in method.options}
    hooks = Hooks(model, method, _among(held, model, regularizer.layers), own)
    strength = STRENGTH if strength is None else _amount("strength", strength)
    return _PenaltyHandle(optimizer, hooks, period, regularizer, coefficient, strength)


def _among(held: set[Tensor], model: nn.Module, layers: list[Layer]) -> list[Layer]:
    """Those of the layers that the optimiser trains."""
    if held.isdisjoint(model.parameters()):
        raise InputError(f"the model's parameters are {ELSEWHERE}. Attach after the model is wrapped or sharded.")
    ours = [layer for layer in layers if not held.isdisjoint(layer.sources)]
    if layers and not ours:
        raise InputError(f"the covered layers are {ELSEWHERE}. Attach to the one that has them, or set layers.")
    return ours


class _OnOptimizer(Regularizer):
    """Covers only the layers whose parameters are among `held`."""

    joins_loss = False
    held: set[Tensor] | None = None

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in super().layers if self.held is None or not self.held.isdisjoint(layer.sources)]

    @property
    def skipped(self) -> dict[str, str]:
        ours = self.layers
        return super().skipped | {layer.name: ELSEWHERE for layer in super().layers if layer not in ours}


class _PenaltyHandle(Handle):
    def __init__(
        self,
        optimizer: Optimizer,
        hooks: Hooks,
        steps_per_epoch: int,
        regularizer: _OnOptimizer,
        coefficient: Coefficient,
        strength: float,
    ) -> None:
        self.regularizer, self._pushes = regularizer, Pushes(regularizer)
        self._coefficient, self._strength = coefficient, strength
        self._value: Tensor | None = None
        self._noise: Tensor | None = None
        self._draws = self._starts = 0
        self._backward_hook: RemovableHandle | None = None
        super().__init__(optimizer, hooks, steps_per_epoch)
        held = self._held()
        # The backward pass reaches this one first. Unlike a module's hooks, a tensor's are not copied or saved.
        self._last = [p for p in hooks.model.parameters() if p in held][-1]

    @property
    def coefficient(self) -> float | None:
        state = self.state_dict()
        if callable(self._coefficient):
            return _amount(f"the coefficient at step {state['steps']}", self._coefficient(int(state["steps"])))
        if self._coefficient == "auto":
            return self._strength * state["unit"] if state["unit"] else None
        return self._coefficient

    @property
    def value(self) -> float | None:
        return None if self._value is None else float(self._value)

    @property
    def values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.regularizer.by_layer().items()}

    def remove(self) -> None:
        self._stop_overlapping()
        self._pushes = Pushes(self.regularizer)  # which frees the graph
        super().remove()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_backward_hook": None, "_pushes": Pushes(self.regularizer)}

    def __repr__(self) -> str:
        return f"attached with coefficient {self.coefficient or self._coefficient}: {self.regularizer}"

    def _held(self) -> set[Tensor]:
        """The optimiser's parameters, which may have grown."""
        held = self.regularizer.held = set(parameters_of(self._optimizer))
        return held

    def _done(self) -> None:
        super()._done()
        self._starts = 0

    def _push(self) -> Tensor | None:
        held, self._value = self._held(), None
        if not self.regularizer.layers or all(parameter.grad is None for parameter in held):
            return None
        scale = getattr(self._optimizer, "grad_scale", None)  # GradScaler leaves a fused optimiser to unscale
        if self._coefficient == AUTO and self.coefficient is None:
            self._balance(1.0 if scale is None else float(scale))
        if not (coefficient := self.coefficient):
            return None
        value, found = self._pushes.finish(self._draw())
        pushes = list(found.values())
        add_gradients(list(found), pushes if scale is None else torch._foreach_mul(pushes, scale), coefficient)
        self._value = value.clone()
        if self._pushes.replayed.graph and not self._backward_hook and self._last.requires_grad:
            self._backward_hook = self._last.register_hook(torch.compiler.disable(self._in_backward))
        return coefficient * value

    def _balance(self, scale: float) -> None:
        steps = self.state_dict()["steps"]
        if steps > balance.PATIENCE and steps % balance.PATIENCE:  # each try costs several evaluations
            return
        if unit := balance.balanced(
            self.regularizer, parameters_of(self._optimizer), 1 / scale, patient=steps < balance.PATIENCE
        ):
            self._set("unit", unit)
        elif steps == balance.PATIENCE:
            log.warning("%s has not acted yet: %s", self.regularizer.name, balance.NOTHING)

    def _in_backward(self, gradient: Tensor) -> None:
        """Once a step, however many backward passes add up in it; but anew if the gradients were thrown away."""
        if not self.coefficient or (self._starts and self._last.grad is not None):
            return
        self._starts += 1
        if self._starts <= _MOST_STARTS:
            self._pushes.start(self._draw())
        else:  # the optimiser may have been given up, while the model trains on
            self._stop_overlapping()

    def _stop_overlapping(self) -> None:
        self._pushes.wait()
        if self._backward_hook:
            self._backward_hook.remove()
            self._backward_hook = None

    def _draw(self) -> Tensor | None:
        """One draw a step. After a resume it catches up, so the generator's state need not be stored."""
        steps, generator = self.state_dict()["steps"], self.regularizer.generator
        if self._draws > steps + 1:
            self._draws = 0
            generator.manual_seed(generator.initial_seed())
        while self._draws <= steps and "noise" in self.regularizer.penalty.supplied:
            self._noise = self.regularizer.draw()
            self._draws += 1
        return self._noise


def _amount(what: str, value: Any) -> float:
    number = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
        raise InputError(f"{what} must be a finite number from 0 up, not {value!r}.")
    return float(number)
