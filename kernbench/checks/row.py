"""One check's row. No torch."""

from typing import TypedDict


class Checked(TypedDict):
    check: str
    method: str
    shape: str
    error: float | None
    tolerance: float
    passed: bool
    note: str | None
