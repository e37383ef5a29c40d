"""`attach`: a penalty that joins an optimiser's step, and leaves the loss and the backward pass alone."""

import logging
import math
import numbers
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from kernbench.errors import InputError
from kernbench.regularizers import balance
from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.layers import Selector
from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.names import AUTO, STRENGTH
from kernbench.regularizers.pushes import Pushes, add_gradients
from kernbench.regularizers.stepping import StepHooks, innermost

Coefficient = float | Literal["auto"] | Callable[[int], float]

_STATE = ("steps", "unit")  # `unit` is the auto coefficient at strength 1, and 0 until that is known
_MOST_STARTS = 2  # beside backward passes, between two steps
_ELSEWHERE = "not in this optimiser"
_attached: weakref.WeakKeyDictionary[Optimizer, set[str]] = weakref.WeakKeyDictionary()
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
) -> "Handle":
    """Add a penalty's gradient to the model's in each `optimizer.step()`. The loop needs no other change.

    `coefficient` is a number, a function of the steps taken, or "auto". That is fixed in the first step, so that the
    penalty's gradient has `strength` (0.1) times the norm of the loss's. The rest is as for `Regularizer`.
    """
    optimizer = innermost(optimizer)
    if not callable(coefficient) and coefficient != AUTO:
        coefficient = _amount('coefficient, unless it is "auto" or a function of the step,', coefficient)
    if strength is not None and coefficient != AUTO:
        raise InputError('strength sets the "auto" coefficient. Give one or the other.')
    if strength is not None and "strength" in find(name).options:
        raise InputError(f"strength could mean the option of {name}, or that of attach. Rename the option.")
    strength = STRENGTH if strength is None else _amount("strength", strength)
    return Handle(model, optimizer, _OnOptimizer(model, name, layers=layers, **options), coefficient, strength)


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
        return super().skipped | {layer.name: _ELSEWHERE for layer in super().layers if layer not in ours}


class Handle:
    """What `attach` returns. Print it to see what it covers.

    Its state lives in the optimiser's first parameter group, so that any checkpoint of the optimiser has it.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        regularizer: _OnOptimizer,
        coefficient: Coefficient,
        strength: float,
    ) -> None:
        self.regularizer, self._optimizer, self._pushes = regularizer, optimizer, Pushes(regularizer)
        self._coefficient, self._strength = coefficient, strength
        if regularizer.name in _attached.setdefault(optimizer, set()):
            raise InputError(f"{regularizer.name} is attached to this optimiser already. Call remove() on its handle.")
        held = self._held()
        if held.isdisjoint(model.parameters()):
            raise InputError(f"the model's parameters are {_ELSEWHERE}. Attach after the model is wrapped or sharded.")
        if not regularizer.layers and _ELSEWHERE in regularizer.skipped.values():
            raise InputError(f"the covered layers are {_ELSEWHERE}. Attach to the one that has them, or set layers.")
        _attached[optimizer].add(regularizer.name)
        self._value: Tensor | None = None
        self._noise: Tensor | None = None
        self._draws = self._starts = 0
        # The backward pass reaches this one first. Unlike a module's hooks, a tensor's are not copied or saved.
        self._last = [p for p in model.parameters() if p in held][-1]
        self._hooks = StepHooks(self._push, self._done).register(optimizer)
        self._backward_hook: RemovableHandle | None = None
        self.load_state_dict(self.state_dict())

    @property
    def coefficient(self) -> float | None:
        """That of the next step. None while "auto" has had no gradient to go by."""
        state = self.state_dict()
        if callable(self._coefficient):
            return _amount(f"the coefficient at step {state['steps']}", self._coefficient(int(state["steps"])))
        if self._coefficient == "auto":
            return self._strength * state["unit"] if state["unit"] else None
        return self._coefficient

    @property
    def value(self) -> float | None:
        """The penalty in the last step, without the coefficient. None if that step had none."""
        return None if self._value is None else float(self._value)

    @property
    def values(self) -> dict[str, float]:
        """Each covered layer's penalty, computed now."""
        return {name: float(value) for name, value in self.regularizer.by_layer().items()}

    def state_dict(self) -> dict[str, float]:
        return {name: self._optimizer.param_groups[0].get(self._key(name), 0) for name in _STATE}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        if set(state) != set(_STATE):
            raise InputError("that is not a handle's state. Give it what handle.state_dict() returned.")
        for name, value in state.items():
            self._set(name, value)

    def remove(self) -> None:
        """Leave the model and the optimiser as if nothing had been attached."""
        if not self._hooks:
            return
        while self._hooks:
            self._hooks.pop().remove()
        self._stop_overlapping()
        self._pushes = Pushes(self.regularizer)  # which frees the graph
        _attached[self._optimizer].remove(self.regularizer.name)
        for name in _STATE:
            self._optimizer.param_groups[0].pop(self._key(name), None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is attached to nothing, as a copy of an optimiser has no hooks."""
        return vars(self) | {"_hooks": [], "_backward_hook": None, "_pushes": Pushes(self.regularizer)}

    def __repr__(self) -> str:
        return f"attached with coefficient {self.coefficient or self._coefficient}: {self.regularizer}"

    def _key(self, name: str) -> str:
        return f"kernbench_{self.regularizer.name}_{name}"

    def _set(self, name: str, value: float) -> None:
        self._optimizer.param_groups[0][self._key(name)] = value

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._optimizer.param_groups for parameter in group["params"]]

    def _held(self) -> set[Tensor]:
        """The optimiser's parameters, which may have grown."""
        held = self.regularizer.held = set(self._parameters())
        return held

    def _done(self) -> None:
        self._set("steps", self.state_dict()["steps"] + 1)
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
        if unit := balance.balanced(self.regularizer, self._parameters(), 1 / scale, patient=steps < balance.PATIENCE):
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
