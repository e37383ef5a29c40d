"""The table of `evaluate`: each group's measures, averaged over its seeds."""

from collections.abc import Mapping, Sequence

from kernbench.analysis.groups import Group
from kernbench.analysis.metrics import Evaluations, described
from kernbench.regularizers.names import BASE
from kernbench.report.columns import CONTEXT, measure_column, result_columns
from kernbench.report.results import title, varying
from kernbench.report.study import Study
from kernbench.report.table import Row, Table
from kernbench.runs.measures import MEASURES, Measure, find

_LEADING = ("method", "coefficient", "settings", "runs", "diverged", "failed", "unfinished")
_KEPT = {*_LEADING, "variant", "coefficient_schedule", "strength", *(column.key for column in CONTEXT)}


def evaluations_table(
    groups: Sequence[Group], stored: Evaluations, wanted: Sequence[str], remarks: Mapping[int, str], environment: Row
) -> Table:
    """`wanted` names the columns; JSON and CSV have all that is stored. `remarks` are by the `id` of a run's record."""
    present = {name for values in stored.stored.values() for name in values}
    known = [measure for name in stored.names if (measure := find(name))]
    study = Study(groups, BASE, beside=[each for each in known if each.name in present], stored=stored)
    keys = [key for each in known for key in (each.name, f"{each.name}_std")]
    rows: list[Row] = [
        {key: value for key, value in row.items() if key in _KEPT} | {key: row.get(key) for key in keys}
        for row in study.rows
    ]
    shown = [MEASURES[name] for name in wanted if name in present]
    columns = [column._replace(bold="") for column in result_columns(study.rows, BASE) if column.key in _LEADING]
    table = Table(title(rows), varying(rows) + columns + list(map(measure_column, shown)), rows, environment)
    table.explain()
    if any(row["runs"] > 1 for row in rows):
        table.notes.append("± is the deviation over seeds. `kernbench compare --metric NAME` tests the differences.")
    if any(row["diverged"] or row["failed"] or row["unfinished"] for row in rows):
        table.notes.append("Runs that diverged, failed or are unfinished have no final weights, and are skipped.")
    _add_remarks(table, groups, stored, shown, remarks)
    return table


def _add_remarks(
    table: Table, groups: Sequence[Group], stored: Evaluations, shown: Sequence[Measure], remarks: Mapping[int, str]
) -> None:
    """Each measure's protocol, with where it holds if there are several, and what is amiss with single runs."""
    protocols, amiss = [], []
    for found, row in zip(groups, table.rows, strict=True):
        for seed, run in found.finished.items():
            values, named = stored.stored[id(run)], {**row, "seed": f"seed {seed}"}
            taken = {each.heading: values[each.name] for each in shown if each.name in values}
            protocols += [
                named | {"heading": name, "how": f"{described(each.protocol)}."} for name, each in taken.items()
            ]
            amiss.append(named | {"remark": remarks.get(id(run))})
            if lost := [name for name, each in taken.items() if each.value is None]:
                amiss.append(named | {"remark": f"it has no finite {', '.join(lost)}, and is left out of that mean."})
    naming = [column.key for column in varying(table.rows) if column.key in ("dataset", "model")]
    several = len({(each["heading"], each["how"]) for each in protocols}) > len(shown)
    table.remark("how", *(naming if several else ()), "heading", rows=protocols)
    table.remark("remark", *naming, "method", "variant", "seed", rows=amiss)
