import logging
from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import launch, options, progress
from kernbench.errors import InputError, RunError
from kernbench.report.formats import Format, show
from kernbench.report.results import stored_environment
from kernbench.report.runs import runs_table
from kernbench.report.table import Column, Table
from kernbench.runs import store
from kernbench.runs.names import suite_folder

log = logging.getLogger(__name__)
_COLUMNS = [
    Column("method", "method"),
    Column("setting", "scaled"),
    Column("scale", "scale", ".3g", bold="best"),
    Column("runs", "runs", "d"),
    Column("diverged", "diverged", "d", optional=True),
    Column("validation_top1", "validation top-1", ".2f"),
    Column("best", "chosen"),
]


def tune(
    name: launch.SuiteName,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the trials and tuned.yaml.", show_default="runs/NAME-tune")
    ] = None,
    trials: Annotated[int, typer.Option(min=2, max=100, help="How many scales each method gets.")] = 5,
    span: Annotated[str, typer.Option("--range", help="The smallest and the largest scale.")] = "0.01,100",
    validation: Annotated[float, typer.Option(help="The share of the training set to score on.")] = 0.1,
    assignments: launch.Assignments = None,
    epochs: launch.Epochs = None,
    methods: options.Methods = None,
    data_dir: launch.DataDir = options.DATA_DIR,
    device: options.Device = "auto",
    devices: launch.Devices = None,
    launcher: launch.LauncherOption = launch.Launcher.local,
    partition: launch.Partition = None,
    time_limit: launch.TimeLimit = launch.MINUTES,
    parallelism: launch.Parallelism = launch.PARALLELISM,
    cpus: launch.Cpus = launch.CPUS,
    memory_gb: launch.Memory = None,
    wait: launch.Wait = True,
    plugins: options.Plugins = None,
    form: options.FormatOption = Format.table,
) -> None:
    """Give every method the same search over its coefficient, and write a tuned suite."""
    from kernbench.launch import grid, place, slurm, tuning

    ends = options.numbers(span, "--range", float)
    if len(ends) != 2 or not 1e-12 <= ends[0] < ends[1] <= 1e12:
        raise InputError(f"--range {span}: give two rising positive scales, such as 0.01,100.")
    if not 0 < validation <= 0.5:
        raise InputError(f"--validation {validation}: give a share above 0 and up to 0.5.")
    suite, scales = (launch.load_suite(name, assignments, epochs, methods), tuning.scales(ends[0], ends[1], trials))
    resources = slurm.Resources(partition, time_limit, parallelism, cpus, memory_gb)
    where = launch.choose_place(device, devices, launcher, resources)
    out = out or Path("runs", f"{suite_folder(suite.name)}-tune")
    jobs = grid.plan(
        tuning.trials(suite, scales, validation), out, data_dir, options.load_plugins(plugins), where.precisions, True
    )
    if not where.run(jobs, wait, progress.epochs_bar):
        log.info("run this command again when the jobs have ended, to write the tuned suite")
        return show(runs_table(store.records_of(jobs)), form)
    stored = list(store.records_of(jobs).values())
    place.require_done(stored)

    rows = tuning.score(suite, scales, stored)
    best = {row["method"]: row["scale"] for row in rows if row["best"]}
    table = Table(
        f"{trials} trials a method, on {validation:.0%} of the training set", _COLUMNS, rows, stored_environment(stored)
    )
    for row in rows:
        if row["on_edge"]:
            log.warning(
                "warning: %s is best at %g, on the edge of the range. Widen --range.", row["method"], row["scale"]
            )
    lost = [variant.label for variant in suite.variants if variant.label not in best]
    if not lost:
        table.extra["suite"] = path = str(tuning.write_suite(suite, best, out))
        table.notes.append(f"Train the chosen scales with: kernbench train {path}")
    show(table, form)
    if lost:
        raise RunError(f"{', '.join(lost)} diverged at every scale, so no suite was written. Lower --range.")
