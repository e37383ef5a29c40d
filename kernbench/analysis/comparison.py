"""Each group's accuracy, time and other measures, against its baseline."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Literal, NotRequired, TypedDict, cast

from kernbench.analysis.comparability import Pairing, differences, narrowed, pair
from kernbench.analysis.groups import Group, group, spelled
from kernbench.analysis.metrics import GEOMETRY, TOP1, Evaluations, recorded
from kernbench.analysis.statistics import LEVEL, deviation, holm, mean, paired
from kernbench.analysis.times import Times, times_of
from kernbench.regularizers.names import BASE
from kernbench.runs.measures import Measure
from kernbench.runs.names import pick
from kernbench.runs.record import Record
from kernbench.runs.settings import short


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
    pretrained: str | None
    image_size: int | None
    train_fraction: float
    label_noise: float
    method: str
    variant: str | None
    coefficient: float | None
    coefficient_schedule: str | None
    strength: float | None
    baseline: str | None
    differs: str | None
    settings: str | None
    epochs: int
    window: int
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
    pairing: str | None
    leaked: int | None
    note: str | None
    significant: bool
    verdict: Literal["better", "worse"] | None
    metric: NotRequired[str]
    published_top1: NotRequired[float | None]
    published_relative_time: NotRequired[float | None]


def baseline_label(records: Sequence[Record], wanted: str | None) -> str:
    """By default `base`, or else a label that has that method: the first, or among tuning's trials the best."""
    records = sorted(records, key=lambda record: record.order)
    labels = list(dict.fromkeys(record.label for record in records))
    if wanted is not None:
        return pick([wanted], labels, "--baseline")[0]
    plain = [] if BASE in labels else [record for record in records if record.settings.method == BASE]
    if not plain:
        return BASE
    if not all(record.settings.validation for record in plain):
        return plain[0].label
    scores: dict[str, list[float]] = defaultdict(list)
    for found in group(plain):
        accuracy = found.accuracy("top1")
        scores[found.label] += [accuracy.get(seed, 0) for seed in found.runs]
    return max(scores, key=lambda label: fmean(scores[label]))


def compare(
    groups: Sequence[Group], label: str, asked: bool = False, metric: Measure = TOP1, stored: Evaluations | None = None
) -> list[Compared]:
    """A row for each group, whose Δ is of `metric`. The p-values are corrected over all rows.

    `asked` says that the baseline was named.
    """
    candidates = [found for found in groups if found.label == label]
    if not asked:  # a sweep of the regime, say, gives each block's plain row a label of its own
        taken, entry = {found.block for found in candidates}, label.partition(" ")[0]
        swept = (found for found in groups if found.settings.method == BASE and found.label.startswith(f"{entry} "))
        candidates += [found for found in swept if found.block not in taken]
    values = {id(found): (stored or Evaluations()).values(found, metric) for found in groups}
    rows = []
    for found in groups:
        pairing = pair(found, candidates, label, asked)
        ours, theirs = values[id(found)], values.get(id(pairing.baseline), {})
        gaps = {seed: ours[seed] - theirs[seed] for seed in ours if seed in theirs}
        rows.append(_row(found, narrowed(pairing, gaps, metric.name), gaps, times_of(found, pairing)))
    for row, corrected in zip(rows, holm([row["p_value"] for row in rows]), strict=True):
        row["p_value"] = corrected
        if corrected is not None and corrected < LEVEL:
            row["significant"] = True
            if metric.better:
                row["verdict"] = "better" if ((row["delta"] or 0) > 0) == (metric.better == "higher") else "worse"
    return rows


def _row(found: Group, pairing: Pairing, gaps: Mapping[int, float], times: Times) -> Compared:
    baseline, schedule = pairing.baseline, found.settings.coefficient
    differing = {} if baseline is found else differences(found, baseline)
    shown = {name: value for name, value in found.telling.items() if name != "coefficient" or len(schedule) > 1}
    states = Counter(run.state for run in found.runs.values())
    top1, top5 = found.accuracy("top1"), found.accuracy("top5")
    difference = paired([gaps[seed] for seed in pairing.seeds])
    reasons = (run.error or (run.eager and f"no CUDA graph: {run.eager}") for run in found.runs.values())
    return {
        "dataset": found.dataset,
        "model": found.settings.model,
        "pretrained": found.settings.pretrained,
        "image_size": found.settings.image_size,
        "train_fraction": found.settings.train_fraction,
        "label_noise": found.settings.label_noise,
        "method": found.label,
        "variant": found.variant or None,
        "coefficient": _coefficient(found),
        "coefficient_schedule": short(schedule) if len(schedule) > 1 else None,
        "strength": found.settings.strength or None,
        "baseline": baseline.name if baseline else None,
        "differs": spelled(differing) or None,
        "settings": spelled(shown | differing) or None,
        "epochs": found.settings.epochs,
        "window": found.window,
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
        "pairs": len(pairing.seeds),
        "delta": difference.mean,
        "delta_low": difference.low,
        "delta_high": difference.high,
        "p_value": difference.p_value,
        **times,
        **cast(Geometry, {name: mean(recorded(found, name).values()) for name in GEOMETRY}),
        "pairing": pairing.remark,
        "leaked": max((run.leaked for run in found.runs.values() if run.leaked is not None), default=None),
        "note": next(filter(None, reasons), None),
        "significant": False,
        "verdict": None,
    }


def _coefficient(found: Group) -> float | None:
    """Under auto, each seed has its own."""
    if found.settings.strength:
        known = [run.auto_coefficient for run in found.runs.values() if run.auto_coefficient]
        return median(known) if known else None
    return max(found.settings.coefficient.values()) if found.settings.engine else None
