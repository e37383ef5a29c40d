from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from kernbench.analysis import groups
from kernbench.analysis.metrics import Evaluations
from kernbench.cli import launch, options, progress
from kernbench.cli.compare import Folders, chosen
from kernbench.errors import InputError, RunError, unknown
from kernbench.report.evaluations import evaluations_table
from kernbench.report.formats import Format, show
from kernbench.runs import store
from kernbench.runs.measures import MEASURES, Protocol
from kernbench.runs.names import DATASETS

_CIFAR_C = "cifar_c_top1"


def evaluate(
    folders: Folders,
    measures: Annotated[
        str | None, typer.Option(help=f"Some of {', '.join(MEASURES)}, separated by commas.", show_default="all")
    ] = None,
    methods: options.Methods = None,
    images: Annotated[
        str | None,
        typer.Option(help="How many images the costly measures score, or all.", show_default="500 to 5,000"),
    ] = None,
    epsilon: Annotated[
        str | None, typer.Option(help="The attack's radius, for pixels from 0 to 1.", show_default="2/255")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The attack's steps.", show_default="5")] = None,
    shares: Annotated[
        str | None, typer.Option(help="The shares of each layer's filters to prune.", show_default="10%,25%,50%")
    ] = None,
    reestimate: Annotated[
        bool | None, typer.Option(help="Re-estimate batch norm's statistics after pruning.", show_default="yes")
    ] = None,
    cifar_c: Annotated[Path | None, typer.Option(help="A folder with CIFAR-10-C's or CIFAR-100-C's files.")] = None,
    datasets: Annotated[
        list[str] | None, typer.Option("--dataset", help="The runs' .npz or folder, if it is not found. Repeatable.")
    ] = None,
    data_dir: launch.DataDir = options.DATA_DIR,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    form: options.FormatOption = Format.table,
) -> None:
    """Measure finished runs' calibration, robustness, pruning and spectra. Run it again to resume.

    The values are stored beside each run, for `compare --metric`. An option that is left out stays as it was stored.
    """
    wanted = _wanted(measures, cifar_c is not None)
    given = _protocol(images, epsilon, steps, shares, reestimate)
    records = chosen(store.scan(folders), methods)

    from kernbench.data.datasets import locate
    from kernbench.hardware import runtime
    from kernbench.measures.cifar_c import Files
    from kernbench.measures.evaluator import Evaluator
    from kernbench.suite.sources import Source

    where = runtime.choose_device(device)
    options.load_plugins(plugins)
    sources = [Source(text, Path()).resolve("--dataset") for text in datasets or ()]
    for source in set(sources) - set(DATASETS):
        locate(source)
    files = Files(cifar_c.expanduser()) if cifar_c else None
    evaluator = Evaluator(records, wanted, given, where, sources, data_dir, files)
    pending = evaluator.plan()
    with progress.bar(len(pending)) as advance:
        evaluator.measure(pending, advance)
    stored = Evaluations({id(run): evaluator.results(folder) for folder, run in evaluator.records.items()}, folders)
    remarks = {id(records[folder]): remark for folder, remark in evaluator.remarks.items()}
    environment = runtime.environment(where, "fp32")
    show(evaluations_table(groups.group(records.values()), stored, wanted, remarks, environment), form)
    if evaluator.failed:
        raise RunError(f"{len(evaluator.failed)} of {len(pending)} runs could not be measured. The others are stored.")


def _wanted(text: str | None, has_files: bool) -> list[str]:
    names = [name.lower().replace("-", "_") for name in options.items(text, "--measures")]
    if names in ([], ["all"]):
        return list(MEASURES)
    for name in names:
        if name not in MEASURES:
            raise InputError(f"--measures: {unknown('measure', name, MEASURES)}")
    if _CIFAR_C in names and not has_files:
        raise InputError(f"{_CIFAR_C} needs the files of CIFAR-10-C or CIFAR-100-C. Give their folder with --cifar-c.")
    return list(dict.fromkeys([*names, _CIFAR_C] if has_files else names))


def _protocol(
    images: str | None, epsilon: str | None, steps: int | None, shares: str | None, reestimate: bool | None
) -> Protocol:
    """The options that were given."""
    given: Protocol = {"steps": steps, "reestimate": reestimate}
    if images is not None:
        count = images.strip().lower().replace(",", "").replace("_", "")
        if count != "all" and not (count.isdecimal() and int(count)):
            raise InputError(f"--images {images}: give a whole number above 0, or all.")
        given["images"] = count if count == "all" else int(count)
    if epsilon is not None:
        given["epsilon"] = _share(epsilon, "--epsilon", "8/255 or 0.03")
    if shares is not None:
        given["shares"] = sorted(
            {_share(each, "--shares", "25% or 0.25") for each in options.items(shares, "--shares")}
        )
    return {key: value for key, value in given.items() if value is not None}


def _share(text: str, option: str, example: str) -> float:
    top, slash, bottom = text.strip().replace("%", "/100").partition("/")
    try:
        share = float(Fraction(top) / Fraction(bottom if slash else 1))
        if 0 <= share < 1:
            return share
    except (ValueError, ArithmeticError):
        pass
    raise InputError(f"{option} {text}: give at least 0 and less than 1, such as {example}.")
