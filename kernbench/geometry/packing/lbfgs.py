"""The memory of L-BFGS, and the direction that it gives (Nocedal and Wright, 2006, algorithm 7.4)."""

from typing import NamedTuple

import numpy as np

from kernbench.geometry.packing.vectors import add, compiled, dot

_LENGTH = 6


class Memory(NamedTuple):
    """A ring of the last moves, the changes of gradient that came with them, and 1/curvature along each."""

    moves: np.ndarray
    changes: np.ndarray
    inverses: np.ndarray
    alphas: np.ndarray


@compiled
def new_memory(size: int) -> Memory:
    return Memory(np.zeros((_LENGTH, size)), np.zeros((_LENGTH, size)), np.zeros(_LENGTH), np.zeros(_LENGTH))


@compiled
def downhill(memory: Memory, kept: int, scale: float, gradient: np.ndarray, out: np.ndarray) -> None:
    """The quasi-Newton step, after `kept` moves, from a first guess of `scale` at the inverse Hessian."""
    moves, changes, inverses, alphas = memory
    for k in range(len(out)):
        out[k] = -gradient[k]
    for back in range(min(kept, _LENGTH)):
        m = (kept - 1 - back) % _LENGTH
        alphas[m] = inverses[m] * dot(moves[m], out)
        add(out, -alphas[m], changes[m])
    for k in range(len(out)):
        out[k] *= scale
    for ahead in range(max(0, kept - _LENGTH), kept):
        m = ahead % _LENGTH
        add(out, alphas[m] - inverses[m] * dot(changes[m], out), moves[m])


@compiled
def remember(memory: Memory, kept: int, scale: float, before: np.ndarray, after: np.ndarray) -> tuple[int, float]:
    """`before` and `after` hold a point and its gradient. Returns the new `kept` and `scale`.

    A move along which the energy curves down empties the memory.
    """
    m = kept % _LENGTH
    move, change = memory.moves[m], memory.changes[m]
    for k in range(len(move)):
        move[k], change[k] = after[0, k] - before[0, k], after[1, k] - before[1, k]
    curvature = dot(move, change)
    if curvature <= 0:
        return 0, scale
    memory.inverses[m] = 1 / curvature
    return kept + 1, curvature / dot(change, change)
