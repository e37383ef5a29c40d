"""How redundant a layer's filters are."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
from torch import Tensor

from kernbench.geometry.angles import adjacent_angles
from kernbench.regularizers.limits import DEAD

NEAR_DEGREES = 10.0
MOST_ROWS = 16_384


class Redundancy(TypedDict):
    """docs/geometry.md explains the keys. A measure that has no value is None."""

    filters: int
    dead: int | None
    near_duplicates: int | None
    min_norm: float | None
    mean_norm: float | None
    max_norm: float | None
    min_angle: float | None
    mean_angle: float | None
    coherence: float | None
    effective_rank: float | None
    rank_share: float | None
    min_singular: float | None
    max_singular: float | None
    condition: float | None


MEASURES = [key for key in Redundancy.__annotations__ if key != "filters"]


class Measured(NamedTuple):
    row: Redundancy
    angles: np.ndarray
    spectrum: np.ndarray


def is_live(norms: np.ndarray) -> np.ndarray:
    return norms > DEAD * norms.max()


def measure(weight: Tensor) -> Measured:
    """Filters count as lines, and dead ones join only the norms."""
    matrix = weight.detach().cpu().double().flatten(1).numpy()
    row = cast(Redundancy, {"filters": len(matrix)} | dict.fromkeys(MEASURES))
    angles = spectrum = np.empty(0)
    if not np.isfinite(matrix).all():
        return Measured(row, angles, spectrum)
    norms = np.linalg.norm(matrix, axis=1)
    live = matrix[is_live(norms)]
    row |= {"dead": len(matrix) - len(live), "near_duplicates": 0}
    row |= {"min_norm": float(norms.min()), "mean_norm": float(norms.mean()), "max_norm": float(norms.max())}
    if len(live) > 1:
        angles = adjacent_angles(live, antipodal=True)
        row |= {"min_angle": float(angles.min()), "mean_angle": float(angles.mean())}
        row |= {
            "near_duplicates": int((angles < NEAR_DEGREES).sum()),
            "coherence": float(np.cos(np.radians(angles.min()))),
        }
    if len(live):
        spectrum = np.linalg.svd(live, compute_uv=False)
        shares = spectrum[spectrum > 0] / spectrum.sum()
        rank = float(np.exp(-(shares * np.log(shares)).sum()))  # Roy and Vetterli (2007)
        row |= {"effective_rank": rank, "rank_share": rank / min(matrix.shape)}
        row |= {"min_singular": float(spectrum[-1]), "max_singular": float(spectrum[0])}
        row["condition"] = float(spectrum[0] / spectrum[-1]) if spectrum[-1] > 1e-12 * spectrum[0] else None
    return Measured(row, angles, spectrum)


def measure_layers(weights: Mapping[str, Tensor]) -> tuple[dict[str, Measured], list[dict[str, Any]], list[str]]:
    """What is found of each layer, the rows of a table, and a note on each layer that is too large."""
    layers = {name: measure(weight) for name, weight in weights.items() if len(weight) <= MOST_ROWS}
    rows = [
        {"layer": name, "shape": "x".join(map(str, weights[name].shape)), **found.row} for name, found in layers.items()
    ]
    notes = [f"{name} is left out: it has more than {MOST_ROWS} rows." for name in weights if name not in layers]
    return layers, rows, notes


def summarise(weights: Sequence[Tensor]) -> dict[str, float | None]:
    """Over layers: counts are summed, extremes are the most extreme, and the rest are averaged."""
    rows = [dict(measure(weight).row) for weight in weights]
    extremes: dict[str, Any] = {"dead": sum, "near_duplicates": sum, "coherence": max, "condition": max}
    summary = {}
    for key in MEASURES:
        combine = extremes.get(key) or {"min": min, "max": max}.get(key[:3], fmean)
        values: list[Any] = [row[key] for row in rows if row[key] is not None]
        summary[key] = combine(values) if values else None
    return summary
