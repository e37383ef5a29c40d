"""Each group's accuracy and time, against its baseline."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from kernbench.analysis.groups import Group, baseline_for
from kernbench.analysis.statistics import LEVEL, holm, paired
from kernbench.runs.names import pick
from kernbench.runs.store import Record

GEOMETRY = ("dead", "near_duplicates", "min_angle", "mean_angle", "coherence", "rank_share")


def baseline_label(records: Sequence[Record], wanted: str | None) -> str:
    """By default `base`, or else the first label that has no penalty."""
    records = sorted(records, key=lambda record: record["order"])
    labels = list(dict.fromkeys(record["label"] for record in records))
    if wanted is None:
        plain = [record["label"] for record in records if record["settings"]["method"] == "base"]
        return "base" if "base" in labels or not plain else plain[0]
    return pick([wanted], labels, "--baseline")[0]


def compare(groups: Sequence[Group], label: str) -> list[dict[str, Any]]:
    """A row for each group. The p-values are corrected over the whole table."""
    candidates = [found for found in groups if found.label == label]
    rows = [_row(found, baseline_for(found, candidates)) for found in groups]
    for row, corrected in zip(rows, holm([row["p_value"] for row in rows]), strict=True):
        row["p_value"] = corrected
        row["significant"] = corrected is not None and corrected < LEVEL
    return rows


def _row(found: Group, baseline: Group | None) -> dict[str, Any]:
    states = Counter(run["state"] for run in found.runs.values())
    row: dict[str, Any] = {
        "dataset": found.dataset,
        "model": found.settings["model"],
        "method": found.label,
        "variant": found.variant or None,
        "epochs": found.settings["epochs"],
        "precision": found.settings["precision"],
        "split": "validation" if found.settings["validation"] else "test",
        "runs": states["finished"],
        "diverged": states["diverged"],
        "failed": states["failed"],
        "unfinished": states["pending"] + states["running"],
    }
    for key in ("top1", "top5"):
        scores = list(found.accuracy(key).values())
        row[key] = fmean(scores) if scores else None
        row[f"{key}_std"] = stdev(scores) if len(scores) > 1 else None
    ours, theirs = (found.accuracy("top1"), baseline.accuracy("top1") if baseline and baseline is not found else {})
    differences = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    row["pairs"] = len(differences)
    row.update(zip(("delta", "delta_low", "delta_high", "p_value"), paired(differences), strict=True))
    row.update(_times(found, baseline))
    measured = [run["geometry"] for run in found.finished.values()]
    for key in GEOMETRY:
        values = [summary[key] for summary in measured if summary and summary[key] is not None]
        row[key] = fmean(values) if values else None
    reasons = (run["error"] or (run["eager"] and f"no CUDA graph: {run['eager']}") for run in found.runs.values())
    row["note"] = next(filter(None, reasons), None)
    return row


def _times(found: Group, baseline: Group | None) -> dict[str, Any]:
    """From one kind of hardware: the one with most runs, among those that the baseline also ran on."""
    ours, theirs = found.seconds(), baseline.seconds() if baseline else {}
    times: dict[str, Any] = dict.fromkeys(("epoch_seconds", "relative_time", "relative_time_std", "relative_time_on"))
    if not ours:
        return times
    hardware = max(ours, key=lambda kind: (kind in theirs, len(ours[kind])))
    means = [fmean(run) for run in ours[hardware]]
    times["epoch_seconds"] = fmean(means)
    if hardware in theirs:
        plain = fmean(fmean(run) for run in theirs[hardware])
        times["relative_time"] = fmean(means) / plain
        times["relative_time_std"] = stdev(means) / plain if len(means) > 1 else None
        epochs = next(iter(found.finished.values()))["epochs"]
        if on := [i for i, epoch in enumerate(epochs) if epoch["coefficient"] > 0]:
            own, other = (fmean(run[i] for run in runs[hardware] for i in on) for runs in (ours, theirs))
            times["relative_time_on"] = own / other
    return times
