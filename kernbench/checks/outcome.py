"""One check's row."""

from collections.abc import Callable
from typing import Any

from kernbench.errors import RunError
from kernbench.hardware.memory import ran_out

Row = dict[str, Any]


def outcome(check: str, method: str, shape: str, tolerance: float, error: Callable[[], float]) -> Row:
    """A check that raises has failed, and its row says why."""
    value, note = None, None
    try:
        value = error()
    except (RuntimeError, MemoryError) as failure:
        note = "out of memory" if ran_out(failure) else str(failure) if isinstance(failure, RunError) else repr(failure)
    row = {"check": check, "method": method, "shape": shape, "error": value, "tolerance": tolerance}
    return row | {"passed": value is not None and value <= tolerance, "note": note}
