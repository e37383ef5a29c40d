"""A study as a paper's table: only the columns that were chosen, or methods against datasets and models."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kernbench.analysis import metrics
from kernbench.analysis.comparison import Compared
from kernbench.analysis.groups import flattened, unlike
from kernbench.errors import InputError, unknown
from kernbench.report.columns import CONTEXT, finding, marks_note, measure_column, result_columns, with_marks
from kernbench.report.results import add_remarks, naming, study_environment, study_notes, title, varying
from kernbench.report.study import Study
from kernbench.report.table import ABSENT, Column, Row, Table, span
from kernbench.runs.measures import Measure
from kernbench.runs.settings import KEYS

_PAIRED = ("pairs", "delta", "delta_low", "delta_high", "p_value", "significant", "verdict")
_LOST = ("diverged", "failed", "unfinished")


def measure_in(key: str) -> Measure | None:
    """The measure whose mean or deviation the key is."""
    return metrics.find(key.removesuffix("_std"))


def need_evaluations(names: Sequence[str]) -> bool:
    """Whether any of these metrics or columns is beyond a run's record."""
    return any(name.lower().removesuffix("_std") not in Compared.__annotations__ for name in names)


def keys_named(names: Sequence[str], stored: metrics.Evaluations) -> list[str]:
    """The keys that `names` stand for, in any letter case."""
    keys = []
    for name in map(str.lower, names):
        if measure_in(name):
            whole = name.removesuffix("_std")
            keys.append(stored.metric(whole).name + name.removeprefix(whole))
        elif name in Compared.__annotations__:
            keys.append(name)
        else:
            known = dict.fromkeys([*Compared.__annotations__, *stored.names])
            raise InputError(f"{unknown('column', name, known)} Add _std to a measure for its deviation.")
    return list(dict.fromkeys(keys))


def chosen_table(study: Study, keys: Sequence[str]) -> Table:
    """JSON and CSV have just these keys."""
    rows = _with_findings(study, keys)
    table = Table(title(rows), _columns(study, keys), rows, study_environment(study))
    table.data = [{key: row[key] for key in keys} for row in rows]
    table.explain()
    table.notes += _notes(study, keys)
    told = {*keys, "variant"} if "settings" in keys else set(keys)
    hidden = [column.key for column in varying(rows) if column.key not in told]
    hidden += [key for key in ("method", "variant") if key not in told and len({row[key] for row in rows}) > 1]
    if hidden:
        table.notes.append(f"The rows also differ in {', '.join(hidden)}, which --columns leaves out.")
    _add_remarks(table, study, rows, keys)
    return table


def pivot_table(study: Study, keys: Sequence[str]) -> Table:
    """Each block has a column for each key; by default, for the metric.

    A JSON row maps each key to its value in every block. CSV has a column for each block and key.
    """
    name = study.metric.name
    keys = [key for key in keys if key not in ("method", "dataset", "model")]
    shown, given = keys or [name], keys or [name, f"{name}_std", "runs", *_PAIRED]
    laid, rows = study.places, _with_findings(study, shown)
    blocks = {place.heading: ", ".join(place.heading) for place in laid}
    lines: dict[str, dict[str, Any]] = {place.line: {"method": place.line} for place in laid}
    for place, row in zip(laid, rows, strict=True):
        lines[place.line][blocks[place.heading]] = row

    inner = _columns(study, shown)
    columns = [Column("method", "method")]
    for heading, block in blocks.items():
        for column in inner:
            *above, header = (*heading, column.header) if len(inner) > 1 else heading
            columns.append(_within(block, column)._replace(header=header, above=tuple(above)))
    what = ", ".join(column.header for column in inner)
    shared = title([dict(row, dataset=None, model=None) for row in rows])
    table = Table(f"{what}; {shared}" if shared else what, columns, list(lines.values()), study_environment(study))

    def value(line: Row, block: str, key: str) -> Any:
        return line.get(block, {}).get(key)

    table.data = [
        {"method": method} | {f"{block}: {key}": value(line, block, key) for block in blocks.values() for key in given}
        for method, line in lines.items()
    ]
    table.extra["rows"] = [
        {"method": method} | {key: {block: value(line, block, key) for block in blocks.values()} for key in given}
        for method, line in lines.items()
    ]
    table.notes += [f"{column.header}: {column.meaning}" for column in inner if column.meaning]
    table.notes += _notes(study, shown) + _unlike_across(study)
    _add_remarks(table, study, _named_by_place(study), shown)
    return table


