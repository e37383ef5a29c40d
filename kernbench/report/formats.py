"""A table as rich text, JSON, CSV, Markdown or LaTeX. Each keeps the title and notes, and a label stays text."""

import csv
import enum
import itertools
import json
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from kernbench.errors import printable
from kernbench.report import latex
from kernbench.report.table import Column, Row, Table
from kernbench.runs.store import finite

SCHEMA = 1
_NAMING = (
    "name",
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

    def cell(column: Column, row: Row, width: int) -> Text:
        """With a `width` it is justified here, as rich would drop the room that is kept for a mark."""
        style = "bold" if column.stressed(row) else ""
        return Text(_plain(column, row).rjust(width), style, justify="left" if width else None)

    console = Console(width=None if sys.stdout.isatty() else 10_000)
    console.print(Text(printable(table.title), "italic"))
    for place, columns in enumerate(_panels(table, console.width)):
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for column in columns:
            justify: Any = "right" if column.style else "left"
            header = Text("\n".join(column.headings))
            drawn.add_column(header, justify=justify, overflow="fold", no_wrap=bool(column.style))
        widths = [_width(column, table.rows) if column.mark else 0 for column in columns]
        for row in table.rows:
            drawn.add_row(*(cell(column, row, width) for column, width in zip(columns, widths, strict=True)))
        console.line(min(place, 1))
        console.print(drawn)
    for note in table.notes:
        console.print(Text(printable(note), "dim"))


def _plain(column: Column, row: Row) -> str:
    """A cell without its column's mark keeps the room, so that the digits line up."""
    return column.text(row) + (column.marked(row).ljust(1) if column.mark else "")


def _width(column: Column, rows: Sequence[Row]) -> int:
    return max(*map(len, column.headings), *(len(_plain(column, row)) for row in rows))


def _panels(table: Table, room: int) -> list[list[Column]]:
    """A table too wide for the terminal goes on below, with its naming columns again. No number is split."""
    columns = table.shown()
    widths = {c.key: 2 + _width(c, table.rows) for c in columns}
    naming = [column for column in columns if column.key in _NAMING]
    panels: list[list[Column]] = [[]]
    for column in columns:
        full = sum(widths[each.key] for each in (*panels[-1], column)) > room + 2
        if full and column.style and any(each.key not in _NAMING for each in panels[-1]):
            panels.append([each for each in naming if each in panels[0]])
        panels[-1].append(column)
    return panels


def _json(table: Table) -> None:
    document = {"schema": SCHEMA, "environment": table.environment, "rows": table.data or table.rows}
    document |= {"notes": table.notes, "title": table.title}
    print(json.dumps(finite(document | table.extra), indent=2, allow_nan=False))


def _csv(table: Table) -> None:
    """CSV has no place for a title or notes, so they go to stderr."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if re.match(r" *[-=+@]", text) else text  # or a spreadsheet would run it as a formula

    rows = finite(list(table.data or table.rows))
    keys = list({key: None for row in rows for key in row})
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([map(cell, keys), *([cell(row.get(key)) for key in keys] for row in rows)])
    for line in (table.title, *table.notes):
        print(printable(line), file=sys.stderr)


def _cells(table: Table, escape: Callable[[str], str], bold: str, mark: Callable[[str], str]) -> list[list[str]]:
    """`bold` is a %-template."""
    columns = table.shown()
    return [
        [(bold if c.stressed(row) else "%s") % escape(c.text(row)) + mark(c.marked(row)) for c in columns]
        for row in table.rows
    ]


def _markdown(table: Table) -> None:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)

    def paragraph(text: str) -> str:  # whose start must not read as a list or a rule
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", escape(printable(text).strip()))

    if table.title:
        print(f"{paragraph(table.title)}\n")
    header = [escape(", ".join(column.headings)) for column in table.shown()]
    body = _cells(table, escape, "**%s**", escape)
    rule = ["---:" if column.style else ":---" for column in table.shown()]
    for cells in (header, rule, *body):
        print(f"| {' | '.join(cells)} |")
    for note in table.notes:
        print(f"\n{paragraph(note)}")


def _latex(table: Table) -> None:
    """Paragraphs around a tabular, and no float, so that it fits in a document's body or in its own `table`."""
    columns = table.shown()
    header = [latex.cell(column.headings[-1]) for column in columns]
    body = _cells(table, latex.cell, r"\textbf{%s}", latex.mark)
    alignment = "".join("r" if column.style else "l" for column in columns)
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a table that is wider than the line shrinks to fit.",
        r"\par" + latex.paragraph(printable(table.title)) + r"\nopagebreak\smallskip\noindent",
        r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_latex_spans(columns),
        _latex_line(header),
        r"\midrule",
        *map(_latex_line, body),
        r"\bottomrule",
        r"\end{tabular}}",
        *(r"\par\smallskip" + latex.paragraph(printable(note), r"\footnotesize") for note in table.notes),
    ]
    print("\n".join(lines))


def _latex_line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_spans(columns: Sequence[Column]) -> list[str]:
    """The headings above the header. Neighbours share one if they share all above it too."""
    lines = []
    for depth in range(1, 1 + max(len(column.above) for column in columns)):
        cells, rules, last = [], "", 0
        for above, same in itertools.groupby(column.above[:depth] for column in columns):
            count = len(list(same))
            text = latex.cell(printable(above[-1])) if len(above) == depth else ""
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{text}}}")
            if text:
                rules += rf"\cmidrule(lr){{{last + 1}-{last + count}}}"
            last += count
        lines += [_latex_line(cells), rules]
    return lines
