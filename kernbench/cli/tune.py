import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import launch, options, progress
from kernbench.errors import InputError, RunError
from kernbench.report.formats import Format, show
from kernbench.report.trials import trials_table
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.names import suite_folder

log = logging.getLogger(__name__)


def tune(
    name: launch.SuiteName,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the trials and tuned.yaml.", show_default="runs/NAME-tune")
    ] = None,
    trials: Annotated[int, typer.Option(min=2, max=100, help="How many values each search tries.")] = 7,
    span: Annotated[
        str, typer.Option("--range", help="The first coefficients, around each penalty's own scale.")
    ] = "0.01,100",
    validation: Annotated[float, typer.Option(help="The share of the training set to score on.")] = 0.1,
    keep_recipe: Annotated[bool, typer.Option("--keep-recipe", help="Tune only the coefficients.")] = False,
    plot: options.Plot = None,
    assignments: launch.Assignments = None,
    epochs: launch.Epochs = None,
    methods: options.Methods = None,
    dry_run: launch.DryRun = False,
    estimate: launch.Estimate = False,
    compiled: launch.Compile = None,
    data_dir: launch.DataDir = options.DATA_DIR,
    device: options.Device = "auto",
    devices: launch.Devices = None,
    devices_per_run: launch.DevicesPerRun = 1,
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
    """Tune the shared recipe, then give every method the same search for its coefficient, and write a suite."""
    ends = options.numbers(span, "--range", float)
    if len(ends) != 2 or not 1e-12 <= ends[0] < ends[1] <= 1e12:
        raise InputError(f"--range {span}: give two rising positive scales, such as 0.01,100.")
    if not 0 < validation <= 0.5:
        raise InputError(f"--validation {validation}: give a share above 0 and up to 0.5.")
    options.check_output(plot, "--plot")
    suite = launch.load_suite(name, assignments, epochs, methods, plugins)

    from kernbench.launch import compiling, grid, place, slurm
    from kernbench.launch.tuning import rounds, tuned

    resources = slurm.Resources(partition, time_limit, parallelism, cpus, memory_gb)
    where = launch.choose_place(device, devices, devices_per_run, launcher, resources, estimate, compiled)
    folder, files = out or Path("runs", f"{suite_folder(suite.name)}-tune"), options.load_plugins(plugins)
    download = estimate or not dry_run
    tuning = rounds.Tuning(
        suite,
        trials,
        validation,
        lambda part: grid.plan(part, folder, data_dir, files, where.precisions, download, devices_per_run),
    )
    jobs: dict[Path, Job] = {}
    for some in tuning.rounds((ends[0], ends[1]), keep_recipe):
        some = compiling.decide(some, where, compiled) if download else some
        jobs |= {job.folder: job for job in some}
        if not (dry_run or estimate):
            if not where.run(some, wait, progress.epochs_bar):
                log.info("run this command again when the jobs have ended, for the next round of trials")
                return show(launch.listing(list(jobs.values()), where, False), form)
            place.require_done(list(store.records_of(some).values()))
    if dry_run or estimate:
        table = launch.listing(list(jobs.values()), where, estimate)
        table.notes.append("The number of runs is final. Later trials' values will follow earlier ones' results.")
        return show(table, form)

    table = trials_table(tuning.rows(), trials, validation, list(store.records_of(jobs.values()).values()))
    if not tuning.lost:
        table.extra["suite"] = path = str(tuned.write_suite(suite, tuning.tuned, folder))
        table.notes.append(f"Train the chosen values with: {_command(path, files, data_dir)}")
    if plot and table.rows:
        from kernbench.report.trials_plot import plot_trials

        plot_trials(plot, tuning.rows())
    show(table, form)
    if tuning.lost:
        raise RunError(f"{', '.join(tuning.lost)} diverged at every scale, so no suite was written. Lower --range.")


def _command(suite: str, plugins: list[Path], data_dir: Path) -> str:
    words = ["kernbench", "train", suite]
    for plugin in plugins:
        words += ["--plugin", str(plugin)]
    if data_dir != options.DATA_DIR:
        words += ["--data-dir", str(data_dir)]
    return shlex.join(words)
