"""How each measure is taken, and its default protocol.

Raise a procedure's `version` with any change that alters its values. Stored ones are then measured afresh.
"""

import math
from collections.abc import Callable
from statistics import fmean, geometric_mean
from typing import NamedTuple

from kernbench.geometry import spectrum
from kernbench.measures import attack, corruptions, pruning
from kernbench.measures.scoring import BINS, batches, drawn, part, percent, subset
from kernbench.measures.subject import Subject
from kernbench.runs.measures import Protocol

_STATISTICS_BATCH, _STATISTICS_BATCHES = 64, 8

Values = dict[str, float]


class Procedure(NamedTuple):
    """It gives `names`, and the parts of the first. `options` are the keys of a protocol that users may change."""

    names: tuple[str, ...]
    take: Callable[[Subject, Protocol], Values]
    fixed: Protocol
    options: Protocol
    needs_images: bool = True

    def gives(self, name: str) -> bool:
        return name in self.names or name.startswith(f"{self.names[0]}_")


def _calibration(run: Subject, protocol: Protocol) -> Values:
    return {"ece": run.clean.calibration_error, "nll": run.clean.log_loss, "final_top1": run.clean.top1}


def _gap(run: Subject, protocol: Protocol) -> Values:
    trained = run.score(subset(run.data.train, protocol["images"])).top1
    return {"gap": trained - run.clean.top1, "train_top1": trained}


def _corrupted(run: Subject, protocol: Protocol) -> Values:
    test, count = run.data.test, protocol["images"]
    kinds = {kind: run.top1(corruptions.corrupted(test, kind, count, run.device)) for kind in corruptions.KINDS}
    return _with_mean("corrupted_top1", kinds)


def _cifar_c(run: Subject, protocol: Protocol) -> Values:
    assert run.files
    test, count = run.data.test, protocol["images"]
    kinds = {kind: run.top1(run.files.corrupted(test, kind, count, run.device)) for kind in run.files.images}
    return _with_mean("cifar_c_top1", kinds)


def _adversarial(run: Subject, protocol: Protocol) -> Values:
    images = batches(subset(run.data.test, protocol["images"]), run.device)
    return {"adversarial_top1": percent(attack.withstands(run.model, images, protocol["epsilon"], protocol["steps"]))}


def _pruned(run: Subject, protocol: Protocol) -> Values:
    layers = [layer for layer in run.layers if not getattr(layer.module, "transposed", False)]
    if not layers:
        return {"pruned_top1": math.nan}
    scored, train = subset(run.data.test, protocol["images"]), run.data.train
    rows = drawn(len(train.labels), _STATISTICS_BATCH * _STATISTICS_BATCHES)
    size = min(len(rows), _STATISTICS_BATCH)
    seen = part(train, rows[: len(rows) // size * size])  # shuffled, and in batches of equal weight
    example, shares = next(batches(seen, run.device, 2))[0], {}
    for share in protocol["shares"]:
        with pruning.pruned(run.model, layers, share, example):
            if protocol["reestimate"]:
                pruning.reestimate(run.model, batches(seen, run.device, size))
            shares[f"{100 * share:.10g}"] = run.score(scored).top1
    return _with_mean("pruned_top1", shares)


def _operator_norm(run: Subject, protocol: Protocol) -> Values:
    norms = [
        spectrum.operator_norm(layer.weight, protocol["size"], layer.layout.groups, layer.layout.dilation)
        for layer in run.layers
    ]
    if not norms:
        return {"operator_norm": math.nan}
    return {"operator_norm": geometric_mean(norms) if all(norms) else 0.0}


def _with_mean(name: str, parts: Values) -> Values:
    return {name: fmean(parts.values())} | {f"{name}_{each}": value for each, value in parts.items()}


CIFAR_C = Procedure(("cifar_c_top1",), _cifar_c, {"version": 1}, {"images": 500, "source": None})
PROCEDURES = (
    Procedure(("ece", "nll", "final_top1"), _calibration, {"version": 1, "bins": BINS}, {}),
    Procedure(("gap", "train_top1"), _gap, {"version": 1}, {"images": 5000}),
    Procedure(("corrupted_top1",), _corrupted, {"version": 1}, {"images": 500}),
    Procedure(("adversarial_top1",), _adversarial, {"version": 1}, {"images": 1000, "epsilon": 2 / 255, "steps": 5}),
    Procedure(
        ("pruned_top1",), _pruned, {"version": 1}, {"images": 1000, "shares": [0.1, 0.25, 0.5], "reestimate": True}
    ),
    Procedure(("operator_norm",), _operator_norm, {"version": 1, "size": spectrum.SIZE}, {}, needs_images=False),
    CIFAR_C,
)
