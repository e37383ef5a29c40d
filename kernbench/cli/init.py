import re
from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.errors import InputError, unknown
from kernbench.runs.names import LAYOUTS


def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="An image folder, an .npz file or a built-in name.")],
    layout: Annotated[str | None, typer.Option(help=f"For data with two readings: {', '.join(LAYOUTS)}.")] = None,
    form: Annotated[str | None, typer.Option("--format", hidden=True)] = None,
    device: options.UnusedDevice = "auto",
    methods: options.UnusedMethods = None,
    plugins: options.UnusedPlugins = None,
) -> None:
    """Print a suite that fits the data. Save it with > FILE.yaml."""
    from kernbench.data.survey import survey
    from kernbench.launch.starter import starter
    from kernbench.suite.sources import Source

    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"--layout: {unknown('layout', layout, LAYOUTS)}")
    source, layouts = Source(data, Path()).resolve("DATA"), (layout,) if layout else ()
    try:
        found = survey(source, layouts)
    except InputError as error:  # there is no suite yet to write its remedy in
        message = re.sub(r"`layout: ([\w-]+)`", r"--layout \1", str(error))
        raise InputError(message.replace(" to the suite.", " to the command.")) from None
    print(starter(source, layouts, found))
