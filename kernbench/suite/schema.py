"""What one suite file may say."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import contextlib
import math
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WrapValidator,
    create_model,
)

from kernbench.errors import InputError, unknown
from kernbench.regularizers.names import AUTO, KINDS
from kernbench.runs import names
from kernbench.runs.settings import MOST_IMAGE_SIZE, SCHEDULES, TYPES, WRITTEN


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _split(value: Any) -> list[Any]:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else _listed(value)


def _datasets(value: Any) -> list[Any]:
    """A path may hold a comma, so only a list of built-in names is split."""
    named = isinstance(value, str) and all(map(names.dataset_name, _split(value)))
    return _split(value) if named else _listed(value)


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value!r} is listed twice. Keep one.")
        seen.add(value)
    return values


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"give a number, not {str(value).lower()}.")
    return value


def _percent(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.\d{1,9})? ?%", value.strip(), re.ASCII):
        return float(Fraction(value.strip()[:-1]) / 100)
    return value


def _steps(value: Any) -> Any:
    if not isinstance(value, dict):
        return {0: value}
    starts = _distinct([_start(str(start).strip()) for start in value])
    if 0 not in starts:
        raise ValueError("the schedule has no value at epoch 0. Add `0: VALUE`.")
    if len({type(start) for start in starts if start}) > 1:
        raise ValueError("the schedule has both epochs and shares of the run. Use one kind.")
    return dict(zip(starts, value.values(), strict=True))


def _start(text: str) -> int | str:
    """A number of epochs, or a share of the run as the text of a fraction."""
    if text.isascii() and text.isdigit():
        return int(text)
    if re.fullmatch(r"\d{1,3}(\.\d{1,9})? ?%|\d{1,9}/[1-9]\d{0,8}", text, re.ASCII):
        share = Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)
        if share < 1:
            return str(share) if share else 0
    raise ValueError(
        f"{text!r} is not a number of epochs. Write a schedule as {{0: 0.1, 60: 0.02}} or {{0: 0.1, 30%: 0.02}}."
    )


def _warmup(value: Any) -> float | str:
    if isinstance(value, str) and re.fullmatch(r"[\d.]+ ?%|\d+/\d+|\d+", value.strip()):
        with contextlib.suppress(ValueError):
            return _start(value.strip())
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"give a number of epochs, or a share of the run below 100% such as 5%, not {value!r}.")
    return value


def _yes_or_no(value: Any) -> Any:
    if isinstance(value, str):
        return {"yes": True, "true": True, "no": False, "false": False}.get(value.strip().lower(), value)
    if not isinstance(value, bool):
        raise ValueError("give true, false or the path of a weights file.")
    return value


def _one_of(kind: str, choices: Iterable[str]) -> Callable[[str], str]:
    def check(value: str) -> str:
        for choice in choices:
            if names.bare(choice) == names.bare(value):
                return choice
        raise ValueError(unknown(kind, value, choices))

    return check


def _layer(value: str) -> str:
    return value.lower() if value.lower() in (*KINDS, AUTO) else value


def _one_channel_axis(layout: list[str]) -> list[str]:
    if "channels-first" in layout and "channels-last" in layout:
        raise ValueError("channels cannot be both first and last. Keep one.")
    return layout


def _entries(value: Any) -> Any:
    """A list of names stands for methods with no settings, as does a label with nothing after it."""
    if isinstance(value, list | str):
        items = [item if isinstance(item, dict) else {str(item): None} for item in _split(value)]
        _distinct([label for item in items for label in item])
        value = {label: entry for item in items for label, entry in item.items()}
    if isinstance(value, dict):
        return {label: {} if entry is None else entry for label, entry in value.items()}
    return value


Whole = Annotated[int, BeforeValidator(_number)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Steps = Annotated[dict[Any, Amount], BeforeValidator(_steps)]
Several = (BeforeValidator(_split), AfterValidator(_distinct))
Text = Annotated[str, Field(min_length=1, max_length=200)]
Layout = Annotated[str, AfterValidator(_one_of("layout", names.LAYOUTS))]


Pretrained = Annotated[bool | Annotated[str, Field(min_length=1)], BeforeValidator(_yes_or_no)]


class Curve(BaseModel):
    """A rate that changes every step. `warmup` is a number of epochs, or a share of the run as a fraction's text."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    peak: Amount
    warmup: Annotated[Any, AfterValidator(_warmup)] = 0
    decay: Annotated[str, AfterValidator(_one_of("decay", names.DECAYS))] = "cosine"


