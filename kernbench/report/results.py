"""The table of a study's results, as `compare` and `train` print it."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from kernbench.analysis.groups import Group
from kernbench.analysis.metrics import TOP1
from kernbench.report.columns import CONTEXT, GEOMETRY, TIMES, UNPACED, measure_column, result_columns
from kernbench.report.study import Study
from kernbench.report.table import Column, Row, Table
from kernbench.runs.record import Record
from kernbench.runs.settings import DEFAULTS


def results_table(groups: Sequence[Group], baseline: str) -> Table:
    return plain_table(Study(groups, baseline))


def plain_table(study: Study, geometry: bool = False) -> Table:
    """For another metric than top-1, its column takes the place of top-5 and the times."""
    rows, metric = study.rows, study.metric
    unwanted = {
        "window": len({row["window"] for row in rows}) == 1,
        "pairs": not any(row["pairs"] and row["pairing"] for row in rows),
    }
    columns = result_columns(rows, study.baseline, metric)
    if metric != TOP1:
        columns = [measure_column(metric) if c.key == "top5" else c for c in columns if c.key not in TIMES]
    columns = varying(rows) + [column for column in columns if not unwanted.get(column.key)]
    columns += [column for column in GEOMETRY if geometry and column.key != metric.name]
    table = Table(title(rows), columns, rows, study_environment(study))
    table.explain()
    table.notes += study_notes(study, timed=metric == TOP1)
    add_remarks(table, study, rows)
    return table


def varying(rows: Sequence[Row]) -> list[Column]:
    return [column for column in CONTEXT if len({row.get(column.key) for row in rows}) > 1]


def naming(rows: Sequence[Row]) -> list[str]:
    return [column.key for column in varying(rows) if column.key in ("dataset", "model")]


def title(rows: Sequence[Row]) -> str:
    """What all rows share, which keeps the table narrow."""
    shared = [c for c in CONTEXT if c not in varying(rows) and rows[0].get(c.key) != DEFAULTS.get(c.key)]
    return ", ".join(f"{column.header} {column.text(rows[0])}" for column in shared)


def study_notes(study: Study, timed: bool) -> list[str]:
    """`timed` says that the table shows relative times."""
    rows, baseline, notes = study.rows, study.baseline, list(study.notes)
    if not any(row["runs"] > 1 for row in rows):
        notes.append("One seed shows no spread, so no method can be called better. Add seeds.")
    if timed and any(row["time_basis"] == "epochs" for row in rows):
        notes.append(f"{UNPACED} From runs timed one after another, so a machine whose speed drifts can fake it.")
    if timed and any(row["runs"] and row["relative_time"] is None for row in rows):
        notes.append(f"A missing relative time needs a {baseline} run with the same recipe, hardware and threads.")
    for dataset, split, count in dict.fromkeys((row["dataset"], row["split"], row["leaked"]) for row in rows):
        if count:
            notes.append(
                f"{dataset}: {count:,} of the {split} images {'is' if count == 1 else 'are'} also in the training set."
            )
    if study.published and not any(row["published_top1"] for row in rows):
        notes.append("No row has the settings of a cell of the thesis.")
    return notes


def add_remarks(table: Table, study: Study, rows: Sequence[Row]) -> None:
    """On each row's baseline, pairing and errors."""
    if len({row["baseline"] for row in rows} - {None, study.baseline}) > 1:
        against = [dict(row, against=row["pairs"] and f"Δ is from {row['baseline']}.") for row in rows]
        table.remark("against", *naming(rows), "method", rows=against)
    table.remark("pairing", *naming(rows), "method", "variant", rows=rows)
    table.remark("note", "model", "method", rows=rows)


def study_environment(study: Study) -> dict[str, Any]:
    return stored_environment(run for found in study.groups for run in found.runs.values())


def stored_environment(records: Iterable[Record]) -> dict[str, Any]:
    """Where the runs differ, a key has the list of their values."""
    used: dict[str, Row] = {json.dumps(each): each for run in records for each in run.environments}
    merged = {}
    for key in ("device", "processor", "threads", "precision", "versions"):
        values = list({json.dumps(each[key]): each[key] for each in used.values()}.values())
        merged[key] = values[0] if len(values) == 1 else values or None
    return merged
