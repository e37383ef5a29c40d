"""The columns of a study's results, and what each means."""

from collections.abc import Sequence

from kernbench.analysis import metrics
from kernbench.report.table import Column, Row, interval, with_deviation
from kernbench.runs.measures import Measure

UNPACED = "(*)"
_AUTO = "; of auto, the median over seeds."
CONTEXT = [
    Column("dataset", "dataset"),
    Column("model", "model"),
    Column("pretrained", "pretrained", lambda row: row["pretrained"][:8]),
    Column("image_size", "image size", "d"),
    Column("train_fraction", "train fraction", "g"),
    Column("label_noise", "label noise", "g"),
    Column("epochs", "epochs", "d"),
    Column("precision", "precision"),
    Column("split", "scored on"),
]
GEOMETRY = [Column(m.name, m.heading, f".{m.digits}f", meaning=f"{m.meaning}.") for m in metrics.GEOMETRY.values()]
TIMES = ("epoch_seconds", "relative_time", "relative_time_on", "published_relative_time")
_MARKS = {"better": "*", "worse": "†", "differs": "‡"}


def result_columns(rows: Sequence[Row], baseline: str, metric: Measure = metrics.TOP1) -> list[Column]:
    """All that a plain table may have. Δ and what follows from it are of `metric`."""
    signed = f"+.{metric.digits}f"
    windows = {row["window"] for row in rows}
    window = "the mean of the last epochs" if len(windows) > 1 else _last(min(windows))
    spread = ", ± the deviation over seeds" if any(row["runs"] > 1 for row in rows) else ""
    return [
        Column("method", "method", bold=_better),
        Column(
            "coefficient",
            "coefficient",
            _coefficient,
            True,
            meaning="the penalty's weight; of a schedule, its largest"
            + (_AUTO if any(row["strength"] for row in rows) else "."),
        ),
        Column(
            "settings", "settings", optional=True, meaning=f"what else differs from {baseline}, or from a namesake."
        ),
        Column("runs", "runs", "d", meaning="finished runs, one a seed. Only these are averaged."),
        Column("diverged", "diverged", "d", True, meaning="runs whose loss or weights stopped being finite."),
        Column("failed", "failed", "d", True, meaning="runs that ended in an error."),
        Column("unfinished", "unfinished", "d", True, meaning="runs that are waiting, running or interrupted."),
        Column("window", "window", "d", meaning="how many of the last epochs are averaged."),
        Column("top1", "top-1", with_deviation("top1"), meaning=f"percent correct, {window}{spread}."),
        Column("top5", "top-5", with_deviation("top5"), meaning="the same, with five guesses."),
        Column("published_top1", "thesis top-1", ".2f", True, meaning="a single run, from Bae (2022)."),
        Column("pairs", "pairs", "d", meaning=f"seeds that both the row and {baseline} finished."),
        Column(
            "delta", f"Δ {metric.heading}", signed, True, _better, f"the mean difference from {baseline}, seed by seed."
        ),
        Column(
            "delta_low",
            "95% interval",
            interval("delta_low", "delta_high", signed),
            True,
            meaning="the values of Δ that these seeds cannot rule out.",
        ),
        Column(
            "p_value", "p (Holm)", _p_value, True, meaning="how often luck alone gives such a Δ, allowing for all rows."
        ),
        Column("verdict", "verdict", optional=True, meaning=f"better (bold) or worse than {baseline}, at p < 0.05."),
        Column(
            "epoch_seconds", "epoch s", ".3g", meaning="seconds an epoch by the clock, which drifts with the machine."
        ),
        Column(
            "relative_time",
            "relative time",
            _relative_time,
            meaning=f"training time over {baseline}'s, from steps with and without the method timed in turn.",
        ),
        Column("relative_time_on", "while on", ".2f", True, meaning="the same, while the coefficient is above 0."),
        Column("published_relative_time", "thesis time", ".2f", True, meaning="the relative time in Bae (2022)."),
    ]


def measure_column(metric: Measure) -> Column:
    unit = {"": "", "%": ", in percent"}.get(metric.unit, f", in {metric.unit}")
    direction = f"{metric.better.capitalize()} is better." if metric.better else "Neither direction is better."
    style = with_deviation(metric.name, f".{metric.digits}f")
    return Column(metric.name, metric.heading, style, meaning=f"{metric.meaning}{unit}. {direction}")


def finding(row: Row) -> str | None:
    return row["verdict"] or ("differs" if row["significant"] else None)


def with_marks(column: Column) -> Column:
    """For rows that have the column's `finding` under "findings"."""

    def found(row: Row) -> str:
        return row["findings"].get(column.key) or ""

    return column._replace(bold=lambda row: found(row) == "better", mark=lambda row: _MARKS.get(found(row), ""))


def marks_note(tested: Sequence[Measure], baseline: str) -> str:
    signs = []
    if any(metric.better for metric in tested):
        signs.append(f"{_MARKS['better']} better (bold) and {_MARKS['worse']} worse than {baseline}")
    if not all(metric.better for metric in tested):
        signs.append(f"{_MARKS['differs']} different from {baseline}")
    each = ", for each measure apart" if len(tested) > 1 else ""
    return f"{'; '.join(signs)}: p < 0.05 in a t-test paired by seed, with Holm's correction over all rows{each}."


def _last(epochs: int) -> str:
    return "after the last epoch" if epochs == 1 else f"the mean of the last {epochs} epochs"


def _better(row: Row) -> bool:
    return row["verdict"] == "better"


def _coefficient(row: Row) -> str:
    if row["strength"]:
        return f"auto {row['coefficient']:.3g}"
    return f"{'up to ' if row['coefficient_schedule'] else ''}{row['coefficient']:.3g}"


def _p_value(row: Row) -> str:
    return f"{row['p_value']:.3f}".replace("0.000", "<0.001")


def _relative_time(row: Row) -> str:
    text = with_deviation("relative_time")(row)
    return f"{text} {UNPACED}" if row["time_basis"] == "epochs" else text
