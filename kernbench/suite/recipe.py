"""What a suite leaves out: each setting's own fallback, or the thesis's recipe."""

import functools
from fractions import Fraction
from typing import Any

from kernbench.runs.schedule import Schedule, Shares, rescaled
from kernbench.runs.settings import SCHEDULES, WRITTEN
from kernbench.suite import files

_SAME_SCHEDULE = {"ph0": "mst"}  # the thesis gives the two one row


@functools.cache
def thesis() -> files.Merged:
    """The bundled suite that holds the recipe and Table 5.4."""
    return files.read(files.BUNDLED / "cifar100.yaml")


def published_coefficient(method: str) -> Schedule | None:
    return thesis().methods.get(_SAME_SCHEDULE.get(method, method), {}).get("coefficient")


def defaults(method: str) -> dict[str, Any]:
    """Every setting that a suite may write, with schedules for the thesis's number of epochs."""
    values = {name: thesis().values.get(name, key.unwritten) for name, key in WRITTEN.items()}
    return values | {"coefficient": published_coefficient(method) or values["coefficient"]}


def shares(method: str, given: dict[str, Any]) -> dict[str, Shares]:
    """Each schedule by shares of the run, before any rounding to whole epochs."""
    fallback, found = defaults(method), {}
    for name in sorted(SCHEDULES):
        source = given if name in given else fallback
        steps = {Fraction(at) / (1 if isinstance(at, str) else source["epochs"]): v for at, v in source[name].items()}
        found[name] = {at: level for at, level in sorted(steps.items()) if at < 1}
    return found


def filled(method: str, given: dict[str, Any], epochs: int | None) -> dict[str, Any]:
    """With defaults, and in one spelling. Schedules are fitted to `epochs`, or else to the suite's own length."""
    length, schedules = epochs or given["epochs"], shares(method, given)
    settings: dict[str, Any] = defaults(method) | given | {"epochs": length}
    for name, value in settings.items():
        if name in SCHEDULES:
            settings[name] = rescaled(schedules[name], 1, length)
        elif isinstance(value, list):
            choices = WRITTEN[name].choices
            settings[name] = sorted(value, key=choices.index if choices else None)
    return settings
