"""Compiling a loop for the CPU, with numba."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`options` are those of `numba.njit`."""
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # it found no folder to write to, so each process compiles for itself
        return numba.njit(nogil=True, **options)(function)
