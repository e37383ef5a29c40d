"""Getting between a backward pass and the update, however an optimiser is wrapped or called."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from kernbench.errors import InputError


def innermost(optimizer: Any) -> Optimizer:
    """The optimiser that takes the step. Lightning's, Accelerate's and others are wrappers that run no hooks."""
    for name in ("optimizer", "_base_optimizer"):
        if isinstance(getattr(optimizer, name, None), Optimizer):
            return innermost(getattr(optimizer, name))
    if not (isinstance(optimizer, Optimizer) and getattr(type(optimizer).step, "hooked", False)):
        raise InputError(
            "attach(model, optimizer, name) needs an optimiser that runs torch's step hooks, not "
            f"{type(optimizer).__name__}. If that wraps one, attach to the one inside."
        )
    return optimizer


class StepHooks:
    """`push` runs whenever the gradients are ready, and returns what it adds to the loss. `done` ends each step."""

    def __init__(self, push: Callable[[], Tensor | None], done: Callable[[], None]) -> None:
        self._push, self._done, self._inside = push, done, False

    def register(self, optimizer: Optimizer) -> list[RemovableHandle]:
        before = optimizer.register_step_pre_hook(torch.compiler.disable(self._before))
        return [before, optimizer.register_step_post_hook(torch.compiler.disable(self._after))]

    def _before(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._inside:  # a subclass has called its parent's step, which runs the hooks again
            return None
        closure = kwargs.get("closure") or next(filter(callable, args[1:2]), None)
        if closure is None:
            self._push()
            self._inside = True
            return None

        def and_push() -> Any:
            self._inside = False  # in case it raises
            loss: Any = closure()
            term = self._push()
            self._inside = True
            if isinstance(optimizer, torch.optim.LBFGS) and term is not None:  # its line search needs the sum
                return loss + term
            return loss

        self._inside = True
        if kwargs.get("closure"):
            return args, kwargs | {"closure": and_push}
        return (args[0], and_push, *args[2:]), kwargs

    def _after(self, *arguments: object) -> None:
        if self._inside:
            self._inside = False
            self._done()
