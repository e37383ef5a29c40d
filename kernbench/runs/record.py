"""What is stored of a run, and how a stored one is brought up to date."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypedDict, get_args

from kernbench.errors import InputError
from kernbench.hardware.environment import Environment
from kernbench.runs.job import Job
from kernbench.runs.settings import KEYS, Settings

FORMAT = 1
State = Literal["pending", "running", "failed", "diverged", "finished"]


class Epoch(TypedDict):
    """A number that was not finite is read back as None."""

    epoch: int
    lr: float
    weight_decay: float
    coefficient: float
    loss: float
    penalty: float | None
    seconds: float
    top1: float
    top5: float


@dataclass(kw_only=True)
class Record:
    """A new field takes a default, which the runs stored before it are read as having."""

    label: str
    order: int
    dataset: str
    state: State
    error: str | None = None
    settings: Settings
    environments: list[Environment]  # more than one if the run was resumed elsewhere
    eager: str | None = None  # why the step ran outside a CUDA graph
    geometry: dict[str, float | None] | None = None
    epochs: list[Epoch] = field(repr=False)

    @classmethod
    def pending(cls, job: Job) -> Self:
        return cls(
            label=job.label,
            order=job.order,
            dataset=job.dataset_name,
            state="pending",
            settings=job.settings,
            environments=[],
            epochs=[],
        )

    @property
    def done(self) -> bool:
        return self.state in ("finished", "diverged")

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | vars(self) | {"settings": self.settings.as_json()}

    @classmethod
    def from_json(cls, stored: Any, where: object) -> Self:
        """`where` names the source in messages."""
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{where} has format {version}, and this kernbench reads up to {FORMAT}. Upgrade it.")
        if version == FORMAT and isinstance(stored.get("settings"), dict):
            for name in sorted(stored["settings"].keys() - KEYS.keys()):  # to ignore it would pool unlike runs
                raise InputError(f"{where} has the setting {name!r}, which this kernbench lacks. Upgrade it.")
        try:
            known = {each.name: stored[each.name] for each in dataclasses.fields(cls) if each.name in stored}
            known["settings"] = Settings.from_json(stored["settings"])
            record = cls(**known)
            if version == FORMAT and record._sound():
                return record
        except (TypeError, KeyError, AttributeError, ValueError):
            pass
        raise InputError(f"{where} is damaged, or is not a run's record. Restore it, or move its folder away.")

    def _sound(self) -> bool:
        kinds = [(self.label, str), (self.order, int), (self.dataset, str), (self.epochs, list)]
        return self.state in get_args(State) and all(isinstance(value, kind) for value, kind in kinds)
