"""A pass over many images on all cores, with its progress on stderr."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import joblib
from rich.console import Console
from rich.progress import track

# Pillow decodes without the interpreter's lock, but opens files with it. Processes take half a second to start.
FOR_PROCESSES = 4000
_MOST_IN_A_TASK, _SECONDS_BETWEEN_LINES = 64, 30
log = logging.getLogger(__name__)

Part = TypeVar("Part")
Result = TypeVar("Result")


def each_part(
    work: Callable[[Sequence[int], Part], Result], rows: Sequence[int], part: Callable[[Sequence[int]], Part]
) -> Iterator[Result]:
    """`work(some, part(some))` for a few of the rows at a time, in order. Results may queue, so keep them small."""
    cores = joblib.cpu_count()
    size = min(_MOST_IN_A_TASK, 1 + len(rows) // (16 * cores))
    groups = [rows[start : start + size] for start in range(0, len(rows), size)]
    backend = "loky" if len(rows) >= FOR_PROCESSES else "threading"
    for_processes = {"idle_worker_timeout": 5, "initializer": _end_with, "initargs": (os.getpid(),)}
    pool = joblib.Parallel(cores, backend, "generator", batch_size=1, max_nbytes=None, **for_processes)
    return _with_progress(pool(joblib.delayed(work)(some, part(some)) for some in groups), len(groups))


def _end_with(parent: int) -> None:
    """The workers of a killed process would otherwise stay, and hold its output open."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _with_progress(results: Iterable[Result], total: int) -> Iterator[Result]:
    """A bar on a terminal, and elsewhere a line now and then."""
    if sys.stderr.isatty():
        yield from track(results, "decoding images", total, console=Console(stderr=True), transient=True)
        return
    said = time.monotonic()
    for done, result in enumerate(results, 1):
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            log.info("decoding images: %d%%", 100 * done // total)
        yield result
