"""A method's options: its keyword arguments, checked against their annotations."""

import contextlib
import inspect
import math
import numbers
import types
import typing
from typing import Annotated, Any, Literal, NamedTuple

from kernbench.errors import InputError
from kernbench.regularizers.limits import Between

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", None: "null"}
REQUIRED = inspect.Parameter.empty


class Option(NamedTuple):
    name: str
    kind: Any
    default: Any

    def check(self, value: Any) -> Any:
        """The value in the option's own type."""
        try:
            return _convert(value, self.kind)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{self.name} must be {_describe(self.kind)}, not {value!r}.") from None

    def nearest(self, number: float) -> float:
        """The value closest to a positive number that the option takes."""
        kind, *notes = typing.get_args(self.kind) if typing.get_origin(self.kind) is Annotated else [self.kind]
        for low, high, _ in (note for note in notes if isinstance(note, Between)):
            number = min(max(number, low), high)
        return max(round(number), 1) if kind is int else number


def option_of(parameter: inspect.Parameter, kind: Any) -> Option:
    """Without an annotation, the default's type is taken, and any number may replace a number."""
    if kind is None:
        default = type(parameter.default)
        kind = {bool: bool, int: int | float, float: float, str: str}.get(default, Any)
    return Option(parameter.name, kind, parameter.default)


def _convert(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        value = _convert(value, arguments[0])
        for low, high, above in (note for note in arguments if isinstance(note, Between)):
            if not low <= value <= high or (above and value == low):
                raise ValueError
        return value
    if origin in (typing.Union, types.UnionType):
        for member in arguments:
            with contextlib.suppress(TypeError, ValueError):
                return _convert(value, member)
        raise ValueError
    if origin is Literal:
        return arguments[[str(choice).lower() for choice in arguments].index(str(value).lower())]
    if origin is list:
        return [_convert(item, arguments[0]) for item in (value if isinstance(value, list) else [value])]
    if kind is bool:
        return _convert(_WORDS.get(str(value).lower(), value), Literal[True, False])
    if kind in (int, float):
        if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
            raise TypeError
        number = float(value)
        if not math.isfinite(number) or kind(number) != number:
            raise ValueError
        return kind(number)
    if kind in (str, types.NoneType) and not isinstance(value, kind):
        raise TypeError
    return value


def _describe(kind: Any) -> str:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        text = _describe(arguments[0])
        for low, high, above in (note for note in arguments if isinstance(note, Between)):
            text += f" above {low}" if above else f" from {low}"
            text += f" up to {high}" if high < math.inf else ""
        return text
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is list:
        return f"a list, each entry {_describe(arguments[0])}"
    return _NAMES.get(None if kind is types.NoneType else kind, str(kind))
