from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernbench.cli import launch, options
from kernbench.errors import InputError
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table

if TYPE_CHECKING:
    from kernbench.runs.settings import Job


def train(
    name: launch.SuiteName,
    out: Annotated[Path | None, typer.Option(help="The folder for the runs.", show_default="runs/NAME")] = None,
    assignments: launch.Assignments = None,
    epochs: launch.Epochs = None,
    methods: options.Methods = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs, and which are stored.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only time a few steps, and give the hours.")] = False,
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
    from kernbench.analysis import comparison, groups
    from kernbench.launch import grid, slurm
    from kernbench.report.results import results_table
    from kernbench.runs import names

    suite = launch.load_suite(name, assignments, epochs, methods)
    if estimate and launcher == launch.Launcher.slurm:
        raise InputError("--estimate times the machine it runs on. Run it on a compute node, without --launcher.")
    where = launch.Launch.choose(
        device, devices, launcher, slurm.Resources(partition, time_limit, parallelism, cpus, memory_gb)
    )
    out = out or Path("runs", names.slug(suite.name))
    jobs = grid.plan(
        suite, out, data_dir, options.load_plugins(plugins), where.precisions, download=estimate or not dry_run
    )
    if dry_run or estimate:
        show(_listing(jobs, where, estimate), form)
    elif where.run(jobs, wait):
        stored = launch.records(jobs)
        show(results_table(groups.group(stored), comparison.baseline_label(stored, None)), form)
        launch.require_done(stored)
    else:
        show(_listing(jobs, where, False), form)


def _listing(jobs: list["Job"], where: launch.Launch, estimate: bool) -> Table:
    from kernbench.hardware import runtime
    from kernbench.launch.grid import NOT_DOWNLOADED
    from kernbench.report.runs import runs_table
    from kernbench.timing.estimate import hours

    table = runs_table({job.folder: record for job, record in zip(jobs, launch.records(jobs), strict=True)})
    if any(job.settings.data.startswith(NOT_DOWNLOADED) for job in jobs):
        table.notes.append("A dataset is not downloaded yet, so its stored runs cannot be recognised.")
    if not where.slurm:
        device = runtime.choose_device(where.devices[0])
        table.environment = runtime.environment(device, jobs[0].settings.precision)
    if estimate:
        for row, left in zip(table.rows, hours(jobs, device), strict=True):
            row["hours"] = left
        table.columns.append(Column("hours", "hours left", ".3g"))
        table.extra["total_hours"] = total = sum(row["hours"] or 0 for row in table.rows)
        table.notes.append(f"About {total:.3g} hours in all, on one {table.environment['processor']}.")
    return table
