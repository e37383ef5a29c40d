"""Progress on stderr: a bar on a terminal. Elsewhere the log has plain lines."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from kernbench.errors import printable
from kernbench.runs.job import Job


@contextlib.contextmanager
def bar(total: float) -> Iterator[Callable[[float, str], None]]:
    """Yields the function that is told how much more is done, and of what."""
    if not sys.stderr.isatty():
        yield lambda step, doing: None
        return
    from rich import progress
    from rich.console import Console

    columns = [progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()]
    columns += [progress.TextColumn("left  {task.description}", markup=False)]
    drawn = progress.Progress(
        *columns, console=Console(stderr=True), refresh_per_second=2, speed_estimate_period=3600, transient=True
    )
    task = drawn.add_task("starting", total=total)
    with drawn:
        yield lambda step, doing: drawn.update(task, advance=step, description=printable(doing))


@contextlib.contextmanager
def epochs_bar(jobs: Sequence[Job]) -> Iterator[Callable[[Job, float], None]]:
    """Yields the function that is told how many of a job's epochs are done."""
    done = {job.folder: 0.0 for job in jobs}

    def advance(job: Job, epochs: float) -> None:
        step, done[job.folder] = epochs - done[job.folder], epochs
        show(step, f"{job}, epoch {int(epochs)}/{job.settings.epochs}")

    with bar(sum(job.settings.epochs for job in jobs)) as show:
        yield advance
