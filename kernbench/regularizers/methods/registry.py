"""The methods by name: the built-in ones, and those that users register."""

import functools
import importlib.metadata
import inspect
import re
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from kernbench.errors import InputError, unknown
from kernbench.regularizers.methods import plugins
from kernbench.regularizers.methods.builtin import BUILT_IN
from kernbench.regularizers.methods.method import HOOKS, Method, Penalty

Function = TypeVar("Function", bound=Callable[..., Any])

METHODS = {method.name: method for method in BUILT_IN}
# An option with one of these names could not be told from an argument of `penalty` or `Regularizer`.
_ARGUMENTS = {"name", "model", "weight", "layers", "engine", "groups", "dilation", "generator", "seed"}


def find(name: str) -> Method:
    """The method of this name, in any letter case."""
    if not isinstance(name, str):
        raise InputError(f'the method must be given by its name, such as "eadk", not as {type(name).__name__}.')
    key = name.strip().lower()
    if key not in METHODS and key not in everything():
        raise InputError(unknown("method", name, METHODS))
    return METHODS[key]


def find_penalty(name: str) -> tuple[Method, Penalty]:
    method = find(name)
    if method.penalty is None:
        use = " It works in a suite, in `time --model` and in attach." if method.hooks else ""
        raise InputError(f"{method.name} has no penalty.{use} Choose from: {', '.join(penalties())}.")
    return method, method.penalty


def everything() -> dict[str, Method]:
    """All methods, including those of installed packages."""
    load_entry_points()
    return METHODS


def penalties() -> dict[str, Method]:
    """The methods that have a penalty."""
    return {name: method for name, method in everything().items() if method.penalty}


def register(name: str, when: str = "penalty", tuned: str | None = None) -> Callable[[Function], Function]:
    """Make `function(weight, stride, **options) -> scalar` a method called `name`.

    The function is given one group of one layer, shape (M, C, *kernel), in at least float32. It also gets
    whichever of these it names: `stride` (a tuple), `live` (M booleans, false for dead filters) and
    `noise` (M standard normal numbers). Its other parameters become options, checked by their annotations.

    With `when` as "before_training", "before_epoch" or "after_step", it is a hook `function(module, **options)`
    that changes each covered layer then. One file may register several parts under one name. `tuned` names the
    option that `kernbench tune` searches, for a method without a penalty.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError('name the method with letters, digits, "-" and "_": @kernbench.register("mine").')
    if when not in ("penalty", *HOOKS):
        raise InputError(f"when: {unknown('part', when, ('penalty', *HOOKS))}")

    def decorate(function: Function) -> Function:
        key = name.lower()
        taken = METHODS.get(key)
        if taken and not (taken.plugin and taken.parts[0].__module__ == function.__module__):  # not its own file's
            raise InputError(f"the method name {key!r} is taken. Choose another.")
        method = plugins.method_from(key, function, when, tuned, taken)
        if clash := _ARGUMENTS.intersection(method.options):
            raise InputError(f"the option name {min(clash)!r} is a setting of kernbench. Choose another.")
        METHODS[key] = method
        return function

    return decorate


@functools.cache
def load_entry_points() -> None:
    """An entry point names a module that registers methods, or a function to register under its name."""
    for entry in importlib.metadata.entry_points(group="kernbench.methods"):
        try:
            loaded = entry.load()
            registered = [inspect.unwrap(part) for method in METHODS.values() for part in method.parts]
            if callable(loaded) and inspect.unwrap(loaded) not in registered:
                register(entry.name)(loaded)
        except Exception as error:
            where = plugins.locate(error, traceback.extract_tb(error.__traceback__)[-1].filename)
            raise InputError(f"the installed plug-in {entry.value} failed to load: {where}") from error
