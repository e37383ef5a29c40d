"""What a result says of the machine behind it. No torch."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

HARDWARE = ("device", "processor", "threads", "precision")  # times compare only where these agree
COMPILED = "the compiled network"  # a route
TAKEN, SLOWER = "taken", "slower"  # what is recorded of a route that works


class Environment(TypedDict):
    device: str
    processor: str
    threads: int
    precision: str
    versions: dict[str, str | None]
    routes: NotRequired[dict[str, str]]  # for each fast route that was tried, `TAKEN` or why not
    streamed: NotRequired[bool]  # the training images were read from disk as they were needed


def is_compiled(environment: Mapping[str, Any]) -> bool:
    return environment.get("routes", {}).get(COMPILED) == TAKEN


def hardware_of(environment: Mapping[str, Any]) -> tuple[Any, ...]:
    """Epoch times compare only where this is equal."""
    return *(environment[key] for key in HARDWARE), is_compiled(environment)
