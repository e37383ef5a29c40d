"""Each group's accuracy and time, against its baseline."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NotRequired, TypedDict, cast

from kernbench.analysis.groups import Group, baseline_for
from kernbench.analysis.statistics import LEVEL, deviation, holm, mean, paired
from kernbench.regularizers.names import BASE
from kernbench.runs.names import pick
from kernbench.runs.record import Record


class Times(TypedDict):
    epoch_seconds: float | None
    relative_time: float | None
    relative_time_std: float | None
    relative_time_on: float | None


class Geometry(TypedDict):
    dead: float | None
    near_duplicates: float | None
    min_angle: float | None
    mean_angle: float | None
    coherence: float | None
    rank_share: float | None


class Compared(Times, Geometry):
    """A group's row. docs/studies.md explains the keys."""

    dataset: str
    model: str
    method: str
    variant: str | None
    epochs: int
    precision: str
    split: str
    runs: int
    diverged: int
    failed: int
    unfinished: int
    top1: float | None
    top1_std: float | None
    top5: float | None
    top5_std: float | None
    pairs: int
    delta: float | None
    delta_low: float | None
    delta_high: float | None
    p_value: float | None
    note: str | None
    significant: bool
    published_top1: NotRequired[float | None]
    published_relative_time: NotRequired[float | None]


def baseline_label(records: Sequence[Record], wanted: str | None) -> str:
    """By default `base`, or else the first label that has that method."""
    records = sorted(records, key=lambda record: record.order)
    labels = list(dict.fromkeys(record.label for record in records))
    if wanted is None:
        plain = [record.label for record in records if record.settings.method == BASE]
        return BASE if BASE in labels or not plain else plain[0]
    return pick([wanted], labels, "--baseline")[0]


def compare(groups: Sequence[Group], label: str) -> list[Compared]:
    """A row for each group. The p-values are corrected over the whole table."""
    candidates = [found for found in groups if found.label == label]
    rows = [_row(found, baseline_for(found, candidates)) for found in groups]
    for row, corrected in zip(rows, holm([row["p_value"] for row in rows]), strict=True):
        row["p_value"] = corrected
        row["significant"] = corrected is not None and corrected < LEVEL
    return rows


def _row(found: Group, baseline: Group | None) -> Compared:
    states = Counter(run.state for run in found.runs.values())
    top1, top5 = found.accuracy("top1"), found.accuracy("top5")
    theirs = baseline.accuracy("top1") if baseline and baseline is not found else {}
    differences = [top1[seed] - theirs[seed] for seed in top1 if seed in theirs]
    difference = paired(differences)
    reasons = (run.error or (run.eager and f"no CUDA graph: {run.eager}") for run in found.runs.values())
    return {
        "dataset": found.dataset,
        "model": found.settings.model,
        "method": found.label,
        "variant": found.variant or None,
        "epochs": found.settings.epochs,
        "precision": found.settings.precision,
        "split": "validation" if found.settings.validation else "test",
        "runs": states["finished"],
        "diverged": states["diverged"],
        "failed": states["failed"],
        "unfinished": states["pending"] + states["running"],
        "top1": mean(top1.values()),
        "top1_std": deviation(top1.values()),
        "top5": mean(top5.values()),
        "top5_std": deviation(top5.values()),
        "pairs": len(differences),
        "delta": difference.mean,
        "delta_low": difference.low,
        "delta_high": difference.high,
        "p_value": difference.p_value,
        **_times(found, baseline),
        **_geometry(found),
        "note": next(filter(None, reasons), None),
        "significant": False,
    }


def _geometry(found: Group) -> Geometry:
    measured = [run.geometry for run in found.finished.values() if run.geometry]
    return cast(Geometry, {key: mean([summary.get(key) for summary in measured]) for key in Geometry.__annotations__})


def _times(found: Group, baseline: Group | None) -> Times:
    """From one kind of hardware: the one with most runs, among those that the baseline also ran on."""
    ours, theirs = found.seconds(), baseline.seconds() if baseline else {}
    times = Times(epoch_seconds=None, relative_time=None, relative_time_std=None, relative_time_on=None)
    if not ours:
        return times
    hardware = max(ours, key=lambda kind: (kind in theirs, len(ours[kind])))
    means = [fmean(run) for run in ours[hardware]]
    times["epoch_seconds"] = fmean(means)
    if hardware in theirs:
        plain = fmean(fmean(run) for run in theirs[hardware])
        times["relative_time"] = fmean(means) / plain
        times["relative_time_std"] = stdev(means) / plain if len(means) > 1 else None
        epochs = next(iter(found.finished.values())).epochs
        if on := [i for i, epoch in enumerate(epochs) if epoch["coefficient"] > 0]:
            own, other = (fmean(run[i] for run in runs[hardware] for i in on) for runs in (ours, theirs))
            times["relative_time_on"] = own / other
    return times
