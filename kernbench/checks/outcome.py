"""Running one check."""

from collections.abc import Callable

from kernbench.checks.row import Checked
from kernbench.errors import describe
from kernbench.hardware.memory import ran_out


def outcome(check: str, method: str, shape: str, tolerance: float, error: Callable[[], float]) -> Checked:
    """A check that raises has failed, and its row says why."""
    value, note = None, None
    try:
        value = error()
    except (RuntimeError, MemoryError) as failure:
        note = "out of memory" if ran_out(failure) else describe(failure)
    passed = value is not None and value <= tolerance
    return Checked(check=check, method=method, shape=shape, error=value, tolerance=tolerance, passed=passed, note=note)
