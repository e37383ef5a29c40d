"""The table of `inspect`, and what it calls each checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernbench.analysis.crossing import places
from kernbench.analysis.groups import group
from kernbench.geometry.inspection import Inspection
from kernbench.geometry.redundancy import NEAR_DEGREES
from kernbench.report.table import Column, Table

_COLUMNS = [
    Column("layer", "layer"),
    Column("filters", "filters", "d"),
    Column("dead", "dead", "d"),
    Column("near_duplicates", "near dup.", "d"),
    Column("min_norm", "min norm", ".2g"),
    Column("mean_norm", "mean norm", ".3g"),
    Column("max_norm", "max norm", ".3g"),
    Column("min_angle", "min angle", ".1f"),
    Column("mean_angle", "mean angle", ".1f"),
    Column("coherence", "coherence", ".3f"),
    Column("effective_rank", "eff. rank", ".1f"),
    Column("condition", "σ max/min", ".3g"),
    Column("operator_norm", "operator norm", ".3g"),
]


def labels(found: Sequence[Inspection]) -> list[str]:
    """A run's method, with whatever else tells it from the others but the seed. Any other checkpoint's path."""
    groups = group(each.record for each in found if each.record)
    laid = places(groups)
    telling = [i for i, parts in enumerate(zip(*(place.heading for place in laid), strict=True)) if len(set(parts)) > 1]

    def label(each: Inspection) -> str:
        for its, (line, heading) in zip(groups, laid, strict=True):
            if each.record and (its.label, its.settings) == (each.record.label, replace(each.record.settings, seed=0)):
                return ", ".join([line, *(heading[i] for i in telling)])
        return str(each.path)

    return [label(each) for each in found]


def layers_table(found: Sequence[Inspection], size: int, environment: Mapping[str, Any]) -> Table:
    """Checkpoints with the same layers are interleaved, so that a layer's rows are neighbours."""
    names = _names(found)
    rows: list[dict[str, Any]] = [
        {"checkpoint": str(each.path), "method": each.record.label if each.record else None} | row
        for each in found
        for row in each.rows
    ]
    if len({frozenset(each.layers) for each in found}) == 1:
        order = {name: place for place, name in enumerate(found[0].layers)}
        rows.sort(key=lambda row: order[row["layer"]])
    notes = [
        f"Angles are from each live filter's line to the nearest. A near duplicate is within {NEAR_DEGREES:g}°.",
        f"The operator norm is of the whole layer at stride 1, on {size} pixels a side with circular padding.",
    ]
    if len(found) == 1:
        return Table(str(found[0].path), _COLUMNS, rows, environment, notes + found[0].notes)
    shared = [note for note in found[0].notes if all(note in each.notes for each in found)]
    columns = [_COLUMNS[0], Column("name", "checkpoint"), *_COLUMNS[1:]]
    named = [dict(row, name=names[row["checkpoint"]]) for row in rows]
    table = Table(f"{len(found)} checkpoints", columns, named, environment, notes + shared, data=rows)
    own = [{"name": names[str(each.path)], "note": n} for each in found for n in each.notes if n not in shared]
    table.remark("note", "name", rows=own)
    return table


def _names(found: Sequence[Inspection]) -> dict[str, str]:
    """By path. A label is followed by the seed if several share it, and gives way to the path if that is too little."""
    names = labels(found)
    names = [
        f"{name}, seed {each.record.settings.seed}" if each.record and names.count(name) > 1 else name
        for each, name in zip(found, names, strict=True)
    ]
    return {
        str(each.path): name if names.count(name) == 1 else str(each.path)
        for each, name in zip(found, names, strict=True)
    }
