"""Carrying out jobs as a Slurm job array, through submitit."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernbench.errors import RunError
from kernbench.launch import cluster, runner, task
from kernbench.runs import store
from kernbench.runs.job import Job

_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
_TICKET = ".slurm-job"  # in a run's folder: the ID under which it was last submitted
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    """What each job asks for. `cpus` is for each of its devices, and `parallelism` is how many may run at once."""

    partition: str | None
    minutes: int
    parallelism: int
    cpus: int
    memory_gb: int | None


def submit(jobs: Sequence[Job], device: str, resources: Resources) -> None:
    """Submit those that are neither done nor under way. Each array waits for the last, which keeps the parallelism."""
    from submitit.core.utils import FailedJobError

    executor = _executor(jobs[0], device, resources)
    executor.folder.mkdir(parents=True, exist_ok=True)
    with store.lock(executor.folder):  # against the same command in another terminal
        busy = {job.folder for job in _under_way(jobs)}
        if busy:
            log.info("%d runs are already queued or running, and are not submitted again", len(busy))
        left = [job for job in jobs if job.folder not in busy and not store.record_of(job).done]
        for start in range(0, len(left), _ARRAY):
            part = left[start : start + _ARRAY]
            try:
                sent = executor.map_array(task.Task(resources.minutes), part, [device] * len(part))
            except FailedJobError as error:
                raise RunError(
                    f"Slurm refused the jobs. Check the --partition and what each asks for: {error}"
                ) from None
            for job, each in zip(part, sent, strict=True):
                store.write(job.folder / _TICKET, each.job_id.encode())
            array = sent[0].job_id.split("_")[0]
            executor.update_parameters(slurm_dependency=f"afterany:{array}")
            log.info("submitted %d runs as Slurm job %s; logs go to %s", len(part), array, executor.folder)


def _executor(job: Job, device: str, resources: Resources) -> Any:
    import submitit

    if resources.partition:
        os.environ.pop("SBATCH_PARTITION", None)  # which would outrank the script's own line
    # Without `cluster`, submitit would run the jobs locally wherever it found no Slurm.
    # A turn that runs out of time is requeued only if it reached a checkpoint.
    executor = submitit.AutoExecutor(job.out / "slurm", cluster="slurm", slurm_max_num_timeout=sys.maxsize)
    optional = {"slurm_partition": resources.partition, "mem_gb": resources.memory_gb}
    tasks = job.settings.devices_per_run
    srun = [f"--cpus-per-task={resources.cpus}"]  # srun of Slurm 22.05 to 23.11 does not inherit it
    if tasks > 1:
        optional["tasks_per_node"] = tasks
        srun.append("--kill-on-bad-exit=1")
    executor.update_parameters(
        name=cluster.JOB_NAME,
        timeout_min=resources.minutes,
        cpus_per_task=resources.cpus,
        slurm_srun_args=srun,
        slurm_array_parallelism=resources.parallelism,
        slurm_signal_delay_s=task.warning_seconds(resources.minutes),
        **({"slurm_gres": f"gpu:{tasks}"} if device == "cuda" else {}),
        **{key: value for key, value in optional.items() if value},
    )
    return executor


def _under_way(jobs: Sequence[Job]) -> list[Job]:
    """Those in Slurm's queue, and those that some other process is training."""
    tickets = {job.folder: path.read_text() for job in jobs if (path := job.folder / _TICKET).exists()}
    queued = cluster.queued() if tickets else set()
    return [
        job
        for job in jobs
        if tickets.get(job.folder) in queued or store.state(job.folder, store.record_of(job)) == "running"
    ]


def wait(jobs: Sequence[Job], advance: runner.Advance) -> None:
    """Until none is under way. submitit's own waiting needs Slurm's accounting, which is optional."""
    pause, busy = 1.0, list(jobs)
    while busy:
        time.sleep(pause := min(1.2 * pause, 30))
        with contextlib.suppress(RunError):  # the controller may be restarting
            busy = _under_way(jobs)
        for job in jobs:
            advance(job, len(store.record_of(job).epochs))
