"""The `kernbench` command."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import kernbench
from kernbench.cli import (
    check,
    compare,
    disperse,
    evaluate,
    examples,
    init,
    inspect,
    methods,
    status,
    time,
    train,
    tune,
)
from kernbench.errors import InputError, RunError, printable
from kernbench.launch import logs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    init.init,
    train.train,
    compare.compare,
    evaluate.evaluate,
    tune.tune,
    status.status,
    time.time,
    disperse.disperse,
    check.check,
    inspect.inspect,
    methods.methods,
):
    app.command(epilog=examples.epilog(command.__name__))(command)


def _version(asked: bool) -> None:
    if asked:
        print(kernbench.__version__)
        raise typer.Exit


@app.callback(epilog=examples.start())
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark convolution-kernel regularizers: their accuracy, their cost and their geometry."""
    logs.start(has_bar=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits 0 when done, 1 when a check or a run failed, and 2 on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as tables have ± and Δ
    try:
        app(arguments, prog_name="kernbench")
    except (InputError, RunError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        problem = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        print(f"error: {printable(problem)}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(
            2 if isinstance(error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError) else 1
        )
    except (MemoryError, RuntimeError) as error:
        from kernbench.hardware import memory

        if not memory.ran_out(error):
            raise
        print(f"error: {memory.RAN_OUT}", file=sys.stderr)
        sys.exit(1)
