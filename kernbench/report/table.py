"""The table that every command prints."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernbench.errors import printable

Row = Mapping[str, Any]  # each table's own kind is declared beside the code that computes it
ABSENT = "-"


class Column(NamedTuple):
    """How people see one key of the rows. JSON and CSV give every key, unrounded.

    `style` is a format specification, a function of the row, or empty for text. An `optional` column is
    left out when no row has anything in it. `bold` names the key that says whether to stress the cell,
    or is a function of the row. `meaning` explains the column under the table. `mark` gives a sign to follow
    the cell. `above` are headings over the header, outermost first, which neighbours may share.
    """

    key: str
    header: str
    style: str | Callable[[Row], str] = ""
    optional: bool = False
    bold: str | Callable[[Row], bool] = ""
    meaning: str = ""
    mark: Callable[[Row], str] | None = None
    above: tuple[str, ...] = ()

    @property
    def headings(self) -> list[str]:
        return [printable(text) for text in (*self.above, self.header)]

    def marked(self, row: Row) -> str:
        return self.mark(row) if self.mark else ""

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
    """`extra` sets top-level keys of the JSON. `data`, if given, is what JSON and CSV have in place of `rows`."""

    title: str
    columns: list[Column]
    rows: Sequence[Row]
    environment: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    data: Sequence[Row] = ()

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


def with_deviation(key: str, style: str = ".2f") -> Callable[[Row], str]:
    spread = f"{key}_std"
    return lambda row: f"{row[key]:{style}}" + ("" if row[spread] is None else f" ± {row[spread]:{style}}")


def interval(low: str, high: str, style: str) -> Callable[[Row], str]:
    return lambda row: f"{row[low]:{style}} to {row[high]:{style}}"


def span(counts: Collection[int]) -> str:
    return f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(min(counts))
