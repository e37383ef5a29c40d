"""A table as rich text, JSON, CSV, Markdown or LaTeX. Each keeps the title and notes, and a label stays text."""

import csv
import enum
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from kernbench.errors import printable
from kernbench.report import latex
from kernbench.report.table import Column, Table
from kernbench.runs.store import finite

SCHEMA = 1
_NAMING = (
    "dataset",
    "model",
    "shape",
    "points",
    "layer",
    "check",
    "method",
    "variant",
    "settings",
    "setting",
    "engine",
    "target_angle",
)


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


def show(table: Table, form: Format) -> None:
    {"table": _rich, "json": _json, "csv": _csv, "markdown": _markdown, "latex": _latex}[form](table)


def _rich(table: Table) -> None:
    import rich.table
    from rich import box
    from rich.console import Console
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 10_000)
    console.print(Text(printable(table.title), "italic"))
    for place, columns in enumerate(_panels(table, console.width)):
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for column in columns:
            justify: Any = "right" if column.style else "left"
            drawn.add_column(Text(column.header), justify=justify, overflow="fold", no_wrap=bool(column.style))
        for row in table.rows:
            drawn.add_row(*(Text(column.text(row), "bold" if column.stressed(row) else "") for column in columns))
        console.line(min(place, 1))
        console.print(drawn)
    for note in table.notes:
        console.print(Text(printable(note), "dim"))


def _panels(table: Table, room: int) -> list[list[Column]]:
    """A table too wide for the terminal goes on below, with its naming columns again. No number is split."""
    columns = table.shown()
    widths = {c.key: 2 + max(len(c.header), *(len(c.text(row)) for row in table.rows)) for c in columns}
    naming = [column for column in columns if column.key in _NAMING]
    panels: list[list[Column]] = [[]]
    for column in columns:
        full = sum(widths[each.key] for each in (*panels[-1], column)) > room + 2
        if full and column.style and any(each.key not in _NAMING for each in panels[-1]):
            panels.append([each for each in naming if each in panels[0]])
        panels[-1].append(column)
    return panels


def _json(table: Table) -> None:
    document = {"schema": SCHEMA, "environment": table.environment, "rows": table.rows, "notes": table.notes}
    document["title"] = table.title
    print(json.dumps(finite(document | table.extra), indent=2, allow_nan=False))


def _csv(table: Table) -> None:
    """CSV has no place for a title or notes, so they go to stderr."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if re.match(r" *[-=+@]", text) else text  # or a spreadsheet would run it as a formula

    keys = list({key: None for row in table.rows for key in row})
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([map(cell, keys), *([cell(row.get(key)) for key in keys] for row in finite(list(table.rows)))])
    for line in (table.title, *table.notes):
        print(printable(line), file=sys.stderr)


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and the rows. `bold` is a %-template."""
    columns = table.shown()
    body = [[(bold if c.stressed(row) else "%s") % escape(c.text(row)) for c in columns] for row in table.rows]
    return [[escape(column.header) for column in columns], *body]


def _markdown(table: Table) -> None:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)

    def paragraph(text: str) -> str:  # whose start must not read as a list or a rule
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", escape(printable(text).strip()))

    if table.title:
        print(f"{paragraph(table.title)}\n")
    header, *body = _cells(table, escape, "**%s**")
    rule = ["---:" if column.style else ":---" for column in table.shown()]
    for cells in (header, rule, *body):
        print(f"| {' | '.join(cells)} |")
    for note in table.notes:
        print(f"\n{paragraph(note)}")


def _latex(table: Table) -> None:
    """Paragraphs around a tabular, and no float, so that it fits in a document's body or in its own `table`."""
    header, *body = (" & ".join(cells) + r" \\" for cells in _cells(table, latex.escape, r"\textbf{%s}"))
    alignment = "".join("r" if column.style else "l" for column in table.shown())
    title = [
        r"% Needs \usepackage{booktabs}.",
        rf"\noindent {latex.escape(printable(table.title))}\par\smallskip\noindent",
    ]
    start = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
    notes = [rf"\par\smallskip\noindent{{\footnotesize {latex.escape(printable(note))}\par}}" for note in table.notes]
    print("\n".join([*title, *start, *body, r"\bottomrule", r"\end{tabular}", *notes]))
