"""The tables of `time` and `check`."""

from collections.abc import Sequence

from kernbench.checks.row import Checked
from kernbench.hardware.environment import Environment
from kernbench.report.table import Column, Table, interval
from kernbench.timing.rows import Timed

_TIMED = [
    Column("shape", "shape", optional=True),
    Column("model", "model", optional=True),
    Column("method", "method"),
    Column("engine", "engine"),
    Column("median_ms", "median ms", ".4g"),
    Column("ci_low_ms", "95% interval", interval("ci_low_ms", "ci_high_ms", ".4g")),
    Column("rounds", "rounds", "d"),
    Column("speedup", "speed-up", ".2f", optional=True),
    Column("speedup_low", "95% interval", interval("speedup_low", "speedup_high", ".2f"), optional=True),
    Column("relative_time", "relative time", ".3f", optional=True),
    Column("relative_low", "95% interval", interval("relative_low", "relative_high", ".3f"), optional=True),
    Column("peak_mb", "peak MB", ".1f", optional=True),
    Column("change", "change", "+.1%", optional=True, bold="slower"),
    Column("slower", "slower", optional=True),
    Column("failure", "failed", optional=True),
    Column("eager", "no CUDA graph", optional=True),
]
_CHECKED = [
    Column("check", "check"),
    Column("method", "method"),
    Column("shape", "shape"),
    Column("error", "error", ".1e"),
    Column("tolerance", "tolerance", ".0e"),
    Column("passed", "result", lambda row: "ok" if row["passed"] else "FAILED"),
]


def timings_table(rows: Sequence[Timed], bars: Sequence[Checked], environment: Environment) -> Table:
    """`bars` are the checks of PH0 against MST."""
    title = "Value and gradient"
    if batch_size := rows[0].get("batch_size"):
        title = f"A training step at batch {batch_size} in {environment['precision']}"
    title += f", on {environment['processor']}"
    if environment["device"] == "cpu":
        title += f" with {environment['threads']} threads"
    return Table(title, _TIMED, rows, environment, list(map(verdict, bars)), {"checks": bars})


def verdict(bars: Checked) -> str:
    if bars["error"] is None:
        return f"{bars['shape']}: PH0 could not be checked against MST: {bars['note']}."
    verb = "equal" if bars["passed"] else "DIFFER FROM"
    difference = f"the largest difference is {bars['error']:.1e} of the longest"
    return f"{bars['shape']}: ripser's H0 bars {verb} the tree's edges; {difference}."


def checks_table(rows: Sequence[Checked], environment: Environment) -> Table:
    table = Table(f"Checks on {environment['processor']}", _CHECKED, rows, environment)
    table.remark("note", "method")
    table.notes.append(f"{sum(row['passed'] for row in rows)} of {len(rows)} checks passed.")
    return table
