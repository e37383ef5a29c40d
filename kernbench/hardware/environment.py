"""What a result says of the machine behind it. No torch."""

from collections.abc import Mapping
from typing import Any, TypedDict

HARDWARE = ("device", "processor", "threads", "precision")  # times compare only where these agree


class Environment(TypedDict):
    device: str
    processor: str
    threads: int
    precision: str
    versions: dict[str, str | None]


def hardware_of(environment: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(environment[key] for key in HARDWARE)
