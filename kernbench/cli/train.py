from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernbench.analysis import comparison, groups
from kernbench.cli import launch, options, progress
from kernbench.errors import InputError
from kernbench.report.formats import Format, show
from kernbench.report.results import results_table
from kernbench.report.runs import runs_table
from kernbench.report.table import Table
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.names import suite_folder

if TYPE_CHECKING:
    from kernbench.launch.place import Place


def train(
    name: launch.SuiteName,
    out: Annotated[Path | None, typer.Option(help="The folder for the runs.", show_default="runs/NAME")] = None,
    assignments: launch.Assignments = None,
    epochs: launch.Epochs = None,
    methods: options.Methods = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs, and which are stored.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only time a few steps, and give the hours.")] = False,
    compiled: launch.Compile = None,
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
    """Train a suite's runs and compare them. Run it again to resume."""
    suite = launch.load_suite(name, assignments, epochs, methods)
    if estimate and launcher == launch.Launcher.slurm:
        raise InputError("--estimate times the machine it runs on. Run it on a compute node, without --launcher.")

    from kernbench.launch import compiling, grid, place, slurm

    resources = slurm.Resources(partition, time_limit, parallelism, cpus, memory_gb)
    where = launch.choose_place(device, devices, launcher, resources)
    out = out or Path("runs", suite_folder(suite.name))
    download = estimate or not dry_run
    jobs = grid.plan(suite, out, data_dir, options.load_plugins(plugins), where.precisions, download)
    if download:
        jobs = compiling.decide(jobs, where, compiled)
    if dry_run or estimate or not where.run(jobs, wait, progress.epochs_bar):
        return show(_listing(jobs, where, estimate), form)
    stored = list(store.records_of(jobs).values())
    show(results_table(groups.group(stored), comparison.baseline_label(stored, None)), form)
    place.require_done(stored)


def _listing(jobs: list[Job], where: "Place", estimate: bool) -> Table:
    from kernbench.hardware import runtime
    from kernbench.launch.grid import NOT_DOWNLOADED
    from kernbench.timing.estimate import hours

    device = None if where.resources else runtime.choose_device(where.devices[0])
    table = runs_table(store.records_of(jobs), hours(jobs, device) if device and estimate else ())
    if any(job.settings.data.startswith(NOT_DOWNLOADED) for job in jobs):
        table.notes.append("A dataset is not downloaded yet, so its stored runs cannot be recognised.")
    if device:
        table.environment = runtime.environment(device, jobs[0].settings.precision)
    if estimate:
        total, processor = table.extra["total_hours"], table.environment["processor"]
        table.notes.append(f"About {total:.3g} hours in all, on one {processor}.")
    return table
