"""What a method is: a penalty, hooks that act on the model, or both."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kernbench.errors import InputError, unknown
from kernbench.regularizers.cores.kernels import Evaluated, Layout
from kernbench.regularizers.methods.options import REQUIRED, Option, option_of

# A formula that has parameters with these names is given them; they are not options.
SUPPLIED = ("stride", "live", "noise")
HOOKS = ("before_training", "before_epoch", "after_step")

Options = dict[str, Any]


@dataclass
class Penalty:
    """`formula` takes one group of one layer. `head`, where there is one, takes a batch of them.

    `on_host` marks a head that no CUDA graph can hold, and `by_filters` one that sees only the inner products of
    whole filters. `for_size` fills in the options that depend on a group's size (M, D), in which dilation's zeros
    do not count. `by_shifts` marks a penalty that also pairs each filter with its own shifts, and `angles_only` one
    that ignores the filters' lengths.

    An `extremal` penalty follows the largest entry or the nearest neighbour, which under `normalize` would always
    be a dead filter. There, each counts as a unit filter that is orthogonal to all others.
    """

    formula: Callable[..., Tensor]
    head: Callable[..., Evaluated] | None = None
    on_host: bool = False
    by_filters: bool = False
    by_shifts: bool = False
    angles_only: bool = False
    extremal: bool = False
    for_size: Callable[[Options, tuple[int, int]], Options] | None = None
    supplied: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.supplied = [parameter.name for parameter in _parameters(self.formula) if parameter.name in SUPPLIED]


@dataclass
class Method:
    """The keyword arguments of its functions are its options.

    Its hooks are given each covered layer's module, and its `slot` if they name that. `before_epoch` and `after_step`
    run without autograd, and the second inside the step's CUDA graph. `rules` refuses options that do not go together,
    or with the layers. `tuned` is the option that `tune` searches, where there is no penalty.
    `plugin` is a digest of a plug-in's source, and None for a built-in method.
    """

    name: str
    source: str
    penalty: Penalty | None = None
    before_training: Callable[..., None] | None = None
    before_epoch: Callable[..., None] | None = None
    after_step: Callable[..., None] | None = None
    rules: Callable[[Options, Sequence[Layout]], None] | None = None
    tuned: str | None = None
    title: str = ""  # the name in full
    plugin: str | None = None
    hooks: list[Callable[..., None]] = field(init=False)
    parts: list[Callable[..., Any]] = field(init=False)
    options: dict[str, Option] = field(init=False)

    def __post_init__(self) -> None:
        self.hooks = [hook for name in HOOKS if (hook := getattr(self, name))]
        self.parts = [self.penalty.formula, *self.hooks] if self.penalty else [*self.hooks]
        self.options = {name: option for part in self.parts for name, option in self._options_of(part).items()}

    @property
    def summary(self) -> str:
        return "; ".join((inspect.getdoc(part) or "").partition("\n")[0] for part in self.parts)

    def resolve(self, given: Mapping[str, Any], layouts: Sequence[Layout] = ()) -> Options:
        """Every option's checked value, with defaults filled in."""
        for name in given:
            if name not in self.options:
                raise InputError(f"{self.name}: {unknown('option', name, self.options)}")
        values = {}
        for name, option in self.options.items():
            if name not in given and option.default is REQUIRED:
                raise InputError(f"{self.name}: the option {name!r} has no default. Give it a value.")
            values[name] = option.check(given[name]) if name in given else option.default
        if self.rules:
            try:
                self.rules(values, layouts)
            except InputError as error:
                raise InputError(f"{self.name}: {error}") from None
        return values

    def share(self, part: Callable[..., Any], options: Options) -> Options:
        """Those of the method's options that one of its parts takes."""
        if len(self.parts) == 1:
            return options
        return {name: options[name] for name in self._options_of(part)}

    def _options_of(self, part: Callable[..., Any]) -> dict[str, Option]:
        hints = typing.get_type_hints(part, include_extras=True)
        supplied = ("slot",) if part in self.hooks else SUPPLIED
        return {p.name: option_of(p, hints.get(p.name)) for p in _parameters(part) if p.name not in supplied}


def wants_slot(hook: Callable[..., None]) -> bool:
    return any(parameter.name == "slot" for parameter in _parameters(hook))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named ones after the first, which is the weight or the module."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
