from pathlib import Path
from typing import Annotated

import typer

from kernbench.analysis import comparison, groups, metrics
from kernbench.cli import options
from kernbench.errors import InputError, blaming, unknown
from kernbench.report import paper
from kernbench.report.formats import Format, show
from kernbench.report.results import plain_table
from kernbench.report.study import Study
from kernbench.runs import store
from kernbench.runs.record import Record

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that `train` wrote.")]
PANELS = ("differences", "accuracy", "loss", "penalty", "time")


def compare(
    folders: Folders,
    baseline: Annotated[
        str | None, typer.Option(help="The label to compare against, even across recipes.", show_default="base")
    ] = None,
    methods: options.Methods = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="What to test: top1, top5, or a measure of `evaluate`, such as ece.")
    ] = "top1",
    columns: Annotated[
        str | None, typer.Option(metavar="KEYS", help="Only these columns, by JSON key, such as method,top1,ece.")
    ] = None,
    pivot: Annotated[bool, typer.Option("--pivot", help="Methods down, and datasets and models across.")] = False,
    published: Annotated[
        bool, typer.Option("--published", help="Add the thesis's figures where settings match.")
    ] = False,
    geometry: Annotated[bool, typer.Option("--geometry", help="Add how redundant the trained filters are.")] = False,
    plot: options.Plot = None,
    panels: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help=f"What --plot draws, of {', '.join(PANELS)}.", show_default="all"),
    ] = None,
    form: options.FormatOption = Format.table,
    device: options.UnusedDevice = "auto",
    plugins: options.UnusedPlugins = None,
) -> None:
    """Tabulate stored runs: accuracy, its significance, and relative epoch time."""
    options.check_output(plot, "--plot")
    drawn = _panels(panels, plot)
    records = store.scan(folders)
    label = comparison.baseline_label(list(records.values()), baseline)
    records = chosen(records, methods, also=label)
    names = options.items(columns, "--columns")
    stored = metrics.Evaluations()
    if paper.need_evaluations([metric, *names]):
        stored = metrics.Evaluations.read(records, folders)
    with blaming("--metric"):
        tested = stored.metric(metric)
    if names or pivot:
        added = [*(metrics.GEOMETRY if geometry else ()), *(["published_top1"] if published else ())]
        if added:
            names = (names or [tested.name]) + added
    with blaming("--columns"):
        keys = paper.keys_named(names, stored)
    beside = [found for key in keys if (found := paper.measure_in(key))]
    published = published or any(key.startswith("published_") for key in keys)
    study = Study(groups.group(records.values()), label, baseline is not None, tested, beside, stored, published)
    if plot:
        from kernbench.report.study_plot import plot_study

        plot_study(plot, study, drawn)
    if pivot:
        show(paper.pivot_table(study, keys), form)
    elif keys:
        show(paper.chosen_table(study, keys), form)
    else:
        show(plain_table(study, geometry), form)


def _panels(text: str | None, plot: Path | None) -> list[str]:
    names = [name.lower() for name in options.items(text, "--panels")]
    for name in names:
        if name not in PANELS:
            raise InputError(f"--panels: {unknown('panel', name, PANELS)}")
    if names and not plot:
        raise InputError("--panels chooses what --plot draws. Add --plot FILE.")
    return list(dict.fromkeys(names or PANELS))


def chosen(records: dict[Path, Record], methods: str | None, also: str = "") -> dict[Path, Record]:
    """The runs whose label or method is among `--methods`, and those labelled `also`."""
    wanted = {name.lower() for name in options.items(methods, "--methods")}
    names = {folder: {run.label.lower(), run.settings.method} for folder, run in records.items()}
    known = set().union(*names.values())
    if strangers := wanted - known:
        raise InputError(f"--methods: {unknown('label', min(strangers), sorted(known))}")
    return {f: run for f, run in records.items() if not wanted or names[f] & wanted or run.label == also}
