"""The table of a study's results, as `compare` and `train` print it."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kernbench.analysis.comparison import compare
from kernbench.analysis.groups import LAST_EPOCHS, Group
from kernbench.report.table import Column, Row, Table, interval
from kernbench.runs.record import Record


def _with_deviation(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:.2f}" + ("" if row[f"{key}_std"] is None else f" ± {row[f'{key}_std']:.2f}")


_ACCURACY = [
    Column("method", "method", bold="significant"),
    Column("variant", "variant", optional=True),
    Column("runs", "runs", "d"),
    Column("diverged", "diverged", "d", optional=True),
    Column("failed", "failed", "d", optional=True),
    Column("unfinished", "unfinished", "d", optional=True),
    Column("top1", "top-1", _with_deviation("top1")),
    Column("top5", "top-5", _with_deviation("top5")),
    Column("published_top1", "thesis top-1", ".2f", optional=True),
    Column("delta", "Δ top-1", "+.2f", optional=True, bold="significant"),
    Column("delta_low", "95% interval", interval("delta_low", "delta_high", "+.2f"), optional=True),
    Column("p_value", "p (Holm)", lambda row: f"{row['p_value']:.3f}".replace("0.000", "<0.001"), optional=True),
    Column("epoch_seconds", "epoch s", ".3g"),
    Column("relative_time", "relative time", _with_deviation("relative_time")),
    Column("relative_time_on", "while on", ".2f", optional=True),
    Column("published_relative_time", "thesis time", ".2f", optional=True),
]
_GEOMETRY = [
    Column("dead", "dead", ".1f"),
    Column("near_duplicates", "near dup.", ".1f"),
    Column("min_angle", "min angle", ".1f"),
    Column("mean_angle", "mean angle", ".1f"),
    Column("coherence", "coherence", ".3f"),
    Column("rank_share", "rank share", ".3f"),
]


def results_table(groups: Sequence[Group], baseline: str, published: bool = False, geometry: bool = False) -> Table:
    rows = compare(groups, baseline)
    notes = [f"Accuracy is in percent, over the last {LAST_EPOCHS} epochs."]
    if any(row["runs"] > 1 for row in rows):
        notes.append(
            f"± is the deviation over seeds. Δ is the seed-paired difference from {baseline}; bold is p < 0.05."
        )
    else:
        notes.append("One seed shows no spread, so no method can be called better. Add seeds.")
    notes.append("Runs are timed one after another. On a shared machine, `kernbench time --model` gives surer ratios.")
    if any(row["runs"] and row["relative_time"] is None for row in rows):
        notes.append(
            f"Relative time needs one finished {baseline!r} run with the same data, model, epochs, hardware, "
            "precision and threads."
        )
    if published:
        from kernbench.analysis.published import published as figures

        for row, found in zip(rows, groups, strict=True):
            row["published_top1"], row["published_relative_time"] = figures(found)
        matched = any(row["published_top1"] for row in rows)
        notes.append(
            "Thesis figures are single runs from Bae (2022)."
            if matched
            else "No row has the settings of a cell of the thesis."
        )
    # What all rows share goes in the title, which keeps the table narrow.
    context = [Column("dataset", "dataset"), Column("model", "model"), Column("epochs", "epochs", "d")]
    context += [Column("precision", "precision"), Column("split", "scored on")]
    varying = [column for column in context if len({row.get(column.key) for row in rows}) > 1]
    title = ", ".join(f"{column.header} {column.text(rows[0])}" for column in context if column not in varying)
    table = Table(
        title,
        varying + _ACCURACY + (_GEOMETRY if geometry else []),
        rows,
        stored_environment(run for found in groups for run in found.runs.values()),
        notes,
    )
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
