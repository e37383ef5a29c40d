"""The experiment that `kernbench disperse` runs: each method on each number of points, measured."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from kernbench.errors import InputError
from kernbench.geometry import dispersal
from kernbench.geometry.description import Described, describe
from kernbench.geometry.space import Space
from kernbench.hardware.runtime import require_float64
from kernbench.regularizers.methods.registry import find
from kernbench.runs.names import slug

_LOG_SECONDS = 5
Advance = Callable[[float, str], None]  # told the share of the whole that was just done, and of what
log = logging.getLogger(__name__)


class Arrangement(NamedTuple):
    """`title` tells it from the others of as many points."""

    title: str
    points: np.ndarray
    row: Described


def by_methods(
    space: Space,
    names: Sequence[str],
    targets: Sequence[float],
    seed: int,
    device: torch.device,
    save: Path | None,
    advance: Advance,
) -> list[Arrangement]:
    """A method that has a target angle runs once for each of `targets`, if there are any."""
    require_float64(device, "disperse")
    aimed = [name for name in names if targets and "target_angle" in find(name).options]
    if targets and not aimed:
        raise InputError("--target-angle needs a method that has one. Add eadk to --methods.")
    plan = []  # made whole first, so that a bad option is refused before any work
    for count in space.counts:
        for name in names:
            for target in targets if name in aimed else [None]:
                plan.append((count, name, dispersal.options_for(name, space.antipodal, target)))
    found, work = [], sum(count for count, _, _ in plan)
    for count, name, options in plan:
        report = _reporter(f"spreading {count} points: {name}", count / work, advance)
        points, target = dispersal.disperse(name, count, space.dim, options, seed, device, report)
        title = f"{name} {target:g}°" if name in aimed else name
        found.append(Arrangement(title, points, describe(points, space.antipodal, name, target)))
        _save(found[-1], save, alone=len(plan) == 1)
    return found


def best(
    space: Space, effort: float, seed: int, device: torch.device, save: Path | None, advance: Advance
) -> list[Arrangement]:
    from kernbench.geometry.packing.search import search

    require_float64(device, "disperse")
    found = []
    for count in space.counts:
        report = _reporter(f"spreading {count} points: best", count / sum(space.counts), advance)
        points = search(count, space.dim, space.antipodal, seed, device, effort, report)
        found.append(Arrangement("best", points, describe(points, space.antipodal, "best", None)))
        _save(found[-1], save, alone=len(space.counts) == 1)
    return found


def _reporter(doing: str, weight: float, advance: Advance) -> dispersal.Advance:
    """Passes one arrangement's progress on. Where there is no bar, a line every few seconds stands in for it."""
    log.info("%s", doing, extra={"progress": True})
    advance(0, doing)
    done, logged_at = 0.0, time.monotonic()

    def report(share: float) -> None:
        nonlocal done, logged_at
        done += share
        advance(share * weight, doing)
        if time.monotonic() - logged_at > _LOG_SECONDS:
            log.info("%s, %.0f%%", doing, 100 * done, extra={"progress": True})
            logged_at = time.monotonic()

    return report


def _save(arrangement: Arrangement, path: Path | None, alone: bool) -> None:
    """Unless it is alone, its name is added to the file's."""
    if path is None:
        return
    if not alone:
        path = path.with_stem(f"{path.stem}-{len(arrangement.points)}-{slug(arrangement.title)}")
    with path.open("wb") as file:
        np.save(file, arrangement.points)
    arrangement.row["file"] = str(path)
