"""The table of single runs and how far each has come."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from kernbench.report.results import stored_environment
from kernbench.report.table import Column, Table
from kernbench.runs import store

_COLUMNS = [
    Column("dataset", "dataset"),
    Column("model", "model"),
    Column("method", "method"),
    Column("seed", "seed", "d"),
    Column("state", "state"),
    Column("epochs_done", "epochs", lambda row: f"{row['epochs_done']}/{row['epochs']}"),
    Column("top1", "last top-1", ".2f", optional=True),
]


def runs_table(records: Mapping[Path, store.Record]) -> Table:
    rows = [
        {
            "dataset": record["dataset"],
            "model": record["settings"]["model"],
            "method": record["label"],
            "seed": record["settings"]["seed"],
            "state": store.state(folder, record),
            "epochs_done": len(record["epochs"]),
            "epochs": record["settings"]["epochs"],
            "top1": record["epochs"][-1]["top1"] if record["epochs"] else None,
            "error": record["error"],
            "folder": str(folder),
        }
        for folder, record in records.items()
    ]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(row["state"] for row in rows).items())
    table = Table(f"{len(rows)} runs: {counts}", list(_COLUMNS), rows, stored_environment(records.values()))
    table.remark("error", "model", "method")
    return table
