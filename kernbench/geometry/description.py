"""An arrangement's row: the columns of the thesis's Table 5.2, and the bounds that apply."""

from typing import NotRequired, TypedDict

import numpy as np

from kernbench.geometry import bounds
from kernbench.geometry.angles import adjacent_angles, potential_energy


class Described(TypedDict):
    points: int
    dim: int
    antipodal: bool
    method: str
    target_angle: float | None
    mean_norm: float
    rms_norm: float
    mean_angle: float
    min_angle: float
    max_angle: float
    spread: float
    ideal: float | None
    error: float | None
    energy: float
    fejes_toth: float | None
    welch: float | None
    theorem3: float | None
    theorem4_low: float | None
    theorem4_high: float | None
    file: NotRequired[str]


def describe(points: np.ndarray, antipodal: bool, method: str, target_angle: float | None) -> Described:
    count, dim = points.shape
    size = (count, dim, antipodal)
    angles, norms, ideal = adjacent_angles(points, antipodal), np.linalg.norm(points, axis=1), bounds.ideal(*size)
    low, high = bounds.theorem4(*size) or (None, None)
    return {
        "points": count,
        "dim": dim,
        "antipodal": antipodal,
        "method": method,
        "target_angle": target_angle,
        "mean_norm": float(norms.mean()),
        "rms_norm": float(np.sqrt(np.mean(norms**2))),
        "mean_angle": float(angles.mean()),
        "min_angle": float(angles.min()),
        "max_angle": float(angles.max()),
        "spread": float(np.ptp(angles)),
        "ideal": ideal,
        "error": None if ideal is None else abs(ideal - float(angles.mean())),
        "energy": potential_energy(points, antipodal),
        "fejes_toth": bounds.fejes_toth(*size),
        "welch": bounds.welch(*size),
        "theorem3": bounds.theorem3(*size),
        "theorem4_low": low,
        "theorem4_high": high,
    }
