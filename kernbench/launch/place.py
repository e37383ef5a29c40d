"""Where a grid is carried out: on one device, on several, or on Slurm."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

from kernbench.errors import InputError, RunError
from kernbench.hardware import runtime
from kernbench.launch import cluster, runner, slurm, workers
from kernbench.runs.job import Job
from kernbench.runs.record import Record

Progress = Callable[[Sequence[Job]], AbstractContextManager[runner.Advance]]
log = logging.getLogger(__name__)


@dataclass
class Place:
    """`resources` is None for this machine. `precisions` are those of the devices, the default first.

    On Slurm, `devices` has only their kind.
    """

    devices: list[str]
    precisions: tuple[str, ...]
    resources: slurm.Resources | None = None
    devices_per_run: int = 1

    @classmethod
    def here(cls, devices: Sequence[str], devices_per_run: int = 1) -> Self:
        chosen = [runtime.choose_device(name) for name in devices]
        if any(each.type == "cuda" and chosen.count(each) > 1 for each in chosen):
            raise InputError("--devices names a GPU twice, and two jobs on one would spoil each other's timings.")
        if len(chosen) % devices_per_run:
            raise InputError(
                f"--devices-per-run {devices_per_run} needs that many devices, or a multiple, and has {len(chosen)}. "
                "List them in --devices, as in cuda:0,cuda:1 or cpu,cpu."
            )
        if devices_per_run > 1 and {each.type for each in chosen} not in ({"cpu"}, {"cuda"}):
            raise InputError("--devices-per-run takes only CPUs or only CUDA devices. Name one kind in --devices.")
        shared = tuple(p for p in runtime.precisions(chosen[0]) if all(p in runtime.precisions(d) for d in chosen))
        return cls(list(map(str, chosen)), shared, devices_per_run=devices_per_run)

    @classmethod
    def on_slurm(cls, device: str, resources: slurm.Resources, devices_per_run: int = 1) -> Self:
        kind = cluster.choose_device(device, resources.partition)
        precisions = runtime.CUDA_PRECISIONS if kind == "cuda" else runtime.CPU_PRECISIONS
        return cls([kind], precisions, resources, devices_per_run)

    def run(self, jobs: Sequence[Job], wait: bool, progress: Progress) -> bool:
        """Train what is not yet done. False if the jobs were only submitted."""
        left = runner.register(jobs)
        log.info("%d runs to train, %d already done, in %s", len(left), len(jobs) - len(left), jobs[0].out)
        if not left:
            return True
        if self.resources:
            slurm.submit(left, self.devices[0], self.resources)
            if not wait:
                return False
        with progress(left) as advance:
            if self.resources:
                slurm.wait(left, advance)
            elif len(self.devices) > 1:
                workers.run_on_devices(left, self.devices, advance)
            else:
                runner.run_here(left, self.devices[0], advance)
        return True


def require_done(records: Sequence[Record]) -> None:
    if missing := sum(not record.done for record in records):
        raise RunError(f"{missing} of {len(records)} runs did not finish. Mend the cause, then run the command again.")
