"""What makes two groups of runs comparable. This file alone says so.

- Groups that differ in a setting that `divides` (data and what is done to it, model, pretrained weights, epochs)
  are never compared.
- The *recipe* is every other setting of the run, but for weight decay. Across recipes, a difference in accuracy
  cannot be credited to the method, so it is given only if the baseline was asked for by name.
- The method's own settings, and weight decay, which the thesis gives each method, may differ. They are shown.
- Values are paired by seed.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kernbench.analysis.groups import Group, flattened, spelled
from kernbench.regularizers.names import STRENGTH, USUAL_OPTIONS
from kernbench.runs.names import usual_layers
from kernbench.runs.settings import KEYS

RECIPE = [name for name, key in KEYS.items() if key.owner == "run" and not (key.free or key.divides)]
_SHOWN_APART = ("method", "plugin", "coefficient")


class Pairing(NamedTuple):
    """`seeds` are those that a difference may be taken over. `remark` says why that is not all of both."""

    baseline: Group | None
    seeds: Sequence[int] = ()
    remark: str | None = None


def pair(found: Group, candidates: Sequence[Group], label: str, asked: bool) -> Pairing:
    """With the candidate whose settings are nearest the group's own. `asked` allows another recipe."""
    rivals = [other for other in candidates if other.block == found.block]
    if any(other is found for other in rivals):
        return Pairing(found)
    if not rivals:
        return Pairing(None, remark=f"no Δ, as no {label} run has the same data, model, epochs and split.")
    rivals.sort(key=lambda other: _distance(found, other))
    baseline = rivals[0]
    if len(rivals) > 1 and _distance(found, baseline) == _distance(found, rivals[1]):
        return Pairing(
            None, remark=f"no Δ, as several variants of {label} are equally near. Compare with one at a time."
        )
    if (recipe := recipe_differences(found, baseline)) and not asked:
        theirs = spelled({name: getattr(baseline.settings, name) for name in recipe})
        remark = f"no Δ, as {label} had another recipe ({theirs}). `compare --baseline` gives it all the same."
        return Pairing(baseline, remark=remark)
    ours, others = sorted(found.finished), sorted(baseline.finished)
    seeds = [seed for seed in ours if seed in others]
    if not ours or ours == others:
        return Pairing(baseline, seeds)
    finished = f"it finished seeds {_listed(ours)}, and {label} {_listed(others)}"
    if not seeds:
        return Pairing(baseline, remark=f"no Δ, as {finished}.")
    return Pairing(
        baseline, seeds, f"{finished}. Δ pairs {_listed(seeds)} only, so it is not the gap between the means."
    )


def narrowed(pairing: Pairing, having: Collection[int], what: str) -> Pairing:
    """To the seeds for which both sides have a value of `what`."""
    seeds = [seed for seed in pairing.seeds if seed in having]
    if len(seeds) == len(pairing.seeds):
        return pairing
    if not seeds:
        return Pairing(pairing.baseline, remark=f"no Δ, as no seed has its {what} on both sides.")
    remark = f"Δ pairs only the seeds that have their {what} on both sides: {_listed(seeds)}."
    return Pairing(pairing.baseline, seeds, remark)


def recipe_differences(found: Group, other: Group) -> list[str]:
    return [name for name in RECIPE if getattr(found.settings, name) != getattr(other.settings, name)]


def differences(found: Group, baseline: Group | None) -> dict[str, Any]:
    """The group's settings that are not the baseline's. Where it has none such, those that are not the usual."""
    usual = {name: key.unwritten for name, key in KEYS.items() if key.owner in ("layers", "penalty")} | USUAL_OPTIONS
    usual |= {"layers": usual_layers(found.settings.model), "strength": STRENGTH}
    ours = {name: value for name, value in flattened(found.settings).items() if name not in _SHOWN_APART}
    if baseline is None:
        theirs = {name: value for name, value in ours.items() if name in KEYS and KEYS[name].owner == "run"}
    else:
        theirs = flattened(baseline.settings)
    expected = usual | theirs
    return {name: value for name, value in ours.items() if name not in expected or value != expected[name]}


def _distance(found: Group, other: Group) -> tuple[int, bool, int]:
    unlike = sum(getattr(found.settings, name) != getattr(other.settings, name) for name in KEYS)
    return len(recipe_differences(found, other)), not other.finished, unlike


def _listed(seeds: Sequence[int]) -> str:
    return ", ".join(map(str, seeds)) or "none"
