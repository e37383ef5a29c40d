"""Everything that decides a run's result. Each setting is declared here, and only here.

The suite's schema, its defaults, a run's identity, what `compare` keeps apart and what `--estimate` times all
follow from these declarations. A new setting takes a default, the value that reproduces earlier runs: at that
value it is left out of the identity, and stored runs that lack it are read as having it.
"""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from kernbench.regularizers.names import AUTO, ENGINES
from kernbench.runs.names import ALL_AUGMENTATIONS, OPTIMIZERS, PRECISIONS
from kernbench.runs.schedule import Schedule

MOST_EPOCHS = 100_000
MOST_IMAGE_SIZE = 1024


class Key(NamedTuple):
    """What the rest of the program needs to know of a setting."""

    written: bool = True  # a suite may set it, for all its methods or for one
    unwritten: Any = None  # what a silent suite gets; if None, the default, or else the thesis's recipe
    limits: Mapping[str, float] = {}  # pydantic's ge, gt, le and lt
    choices: tuple[str, ...] = ()
    owner: Literal["run", "method", "layers", "penalty"] = "run"  # what a method must have for it to matter
    idle: Any = None  # its value where the method has no such thing
    timed: bool = True  # it may change how long a step takes
    divides: bool = False  # runs that differ in it are never compared
    free: bool = False  # though a setting of the run, it is no part of the recipe that compared runs must share


@dataclass(frozen=True)
class Settings:
    """`data` and `pretrained` are digests of the images and weights, `plugin` and `model_source` of plug-ins.

    With a `strength`, the coefficient is auto: the run finds a number, by which `coefficient` is multiplied.
    """

    data: Annotated[str, Key(written=False, divides=True)]
    model: Annotated[str, Key(written=False, divides=True)]
    seed: Annotated[int, Key(written=False, timed=False, free=True)]
    method: Annotated[str, Key(written=False, owner="method")]
    options: Annotated[dict[str, Any], Key(written=False, owner="method")]
    plugin: Annotated[str | None, Key(written=False, owner="method")]
    engine: Annotated[str | None, Key(unwritten="fast", choices=ENGINES, owner="penalty")]
    layers: Annotated[list[str], Key(unwritten=["conv"], owner="layers", idle=[])]
    coefficient: Annotated[Schedule, Key(unwritten=AUTO, owner="penalty", idle={0: 0.0}, timed=False)]
    epochs: Annotated[int, Key(limits={"ge": 1, "le": MOST_EPOCHS}, timed=False, divides=True)]
    batch_size: Annotated[int, Key(limits={"ge": 2, "le": 1 << 20})]
    lr: Annotated[Schedule, Key(timed=False)]
    momentum: Annotated[float, Key(unwritten=0.9, limits={"lt": 1})]
    weight_decay: Annotated[Schedule, Key(timed=False, free=True)]
    augment: Annotated[list[str], Key(choices=ALL_AUGMENTATIONS)]
    precision: Annotated[str, Key(unwritten="auto", choices=PRECISIONS)]
    validation: Annotated[float, Key(unwritten=0.0, limits={"le": 0.5}, divides=True)]
    remainder_joined: Annotated[bool, Key(written=False)] = False  # a few leftover images joined the last batch
    model_source: Annotated[str | None, Key(written=False, divides=True)] = None
    pretrained: Annotated[str | None, Key(written=False, timed=False, divides=True)] = None
    optimizer: Annotated[str, Key(choices=OPTIMIZERS)] = "sgd"
    lr_warmup: Annotated[float, Key(written=False, timed=False)] = 0.0  # as a share of the run
    lr_decay: Annotated[str, Key(written=False, timed=False)] = "none"
    label_smoothing: Annotated[float, Key(limits={"lt": 1})] = 0.0
    strength: Annotated[float, Key(limits={"gt": 0}, owner="penalty", idle=0.0, timed=False)] = 0.0
    normalize: Annotated[bool, Key(owner="penalty", idle=False)] = False
    image_size: Annotated[int | None, Key(written=False, divides=True)] = None
    train_fraction: Annotated[float, Key(limits={"gt": 0, "le": 1}, divides=True)] = 1.0
    label_noise: Annotated[float, Key(limits={"lt": 1}, timed=False, divides=True)] = 0.0
    devices_per_run: Annotated[int, Key(written=False)] = 1  # batch norm and dropout work on each one's share

    def as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(vars(self)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises TypeError if a key is unknown, or is missing and has no default."""
        values = dict(stored)
        for name in values.keys() & SCHEDULES:
            values[name] = {int(start): level for start, level in values[name].items()}
        return cls(**values)

    def identity(self) -> dict[str, Any]:
        """As JSON, without the settings that are at their default."""
        usual = {name for name, default in DEFAULTS.items() if getattr(self, name) == default}
        return {name: value for name, value in self.as_json().items() if name not in usual}


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _key(field: dataclasses.Field[Any]) -> Key:
    key = get_args(field.type)[1]
    return key if _default(field) is dataclasses.MISSING else key._replace(unwritten=_default(field))


KEYS = {field.name: _key(field) for field in dataclasses.fields(Settings)}
TYPES = {field.name: get_args(field.type)[0] for field in dataclasses.fields(Settings)}
DEFAULTS = {
    each.name: _default(each) for each in dataclasses.fields(Settings) if _default(each) is not dataclasses.MISSING
}
WRITTEN = {name: key for name, key in KEYS.items() if key.written}
RATE_SHAPE = ("lr_warmup", "lr_decay")  # a suite writes these within `lr`
SCHEDULES = {name for name, kind in TYPES.items() if kind == Schedule}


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