def _named_by_place(study: Study) -> list[Row]:
    """The rows, for remarks. A line is named with its block only if its blocks have unlike remarks."""
    remarks = defaultdict(set)
    for place, row in zip(study.places, study.rows, strict=True):
        remarks[place.line].add(tuple(row[key] for key in ("pairing", "note", "runs", *_LOST)))
    return [
        dict(row, dataset=None, model=None, method=line, baseline=study.baselines.get((heading, row["baseline"])))
        | {"variant": f"({', '.join(heading)})" if len(remarks[line]) > 1 else None}
        for (line, heading), row in zip(study.places, study.rows, strict=True)
    ]


def _with_findings(study: Study, keys: Sequence[str]) -> list[Row]:
    """Each measure among the keys is tested as --metric would test it."""
    tests = {each.name: study.compared(each) for each in _tested(study, keys)}
    return [
        {**row, "metric": study.metric.name, "findings": {name: finding(rows[i]) for name, rows in tests.items()}}
        for i, row in enumerate(study.rows)
    ]


def _tested(study: Study, keys: Sequence[str]) -> list[Measure]:
    return [each for each in study.measures if each.name in keys]


def _columns(study: Study, keys: Sequence[str]) -> list[Column]:
    """A deviation, or an interval's upper end, joins its partner's cell unless it has a column of its own."""
    known = {column.key: column for column in CONTEXT + result_columns(study.rows, study.against, study.metric)}
    for each in study.measures:
        column = with_marks(known[each.name] if each == metrics.TOP1 else measure_column(each))
        known[each.name] = column._replace(style=f".{each.digits}f") if f"{each.name}_std" in keys else column
        known[f"{each.name}_std"] = Column(f"{each.name}_std", f"{each.heading} deviation", f".{each.digits}f")
    known["method"] = Column("method", "method")
    if "delta_high" in keys:
        for key, end in (("delta_low", "low"), ("delta_high", "high")):
            known[key] = Column(key, f"95% {end}", known["delta"].style)
    columns = []
    for key in keys:
        numeric = any(type(row.get(key)) in (int, float) for row in study.rows)
        columns.append(known.get(key, Column(key, key.replace("_", " "), "g" if numeric else "")))
    return [column._replace(optional=False) for column in columns]


def _within(block: str, column: Column) -> Column:
    """The column, for the row that a line has under `block`."""

    def text(line: Row) -> str:
        row = line[block]
        if not row["runs"] and measure_in(column.key):
            return next(state for state in _LOST if row[state])
        return column.text(row) or ABSENT

    def bold(line: Row) -> bool:
        return block in line and column.stressed(line[block])

    def mark(line: Row) -> str:
        return column.marked(line[block]) if block in line else ""

    return Column(block, column.header, text, bold=bold, mark=mark if column.mark else None)


def _notes(study: Study, keys: Sequence[str]) -> list[str]:
    notes, tested = [], _tested(study, keys)
    counts = {row["runs"] for row in study.rows} - {0}
    if tested and max(counts, default=0) > 1:
        notes += [f"The means are of {span(counts)} seeds, ± their deviation.", marks_note(tested, study.against)]
    return notes + study_notes(study, timed="relative_time" in keys)


def _add_remarks(table: Table, study: Study, rows: Sequence[Row], keys: Sequence[str]) -> None:
    """A mean that leaves runs out says so, also where no column counts them."""
    for state in _LOST:
        if state not in keys:
            counted = [dict(row, lost=row[state] and f"{row[state]} of {_all(row)} runs {state}.") for row in rows]
            table.remark("lost", *naming(rows), "method", "variant", rows=counted)
    add_remarks(table, study, rows)


def _all(row: Row) -> int:
    return sum(row[state] for state in ("runs", *_LOST))


def _unlike_across(study: Study) -> list[str]:
    """A line may hold a method as it was tuned for each block, which its name does not say."""
    own = {name for name, key in KEYS.items() if key.owner == "run"}
    lines = [place.line for place in study.places]
    differing: dict[str, list[str]] = {}
    for line in dict.fromkeys(lines):
        same = [flattened(found.settings) for found, its in zip(study.groups, lines, strict=True) if its == line]
        if keys := [key for key in unlike(same) if key not in own]:
            differing.setdefault(", ".join(keys), []).append(line)
    return [f"{', '.join(who)}: not the same {keys} in every column." for keys, who in differing.items()]
