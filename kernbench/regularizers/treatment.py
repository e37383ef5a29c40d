"""A whole method at work on one model: its hooks and its penalty."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from kernbench.regularizers.api import Regularizer
from kernbench.regularizers.hooks import Hooks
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


class Treatment(Hooks):
    """Making one changes the model, if the method does. `regularizer` is None if the method has no penalty."""

    def __init__(self, model: nn.Module, choice: Choice) -> None:
        method = find(choice.method)
        super().__init__(model, method, select(model, choice.layers)[0] if method.parts else [], choice.options)
        self.before_training()
        self.regularizer = None
        if method.penalty and choice.engine:
            self.regularizer = choice.regularizer(model)
            self.regularizer.replayed = None  # the whole step is captured instead
