"""The one log handler of the command, its workers and its Slurm jobs. No torch."""

import logging
import sys

from kernbench.errors import printable


class _Lines(logging.Handler):
    """Looks stderr up each time, because a progress bar replaces it."""

    def __init__(self, has_bar: bool) -> None:
        super().__init__()
        self.has_bar = has_bar

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), None  # also for any handler that a plug-in adds
        if not (self.has_bar and hasattr(record, "progress") and sys.stderr.isatty()):
            print(record.msg, file=sys.stderr, flush=True)


def start(has_bar: bool, leads: bool = True) -> None:
    """A process that has a progress bar leaves its lines of progress out on a terminal.

    One that only follows another through the same run reports nothing but errors.
    """
    log = logging.getLogger("kernbench")
    log.setLevel(logging.INFO if leads else logging.ERROR)
    log.handlers = [_Lines(has_bar)]