def _steps_or_curve(value: Any, steps: Callable[[Any], Any]) -> Any:
    if not (isinstance(value, dict) and any(str(key)[:1].isalpha() for key in value)):
        return steps(value)
    given = {str(key).lower(): part for key, part in value.items()}
    for key in sorted(given.keys() - Curve.model_fields.keys()):
        raise ValueError(unknown("key", key, Curve.model_fields))
    if "peak" not in given:
        raise ValueError("it has no peak. Write {peak: 1e-3, warmup: 2, decay: cosine}.")
    return Curve.model_validate(given).model_dump()


def _steps_or_auto(value: Any, steps: Callable[[Any], Any]) -> Any:
    if isinstance(value, str) and value.strip().isalpha():
        if value.strip().lower() != AUTO:
            raise ValueError(f"give a number, a schedule or auto, not {value!r}.")
        return AUTO
    return steps(value)


def _written_as(name: str) -> Any:
    """How a setting is checked, from its declaration in `Settings`."""
    kind, key = TYPES[name], WRITTEN[name]
    if other_form := {"lr": _steps_or_curve, "coefficient": _steps_or_auto}.get(name):
        return Annotated[Steps, WrapValidator(other_form), PlainSerializer(lambda value: value)]
    if name in SCHEDULES:
        return Steps
    limits: dict[str, Any] = dict(key.limits)
    if kind is int:
        return Annotated[Whole, Field(**limits)]
    if kind is float:
        return Annotated[Amount, Field(**limits), BeforeValidator(_percent)]
    if key.choices:
        word = Annotated[str, AfterValidator(_one_of(name, key.choices))]
        return Annotated[list[word], *Several] if kind == list[str] else word
    if kind == list[str]:
        return Annotated[list[Annotated[Text, AfterValidator(_layer)]], *Several, Field(min_length=1)]
    return kind


# What a suite gives all its methods, and a method may override. A key that is not written stays unset
# here, because the defaults apply after merging.
_FIELDS: dict[str, Any] = {name: (_written_as(name), None) for name in WRITTEN}
_CONFIG = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, extra="forbid")
_Settings: Any = create_model("Settings", __config__=_CONFIG, **_FIELDS)

# Under a plug-in that has an option of such a name, the key is the option. So it is checked once the method is known.
YIELDING = ("strength", "normalize")


class Entry(_Settings):
    """One labelled method. Other keys are the method's own options."""

    model_config = ConfigDict(extra="allow")

    strength: Any = None
    normalize: Any = None
    method: Annotated[Text, AfterValidator(str.lower)] = ""
    sweep: dict[str, Annotated[list[Any], BeforeValidator(_listed), Field(min_length=1)]] = {}


class SuiteFile(_Settings):
    name: Text = ""
    extends: Annotated[list[str], BeforeValidator(_listed)] = []
    dataset: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_datasets), Field(min_length=1)] = []
    layout: Annotated[list[Layout], *Several, AfterValidator(_one_channel_axis)] = []
    model: Annotated[list[Annotated[Text, AfterValidator(names.model_name)]], *Several, Field(min_length=1)] = []
    image_size: Annotated[Whole, Field(ge=1, le=MOST_IMAGE_SIZE)] | None = None
    pretrained: Pretrained = False
    seeds: Annotated[list[Annotated[Whole, Field(ge=0, lt=1 << 63)]], *Several, Field(min_length=1)] = []
    methods: Annotated[dict[Text, Entry], BeforeValidator(_entries), Field(min_length=1)] = {}
    only: Annotated[list[Text], *Several, Field(min_length=1)] = []


def validate(model: type[BaseModel], data: Any, where: str) -> dict[str, Any]:
    """The keys that `data` sets, checked and in their proper types."""
    if not isinstance(data, dict):
        raise InputError(f"{where}: expected lines of `key: value`, such as `dataset: cifar100`.")
    try:
        return model.model_validate(data).model_dump(exclude_unset=True)
    except ValidationError as failure:
        error = failure.errors()[0]
    key = ".".join(str(part) for part in error["loc"] if not isinstance(part, int))
    given = "nothing" if error["input"] is None else repr(error["input"])[:60]
    message = {
        "extra_forbidden": unknown("key", key, model.model_fields),
        "value_error": error["msg"].removeprefix("Value error, "),
        "too_short": "it is empty. Give at least one entry.",
        "model_type": f"give settings such as {{coefficient: 1e-3}}, not {given}.",
    }.get(error["type"], f"{error['msg'].replace('Input should be', 'it must be')}, not {given}.")
    raise InputError(f"{where}: {key}: {message}")
