"""Carrying out jobs in one process for each device."""

import contextlib
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection

import torch
from filelock import Timeout

from kernbench.launch import logs, runner
from kernbench.runs import store
from kernbench.runs.job import Job

Waiting = queue.SimpleQueue[tuple[Job, bool]]  # each job, and whether to wait for another process that has it


def run_on_devices(jobs: Sequence[Job], devices: Sequence[str], advance: runner.Advance) -> None:
    """One job at a time on each device, so that timings stay clean. `cpu,cpu` shares out the threads.

    Each worker listens on a pipe whose other end only this process holds, and exits when that closes. So the
    workers end when this function does, or this process, and no other child is touched.
    """
    waiting: Waiting = queue.SimpleQueue()
    for job in jobs:
        waiting.put((job, False))
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)

    def serve(device: str) -> None:
        while not (held.closed or waiting.empty()):  # a worker that dies is replaced
            with ProcessPoolExecutor(1, context, _start, (devices.count(device), lifeline)) as worker:
                lost = _feed(worker, device, waiting, advance)
            if lost and not held.closed:
                with contextlib.suppress(Timeout), store.lock(lost.folder, timeout=5):
                    runner.fail(lost, "its process died, perhaps for lack of memory.")

    with lifeline, ThreadPoolExecutor(len(devices)) as threads, held:
        for ended in as_completed([threads.submit(serve, device) for device in devices]):
            ended.result()  # an error of any thread ends them all at once


def _feed(worker: ProcessPoolExecutor, device: str, waiting: Waiting, advance: runner.Advance) -> Job | None:
    """Hand the worker jobs until none is left. If it dies, returns the job that it had."""
    while True:
        try:
            job, wait = waiting.get_nowait()
            if worker.submit(runner.attempt, job, device, wait).result():
                advance(job, job.settings.epochs)
            else:
                waiting.put((job, True))
        except queue.Empty:
            return None
        except BrokenProcessPool:
            return job


def _start(sharers: int, lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    logs.start(has_bar=False)
    if sharers > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // sharers))
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _exit_when_closed(lifeline: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)
