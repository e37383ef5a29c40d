from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.errors import RunError
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Row, Table
from kernbench.timing import shapes as shape_text

_COLUMNS = [
    Column("check", "check"),
    Column("method", "method"),
    Column("shape", "shape"),
    Column("error", "error", ".1e"),
    Column("tolerance", "tolerance", ".0e"),
    Column("passed", "result", lambda row: "ok" if row["passed"] else "FAILED"),
]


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

    from kernbench.checks import methods as proofs
    from kernbench.checks import trees
    from kernbench.hardware import memory, runtime
    from kernbench.timing.workloads import random_weight

    chosen, names = runtime.choose_device(device), options.method_names(methods, plugins)
    for shape in weights:
        memory.require(8 * shape_text.least_bytes(shape), chosen, f"the shape {shape_text.label(shape)}")
    rows: list[Row] = []
    with memory.capped(chosen):
        cases = {shape_text.label(shape): random_weight(shape, chosen) for shape in weights}
        for name in names:
            for label, weight in cases.items():
                rows += proofs.check_method(name, weight, stride, label)
            rows += proofs.check_degenerate(name, random_weight((6, 4, 3, 3), chosen))
        for label, weight in cases.items():
            rows += proofs.check_identities(names, weight, label)
        if {"ph0", "mst"} & set(names):
            for label, weight in (cases | {"ties and duplicates": trees.tied_points(chosen)}).items():
                rows += [trees.check_bars(weight, label), *trees.check_trees(weight, label)]
    environment, failed = runtime.environment(chosen, "fp32"), [row for row in rows if not row["passed"]]
    table = Table(f"Checks on {environment['processor']}", _COLUMNS, rows, environment)
    table.remark("note", "method")
    table.notes.append(f"{len(rows) - len(failed)} of {len(rows)} checks passed.")
    show(table, form)
    if failed:
        raise RunError(f"{len(failed)} checks failed, for {', '.join(dict.fromkeys(row['method'] for row in failed))}.")
