"""What a suite leaves out: each setting's own fallback, the thesis's recipe, or one that suits the optimiser."""

import functools
from fractions import Fraction
from typing import Any

from kernbench.errors import InputError
from kernbench.regularizers.names import AUTO, STRENGTH
from kernbench.runs.schedule import Schedule, Shares, rescaled
from kernbench.runs.settings import SCHEDULES, WRITTEN
from kernbench.suite import bundled, files

_SAME_SCHEDULE = {"ph0": "mst"}  # the thesis gives the two one row
# The peak rate and the weight decay, by optimiser. From scratch, SGD follows the thesis.
_FROM_SCRATCH = {"adamw": (1e-3, 0.05), "muon": (3e-3, 0.05)}
_FINE_TUNING = {"sgd": (1e-2, 1e-4), "nesterov": (1e-2, 1e-4), "adamw": (3e-4, 0.05), "muon": (3e-4, 0.05)}
_WARMUP = "1/20"


@functools.cache
def thesis() -> files.Merged:
    """The bundled suite that holds the recipe and Table 5.4."""
    return files.read(bundled.FOLDER / "cifar100.yaml")


def published_coefficient(method: str) -> Schedule | None:
    return thesis().methods.get(_SAME_SCHEDULE.get(method, method), {}).get("coefficient")


def defaults(method: str, optimizer: str = "sgd", pretrained: bool = False) -> dict[str, Any]:
    """Every setting that a suite may write, as it would write it for the thesis's number of epochs."""
    values = {name: thesis().values.get(name, key.unwritten) for name, key in WRITTEN.items()}
    if rates := (_FINE_TUNING if pretrained else _FROM_SCRATCH).get(optimizer):
        values |= {"lr": {"peak": rates[0], "warmup": _WARMUP, "decay": "cosine"}, "weight_decay": {0: rates[1]}}
    if not pretrained:
        values["coefficient"] = published_coefficient(method) or AUTO
    return values


def filled(
    method: str, given: dict[str, Any], epochs: int | None, pretrained: bool
) -> tuple[dict[str, Any], dict[str, Shares]]:
    """The settings, with defaults and in one spelling; and each schedule by shares of the run.

    The settings' schedules are fitted to `epochs`, or else to the suite's own length.
    """
    fallback = defaults(method, given.get("optimizer", "sgd"), pretrained)
    settings: dict[str, Any] = fallback | given | {"epochs": epochs or given["epochs"]}
    if settings["coefficient"] == AUTO or ("strength" in given and "coefficient" not in given):
        settings |= {"coefficient": {0: 1.0}, "strength": given.get("strength", STRENGTH)}
    else:
        settings["strength"] = 0.0
    curve: dict[str, Any] = settings["lr"] if "peak" in settings["lr"] else {"warmup": 0, "decay": "none"}
    settings |= {"lr_warmup": _warmup_share(curve["warmup"], given["epochs"]), "lr_decay": curve["decay"]}
    if "peak" in curve:
        settings["lr"] = {0: curve["peak"]}
    shares = {name: _shares(settings[name], (given if name in given else fallback)["epochs"]) for name in SCHEDULES}
    for name, value in settings.items():
        if name in SCHEDULES:
            settings[name] = rescaled(shares[name], 1, settings["epochs"])
        elif isinstance(value, list):
            choices = WRITTEN[name].choices
            settings[name] = sorted(value, key=choices.index if choices else None)
    return settings, shares


def _shares(schedule: dict[int | str, float], epochs: int) -> Shares:
    steps = {_share(at, epochs): level for at, level in schedule.items()}
    return {at: level for at, level in sorted(steps.items()) if at < 1}


def _share(at: float | str, epochs: int) -> Fraction:
    """Text is a share already, and a number counts epochs."""
    return Fraction(at) if isinstance(at, str) else Fraction(str(at)) / epochs


def _warmup_share(warmup: float | str, epochs: int) -> float:
    if _share(warmup, epochs) >= 1:
        raise InputError(
            f"a warm-up of {warmup:g} epochs leaves nothing of {epochs}. Shorten it, or write a share such as 5%."
        )
    return float(_share(warmup, epochs))
