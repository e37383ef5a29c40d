"""Compiled loops over short vectors, for which NumPy's own operations would allocate or call out."""

import functools

import numpy as np

from kernbench.hardware import jit

compiled = functools.partial(jit.compiled, fastmath=True, error_model="numpy")


@compiled
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@compiled
def add(a: np.ndarray, factor: float, b: np.ndarray) -> None:
    for k in range(len(a)):
        a[k] += factor * b[k]


@compiled
def copy(a: np.ndarray, b: np.ndarray) -> None:
    for k in range(len(a)):
        a[k] = b[k]
