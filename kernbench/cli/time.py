import enum
from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.data import shapes as shape_text
from kernbench.errors import InputError, RunError
from kernbench.regularizers.names import ENGINES
from kernbench.report.formats import Format, show
from kernbench.report.timings import timings_table, verdict
from kernbench.runs.names import model_name, usual_layers
from kernbench.runs.settings import MOST_IMAGE_SIZE
from kernbench.timing import gate


class Engine(enum.StrEnum):
    fast = "fast"
    reference = "reference"
    both = "both"


def time(
    shapes: Annotated[
        str | None,
        typer.Option(help="Weights to time: OUTxIN (3x3), OUTxINxK or OUTxINxKHxKW.", show_default="512x512"),
    ] = None,
    stride: options.Stride = 1,
    model: Annotated[str | None, typer.Option(help="Time whole training steps of these models instead.")] = None,
    penalty_only: Annotated[bool, typer.Option("--penalty-only", help="With --model: time only the penalty.")] = False,
    batch_size: Annotated[int, typer.Option(min=2, max=1 << 16, help="With --model: images in a step.")] = 256,
    image_size: Annotated[
        int, typer.Option(min=1, max=MOST_IMAGE_SIZE, help="With --model: the images' side in pixels.")
    ] = 32,
    layers: Annotated[
        str | None,
        typer.Option(help="With --model: kinds or name patterns to regularize.", show_default="as in suites"),
    ] = None,
    precision: Annotated[str, typer.Option(help="With --model: auto, bf16, tf32 or fp32 for the network.")] = "auto",
    compiled: Annotated[bool, typer.Option("--compile", help="With --model: compile the network.")] = False,
    methods: options.Methods = None,
    engine: Annotated[
        Engine, typer.Option(case_sensitive=False, help="reference is the formula as published.")
    ] = Engine.fast,
    budget: Annotated[float, typer.Option(min=0, help="Seconds for each shape or model; six rounds always run.")] = 10,
    against: Annotated[Path | None, typer.Option(help="Exit 1 if slower than this saved --format json output.")] = None,
    tolerance: Annotated[str, typer.Option(help="With --against: the slowdown to allow beyond the noise.")] = "10%",
    device: options.Device = "auto",
    plugins: options.Plugins = None,
    form: options.FormatOption = Format.table,
) -> None:
    """Time each method's value and gradient, or whole training steps against base."""
    if (shapes and model) or (penalty_only and not model) or (model and stride > 1):
        raise InputError("give either --shapes, perhaps with --stride, or --model, perhaps with --penalty-only.")
    models = [model_name(name) for name in options.items(model, "--model")]
    weights = [] if models else shape_text.parse(options.items(shapes, "--shapes") or ["512x512"])
    allowed, kinds = gate.parse_tolerance(tolerance), options.items(layers, "--layers")
    steps = bool(models) and not penalty_only

    from kernbench.checks.trees import check_bars
    from kernbench.hardware import memory, runtime
    from kernbench.models.blueprint import Blueprint
    from kernbench.models.specimen import specimen
    from kernbench.timing import workloads

    chosen = runtime.choose_device(device)
    precision = runtime.choose_precision(chosen, precision) if steps else "fp32"
    environment = runtime.environment(chosen, precision)
    saved = gate.load(against, environment) if against else None
    names = options.method_names(methods, plugins, plain=steps)
    engines = ENGINES if engine == Engine.both else [engine.value]
    plans = [Blueprint(name, size=(image_size, image_size)) for name in models]
    for plan in plans:
        specimen(plan)
    bench = workloads.Bench(workloads.picks(names, engines), chosen, budget)
    for shape in weights:
        memory.require(shape_text.least_bytes(shape), chosen, f"the shape {shape_text.label(shape)}")
    for shape in weights:
        bench.time_shape(shape, stride)
    for plan in plans:
        if steps:
            bench.time_steps(plan, kinds or usual_layers(plan.name), batch_size, precision, compiled)
        else:
            bench.time_layers(plan, kinds or usual_layers(plan.name))
    with memory.capped(chosen):
        bars = [check_bars(weight, label) for label, weight in bench.samples.items()]
    if saved is not None:
        gate.judge(bench.rows, saved, allowed)

    environment["routes"] = bench.routes
    show(timings_table(bench.rows, bars, environment), form)
    if slower := [row["method"] for row in bench.rows if row.get("slower")]:
        raise RunError(f"slower than {against} by more than {tolerance}: {', '.join(dict.fromkeys(slower))}.")
    reasons = [row["failure"] for row in bench.rows] + [c["note"] or verdict(c) for c in bars if not c["passed"]]
    if errors := [reason for reason in reasons if reason and reason != "out of memory"]:
        raise RunError(errors[0])
