"""Users' own code: running a plug-in file, and making a method of a function. Errors point to their file."""

import dataclasses
import functools
import hashlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernbench.errors import InputError, RunError
from kernbench.regularizers.methods.fingerprint import fingerprint
from kernbench.regularizers.methods.method import Method, Penalty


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


def locate(error: Exception, file: str) -> str:
    """The error, led by the last line of the user's file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if isinstance(error, SyntaxError) and error.filename == file:
        lines.append(error.lineno)
    return f"{file}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def method_from(
    name: str, function: Callable[..., Any], when: str, tuned: str | None, earlier: Method | None
) -> Method:
    """`earlier` has the parts that the same file has registered under this name."""
    code = inspect.unwrap(function).__code__
    source = f"{code.co_filename}:{code.co_firstlineno}"
    part: Any = Penalty(_Guarded(function, name, source)) if when == "penalty" else _Located(function)
    method = dataclasses.replace(
        earlier or Method(name, source), source=source, plugin=fingerprint(code), **{when: part}
    )
    method.tuned = tuned or method.tuned
    if tuned and (tuned not in method.options or method.penalty):
        raise InputError(f"tuned={tuned!r} must name an option of a method without a penalty.")
    return method


class _Located:
    """A user's function, with its signature. Unlike a closure, it pickles."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, subject: Any, /, **arguments: Any) -> Any:
        try:
            return self._function(subject, **arguments)
        except Exception as error:
            raise RunError(locate(error, inspect.unwrap(self._function).__code__.co_filename)) from error


class _Guarded(_Located):
    """A penalty, with a check of what it returns."""

    def __init__(self, function: Callable[..., Tensor], name: str, source: str) -> None:
        super().__init__(function)
        self._name, self._source, self._backward_seen = name, source, False

    def __call__(self, weight: Tensor, /, **arguments: Any) -> Tensor:
        value = super().__call__(weight, **arguments)
        _check_value(value, weight, f"{self._source}: {self._name}")
        traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
        if weight.requires_grad and value.requires_grad and not (self._backward_seen or traced):
            try:  # later, the error would come out of the whole loss's backward pass, with no trace of its cause
                torch.autograd.grad(value, weight, retain_graph=True)
            except RuntimeError as error:
                raise RunError(f"{self._source}: the backward pass of {self._name} failed: {error}") from error
            self._backward_seen = True
        return value.reshape(())


def _check_value(value: object, weight: Tensor, who: str) -> None:
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise RunError(f"{who} must return a tensor of one number, not {got}.")
    if torch.is_grad_enabled() and weight.requires_grad and not value.requires_grad:
        raise RunError(
            f"{who} has no gradient. Compute it from `weight` with torch operations, without detach() or item()."
        )
