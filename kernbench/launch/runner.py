"""Carrying out jobs in this process."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence

from filelock import Timeout

from kernbench.errors import RunError, describe
from kernbench.hardware import memory, runtime
from kernbench.hardware.team import ALONE, Team
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.runs.record import Record
from kernbench.training.run import train

Advance = Callable[[Job, float], None]  # told how many epochs of a job are done, in fractions
_LOCK_SECONDS = 5  # at a time, as the rest of a team would not wait for ever for its leader
log = logging.getLogger(__name__)


def register(jobs: Sequence[Job]) -> list[Job]:
    """Give every job a record, so that `status` sees the whole grid. Returns those with work left."""
    left = []
    for job in jobs:
        job.folder.mkdir(parents=True, exist_ok=True)
        record = store.read(job.folder)
        done = record is not None and record.done
        if not done:
            left.append(job)
        if record is None or (done and store.checkpoints(job.folder)):
            with contextlib.suppress(Timeout), store.lock(job.folder, timeout=0):
                if done:  # its process died just before it could clear up
                    store.clear_checkpoints(job.folder)
                elif store.read(job.folder) is None:
                    store.save(job.folder, Record.pending(job))
    return left


def attempt(job: Job, device: str, wait: bool, advance: Advance = lambda job, epochs: None, team: Team = ALONE) -> bool:
    """Train the job unless it is done. False if another process has it and `wait` is false.

    A failure is recorded and logged, not raised, so that the other jobs go on. But in a team it is raised as a
    RunError, for the caller to end the other processes, which may be waiting for this one, and then to record it.
    """
    with contextlib.ExitStack() as held:
        while not team.agreed(team.leads and _take_lock(job, held, _LOCK_SECONDS if wait else 0)):
            if not wait:
                log.info("%s: another process is training it", job)
                return False
        if not team.agreed(store.record_of(job).done):
            try:
                with memory.capped(runtime.choose_device(device)):  # or a run too large gets this process killed
                    train(job, device, lambda epochs: advance(job, epochs), team)
            except Exception as error:
                if team.size > 1:
                    raise RunError(_explain(error)) from None
                fail(job, _explain(error))
    advance(job, job.settings.epochs)
    return True


def _take_lock(job: Job, held: contextlib.ExitStack, seconds: float) -> bool:
    try:
        held.enter_context(store.lock(job.folder, timeout=seconds))
    except Timeout:
        return False
    return True


def _explain(error: Exception) -> str:
    if memory.ran_out(error):
        return memory.RAN_OUT
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Make room or mend the path, then run the command again to resume."
    return describe(error)


def fail(job: Job, reason: str) -> None:
    log.error("%s: failed: %s", job, reason)
    record = store.record_of(job)
    if not record.done:
        with contextlib.suppress(OSError):  # the disk may be what failed
            store.save(job.folder, dataclasses.replace(record, state="failed", error=reason))


def fail_unless_taken(job: Job, reason: str) -> None:
    """For a caller without the lock. Another process may have gone on with the run."""
    with contextlib.ExitStack() as held:
        if _take_lock(job, held, _LOCK_SECONDS):
            fail(job, reason)


def run_here(jobs: Sequence[Job], device: str, advance: Advance) -> None:
    """Jobs that another process holds are left to the end, then waited for."""
    for job in [job for job in jobs if not attempt(job, device, False, advance)]:
        attempt(job, device, True, advance)
