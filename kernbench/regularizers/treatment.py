"""A whole method at work on one model: its change before training, its penalty, and its action after each step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.layers import select
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.names import BASE


class Choice(NamedTuple):
    """A method with its settings. A method without a penalty has no use for `engine`."""

    method: str = BASE
    engine: str | None = "fast"
    layers: Sequence[str] = ("conv",)
    options: Mapping[str, Any] = {}
    normalize: bool = False

    def regularizer(self, model: nn.Module) -> Regularizer:
        given = {**self.options, "normalize": True} if self.normalize else self.options
        return Regularizer(model, self.method, layers=self.layers, engine=self.engine or "fast", **given)


class Treatment:
    """Making one changes the model, if the method does. `regularizer` is None if the method has no penalty."""

    def __init__(self, model: nn.Module, choice: Choice) -> None:
        self.method = method = find(choice.method)
        layers = select(model, choice.layers)[0] if method.parts else []
        options = method.resolve(choice.options, [layer.layout for layer in layers])

        def on_each_layer(part: Callable[..., None] | None) -> list[Callable[[], None]]:
            if part is None:
                return []
            modules = dict.fromkeys(layer.module for layer in layers)  # attention holds three layers
            return [functools.partial(part, module, **method.share(part, options)) for module in modules]

        for change in on_each_layer(method.before_training):
            change()
        self._actions = on_each_layer(method.after_step)
        self.regularizer = None
        if method.penalty and choice.engine:
            self.regularizer = choice.regularizer(model)
            self.regularizer.replayed = None  # the whole step is captured instead

    @torch.no_grad()
    def after_step(self) -> None:
        for action in self._actions:
            action()
