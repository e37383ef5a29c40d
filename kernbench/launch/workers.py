"""Carrying out jobs in one process for each device."""

import contextlib
import multiprocessing
import os
import queue
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import connection
from pathlib import Path
from typing import NamedTuple

import torch

from kernbench.errors import RunError
from kernbench.hardware import runtime
from kernbench.hardware.team import Team
from kernbench.launch import logs, runner
from kernbench.runs.job import Job

Waiting = queue.SimpleQueue[tuple[Job, bool]]  # each job, and whether to wait for another process that has it
_DIED = "its process died, perhaps for lack of memory."
_NEWS_SECONDS = 1  # a process's death may reach its team before it reaches us
_SPAWN = multiprocessing.get_context("spawn")


class _Worker(NamedTuple):
    process: ProcessPoolExecutor
    device: str
    team: Team


def run_on_devices(jobs: Sequence[Job], devices: Sequence[str], advance: runner.Advance) -> None:
    """One job at a time on each team of devices, so that timings stay clean. `cpu,cpu` shares out the threads.

    Each worker listens on a pipe whose other end only this process holds, and exits when that closes. So the
    workers end when this function does, or this process, and no other child is touched.
    """
    waiting: Waiting = queue.SimpleQueue()
    for job in jobs:
        waiting.put((job, False))
    lifeline, held = _SPAWN.Pipe(duplex=False)
    size = jobs[0].settings.devices_per_run
    if size > 1:  # or each worker advises against `find_unused_parameters`, which the user cannot change
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")

    def serve(own: Sequence[str]) -> None:
        while not (held.closed or waiting.empty()):  # a team in which one fails is replaced
            with _started(own, devices.count(own[0]), lifeline) as workers:
                lost = _feed(workers, waiting, advance)
            if lost and not held.closed:
                runner.fail_unless_taken(*lost)

    teams = [devices[start : start + size] for start in range(0, len(devices), size)]
    with lifeline, ThreadPoolExecutor(len(teams)) as threads, held:
        for ended in futures.as_completed([threads.submit(serve, own) for own in teams]):
            ended.result()  # an error of any thread ends them all at once


@contextlib.contextmanager
def _started(devices: Sequence[str], sharers: int, lifeline: connection.Connection) -> Iterator[list[_Worker]]:
    """A second lifeline ends this team alone, even while its workers wait for each other."""
    ours, held = _SPAWN.Pipe(duplex=False)
    with ours, tempfile.TemporaryDirectory(prefix="kernbench-") as folder, contextlib.ExitStack() as processes, held:
        workers = []
        for rank, device in enumerate(devices):
            team, rendezvous = Team(rank, len(devices)), Path(folder, "rendezvous")
            process = ProcessPoolExecutor(1, _SPAWN, _start, (device, team, rendezvous, sharers, [lifeline, ours]))
            workers.append(_Worker(processes.enter_context(process), device, team))
        yield workers
        if len(workers) == 1:  # which waits for no one, and can end by itself
            processes.close()


def _feed(workers: Sequence[_Worker], waiting: Waiting, advance: runner.Advance) -> tuple[Job, str] | None:
    """Hand the workers jobs until none is left. If they break down, returns the job that they had, and why."""
    while True:
        try:
            job, wait = waiting.get_nowait()
            answers = [each.process.submit(runner.attempt, job, each.device, wait, team=each.team) for each in workers]
            if _outcome(answers):
                advance(job, job.settings.epochs)
            else:
                waiting.put((job, True))
        except queue.Empty:
            return None
        except BrokenProcessPool:
            return job, _DIED
        except RunError as error:
            return job, str(error)


def _outcome(answers: Sequence[Future[bool]]) -> bool:
    """Raises the first error. But a death comes before the errors that it causes in the others."""
    first, rest = futures.wait(answers, return_when=futures.FIRST_EXCEPTION)
    later, _ = futures.wait(rest, _NEWS_SECONDS)
    errors = [error for answer in (*first, *later) if (error := answer.exception())]
    if errors:
        raise next((error for error in errors if isinstance(error, BrokenProcessPool)), errors[0])
    return answers[0].result()


def _start(device: str, team: Team, rendezvous: Path, sharers: int, lifelines: list[connection.Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    logs.start(has_bar=False, leads=team.leads)
    if sharers > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // sharers))
    threading.Thread(target=_exit_when_closed, args=(lifelines,), daemon=True).start()
    if team.size > 1:
        team.join(runtime.choose_device(device), rendezvous)


def _exit_when_closed(lifelines: list[connection.Connection]) -> None:
    with contextlib.suppress(OSError):
        connection.wait(lifelines)
    os._exit(1)
