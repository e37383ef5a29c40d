"""What `attach` returns: a method's hooks on an optimiser, and its state there."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from kernbench.errors import InputError
from kernbench.hardware import ranks
from kernbench.regularizers.hooks import Hooks
from kernbench.regularizers.stepping import StepHooks

ELSEWHERE = "not in this optimiser"
_STATE = ("steps", "unit")  # `unit` is the auto coefficient at strength 1, and 0 until that is known
_attached: weakref.WeakKeyDictionary[Optimizer, set[str]] = weakref.WeakKeyDictionary()


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Handle:
    """What `attach` returns. Print it to see what it covers.

    Its state lives in the optimiser's first parameter group, so that any checkpoint of the optimiser has it.
    """

    def __init__(self, optimizer: Optimizer, hooks: Hooks, steps_per_epoch: int) -> None:
        self.name, self._optimizer = hooks.method.name, optimizer
        self._hooks, self._steps_per_epoch = hooks, steps_per_epoch
        if self.name in _attached.setdefault(optimizer, set()):
            raise InputError(f"{self.name} is attached to this optimiser already. Call remove() on its handle.")
        if hooks.method.before_training:
            self._change_model()
        _attached[optimizer].add(self.name)
        self._registered = StepHooks(self._push, self._done).register(optimizer)
        self.load_state_dict(self.state_dict())

    @property
    def coefficient(self) -> float | None:
        """That of the next step. None without a penalty, and while "auto" has had no gradient to go by."""
        return None

    @property
    def value(self) -> float | None:
        """The penalty in the last step, without the coefficient. None if that step had none."""
        return None

    @property
    def values(self) -> dict[str, float]:
        """Each covered layer's penalty, computed now."""
        return {}

    def state_dict(self) -> dict[str, float]:
        return {name: self._optimizer.param_groups[0].get(self._key(name), 0) for name in _STATE}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        if set(state) != set(_STATE):
            raise InputError("that is not a handle's state. Give it what handle.state_dict() returned.")
        for name, value in state.items():
            self._set(name, value)

    def remove(self) -> None:
        """Take the method off. The model has plain weights again, and computes what it did."""
        if not self._registered:
            return
        while self._registered:
            self._registered.pop().remove()
        before = self._covered()
        self._hooks.finish()
        self._follow(before)
        _attached[self._optimizer].remove(self.name)
        for name in _STATE:
            self._optimizer.param_groups[0].pop(self._key(name), None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is attached to nothing, as a copy of an optimiser has no hooks."""
        return vars(self) | {"_registered": []}

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self._hooks.options.items())
        covered = (f"  covers {layer.name or 'the model'}" for layer in self._hooks.layers)
        return "\n".join([f"attached: {self.name}{options}", *covered])

    def _key(self, name: str) -> str:
        return f"kernbench_{self.name}_{name}"

    def _set(self, name: str, value: float) -> None:
        self._optimizer.param_groups[0][self._key(name)] = value

    def _push(self) -> Tensor | None:
        return None

    def _done(self) -> None:
        """An epoch's hook follows its first step, so that batch norm has caught up by the next evaluation."""
        steps = self.state_dict()["steps"]
        self._set("steps", steps + 1)
        self._hooks.after_step()
        if steps % self._steps_per_epoch == 0:
            self._hooks.before_epoch()

    def _change_model(self) -> None:
        """Every rank draws alike, and the caller's generators are left as they were."""
        before = self._covered()
        with torch.random.fork_rng({p.device for own in before.values() for p in own if p.is_cuda}):
            if ranks.distributed():
                torch.manual_seed(0)
            self._hooks.before_training(resumed=self.state_dict()["steps"] > 0)
        self._follow(before)

    def _covered(self) -> dict[nn.Module, list[Tensor]]:
        return {layer.module: list(layer.module.parameters()) for layer in self._hooks.layers}

    def _follow(self, before: Mapping[nn.Module, list[Tensor]]) -> None:
        """A hook may replace parameters, as weight norm does. The new ones join the group that had the old."""
        for module, old in before.items():
            now = list(module.parameters())
            gone, new = set(old) - set(now), [parameter for parameter in now if parameter not in set(old)]
            for group in self._optimizer.param_groups:
                if (gone or new) and not (gone or set(old)).isdisjoint(group["params"]):
                    group["params"] = [parameter for parameter in group["params"] if parameter not in gone] + new
                    new = []
            for parameter in gone:
                self._optimizer.state.pop(parameter, None)
