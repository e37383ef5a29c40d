"""A row of `kernbench time`. No torch."""

from typing import TypedDict


class Subject(TypedDict, total=False):
    """What was timed: a shape and its stride, or a model with its layers and perhaps a batch size."""

    shape: str
    stride: int
    model: str
    layers: str
    batch_size: int
    image_size: int  # unless it is 32
    method: str
    engine: str


class Timed(Subject, total=False):
    median_ms: float | None
    ci_low_ms: float | None
    ci_high_ms: float | None
    rounds: int
    peak_mb: float | None
    failure: str | None
    yardstick_ms: float | None
    # Of a penalty, over its reference:
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    # Of a step, against the plain one:
    relative_time: float | None
    relative_low: float | None
    relative_high: float | None
    eager: str | None
    # Against saved timings:
    change: float | None
    slower: bool | None
