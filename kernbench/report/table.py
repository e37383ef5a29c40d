"""The table that every command prints."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernbench.launch.logs import printable as printable

Row = Mapping[str, Any]  # each table's own kind is declared beside the code that computes it
ABSENT = "-"


class Column(NamedTuple):
    """How people see one key of the rows. JSON and CSV give every key, unrounded.

    `style` is a format specification, a function of the row, or empty for text. An `optional` column is
    left out when no row has anything in it. `bold` names the key that says whether to stress the cell.
    """

    key: str
    header: str
    style: str | Callable[[Row], str] = ""
    optional: bool = False
    bold: str = ""

    def text(self, row: Row) -> str:
        value = row.get(self.key)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ABSENT if self.style else ""
        if callable(self.style):
            return self.style(row)
        if isinstance(value, bool):
            return "yes" if value else "no"
        return printable(format(value, self.style))


@dataclass
class Table:
    """`extra` adds top-level keys to the JSON."""

    title: str
    columns: list[Column]
    rows: Sequence[Row]
    environment: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    def shown(self) -> list[Column]:
        return [
            column for column in self.columns if not column.optional or any(row.get(column.key) for row in self.rows)
        ]

    def remark(self, key: str, *naming: str) -> None:
        """Add the rows' long remarks as notes, where they do not widen the table."""
        for row in self.rows:
            if row.get(key):
                note = f"{' '.join(str(row[name]) for name in naming if row.get(name))}: {row[key]}"
                if note not in self.notes:
                    self.notes.append(note)


def interval(low: str, high: str, style: str) -> Callable[[Row], str]:
    return lambda row: f"{row[low]:{style}} to {row[high]:{style}}"
