"""What is tuned: a suite's rows, brought to one recipe."""

import dataclasses
import logging
from collections.abc import Sequence

from kernbench.analysis.comparability import RECIPE
from kernbench.errors import InputError
from kernbench.launch.tuning.search import rounded
from kernbench.launch.variants import method_of
from kernbench.regularizers.methods.registry import find
from kernbench.regularizers.names import BASE
from kernbench.runs.schedule import Shares, rescaled
from kernbench.runs.settings import RATE_SHAPE, SCHEDULES, WRITTEN, short
from kernbench.suite.expansion import Suite, Variant

SHARED = ("lr", "weight_decay")  # in the order in which they are tuned
OWN = ("coefficient", "strength")  # a penalty is searched by the second if its coefficient is auto
log = logging.getLogger(__name__)


def with_schedule(variant: Variant, name: str, shares: Shares) -> Variant:
    settings = variant.settings | {name: rescaled(shares, 1, variant.settings["epochs"])}
    return dataclasses.replace(variant, settings=settings, shares=variant.shares | {name: shares})


def peak(variant: Variant, name: str) -> float:
    if name in variant.options:
        return variant.options[name]
    return max(variant.shares[name].values()) if name in SCHEDULES else variant.settings[name]


def with_option(suite: Suite, variant: Variant, name: str) -> Variant:
    """With the option that is searched written out, at the value that the search is centred on."""
    middle = method_of(suite, variant).resolve(variant.options)[name]
    if isinstance(middle, bool) or not isinstance(middle, int | float) or middle <= 0:
        raise InputError(
            f"{suite.where('methods', variant.entry)}: tune searches multiples of its {name}, "
            f"which is {middle!r}. Give it a number above 0."
        )
    return dataclasses.replace(variant, options=variant.options | {name: middle})


def scaled(variant: Variant, name: str, scale: float) -> Variant:
    """A schedule keeps its shape, and an option stays among the values that it allows."""
    if name in variant.options:
        nearest = find(variant.method).options[name].nearest(rounded(peak(variant, name) * scale))
        return dataclasses.replace(variant, options=variant.options | {name: nearest})
    if name not in SCHEDULES:
        return dataclasses.replace(variant, settings=variant.settings | {name: rounded(peak(variant, name) * scale, 6)})
    return with_schedule(variant, name, {at: rounded(level * scale, 6) for at, level in variant.shares[name].items()})


def with_recipe(variant: Variant, plain: Variant) -> Variant:
    for name in SHARED:
        variant = with_schedule(variant, name, plain.shares[name])
    return dataclasses.replace(variant, settings=variant.settings | {name: plain.settings[name] for name in RATE_SHAPE})


def plain_variant(suite: Suite) -> Variant:
    """The row that the recipe is tuned on. A suite without a plain row lends its first row's recipe."""
    rows = sorted(suite.variants, key=lambda variant: (variant.method != BASE, variant.label != BASE))
    if rows[0].method == BASE:
        return rows[0]
    return dataclasses.replace(rows[0], label=BASE, method=BASE, options={}, written=set())


def check_tunable(suite: Suite, plain: Variant) -> None:
    fixed = [name for name, key in WRITTEN.items() if name in RECIPE or key.divides]
    for variant in suite.variants:
        where = suite.where("methods", variant.entry)
        for name in (*SHARED, *OWN, method_of(suite, variant).tuned):
            if f" {name}=" in variant.label.removeprefix(variant.entry):
                raise InputError(f"{where}: it sweeps {name}, which tune searches itself. Remove that sweep.")
        if variant.settings["strength"] and "strength" in method_of(suite, variant).options:
            raise InputError(f"{where}: its own option hides the strength that tune searches. Give it a coefficient.")
        for name in fixed:
            if name not in (*SHARED, "validation") and variant.settings[name] != plain.settings[name]:
                raise InputError(
                    f"{where}: its {name} is {short(variant.settings[name])}, and {plain.label}'s is "
                    f"{short(plain.settings[name])}, but tune finds one recipe for all. Use --set {name}=VALUE, "
                    "or tune them apart with --methods."
                )


def distinct_rows(suite: Suite, plain: Variant) -> Sequence[Variant]:
    """Rows that differ only in what is tuned become one, and the plain row comes first."""
    kept: dict[str, Variant] = {}
    for variant in sorted(suite.variants, key=lambda each: each is not plain):
        own = [name for name in SHARED if variant.shares[name] != plain.shares[name]]
        if "lr" not in own and any(variant.settings[name] != plain.settings[name] for name in RATE_SHAPE):
            own.insert(0, "lr")
        settings = [value for name, value in variant.settings.items() if name not in (*SHARED, *RATE_SHAPE, *OWN)]
        settings += map(variant.layers_on, suite.models)
        method = method_of(suite, variant)
        options = {name: value for name, value in method.resolve(variant.options).items() if name != method.tuned}
        twin = kept.setdefault(repr([variant.method, options, settings]), variant)
        if twin is not variant:
            log.info("%s is left out: once tuned, it would be the same as %s", variant.label, twin.label)
        elif own:
            log.info("%s takes the shared %s in place of its own", variant.label, " and ".join(own))
    return list(kept.values())
