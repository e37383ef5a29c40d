"""The table of single runs and how far each has come."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from kernbench.analysis.groups import group
from kernbench.report.results import stored_environment
from kernbench.report.table import Column, Table
from kernbench.runs import store
from kernbench.runs.record import Record

_COLUMNS = [
    Column("dataset", "dataset"),
    Column("model", "model"),
    Column("method", "method"),
    Column("variant", "variant", optional=True),
    Column("seed", "seed", "d"),
    Column("state", "state"),
    Column("epochs_done", "epochs", lambda row: f"{row['epochs_done']}/{row['epochs']}"),
    Column("top1", "last top-1", ".2f", optional=True),
]


class RunRow(TypedDict):
    dataset: str
    model: str
    method: str
    variant: str | None
    seed: int
    state: str
    epochs_done: int
    epochs: int
    top1: float | None
    error: str | None
    folder: str
    hours: NotRequired[float]


def _row(folder: Path, record: Record, variant: str) -> RunRow:
    return {
        "dataset": record.dataset,
        "model": record.settings.model,
        "method": record.label,
        "variant": variant or None,
        "seed": record.settings.seed,
        "state": store.state(folder, record),
        "epochs_done": len(record.epochs),
        "epochs": record.settings.epochs,
        "top1": record.epochs[-1]["top1"] if record.epochs else None,
        "error": record.error,
        "folder": str(folder),
    }


def runs_table(records: Mapping[Path, Record], hours: Sequence[float] = ()) -> Table:
    """`hours`, if given, is what is left of each run."""
    variants = {id(run): found.variant for found in group(records.values()) for run in found.runs.values()}
    rows = [_row(folder, record, variants.get(id(record), "")) for folder, record in records.items()]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(row["state"] for row in rows).items())
    table = Table(f"{len(rows)} runs: {counts}", list(_COLUMNS), rows, stored_environment(records.values()))
    table.remark("error", "model", "method")
    if hours:
        for row, left in zip(rows, hours, strict=True):
            row["hours"] = left
        table.columns.append(Column("hours", "hours left", ".3g"))
        table.extra["total_hours"] = sum(hours)
    return table
