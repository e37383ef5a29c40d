"""What is stored of a run, and how a stored one is brought up to date."""

import dataclasses
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, Literal, Self, TypedDict, get_args

from kernbench.errors import InputError
from kernbench.hardware.environment import Environment
from kernbench.runs.job import Job
from kernbench.runs.settings import KEYS, SCHEDULES, Settings
from kernbench.runs.shapes import Flaw, check_rows, kinds_of, shape_of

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


class Pace(TypedDict):
    """A step with the penalty and one without, timed in turn just before an epoch."""

    epoch: int
    plain_ms: float
    own_ms: float


class Inputs(TypedDict):
    """What the network takes and gives. Pixels from 0 to 255 are normalised by each channel's mean and deviation."""

    height: int
    width: int
    mean: list[float]
    deviation: list[float]
    classes: list[str]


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
    leaked: int | None = None  # how many of the images that it is scored on are also training images
    paces: list[Pace] | None = None  # None if the run was not paced at all
    inputs: Inputs | None = None
    auto_coefficient: float | None = None  # once the run has found it
    steps: int = 0  # taken since the last of `epochs`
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

    @property
    def progress(self) -> tuple[int, int]:
        return len(self.epochs), self.steps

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
        remedy = "Restore it, or move its folder away."
        if version != FORMAT:
            raise InputError(f"{where} is damaged, or is not a run's record. {remedy}")
        try:
            _check(stored)
            known = {each.name: stored[each.name] for each in dataclasses.fields(cls) if each.name in stored}
            known["settings"] = Settings.from_json(stored["settings"])
            return cls(**known)
        except Flaw as flaw:
            raise InputError(f"{where} is damaged: {flaw}. {remedy}") from None
        except (TypeError, KeyError, AttributeError, ValueError):
            raise InputError(f"{where} is damaged, or is not a run's record. {remedy}") from None


_RECORD, _SETTINGS, _ENVIRONMENT, _EPOCH, _PACE = map(shape_of, (Record, Settings, Environment, Epoch, Pace))
_INPUTS = shape_of(Inputs)
_TABULATED = {"top1", "top5", "seconds", "coefficient"}  # of an epoch; these are always finite


def _check(stored: dict[str, Any]) -> None:
    check_rows([stored], *_RECORD, "the record")
    settings, epochs = stored["settings"], stored["epochs"]
    check_rows([settings], *_SETTINGS, "`settings`")
    check_rows(stored["environments"], *_ENVIRONMENT, "an environment")
    check_rows(stored.get("paces") or [], *_PACE, "a pace")
    check_rows([stored["inputs"]] if stored.get("inputs") else [], *_INPUTS, "`inputs`")
    check_rows(epochs, {key: _EPOCH[0][key] for key in sorted(_TABULATED)}, _TABULATED, "an epoch")
    if len(set(map(len, epochs))) > 1:
        present = _EPOCH[1] & set().union(*epochs)
        check_rows(epochs, {key: _EPOCH[0][key] | {NoneType} for key in present}, present, "an epoch")
    for name in sorted(SCHEDULES & settings.keys()):
        check_rows(
            [settings[name]], dict.fromkeys(["0", *settings[name]], kinds_of(float)), {"0"}, f"the schedule {name}"
        )
    geometry = stored.get("geometry") or {}
    check_rows([geometry], dict.fromkeys(geometry, kinds_of(float | None)), set(), "`geometry`")
    if stored["state"] not in get_args(State):
        raise Flaw(f"its state {stored['state']!r} is unknown")
    if stored["state"] == "finished" and not (epochs and stored["environments"]):
        raise Flaw("it is finished, but has no epochs or no environment")
