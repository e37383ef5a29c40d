"""Checking stored JSON against the type hints of what it is read into."""

import dataclasses
from operator import itemgetter
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict


class Flaw(Exception):
    """What is wrong with a stored record."""


def kinds_of(hint: Any) -> set[type]:
    """The types that JSON may give for a type hint."""
    if get_origin(hint) in (Union, UnionType):
        return set().union(*map(kinds_of, get_args(hint)))
    if get_origin(hint) is Literal:
        return set(map(type, get_args(hint)))
    if is_typeddict(hint) or dataclasses.is_dataclass(hint):
        return {dict}
    return {int, float} if hint is float else {get_origin(hint) or hint}


def shape_of(kind: Any) -> tuple[dict[str, set[type]], set[str]]:
    """The types of each key of a dataclass or a TypedDict, and the keys that it cannot do without."""
    kinds = {key: kinds_of(hint) for key, hint in get_type_hints(kind).items()}
    if is_typeddict(kind):
        return kinds, set(kind.__required_keys__)
    fields = dataclasses.fields(kind)
    return kinds, {each.name for each in fields if each.default is each.default_factory is dataclasses.MISSING}


def check_rows(rows: list[Any], kinds: dict[str, set[type]], needed: set[str], what: str) -> None:
    """A key at a time, because thousands of runs have hundreds of epochs each."""
    for key, allowed in kinds.items():
        try:
            found = set(map(type, map(itemgetter(key), rows)))
        except KeyError:
            if key in needed:
                raise Flaw(f"{what} lacks the key {key!r}") from None
            continue
        if not all(issubclass(kind, tuple(allowed)) for kind in found):
            raise Flaw(f"{key!r} of {what} has the wrong type")
