"""One run: everything that decides its result, and where to find what it needs."""

import dataclasses
import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernbench.runs.names import slug
from kernbench.runs.schedule import Schedule


@dataclass(frozen=True)
class Settings:
    """`data` and `plugin` are digests of the images and of a plug-in's source."""

    data: str
    model: str
    seed: int
    method: str
    options: dict[str, Any]
    plugin: str | None
    engine: str | None
    layers: list[str]
    coefficient: Schedule
    epochs: int
    batch_size: int
    lr: Schedule
    momentum: float
    weight_decay: Schedule
    augment: list[str]
    precision: str
    validation: float

    def as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(dataclasses.asdict(self)))


@dataclass(frozen=True)
class Job:
    """`dataset` is a built-in name or an absolute path. `order` is the label's place in its suite."""

    label: str
    order: int
    dataset: str
    settings: Settings
    out: Path
    data_dir: Path
    plugins: tuple[Path, ...]

    @functools.cached_property
    def folder(self) -> Path:
        """Stored runs are found again by this name, so it is part of the format."""
        identity = json.dumps([self.label, self.settings.as_json()], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self.out / f"{self.settings.model}-{slug(self.label)}-seed{self.settings.seed}-{digest}"

    @property
    def dataset_name(self) -> str:
        return Path(self.dataset).name.removesuffix(".npz")

    def __str__(self) -> str:
        return f"{self.dataset_name} {self.settings.model} {self.label} seed {self.settings.seed}"


def short(value: Any) -> str:
    """A setting's value, briefly, for a label."""
    if isinstance(value, dict):
        steps = [f"{start}:{short(level)}" for start, level in value.items()]
        return short(next(iter(value.values()))) if len(value) == 1 else "{" + ",".join(steps) + "}"
    if isinstance(value, list):
        return "+".join(map(short, value)) or "none"
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)
