"""H₀ persistence through ripser, and the pairs of points that its bars belong to."""

import numpy as np
from ripser import ripser
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet


def bars(distances: np.ndarray, reach: float = np.inf) -> np.ndarray:
    """The ascending float32 lengths of the n − 1 finite H₀ bars of a distance matrix (n, n).

    ripser filters by diameter, so a bar is as long as its tree edge. It drops bars of length zero, which
    are put back here. A finite `reach` is a guess at the longest bar: ripser then sorts only the pairs
    within it, and starts again with more of them if the points do not connect.
    """
    count, distances = len(distances), distances.astype(np.float32, copy=False)
    for limit in (reach, 1.05 * reach, np.inf):
        filtration = distances
        if limit < np.inf:
            rows, columns = _pairs(distances <= limit)
            filtration = sparse.coo_matrix((distances[rows, columns], (rows, columns)), shape=(count, count))
        deaths = ripser(filtration, maxdim=0, distance_matrix=True)["dgms"][0][:, 1]
        finite = np.sort(deaths[np.isfinite(deaths)]).astype(np.float32)
        if len(deaths) - len(finite) == 1:
            break
    return np.concatenate([np.zeros(count - 1 - len(finite), np.float32), finite])


def bar_ends(distances: np.ndarray, reach: float = np.inf) -> np.ndarray:
    """For each bar, the pair of points whose distance it is, as a tree (2, n) whose loop comes first.

    ripser reports no pairs, so they are looked up by length. Where lengths tie, the pairs that would
    close a cycle are left out.
    """
    count = len(distances)
    ends = np.zeros((2, count), np.int64)
    rounded = distances.astype(np.float32, copy=False)
    if count > 1 and np.isfinite(rounded).all():
        lengths = bars(rounded, reach)
        rows, columns = _pairs(rounded <= lengths[-1])
        candidates = rounded[rows, columns]
        matched = lengths[np.searchsorted(lengths, candidates)] == candidates
        rows, columns = rows[matched], columns[matched]
        order = np.argsort(distances[rows, columns], kind="stable")
        joined = DisjointSet(range(count))
        pairs = zip(rows[order].tolist(), columns[order].tolist(), strict=True)
        ends[:, 1:] = np.transpose([pair for pair in pairs if joined.merge(*pair)])
    return ends


def _pairs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.divmod(np.flatnonzero(mask), len(mask))
    return rows[rows < columns], columns[rows < columns]
