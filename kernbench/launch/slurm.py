"""Carrying out jobs as a Slurm job array, through submitit."""

import importlib.util
import logging
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernbench.errors import InputError, RunError
from kernbench.launch import runner
from kernbench.runs import store
from kernbench.runs.job import Job

_ARRAY = 1000  # Slurm's default MaxArraySize allows no more
_MOST_TIMEOUTS = 100
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resources:
    """What each job asks for. `parallelism` is how many may run at once."""

    partition: str | None
    minutes: int
    parallelism: int
    cpus: int
    memory_gb: int | None


def choose_device(requested: str, partition: str | None) -> str:
    """The submitting machine may have no GPU of its own, so `auto` asks the cluster."""
    if importlib.util.find_spec("submitit") is None:
        raise InputError('--launcher slurm needs submitit. In the checkout, run: pip install ".[slurm]"')
    if not (shutil.which("sbatch") and shutil.which("sinfo")):
        raise InputError("Slurm's sbatch is not on the PATH. Submit from a login node, or use --launcher local.")
    if requested not in ("auto", "cpu", "cuda"):
        raise InputError(f"Slurm hands out the GPUs itself. Use --device cuda or cpu, not {requested!r}.")
    command = ["sinfo", "--noheader", "--format=%G", *([f"--partition={partition}"] if partition else [])]
    nodes = subprocess.run(command, capture_output=True, text=True, check=False)
    if nodes.returncode or not nodes.stdout.strip():
        raise InputError(f"Slurm has no such nodes. Check --partition against `sinfo`. {nodes.stderr}".strip())
    if requested != "auto":
        return requested
    return "cuda" if "gpu" in nodes.stdout else "cpu"


class Task:
    """What a Slurm job runs."""

    def __call__(self, job: Job, device: str) -> None:
        runner.log_plainly()
        runner.attempt(job, device, wait=True)
        if not store.record_of(job).done:
            raise RunError(f"{job} did not finish.")  # so that Slurm, too, shows it as failed

    def checkpoint(self, job: Job, device: str) -> Any:
        """submitit calls this from a signal handler, perhaps mid-step, when the job is pre-empted or out of
        time. So it saves nothing, and the requeued job resumes from the last regular checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job, device)


def submit(jobs: Sequence[Job], device: str, resources: Resources) -> list[str]:
    """Returns the arrays' job IDs. Further arrays wait for the one before, which keeps the parallelism."""
    import submitit

    # Without `cluster`, submitit would run the jobs locally wherever it found no Slurm.
    executor = submitit.AutoExecutor(jobs[0].out / "slurm", cluster="slurm", slurm_max_num_timeout=_MOST_TIMEOUTS)
    optional = {"slurm_partition": resources.partition, "mem_gb": resources.memory_gb}
    executor.update_parameters(
        name="kernbench",
        timeout_min=resources.minutes,
        cpus_per_task=resources.cpus,
        slurm_array_parallelism=resources.parallelism,
        slurm_signal_delay_s=min(90, 15 * resources.minutes),
        **({"slurm_gres": "gpu:1"} if device == "cuda" else {}),
        **{key: value for key, value in optional.items() if value},
    )
    arrays: list[str] = []
    for start in range(0, len(jobs), _ARRAY):
        part = jobs[start : start + _ARRAY]
        if arrays:
            executor.update_parameters(slurm_dependency=f"afterany:{arrays[-1]}")
        try:
            arrays.append(executor.map_array(Task(), part, [device] * len(part))[0].job_id.split("_")[0])
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"Slurm refused the jobs. Check the --partition and what each asks for: {error}") from None
        log.info("submitted %d runs as Slurm job %s; logs go to %s", len(part), arrays[-1], executor.folder)
    return arrays


def wait(arrays: Sequence[str], jobs: Sequence[Job], advance: runner.Advance) -> None:
    """Until the queue is clear of the arrays. submitit's own waiting needs Slurm's accounting, which is optional."""
    command = ["squeue", "--noheader", "--me", "--name=kernbench", "--format=%F"]
    pause = 1.0
    while True:
        time.sleep(pause := min(1.2 * pause, 30))
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        for job in jobs:
            advance(job, len(store.record_of(job).epochs))
        if queue.returncode == 0 and not set(arrays) & set(queue.stdout.split()):
            return
