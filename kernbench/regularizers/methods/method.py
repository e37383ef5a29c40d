"""What a method is: a formula with options, and perhaps a fast head."""

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from kernbench.errors import InputError, unknown
from kernbench.regularizers.cores.kernels import Penalty
from kernbench.regularizers.methods.options import REQUIRED, option_of

# A formula that has parameters with these names is given them; they are not options.
SUPPLIED = ("stride", "live", "noise")


class Method:
    """`formula` takes one group of one layer; `head`, where there is one, takes a batch of them.

    `fingerprint` stands for a plug-in's source. `on_host` marks a head that no CUDA graph can hold.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Tensor],
        head: Callable[..., Penalty] | None,
        source: str,
        fingerprint: str | None = None,
        on_host: bool = False,
    ) -> None:
        self.name, self.formula, self.head = name, formula, head
        self.source, self.fingerprint, self.on_host = source, fingerprint, on_host
        self.backward_seen = False  # whether a plug-in's backward pass has been seen to work
        self.summary = (inspect.getdoc(formula) or "").partition("\n")[0]
        parameters = list(inspect.signature(formula).parameters.values())[1:]
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        hints = typing.get_type_hints(formula, include_extras=True)
        self.supplied = [p.name for p in named if p.name in SUPPLIED]
        self.options = {p.name: option_of(p, hints.get(p.name)) for p in named if p.name not in SUPPLIED}

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option's checked value, with defaults filled in."""
        for name in given:
            if name not in self.options:
                raise InputError(f"{self.name}: {unknown('option', name, self.options)}")
        values = {}
        for name, option in self.options.items():
            if name not in given and option.default is REQUIRED:
                raise InputError(f"{self.name}: the option {name!r} has no default. Give it a value.")
            values[name] = option.check(given[name]) if name in given else option.default
        angle = values.get("target_angle") if self.head else None
        if isinstance(angle, float) and angle > 90 and values.get("antipodal", True):
            raise InputError(f"{self.name}: lines are at most 90° apart. Lower target_angle from {angle:g}.")
        return values
