"""What `train` and `tune` share: their options, planning a suite's jobs, and carrying them out."""

import enum
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernbench.cli import options, progress
from kernbench.errors import InputError, RunError

if TYPE_CHECKING:
    from kernbench.launch.slurm import Resources
    from kernbench.runs.settings import Job
    from kernbench.runs.store import Record
    from kernbench.suite.expansion import Suite

log = logging.getLogger(__name__)

MINUTES, PARALLELISM, CPUS = 240, 16, 2  # the defaults for Slurm


class Launcher(enum.StrEnum):
    local = "local"
    slurm = "slurm"


SuiteName = Annotated[str, typer.Argument(metavar="SUITE", help="A YAML file, or a bundled name such as smoke.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")
]
Epochs = Annotated[int | None, typer.Option(min=1, max=100_000, help="Train this long, with every schedule rescaled.")]
DataDir = Annotated[Path, typer.Option(help="Where datasets are downloaded.", show_default="~/.cache/kernbench")]
Devices = Annotated[str | None, typer.Option(help="One job at a time on each of these, such as cuda:0,cuda:1.")]
LauncherOption = Annotated[Launcher, typer.Option(case_sensitive=False, help="Where the runs are trained.")]
Partition = Annotated[str | None, typer.Option(help="Slurm: the partition.")]
TimeLimit = Annotated[
    int, typer.Option(min=1, help="Slurm: minutes for a job. One that runs out is requeued and resumes.")
]
Parallelism = Annotated[int, typer.Option(min=1, help="Slurm: how many jobs may run at once.")]
Cpus = Annotated[int, typer.Option(min=1, help="Slurm: cores for a job.")]
Memory = Annotated[int | None, typer.Option(min=1, help="Slurm: gigabytes for a job.")]
Wait = Annotated[bool, typer.Option(help="Slurm: wait for the jobs, or submit them and exit.")]


@dataclass
class Launch:
    """`slurm` is None for this machine. `precisions` are those of the devices, the default first."""

    devices: list[str]
    precisions: tuple[str, ...]
    slurm: "Resources | None"

    @classmethod
    def choose(cls, device: str, devices: str | None, launcher: Launcher, resources: "Resources") -> "Launch":
        from kernbench.hardware import runtime
        from kernbench.launch import slurm

        if devices and (device != "auto" or launcher == Launcher.slurm):
            raise InputError("--devices goes with neither --device nor --launcher slurm. Keep one.")
        if launcher == Launcher.slurm:
            kind = slurm.choose_device(device, resources.partition)
            return cls([kind], runtime.CUDA_PRECISIONS if kind == "cuda" else runtime.CPU_PRECISIONS, resources)
        chosen = [runtime.choose_device(name) for name in options.items(devices, "--devices") or [device]]
        if any(each.type == "cuda" and chosen.count(each) > 1 for each in chosen):
            raise InputError("--devices names a GPU twice, and two jobs on one would spoil each other's timings.")
        shared = tuple(p for p in runtime.precisions(chosen[0]) if all(p in runtime.precisions(d) for d in chosen))
        return cls(list(map(str, chosen)), shared, None)

    def run(self, jobs: list["Job"], wait: bool) -> bool:
        """Train what is not yet done. False if the jobs were only submitted."""
        from kernbench.launch import runner, slurm

        left = runner.register(jobs)
        log.info("%d runs to train, %d already done, in %s", len(left), len(jobs) - len(left), jobs[0].out)
        if not left:
            return True
        arrays = slurm.submit(left, self.devices[0], self.slurm) if self.slurm else []
        if arrays and not wait:
            return False
        with progress.epochs_bar(left) as advance:
            if arrays:
                slurm.wait(arrays, left, advance)
            elif len(self.devices) > 1:
                runner.run_on_devices(left, self.devices, advance)
            else:
                runner.run_here(left, self.devices[0], advance)
        return True


def load_suite(name: str, assignments: list[str] | None, epochs: int | None, methods: str | None) -> "Suite":
    from kernbench.suite.expansion import load

    return load(name, assignments or (), epochs, options.items(methods, "--methods"))


def records(jobs: list["Job"]) -> list["Record"]:
    from kernbench.runs import store

    return [store.record_of(job) for job in jobs]


def require_done(stored: list["Record"]) -> None:
    from kernbench.runs.store import DONE

    if missing := sum(record["state"] not in DONE for record in stored):
        raise RunError(f"{missing} of {len(stored)} runs did not finish. Mend the cause, then run the command again.")
