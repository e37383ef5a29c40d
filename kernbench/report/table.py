"""The table that every command prints."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernbench.errors import printable

Row = Mapping[str, Any]  # each table's own kind is declared beside the code that computes it
ABSENT = "-"


class Column(NamedTuple):
    """How people see one key of the rows. JSON and CSV give every key, unrounded.

    `style` is a format specification, a function of the row, or empty for text. An `optional` column is
    left out when no row has anything in it. `bold` names the key that says whether to stress the cell,
    or is a function of the row. `meaning` explains the column under the table.
    """

    key: str
    header: str
    style: str | Callable[[Row], str] = ""
    optional: bool = False
    bold: str | Callable[[Row], bool] = ""
    meaning: str = ""

    def stressed(self, row: Row) -> bool:
        return self.bold(row) if callable(self.bold) else bool(row.get(self.bold))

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
            column
            for column in self.columns
            if not column.optional or any(_filled(row.get(column.key)) for row in self.rows)
        ]

    def explain(self) -> None:
        """Add a note on each column that is shown and has a meaning."""
        self.notes += [f"{column.header}: {column.meaning}" for column in self.shown() if column.meaning]

    def remark(self, key: str, *naming: str, rows: Sequence[Row] = ()) -> None:
        """Add the rows' long remarks as notes, where they do not widen the table. `rows` stand in for its own."""
        names = defaultdict(list)
        for row in rows or self.rows:
            if row.get(key):
                names[row[key]].append(" ".join(str(row[name]) for name in naming if row.get(name)))
        self.notes += [f"{', '.join(dict.fromkeys(who))}: {remark}" for remark, who in names.items()]


def _filled(value: object) -> bool:
    """A count of 0 is nothing to show, but a measured 0 is."""
    return bool(value) or isinstance(value, float)


def with_deviation(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:.2f}" + ("" if row[f"{key}_std"] is None else f" ± {row[f'{key}_std']:.2f}")


def interval(low: str, high: str, style: str) -> Callable[[Row], str]:
    return lambda row: f"{row[low]:{style}} to {row[high]:{style}}"
