"""Logs and progress, on stderr: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Sequence

from kernbench.report.table import printable
from kernbench.runs.job import Job


class _Lines(logging.Handler):
    """Looks stderr up each time, because a progress bar replaces it. A terminal has the bar for epochs."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (hasattr(record, "progress") and sys.stderr.isatty()):
            print(printable(record.getMessage()), file=sys.stderr, flush=True)


def start_logging() -> None:
    log = logging.getLogger("kernbench")
    log.setLevel(logging.INFO)
    log.handlers = [_Lines()]


@contextlib.contextmanager
def epochs_bar(jobs: Sequence[Job]) -> Iterator[Callable[[Job, float], None]]:
    """Yields the function that is told how many of a job's epochs are done."""
    if not sys.stderr.isatty():
        yield lambda job, epochs: None
        return
    from rich import progress
    from rich.console import Console

    columns = [progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()]
    columns += [progress.TextColumn("left  {task.description}", markup=False)]
    bar = progress.Progress(
        *columns, console=Console(stderr=True), refresh_per_second=2, speed_estimate_period=3600, transient=True
    )
    task = bar.add_task("starting", total=sum(job.settings.epochs for job in jobs))
    done = {job.folder: 0.0 for job in jobs}

    def advance(job: Job, epochs: float) -> None:
        step, done[job.folder] = epochs - done[job.folder], epochs
        bar.update(task, advance=step, description=printable(f"{job}, epoch {int(epochs)}/{job.settings.epochs}"))

    with bar:
        yield advance
