from pathlib import Path
from typing import Annotated

import typer

from kernbench.analysis import comparison, groups
from kernbench.cli import launch, options, progress
from kernbench.report.formats import Format, show
from kernbench.report.results import results_table
from kernbench.runs import store
from kernbench.runs.names import suite_folder


def train(
    name: launch.SuiteName,
    out: Annotated[Path | None, typer.Option(help="The folder for the runs.", show_default="runs/NAME")] = None,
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
    """Train a suite's runs and compare them. Run it again to resume."""
    suite = launch.load_suite(name, assignments, epochs, methods, plugins)

    from kernbench.launch import compiling, grid, place, slurm

    resources = slurm.Resources(partition, time_limit, parallelism, cpus, memory_gb)
    where = launch.choose_place(device, devices, devices_per_run, launcher, resources, estimate, compiled)
    out = out or Path("runs", suite_folder(suite.name))
    download = estimate or not dry_run
    jobs = grid.plan(suite, out, data_dir, options.load_plugins(plugins), where.precisions, download, devices_per_run)
    if download:
        jobs = compiling.decide(jobs, where, compiled)
    if dry_run or estimate or not where.run(jobs, wait, progress.epochs_bar):
        return show(launch.listing(jobs, where, estimate), form)
    stored = list(store.records_of(jobs).values())
    show(results_table(groups.group(stored), comparison.baseline_label(stored, None)), form)
    place.require_done(stored)
