"""The table of a study's results, as `compare` and `train` print it."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from kernbench.analysis.comparison import compare
from kernbench.analysis.groups import Group
from kernbench.report.columns import CONTEXT, GEOMETRY, UNPACED, result_columns
from kernbench.report.table import Row, Table
from kernbench.runs.record import Record
from kernbench.runs.settings import DEFAULTS


def results_table(
    groups: Sequence[Group], baseline: str, asked: bool = False, published: bool = False, geometry: bool = False
) -> Table:
    """`asked` says that the baseline was named."""
    rows, notes = compare(groups, baseline, asked), []
    if not any(row["runs"] > 1 for row in rows):
        notes.append("One seed shows no spread, so no method can be called better. Add seeds.")
    if any(row["time_basis"] == "epochs" for row in rows):
        notes.append(f"{UNPACED} From runs timed one after another, so a machine whose speed drifts can fake it.")
    if any(row["runs"] and row["relative_time"] is None for row in rows):
        notes.append(f"A missing relative time needs a {baseline} run with the same recipe, hardware and threads.")
    for dataset, split, count in dict.fromkeys((row["dataset"], row["split"], row["leaked"]) for row in rows):
        if count:
            notes.append(
                f"{dataset}: {count:,} of the {split} images {'is' if count == 1 else 'are'} also in the training set."
            )
    if published:
        from kernbench.analysis.published import published as figures

        for row, found in zip(rows, groups, strict=True):
            row["published_top1"], row["published_relative_time"] = figures(found)
        if not any(row["published_top1"] for row in rows):
            notes.append("No row has the settings of a cell of the thesis.")
    # What all rows share goes in the title, which keeps the table narrow.
    varying = [column for column in CONTEXT if len({row.get(column.key) for row in rows}) > 1]
    shared = [
        column for column in CONTEXT if column not in varying and rows[0].get(column.key) != DEFAULTS.get(column.key)
    ]
    title = ", ".join(f"{column.header} {column.text(rows[0])}" for column in shared)
    columns = varying + result_columns(rows, baseline) + (GEOMETRY if geometry else [])
    table = Table(title, columns, rows, stored_environment(run for found in groups for run in found.runs.values()))
    table.explain()
    table.notes += notes
    naming = [column.key for column in varying if column.key in ("dataset", "model")]
    if len({row["baseline"] for row in rows} - {None, baseline}) > 1:
        against = [dict(row, against=row["pairs"] and f"Δ is from {row['baseline']}.") for row in rows]
        table.remark("against", *naming, "method", rows=against)
    table.remark("pairing", *naming, "method", "variant")
    table.remark("note", "model", "method")
    return table


def stored_environment(records: Iterable[Record]) -> dict[str, Any]:
    """Where the runs differ, a key has the list of their values."""
    used: dict[str, Row] = {json.dumps(each): each for run in records for each in run.environments}
    merged = {}
    for key in ("device", "processor", "threads", "precision", "versions"):
        values = list({json.dumps(each[key]): each[key] for each in used.values()}.values())
        merged[key] = values[0] if len(values) == 1 else values or None
    return merged
