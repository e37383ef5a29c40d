"""All that `inspect` finds of one checkpoint. It keeps no weights, so many checkpoints fit in memory."""

import fnmatch
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from kernbench.errors import InputError, unknown
from kernbench.geometry import operators
from kernbench.geometry.angles import similarity_counts
from kernbench.geometry.checkpoints.weights import Builder, read_checkpoint
from kernbench.geometry.redundancy import MOST_ROWS, Measured, is_live, measure_layers
from kernbench.runs.record import Record

SIMILARITIES = np.linspace(0, 1, 401)
RANKS = np.linspace(0, 1, 201)


class Profile(NamedTuple):
    """A layer's share of filter pairs in each bin of `SIMILARITIES`, and σ over the largest at each of `RANKS`.

    An `inner` layer is a convolution of more than one tap that does not take the image itself.
    """

    similarity: np.ndarray
    spectrum: np.ndarray
    inner: bool


class Inspection(NamedTuple):
    path: Path
    record: Record | None
    layers: dict[str, Measured]
    rows: list[dict[str, Any]]
    profiles: dict[str, Profile]
    notes: list[str]


def inspect(path: Path, build: Builder, patterns: Sequence[str], size: int, values: bool, profiles: bool) -> Inspection:
    """`values` keeps each layer's singular values in its row, and `profiles` prepares what an overlay draws."""
    found = read_checkpoint(path, build)
    weights = _matching(found.weights, patterns, path)
    layers, rows, too_large = measure_layers(weights)
    if not layers:
        raise InputError(f"every layer of {path} has more than {MOST_ROWS} filters, which is the limit.")
    notes = found.notes + too_large
    notes += [f"{row['layer']} holds values that are not finite." for row in rows if row["dead"] is None]
    if found.model is None:
        slidings = operators.depthwise(found.weights)
        if any(weight.ndim > 2 for weight in weights.values()):
            notes.append(
                "A file does not record groups or dilation. Operator norms assume none"
                + (", but take a layer whose filters see one channel as depthwise." if slidings else ".")
            )
    else:
        slidings = operators.slidings_of(found.model, weights)
    operators.add_operator_norms(rows, weights, slidings, size, values or profiles)
    if any(row["groups"] > 1 for row in rows):
        notes.append("Alike filters in different groups, as in a depthwise layer, are no redundancy.")
    drawn = {}
    for row in rows:
        singular = row.pop("singular_values", None)
        if profiles and row["operator_norm"] and row["min_angle"] is not None:
            drawn[row["layer"]] = _profile(weights[row["layer"]], row["groups"], singular)
        if values:
            row["singular_values"] = singular.tolist()
    return Inspection(path, found.record, layers, rows, drawn, notes)


def _matching(weights: dict[str, Tensor], patterns: Sequence[str], path: Path) -> dict[str, Tensor]:
    """A pattern names layers, or a module that holds them."""

    def fits(name: str, pattern: str) -> bool:
        return name == pattern or fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")

    for pattern in patterns:
        if not any(fits(name, pattern) for name in weights):
            raise InputError(f"--layers: {path}: {unknown('layer', pattern, weights)}")
    return {name: w for name, w in weights.items() if not patterns or any(fits(name, each) for each in patterns)}


def _profile(weight: Tensor, groups: int, singular: np.ndarray) -> Profile:
    matrix = weight.detach().double().flatten(1).numpy()
    counts = similarity_counts(matrix[is_live(np.linalg.norm(matrix, axis=1))], SIMILARITIES)
    spectrum = np.interp(RANKS, np.linspace(0, 1, len(singular)), singular / singular[0])
    return Profile(counts / counts.sum(), spectrum, math.prod(weight.shape[2:]) > 1 and groups * weight.shape[1] > 3)
