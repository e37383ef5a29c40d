"""Users' own methods: the decorator, plug-in files and entry points."""

import functools
import hashlib
import importlib.metadata
import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from kernbench.errors import InputError, RunError
from kernbench.regularizers.methods.fingerprint import fingerprint
from kernbench.regularizers.methods.method import Method
from kernbench.regularizers.methods.registry import METHODS

Formula = TypeVar("Formula", bound=Callable[..., Tensor])

# An option with one of these names could not be told from a setting of a suite or of the Python API.
RESERVED = frozenset(
    {"method", "coefficient", "engine", "layers", "sweep", "epochs", "batch_size", "lr", "momentum"}
    | {"weight_decay", "augment", "precision", "validation", "groups", "dilation", "generator", "seed"}
    | {"name", "model", "weight"}
)


def register(name: str) -> Callable[[Formula], Formula]:
    """Make `function(weight, stride, **options) -> scalar` a method called `name`.

    The function is given one group of one layer, shape (M, C, *kernel), in at least float32. It also gets
    whichever of these it names: `stride` (a tuple), `live` (M booleans, false for dead filters) and
    `noise` (M standard normal numbers). Its other parameters become options, checked by their annotations.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise InputError('name the method with letters, digits, "-" and "_": @kernbench.register("mine").')

    def decorate(function: Formula) -> Formula:
        key, code = name.lower(), inspect.unwrap(function).__code__
        taken = METHODS.get(key)
        elsewhere = taken and inspect.unwrap(taken.formula).__module__ != function.__module__
        if key == "base" or elsewhere:
            raise InputError(f"the method name {key!r} is taken. Choose another.")
        method = Method(key, function, None, f"{code.co_filename}:{code.co_firstlineno}", fingerprint(code))
        if clash := RESERVED.intersection(method.options):
            raise InputError(f"the option name {min(clash)!r} is a setting of kernbench. Choose another.")
        METHODS[key] = method
        return function

    return decorate


def load_file(path: Path) -> None:
    """Run a plug-in file, once."""
    path = path.resolve()
    name = f"kernbench_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return
    if not path.is_file():
        raise InputError(f"there is no plug-in file {path}. Check the path given to --plugin.")
    sys.modules[name] = module = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # so that it can import the modules beside it
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise InputError(locate(error, str(path))) from error


@functools.cache
def load_entry_points() -> None:
    """An entry point names a module that registers methods, or a function to register under its name."""
    for entry in importlib.metadata.entry_points(group="kernbench.methods"):
        try:
            loaded = entry.load()
            if callable(loaded) and all(method.formula is not loaded for method in METHODS.values()):
                register(entry.name)(loaded)
        except Exception as error:
            where = locate(error, traceback.extract_tb(error.__traceback__)[-1].filename)
            raise InputError(f"the installed plug-in {entry.value} failed to load: {where}") from error


def locate(error: Exception, file: str) -> str:
    """The error, led by the last line of the user's file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if isinstance(error, SyntaxError) and error.filename == file:
        lines.append(error.lineno)
    return f"{file}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def call(method: Method, weight: Tensor, arguments: dict[str, object]) -> Tensor:
    """A plug-in's value. Its errors point to the user's file."""
    try:
        value = method.formula(weight, **arguments)
    except Exception as error:
        raise RunError(locate(error, inspect.unwrap(method.formula).__code__.co_filename)) from error
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise RunError(f"{method.source}: {method.name} must return a tensor of one number, not {got}.")
    if torch.is_grad_enabled() and weight.requires_grad and not value.requires_grad:
        raise RunError(
            f"{method.source}: {method.name} has no gradient. Compute it from `weight` with torch "
            "operations, without detach() or item()."
        )
    if weight.requires_grad and value.requires_grad and not method.backward_seen and not torch.compiler.is_compiling():
        try:  # later, the error would come out of the whole loss's backward pass, with no trace of its cause
            torch.autograd.grad(value, weight, retain_graph=True)
        except RuntimeError as error:
            raise RunError(f"{method.source}: the backward pass of {method.name} failed: {error}") from error
        method.backward_seen = True
    return value.reshape(())
