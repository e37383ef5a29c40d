"""What `train` and `tune` share: their options, and what those stand for."""

import enum
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernbench.cli import options
from kernbench.errors import InputError
from kernbench.report.runs import runs_table
from kernbench.report.table import Table
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.settings import MOST_EPOCHS

if TYPE_CHECKING:
    from kernbench.launch.place import Place
    from kernbench.launch.slurm import Resources
    from kernbench.suite.expansion import Suite


MINUTES, PARALLELISM, CPUS = 240, 16, 2  # the defaults for Slurm


class Launcher(enum.StrEnum):
    local = "local"
    slurm = "slurm"


SuiteName = Annotated[str, typer.Argument(metavar="SUITE", help="A YAML file, or a bundled name such as smoke.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")
]
Epochs = Annotated[
    int | None, typer.Option(min=1, max=MOST_EPOCHS, help="Train this long, with every schedule rescaled.")
]
DataDir = Annotated[Path, typer.Option(help="Where datasets are downloaded.", show_default="~/.cache/kernbench")]
Devices = Annotated[str | None, typer.Option(help="One job at a time on each of these, such as cuda:0,cuda:1.")]
DevicesPerRun = Annotated[int, typer.Option(min=1, help="Share each run's batches among so many devices.")]
LauncherOption = Annotated[Launcher, typer.Option(case_sensitive=False, help="Where the runs are trained.")]
Partition = Annotated[str | None, typer.Option(help="Slurm: the partition.")]
TimeLimit = Annotated[
    int, typer.Option(min=1, help="Slurm: minutes for a job. One that runs out is requeued and resumes.")
]
Parallelism = Annotated[int, typer.Option(min=1, help="Slurm: how many jobs may run at once.")]
Cpus = Annotated[int, typer.Option(min=1, help="Slurm: cores for each device of a job.")]
Memory = Annotated[int | None, typer.Option(min=1, help="Slurm: gigabytes for a job.")]
Compile = Annotated[
    bool | None,
    typer.Option("--compile/--no-compile", help="Compile the network.", show_default="in a long study on GPUs"),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the runs, and which are stored.")]
Estimate = Annotated[bool, typer.Option("--estimate", help="Only time a few steps, and give the hours.")]
Wait = Annotated[bool, typer.Option(help="Slurm: wait for the jobs, or submit them and exit.")]


def choose_place(
    device: str,
    devices: str | None,
    devices_per_run: int,
    launcher: Launcher,
    resources: "Resources",
    estimate: bool,
    compiled: bool | None,
) -> "Place":
    from kernbench.launch.place import Place

    if estimate and launcher == Launcher.slurm:
        raise InputError("--estimate times the machine it runs on. Run it on a compute node, without --launcher.")
    if devices and (device != "auto" or launcher == Launcher.slurm):
        raise InputError("--devices goes with neither --device nor --launcher slurm. Keep one.")
    if compiled and devices_per_run > 1:
        raise InputError("a run on several devices cannot be compiled. Leave out --compile or --devices-per-run.")
    if launcher == Launcher.slurm:
        return Place.on_slurm(device, resources, devices_per_run)
    return Place.here(options.items(devices, "--devices") or [device], devices_per_run)


def load_suite(
    name: str, assignments: list[str] | None, epochs: int | None, methods: str | None, plugins: list[Path] | None
) -> "Suite":
    from kernbench.suite.expansion import load

    def options_of(method: str) -> Collection[str]:
        from kernbench.regularizers.methods.registry import everything

        options.load_plugins(plugins)
        return everything()[method].options if method in everything() else ()

    return load(name, assignments or (), epochs, options.items(methods, "--methods"), options_of)


def listing(jobs: Sequence[Job], where: "Place", estimate: bool) -> Table:
    """The runs and their states; with `estimate`, also the hours that they have left."""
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
