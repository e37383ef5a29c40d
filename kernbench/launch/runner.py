"""Carrying out jobs on this machine: in this process, or in one process for each device."""

import contextlib
import logging
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from filelock import Timeout

from kernbench.errors import describe
from kernbench.runs import store
from kernbench.runs.settings import Job

Advance = Callable[[Job, float], None]  # told how many epochs of a job are done, in fractions
log = logging.getLogger(__name__)


def register(jobs: Sequence[Job]) -> list[Job]:
    """Give every job a record, so that `status` sees the whole grid. Returns those with work left."""
    left = []
    for job in jobs:
        job.folder.mkdir(parents=True, exist_ok=True)
        record = store.read(job.folder)
        done = record is not None and record["state"] in store.DONE
        if not done:
            left.append(job)
        if record is None or (done and (job.folder / store.CHECKPOINT).exists()):
            with contextlib.suppress(Timeout), store.lock(job.folder).acquire(timeout=0):
                if done:  # its process died just before it could clear up
                    (job.folder / store.CHECKPOINT).unlink(missing_ok=True)
                elif store.read(job.folder) is None:
                    store.save(job.folder, store.new_record(job))
    return left


def attempt(job: Job, device: str, wait: bool, advance: Advance = lambda job, epochs: None) -> bool:
    """Train the job unless it is done. False if another process has it and `wait` is false.

    A failure is recorded and logged, not raised, so that the other jobs go on.
    """
    from kernbench.training.run import train

    try:
        with store.lock(job.folder).acquire(timeout=-1 if wait else 0):
            if store.record_of(job)["state"] not in store.DONE:
                try:
                    train(job, device, lambda epochs: advance(job, epochs))
                except Exception as error:
                    _fail(job, _explain(error))
    except Timeout:
        log.info("%s: another process is training it", job)
        return False
    advance(job, job.settings.epochs)
    return True


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Make room or mend the path, then run the command again to resume."
    return describe(error)


def _fail(job: Job, reason: str) -> None:
    log.error("%s: failed: %s", job, reason)
    record = store.record_of(job)
    if record["state"] not in store.DONE:
        with contextlib.suppress(OSError):  # the disk may be what failed
            store.save(job.folder, record | {"state": "failed", "error": reason})


def run_here(jobs: Sequence[Job], device: str, advance: Advance) -> None:
    """Jobs that another process holds are left to the end, then waited for."""
    for job in [job for job in jobs if not attempt(job, device, False, advance)]:
        attempt(job, device, True, advance)


def run_on_devices(jobs: Sequence[Job], devices: Sequence[str], advance: Advance) -> None:
    """One job at a time on each device, so that timings stay clean. `cpu,cpu` shares out the threads."""
    waiting: queue.SimpleQueue[tuple[Job, bool]] = queue.SimpleQueue()
    for job in jobs:
        waiting.put((job, False))
    stop = threading.Event()

    def serve(device: str) -> None:
        while not stop.is_set():  # a worker that dies is replaced
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, context, start_worker, (devices.count(device),)) as worker:
                while not stop.is_set():
                    try:
                        job, wait = waiting.get_nowait()
                        if not worker.submit(attempt, job, device, wait).result():
                            waiting.put((job, True))
                            continue
                    except queue.Empty:
                        return
                    except BrokenProcessPool:
                        if not stop.is_set():
                            with contextlib.suppress(Timeout), store.lock(job.folder).acquire(timeout=5):
                                _fail(job, "its process died, perhaps for lack of memory.")
                        break
                    advance(job, job.settings.epochs)

    with ThreadPoolExecutor(len(devices)) as threads:
        try:
            list(threads.map(serve, devices))
        finally:
            stop.set()
            for child in multiprocessing.active_children():
                child.kill()


def start_worker(sharers: int) -> None:
    import torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    log_plainly()
    if sharers > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // sharers))
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def log_plainly() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("kernbench").setLevel(logging.INFO)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
