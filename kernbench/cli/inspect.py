from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.errors import InputError
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table

MOST_PLOTTED = 120
_COLUMNS = [
    Column("layer", "layer"),
    Column("filters", "filters", "d"),
    Column("dead", "dead", "d"),
    Column("near_duplicates", "near dup.", "d"),
    Column("min_norm", "min norm", ".2g"),
    Column("mean_norm", "mean norm", ".3g"),
    Column("max_norm", "max norm", ".3g"),
    Column("min_angle", "min angle", ".1f"),
    Column("mean_angle", "mean angle", ".1f"),
    Column("coherence", "coherence", ".3f"),
    Column("effective_rank", "eff. rank", ".1f"),
    Column("condition", "σ max/min", ".3g"),
]


def inspect(
    checkpoint: Annotated[
        Path,
        typer.Argument(metavar="CHECKPOINT", help="A run's or a model's folder, a .safetensors file or a torch file."),
    ],
    plot: options.Plot = None,
    device: Annotated[str, typer.Option(hidden=True)] = "cpu",
    form: options.FormatOption = Format.table,
    methods: options.UnusedMethods = None,
    plugins: options.Plugins = None,
) -> None:
    """Measure how redundant each layer of a trained network is."""
    options.check_output(plot, "--plot")

    from kernbench.geometry.checkpoints.weights import read_layers
    from kernbench.geometry.redundancy import MOST_ROWS, NEAR_DEGREES, measure_layers
    from kernbench.hardware import runtime

    runtime.choose_device(device)
    options.load_plugins(plugins)
    weights, remarks = read_layers(checkpoint, _order_of)
    layers, rows, too_large = measure_layers(weights)
    if not layers:
        raise InputError(f"every layer of {checkpoint} has more than {MOST_ROWS} filters, which is the limit.")
    notes = [f"Angles are from each live filter's line to the nearest. A near duplicate is within {NEAR_DEGREES:g}°."]
    notes += remarks + too_large
    notes += [f"{row['layer']} holds values that are not finite." for row in rows if row["dead"] is None]
    if any(weight.ndim > 2 and weight.shape[1] == 1 for weight in list(weights.values())[1:]):
        notes.append("A checkpoint does not record groups. Alike filters of a depthwise layer are no redundancy.")
    if plot:
        from kernbench.report.geometry_plot import plot_layers

        plot_layers(plot, {name: (found.angles, found.spectrum) for name, found in list(layers.items())[:MOST_PLOTTED]})
        if len(layers) > MOST_PLOTTED:
            notes.append(f"The plot shows the first {MOST_PLOTTED} layers.")
    show(Table(str(checkpoint), _COLUMNS, rows, runtime.environment(runtime.choose_device("cpu"), "fp64"), notes), form)


def _order_of(model: str) -> list[str]:
    from kernbench.models import catalogue
    from kernbench.models.blueprint import Blueprint
    from kernbench.models.specimen import specimen

    found = catalogue.in_library(model)
    side = found[0].usual_size(found[1]) if found else 32
    return list(specimen(Blueprint(model, size=(side, side))).model.state_dict())
