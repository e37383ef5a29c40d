"""The table of a tuning's trials."""

from collections.abc import Sequence

from kernbench.launch.tuning.search import Trial
from kernbench.report.results import stored_environment
from kernbench.report.table import Column, Table, with_deviation
from kernbench.runs.record import Record

_COLUMNS = [
    Column("method", "method"),
    Column("setting", "setting", meaning="The rate, then the weight decay, are tuned once and shared by all methods."),
    Column("value", "value", ".3g", bold="best", meaning="the largest in its schedule, which keeps its shape."),
    Column("scale", "scale", ".3g", meaning="the value over the suite's own, or over the penalty's own scale."),
    Column("runs", "runs", "d"),
    Column("diverged", "diverged", "d", optional=True, meaning="A value that diverged in any run cannot be chosen."),
    Column(
        "validation_top1",
        "validation top-1",
        with_deviation("validation_top1"),
        meaning="percent of the held-out training images, ± the deviation over seeds. The best of several flatters.",
    ),
    Column("best", "chosen"),
]


def trials_table(rows: Sequence[Trial], trials: int, validation: float, records: Sequence[Record]) -> Table:
    title = f"{trials} trials a search, scored on {validation:.0%} of the training set"
    table = Table(title, _COLUMNS, rows, stored_environment(records))
    table.explain()
    for row in rows:
        if row["on_edge"]:
            table.notes.append(
                f"{row['method']}: the best {row['setting']}, {row['value']:.3g}, is on the edge of the range. "
                "With more --trials the range grows further."
            )
    return table
