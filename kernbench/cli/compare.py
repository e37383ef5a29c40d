from pathlib import Path
from typing import Annotated

import typer

from kernbench.analysis import comparison, groups
from kernbench.cli import options
from kernbench.errors import InputError, unknown
from kernbench.report.formats import Format, show
from kernbench.report.results import results_table
from kernbench.runs import store
from kernbench.runs.record import Record

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that `train` wrote.")]


def compare(
    folders: Folders,
    baseline: Annotated[
        str | None, typer.Option(help="The label to compare against, even across recipes.", show_default="base")
    ] = None,
    methods: options.Methods = None,
    published: Annotated[
        bool, typer.Option("--published", help="Add the thesis's figures where settings match.")
    ] = False,
    geometry: Annotated[bool, typer.Option("--geometry", help="Add how redundant the trained filters are.")] = False,
    plot: options.Plot = None,
    form: options.FormatOption = Format.table,
    device: options.UnusedDevice = "auto",
    plugins: options.UnusedPlugins = None,
) -> None:
    """Tabulate stored runs: accuracy, its significance, and relative epoch time."""
    options.check_output(plot, "--plot")
    records = store.scan(folders)
    label = comparison.baseline_label(list(records.values()), baseline)
    found = groups.group(chosen(records, methods, also=label).values())
    table = results_table(found, label, baseline is not None, published, geometry)
    if plot:
        from kernbench.report.study_plot import plot_study

        plot_study(plot, found, table.rows)
    show(table, form)


def chosen(records: dict[Path, Record], methods: str | None, also: str = "") -> dict[Path, Record]:
    """The runs whose label or method is among `--methods`, and those labelled `also`."""
    wanted = {name.lower() for name in options.items(methods, "--methods")}
    names = {folder: {run.label.lower(), run.settings.method} for folder, run in records.items()}
    known = set().union(*names.values())
    if strangers := wanted - known:
        raise InputError(f"--methods: {unknown('label', min(strangers), sorted(known))}")
    return {f: run for f, run in records.items() if not wanted or names[f] & wanted or run.label == also}
