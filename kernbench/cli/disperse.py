import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from kernbench.cli import options
from kernbench.errors import InputError
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table
from kernbench.runs.names import slug

MOST_POINTS, MOST_DIM, MOST_SEARCHED = 2000, 1024, 1500  # the last is points × dim, for --best
log = logging.getLogger(__name__)
_COLUMNS = [
    Column("points", "points", "d"),
    Column("method", "method"),
    Column("target_angle", "target", ".2f", optional=True),
    Column("mean_norm", "norm", ".2f"),
    Column("mean_angle", "mean", ".3f"),
    Column("min_angle", "min", ".3f"),
    Column("max_angle", "max", ".3f"),
    Column("spread", "spread", ".2f"),
    Column("ideal", "ideal", ".3f", optional=True),
    Column("error", "off by", ".2f", optional=True),
    Column("energy", "energy", ".5g"),
    Column("fejes_toth", "Fejes Tóth", ".2f", optional=True),
    Column("welch", "Welch", ".2f", optional=True),
    Column("theorem3", "Thm 3", ".2f", optional=True),
    Column(
        "theorem4_low", "Thm 4", lambda row: f"{row['theorem4_low']:.1f} to {row['theorem4_high']:.1f}", optional=True
    ),
    Column("file", "saved as", optional=True),
]


def disperse(
    points: Annotated[str, typer.Option(help="How many points to spread.")] = "6,12,20,60",
    dim: Annotated[int, typer.Option(help="The dimension of the space; 3 is the ordinary sphere.")] = 3,
    antipodal: Annotated[bool, typer.Option("--antipodal", help="Spread lines through the origin.")] = False,
    target_angle: Annotated[
        str | None, typer.Option(help="Degrees for eadk to aim at, such as 43,63.", show_default="the upper bound")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="Search for the largest smallest angle.")] = False,
    effort: Annotated[float, typer.Option(min=0.01, max=1000, help="With --best: search this many times as long.")] = 1,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    save: Annotated[
        Path | None, typer.Option(help="Keep the points in a .npy file; several rows get one each.")
    ] = None,
    plot: options.Plot = None,
    methods: options.Methods = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    form: options.FormatOption = Format.table,
) -> None:
    """Spread points on a sphere with each method, and measure their adjacent angles."""
    counts, targets = (options.numbers(points, "--points", int), options.numbers(target_angle, "--target-angle", float))
    _refuse_impossible(counts, dim, targets, antipodal, best)
    if best and (methods or targets):
        raise InputError("--best chooses its own method and target. Drop --methods and --target-angle.")
    options.check_output(plot, "--plot")
    options.check_output(save, "--save", [".npy"])

    import numpy as np

    from kernbench.geometry import dispersal
    from kernbench.hardware import runtime
    from kernbench.regularizers.methods.registry import find

    chosen = runtime.choose_device(device)
    names = (
        ["best"]
        if best
        else options.method_names(methods, plugins, ["eadk"] if targets else ["so", "srip", "mst", "eadk"])
    )
    aimed = [] if best else [name for name in names if "target_angle" in find(name).options]
    if targets and not aimed:
        raise InputError("--target-angle needs a method that has one. Add eadk to --methods.")
    plan = [
        (count, name, {} if best else dispersal.options_for(name, count, dim, antipodal, target))
        for count in counts
        for name in names
        for target in (targets if targets and name in aimed else [None])
    ]
    rows: list[dict[str, Any]] = []
    arrangements = []
    for count, name, settings in plan:
        log.info("spreading %d points: %s", count, name)
        if best:
            from kernbench.geometry.packing.search import search

            found = search(count, dim, antipodal, seed, chosen, effort)
        else:
            found = dispersal.disperse(name, count, dim, settings, seed, chosen)
        row = {
            "points": count,
            "dim": dim,
            "antipodal": antipodal,
            "method": name,
            "target_angle": settings.get("target_angle"),
        }
        rows.append(row | dispersal.describe(found, antipodal))
        title = name + (f" {row['target_angle']:g}°" if targets and name in aimed else "")
        arrangements.append(
            (f"{count} {'lines' if antipodal else 'points'}, {title}: {rows[-1]['min_angle']:.2f}°", found)
        )
        if save:
            path = save if len(plan) == 1 else save.with_stem(f"{save.stem}-{count}-{slug(title)}")
            with path.open("wb") as file:
                np.save(file, found)
            rows[-1]["file"] = str(path)
    if plot:
        from kernbench.report.geometry_plot import plot_points

        across = min(len(plan), 4) if len(plan) == len(counts) else min(len(plan) // len(counts), 6)
        plot_points(plot, arrangements, across, antipodal, None if best else dispersal.angle_update)
    notes = [
        "mean, min and max are adjacent angles. ideal is the proven best min, and `off by` its distance from mean."
    ]
    title = f"{'Lines' if antipodal else 'Points on the sphere'} in {dim} dimensions; angles in degrees"
    show(Table(title, _COLUMNS, rows, runtime.environment(chosen, "fp64"), notes), form)


def _refuse_impossible(counts: list[int], dim: int, targets: list[float], antipodal: bool, best: bool) -> None:
    if not 2 <= dim <= MOST_DIM:
        raise InputError(f"--dim {dim}: points can be spread in 2 to {MOST_DIM} dimensions.")
    most = min(MOST_POINTS, MOST_SEARCHED // dim) if best else MOST_POINTS
    for count in counts:
        if not 2 <= count <= most:
            reason = f"--best takes up to {MOST_SEARCHED} coordinates" if best else f"the limit is {most} points"
            raise InputError(f"--points {count}: an angle needs at least 2 points, and {reason}.")
    widest = 90 if antipodal else 180
    for target in targets:
        if not 0 < target <= widest:
            raise InputError(
                f"--target-angle {target:g}: give an angle above 0° and up to {widest}°, as far as two can be apart."
            )
