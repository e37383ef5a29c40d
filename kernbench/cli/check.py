from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.data import shapes as shape_text
from kernbench.errors import RunError
from kernbench.report.formats import Format, show
from kernbench.report.timings import checks_table


def check(
    shapes: Annotated[str, typer.Option(help="Weights to check on, written as for `time`.")] = "128x64,48x2,12x5x4x7",
    stride: options.Stride = 1,
    methods: options.Methods = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    form: options.FormatOption = Format.table,
) -> None:
    """Prove on this device that each method computes what it should."""
    weights = shape_text.parse(options.items(shapes, "--shapes"))

    from kernbench.checks.everything import check_all
    from kernbench.hardware import runtime

    chosen = runtime.choose_device(device)
    runtime.require_float64(chosen, "check")
    rows = check_all(options.method_names(methods, plugins), weights, stride, chosen)
    show(checks_table(rows, runtime.environment(chosen, "fp32")), form)
    if failed := [row["method"] for row in rows if not row["passed"]]:
        raise RunError(f"{len(failed)} checks failed, for {', '.join(dict.fromkeys(failed))}.")
