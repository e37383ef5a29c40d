"""Groups laid out as a paper does: a line for each method, and a column for each block of comparable runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernbench.analysis.groups import DIGESTS, Group, flattened, spelled, unlike
from kernbench.runs.settings import KEYS, short

_DIVIDING = [name for name, key in KEYS.items() if key.divides]
_WORDS = {"data": "images", "model_source": "source"}
Heading = tuple[str, ...]


class Place(NamedTuple):
    """No two groups have the same. `heading` is the dataset, the model, and whatever else tells blocks apart."""

    line: str
    heading: Heading


def places(groups: Sequence[Group]) -> list[Place]:
    headings = _headings(groups)
    labels = [_label(found) for found in groups]
    namesakes = defaultdict(list)
    for found, label, heading in zip(groups, labels, headings, strict=True):
        namesakes[label, heading].append(found)
    telling: dict[str, list[str]] = defaultdict(list)  # what splits a label in one block splits it in all
    for (label, _), same in namesakes.items():
        telling[label] += unlike([flattened(found.settings) for found in same])
    lines = []
    for found, label in zip(groups, labels, strict=True):
        values = flattened(found.settings)
        lines.append(f"{label} {spelled({key: values[key] for key in telling[label] if key in values})}".strip())
    laid = list(map(Place, lines, headings))
    return [
        place._replace(line=found.name) if laid.count(place) > 1 else place  # as with `a` beside `a epochs=10`
        for found, place in zip(groups, laid, strict=True)
    ]


def _label(found: Group) -> str:
    """Without what a sweep added for a setting that the heading gives."""
    swept = {f"{name}={short(getattr(found.settings, name))}" for name in _DIVIDING}
    first, *rest = found.label.split(" ")
    return " ".join([first, *(word for word in rest if word not in swept)])


def _headings(groups: Sequence[Group]) -> list[Heading]:
    """A digest of the images or of a plug-in's source is given only where nothing else tells two blocks apart."""

    def heading(found: Group, keys: Sequence[str]) -> Heading:
        return found.dataset, found.settings.model, *(_said(key, getattr(found.settings, key)) for key in keys)

    varying = [key for key in unlike([vars(found.settings) for found in groups]) if key in _DIVIDING]
    keys = [key for key in varying if key not in ("model", *_WORDS)]
    for digest in _WORDS:
        seen = {(heading(found, keys), getattr(found.settings, digest)) for found in groups}
        if len(seen) > len({words for words, _ in seen}):
            keys.append(digest)
    return [heading(found, keys) for found in groups]


def _said(key: str, value: Any) -> str:
    words = _WORDS.get(key, key.replace("_", " "))
    if value is None:
        return "not pretrained" if key == "pretrained" else f"own {words}"
    return f"{words} {short(value)[: 8 if key in DIGESTS else None]}"
