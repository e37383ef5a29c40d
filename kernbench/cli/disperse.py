from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import options, progress
from kernbench.errors import InputError
from kernbench.geometry.space import Space
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table

_COLUMNS = [
    Column("points", "points", "d"),
    Column("method", "method"),
    Column("target_angle", "target", ".2f", optional=True),
    Column("mean_norm", "norm", ".3f"),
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
        str | None, typer.Option(help="Degrees for eadk to aim at, such as 43,63.", show_default="what it can reach")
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
    space = Space(options.numbers(points, "--points", int), dim, antipodal)
    targets = options.numbers(target_angle, "--target-angle", float)
    space.refuse_impossible(targets, best)
    if best and (methods or targets):
        raise InputError("--best chooses its own method and target. Drop --methods and --target-angle.")
    options.check_output(plot, "--plot")
    options.check_output(save, "--save", [".npy"])

    from kernbench.geometry import experiment
    from kernbench.hardware import runtime

    chosen = runtime.choose_device(device)
    with progress.bar(1) as advance:
        if best:
            found = experiment.best(space, effort, seed, chosen, save, advance)
        else:
            names = options.method_names(methods, plugins, ["eadk"] if targets else ["so", "srip", "mst", "eadk"])
            found = experiment.by_methods(space, names, targets, seed, chosen, save, advance)
    if plot:
        from kernbench.report.geometry_plot import plot_points

        plot_points(plot, found, space, updates=not best)
    title = f"{'Lines' if antipodal else 'Points on the sphere'} in {dim} dimensions; angles in degrees"
    note = "mean, min and max are adjacent angles. ideal is the proven best min, and `off by` its distance from mean."
    show(Table(title, _COLUMNS, [each.row for each in found], runtime.environment(chosen, "fp64"), [note]), form)
