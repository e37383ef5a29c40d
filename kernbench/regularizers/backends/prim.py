"""Prim's algorithm, compiled: the CPU's way to the spanning tree."""

import numpy as np

from kernbench.hardware.jit import compiled

_NEVER = np.iinfo(np.int64).max


@compiled
def prim(gram: np.ndarray, antipodal: bool) -> np.ndarray:
    """Each point's parent in the tree on the rows of K or of [K; −K], from KKᵀ (B, M, M).

    Point 0 is its own parent. Distances are formed a row at a time and never stored.
    """
    batch, count, _ = gram.shape
    points = 2 * count if antipodal else count
    # Non-negative floats order as their bits do. With a point's index in the lowest bits, an integer
    # minimum finds a distance and whose it is at once, and the loops vectorise.
    index = (1 << int(np.ceil(np.log2(points)))) - 1
    parents = np.zeros((batch, points), np.int64)
    distances = np.empty(points)
    bits, near, far = distances.view(np.int64), distances[:count], distances[count:]
    for b in range(batch):
        squares = np.diag(gram[b]).astype(np.float64)
        keys = np.full(points, _NEVER)  # distance to the tree, and the nearest point in it
        barred = np.zeros(points, np.int64)
        newest = 0
        for _ in range(points - 1):
            barred[newest] = _NEVER
            row, own = gram[b, newest % count], squares[newest % count]
            factor = 2.0 if newest < count else -2.0
            for j in range(count):
                near[j] = abs(own + squares[j] - factor * row[j])
            for j in range(points - count):
                far[j] = abs(own + squares[j] + factor * row[j])
            nearest = _NEVER
            for j in range(points):
                key = min(keys[j], bits[j] & ~index | newest)
                keys[j] = key
                nearest = min(nearest, key & ~index | j | barred[j])
            newest = nearest & index
            parents[b, newest] = keys[newest] & index
    return parents
