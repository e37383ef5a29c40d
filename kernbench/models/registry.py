"""The models that users register."""

import inspect
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import nn

from kernbench.errors import InputError
from kernbench.models.blueprint import Blueprint
from kernbench.regularizers.methods.fingerprint import fingerprint
from kernbench.regularizers.methods.plugins import locate
from kernbench.runs import names

Maker = TypeVar("Maker", bound=Callable[..., nn.Module])


class Registered(NamedTuple):
    """`digest` stands for the source of `make`, which is in `file`."""

    make: Callable[..., nn.Module]
    file: str
    digest: str

    def build(self, plan: Blueprint) -> nn.Module:
        sized = {"size": plan.size} if "size" in inspect.signature(self.make).parameters else {}
        try:
            model = self.make(plan.channels, plan.classes, **sized)
        except Exception as error:
            raise InputError(locate(error, self.file)) from error
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.file}: {plan.name} must return an nn.Module, not {type(model).__name__}.")
        if any(map(nn.parameter.is_lazy, model.state_dict(keep_vars=True).values())):
            with torch.no_grad():
                model.eval()(torch.zeros(2, plan.channels, *plan.size))
        return model.train()


MODELS: dict[str, Registered] = {}


def register_model(name: str) -> Callable[[Maker], Maker]:
    """Make `function(channels, classes) -> nn.Module`, or a module's class, a model called `name`.

    It also gets `size`, the images' (height, width), if it names that. The module is given normalised
    images (N, channels, height, width), and returns scores (N, classes).
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]{0,47}", name, re.ASCII):
        raise InputError('name the model with up to 48 letters, digits, "-" and "_": @register_model("mine").')

    def decorate(make: Maker) -> Maker:
        key = names.model_name(name)
        if names.is_built_in(key) or (key in MODELS and MODELS[key].make.__module__ != make.__module__):
            raise InputError(f"the model name {key!r} is taken. Choose another.")
        code = inspect.unwrap(make.__init__ if isinstance(make, type) else make).__code__  # type: ignore[misc]
        MODELS[key] = Registered(make, code.co_filename, fingerprint(code))
        return make

    return decorate
