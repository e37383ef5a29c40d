import enum
import logging
from pathlib import Path
from typing import Annotated

import typer

from kernbench.cli import options
from kernbench.errors import InputError, RunError
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table, interval
from kernbench.runs.names import model_name
from kernbench.timing import gate
from kernbench.timing import shapes as shape_text

log = logging.getLogger(__name__)
_CHECKED_LAYER = "layer3.0.conv2"  # every model has it
_COLUMNS = [
    Column("shape", "shape", optional=True),
    Column("model", "model", optional=True),
    Column("method", "method"),
    Column("engine", "engine"),
    Column("median_ms", "median ms", ".4g"),
    Column("ci_low_ms", "95% interval", interval("ci_low_ms", "ci_high_ms", ".4g")),
    Column("rounds", "rounds", "d"),
    Column("speedup", "speed-up", ".2f", optional=True),
    Column("speedup_low", "95% interval", interval("speedup_low", "speedup_high", ".2f"), optional=True),
    Column("relative_time", "relative time", ".3f", optional=True),
    Column("relative_low", "95% interval", interval("relative_low", "relative_high", ".3f"), optional=True),
    Column("peak_mb", "peak MB", ".1f", optional=True),
    Column("change", "change", "+.1%", optional=True, bold="slower"),
    Column("slower", "slower", optional=True),
    Column("failure", "failed", optional=True),
    Column("eager", "no CUDA graph", optional=True),
]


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
    layers: Annotated[str, typer.Option(help="With --model: kinds or name patterns to regularize.")] = "conv",
    precision: Annotated[str, typer.Option(help="With --model: auto, bf16, tf32 or fp32 for the network.")] = "auto",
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
    allowed, kinds, steps = (
        gate.parse_tolerance(tolerance),
        options.items(layers, "--layers"),
        models and not penalty_only,
    )

    from kernbench.checks.trees import check_bars
    from kernbench.hardware import memory, runtime
    from kernbench.regularizers.methods.registry import find
    from kernbench.timing import workloads

    chosen = runtime.choose_device(device)
    precision = "fp32" if not steps else runtime.precisions(chosen)[0] if precision == "auto" else precision.lower()
    environment = runtime.environment(chosen, precision)
    saved = gate.load(against, environment) if against else None
    penalties = [name for name in options.items(methods, "--methods") if not (steps and name.lower() == "base")]
    names = options.method_names(",".join(penalties) or None, plugins) if penalties or not methods else []
    engines = ["fast", "reference"] if engine == Engine.both else [engine.value]
    choices = [(name, each) for name in names for each in (engines if find(name).head else engines[:1])]
    for shape in weights:
        memory.require(shape_text.least_bytes(shape), chosen, f"the shape {shape_text.label(shape)}")

    rows, checks = [], []
    for shape in weights:
        log.info("timing %s", shape_text.label(shape))
        timed = workloads.time_shape(shape, stride, choices, chosen, budget)
        if {"ph0", "mst"} <= {row["method"] for row in timed if not row["failure"]}:
            with memory.capped(chosen):
                checks.append(check_bars(workloads.random_weight(shape, chosen), shape_text.label(shape)))
        rows += timed
    for name in models:
        log.info("timing %s", name)
        if steps:
            rows += workloads.time_steps(name, batch_size, precision, kinds, choices, chosen, budget)
        else:
            rows += workloads.time_layers(name, workloads.seeded_model(name), kinds, choices, chosen, budget)
        if {"ph0", "mst"} <= set(names):
            sample = workloads.seeded_model(name).get_parameter(f"{_CHECKED_LAYER}.weight")
            checks.append(check_bars(sample.detach().to(chosen), f"{name} {_CHECKED_LAYER}"))
    if saved is not None:
        gate.judge(rows, saved, allowed)

    what = f"A training step at batch {batch_size} in {precision}" if steps else "Value and gradient"
    threads = f" with {environment['threads']} threads" if chosen.type == "cpu" else ""
    title = f"{what}, on {environment['processor']}{threads}"
    show(Table(title, _COLUMNS, rows, environment, list(map(_verdict, checks)), {"checks": checks}), form)
    if slower := [row["method"] for row in rows if row.get("slower")]:
        raise RunError(f"slower than {against} by more than {tolerance}: {', '.join(dict.fromkeys(slower))}.")
    reasons = [row["failure"] for row in rows]
    reasons += [check["note"] or _verdict(check) for check in checks if not check["passed"]]
    if errors := [reason for reason in reasons if reason and reason != "out of memory"]:
        raise RunError(errors[0])


def _verdict(check: dict[str, object]) -> str:
    if check["error"] is None:
        return f"{check['shape']}: PH0 could not be checked against MST: {check['note']}."
    verb = "equal" if check["passed"] else "DIFFER FROM"
    difference = f"the largest difference is {check['error']:.1e} of the longest"
    return f"{check['shape']}: ripser's H0 bars {verb} the tree's edges; {difference}."
