"""The regression gate: today's timings against saved ones."""

import json
import math
from pathlib import Path
from typing import Any

from kernbench.errors import InputError
from kernbench.runs.store import HARDWARE

_IDENTITY = ("shape", "stride", "model", "layers", "batch_size", "method", "engine")

Row = dict[str, Any]


def parse_tolerance(text: str) -> float:
    """`10%` or `0.1`. A bare 10 could be either, and is refused."""
    percent = text.strip().endswith("%")
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < (math.inf if percent else 1):
        raise InputError(f"--tolerance {text}: write a percentage such as 10%, or a share below 1 such as 0.1.")
    return value / 100 if percent else value


def load(path: Path, environment: dict[str, Any]) -> dict[tuple[Any, ...], Row]:
    try:
        saved = json.loads(path.read_bytes())
        rows = {_key(row): row for row in saved["rows"] if row["median_ms"] and float(row["ci_high_ms"]) > 0}
        changed = {key: saved["environment"][key] for key in HARDWARE if saved["environment"][key] != environment[key]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} holds no timings. Write it with `kernbench time --format json > {path}`.") from None
    for key, then in changed.items():
        raise InputError(f"{path} was timed with {key} {then!r}, not {environment[key]!r}. Save a new one here.")
    return rows


def judge(rows: list[Row], saved: dict[tuple[Any, ...], Row], tolerance: float) -> None:
    """Add `change` and `slower` to each row.

    A row is slower if its whole interval lies above the saved one by more than the tolerance, after
    allowing for any slowing of the machine, which the yardstick shows.
    """
    if not any(_key(row) in saved for row in rows):
        raise InputError("--against: no saved row has these shapes or models. Time what the file was saved from.")
    for row in rows:
        before = saved.get(_key(row))
        row.update(change=None, slower=before and row["median_ms"] is None)
        if before and row["median_ms"] is not None:
            drift = max(1.0, row["yardstick_ms"] / (before.get("yardstick_ms") or math.inf))
            row["change"] = row["median_ms"] / before["median_ms"] - 1
            row["slower"] = row["ci_low_ms"] > before["ci_high_ms"] * drift * (1 + tolerance)


def _key(row: Row) -> tuple[Any, ...]:
    return tuple(row.get(key) for key in _IDENTITY)
