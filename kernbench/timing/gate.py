"""The regression gate: today's timings against saved ones."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernbench.errors import InputError
from kernbench.hardware.environment import HARDWARE
from kernbench.timing.rows import Subject, Timed

Saved = dict[tuple[object, ...], dict[str, Any]]  # rows as the file has them, by their subject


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


def load(path: Path, environment: Mapping[str, Any]) -> Saved:
    try:
        saved = json.loads(path.read_bytes())
        rows = {_key(row): row for row in saved["rows"] if row["median_ms"] and float(row["ci_high_ms"]) > 0}
        changed = {key: saved["environment"][key] for key in HARDWARE if saved["environment"][key] != environment[key]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} holds no timings. Write it with `kernbench time --format json > {path}`.") from None
    for key, then in changed.items():
        raise InputError(f"{path} was timed with {key} {then!r}, not {environment[key]!r}. Save a new one here.")
    return rows


def judge(rows: list[Timed], saved: Saved, tolerance: float) -> None:
    """Add `change` and `slower` to each row.

    A row is slower if its whole interval lies above the saved one by more than the tolerance, after
    allowing for any slowing of the machine, which the yardstick shows.
    """
    if not any(_key(row) in saved for row in rows):
        raise InputError("--against: no saved row has these shapes or models. Time what the file was saved from.")
    for row in rows:
        before, median, low = saved.get(_key(row)), row["median_ms"], row["ci_low_ms"]
        if before is None:
            row["change"], row["slower"] = None, None
        elif median is None or low is None:  # it failed
            row["change"], row["slower"] = None, True
        else:
            drift = max(1.0, (row["yardstick_ms"] or 0) / (before.get("yardstick_ms") or math.inf))
            row["change"] = median / before["median_ms"] - 1
            row["slower"] = low > before["ci_high_ms"] * drift * (1 + tolerance)


def _key(row: Mapping[str, object]) -> tuple[object, ...]:
    return tuple(row.get(key) for key in Subject.__annotations__)
