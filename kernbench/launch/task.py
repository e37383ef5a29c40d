"""One turn of one run on a Slurm node, and whether it gets another."""

import logging
import os
import time
from pathlib import Path
from typing import Any

import psutil

from kernbench.errors import InputError, RunError
from kernbench.hardware import runtime
from kernbench.hardware.team import ALONE, Team
from kernbench.launch import logs, runner
from kernbench.runs import store
from kernbench.runs.job import Job

_EARLY_SECONDS = 60  # Slurm may send its warning this much sooner than asked
_START_SHARE = 0.1  # of the limit, for what a node does before this process starts
log = logging.getLogger(__name__)


def warning_seconds(minutes: int) -> int:
    """How long before its time limit a job is told to requeue itself."""
    return min(90, 15 * minutes)


def _join(kind: str, out: Path) -> tuple[Team, str]:
    """This task's place among those of its job, and its own device.

    They meet through a file, new for each turn. torch's usual store would listen on every interface of the node.
    """
    from submitit import JobEnvironment

    tasks = JobEnvironment()
    team, device = Team(tasks.global_rank, tasks.num_tasks), f"cuda:{tasks.local_rank}" if kind == "cuda" else kind
    turn = f"{tasks.job_id}_{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    team.join(runtime.choose_device(device), out / "slurm" / f"{turn}.rendezvous")
    return team, device


class Task:
    """What a Slurm job runs, once for each of the run's devices. `minutes` is its time limit."""

    def __init__(self, minutes: int) -> None:
        self.minutes = minutes
        self.progress_before: tuple[int, int] | None = None

    def __call__(self, job: Job, device: str) -> None:
        team = ALONE
        if job.settings.devices_per_run > 1:
            team, device = _join(device, job.out)
        logs.start(has_bar=False, leads=team.leads)
        self.progress_before = store.record_of(job).progress
        try:
            runner.attempt(job, device, wait=True, team=team)
        except InputError as error:  # this node cannot lock, though the login node could
            runner.fail(job, str(error))
        except RunError as error:
            log.error("%s: task %d: %s", job, team.rank, error)
            if team.leads:
                runner.fail_unless_taken(job, f"{error} The tasks' logs are in {job.out / 'slurm'}.")
            os._exit(1)  # a plain exit may wait for the other tasks; srun now ends them
        if team.leads and not store.record_of(job).done:
            raise SystemExit(1)  # so that Slurm, too, shows it as failed
        team.leave()

    def checkpoint(self, job: Job, device: str) -> Any:
        """submitit calls this from a signal handler, perhaps mid-step, when the job is pre-empted or out of
        time. So it saves nothing, and the requeued job resumes from the last regular checkpoint."""
        from submitit.helpers import DelayedSubmission

        record = store.record_of(job)
        if self._out_of_time() and not record.done and record.progress == self.progress_before:
            runner.fail(
                job,
                f"no checkpoint was reached within the time limit of {self.minutes} min, so requeueing cannot help. "
                "Run the command again with a longer --time-limit.",
            )
            raise SystemExit(1)  # which no handler in the interrupted code takes for its own error
        return DelayedSubmission(Task(self.minutes), job, device)

    def _out_of_time(self) -> bool:
        """Pre-emption sends the same signal, and says nothing of the next turn."""
        turn = (1 - _START_SHARE) * 60 * self.minutes - warning_seconds(self.minutes) - _EARLY_SECONDS
        return time.time() - psutil.Process().create_time() >= turn
