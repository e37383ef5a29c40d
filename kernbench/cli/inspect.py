from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernbench.cli import options
from kernbench.errors import InputError
from kernbench.report.formats import Format, show

if TYPE_CHECKING:
    from torch import nn

MOST_PLOTTED = 120


def inspect(
    checkpoints: Annotated[
        list[Path],
        typer.Argument(metavar="CHECKPOINT...", help="Runs' or models' folders, .safetensors files or torch files."),
    ],
    layers: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Only these layers or modules, such as 'layer2,*.conv1'.")
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="The input's side, for a convolution's spectrum.", show_default="16"),
    ] = None,
    singular_values: Annotated[
        bool, typer.Option("--singular-values", help="Add each layer's whole spectrum to the JSON.")
    ] = False,
    plot: options.Plot = None,
    device: Annotated[str, typer.Option(hidden=True)] = "cpu",
    form: options.FormatOption = Format.table,
    methods: options.UnusedMethods = None,
    plugins: options.Plugins = None,
) -> None:
    """Measure how redundant each layer of a trained network is, or of several side by side."""
    options.check_output(plot, "--plot")
    patterns = options.items(layers, "--layers")
    if singular_values and form != Format.json:
        raise InputError("--singular-values gives too many numbers for a table. Add --format json.")

    from kernbench.geometry import inspection, spectrum
    from kernbench.geometry.checkpoints.files import locate
    from kernbench.hardware import runtime
    from kernbench.report.layers import layers_table

    runtime.choose_device(device)
    options.load_plugins(plugins)
    paths = list({locate(path).resolve(): path for path in checkpoints}.values())
    size, overlaid = size or spectrum.SIZE, plot is not None and len(paths) > 1
    found = [inspection.inspect(path, _model, patterns, size, singular_values, overlaid) for path in paths]
    table = layers_table(found, size, runtime.environment(runtime.choose_device("cpu"), "fp64"))
    if plot and overlaid:
        from kernbench.report.overlay_plot import plot_overlay

        plot_overlay(plot, found)
        table.notes += [
            f"The plot lacks {each.path}, which has nothing to draw." for each in found if not each.profiles
        ]
    elif plot:
        from kernbench.report.geometry_plot import plot_layers

        measured = list(found[0].layers.items())
        plot_layers(plot, {name: (each.angles, each.spectrum) for name, each in measured[:MOST_PLOTTED]})
        if len(measured) > MOST_PLOTTED:
            table.notes.append(f"The plot shows the first {MOST_PLOTTED} layers.")
    show(table, form)


def _model(name: str) -> "nn.Module":
    from kernbench.models import catalogue
    from kernbench.models.blueprint import Blueprint
    from kernbench.models.specimen import specimen

    found = catalogue.in_library(name)
    side = found[0].usual_size(found[1]) if found else 32
    return specimen(Blueprint(name, size=(side, side))).model
