"""Suite files: finding them, and merging them with those they extend and with `--set`."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernbench.errors import InputError, unknown
from kernbench.runs import names
from kernbench.runs.settings import WRITTEN
from kernbench.suite import bundled, reader, schema
from kernbench.suite.sources import Source

MOST_FILES = 64


@dataclass
class Merged:
    """What the files say. `origins` names the file behind each key, as a path such as ("methods", "so")."""

    values: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    origins: dict[tuple[str, ...], str] = field(default_factory=dict)
    overriding: set[str] = field(default_factory=set)  # settings written over a suite that has methods already

    def update(self, other: "Merged") -> None:
        self.values |= other.values
        self.origins |= other.origins
        for label, entry in other.methods.items():
            self.methods[label] = self.methods.get(label, {}) | entry


def _without(entry: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """A method's entry with neither a value nor a sweep for these keys."""
    kept = {key: value for key, value in entry.items() if key not in keys}
    if "sweep" in kept:
        kept["sweep"] = {key: values for key, values in kept["sweep"].items() if key not in keys}
    return kept


def locate(name: str, folder: Path) -> Path:
    """A file relative to `folder`, or else the bundled suite of that name."""
    path = folder / os.path.expanduser(name)
    if path.is_file():
        return path
    for stem, file in bundled.paths().items():
        if names.bare(stem) == names.bare(name):
            return file
    for sibling in (Path(f"{path}.yaml"), Path(f"{path}.yml")):
        if sibling.is_file():
            return sibling
    raise InputError(f"there is no file {path}, and an {unknown('bundled suite', name, bundled.paths())}")


def read(path: Path, assignments: Sequence[str] = ()) -> Merged:
    """`assignments` are `KEY=VALUE` or `methods.LABEL.KEY=VALUE`, with paths relative to the working folder.

    A setting overrides what the files give any method. One for a single method wins over it, in either order.
    """
    merged = _read(path, [], [])
    for assignment in sorted(assignments, key=lambda text: text.partition("=")[0].strip() not in WRITTEN):
        where = f"--set {assignment}"
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or key == "extends":
            raise InputError(f"{where}: write KEY=VALUE, such as seeds=[0,1] or methods.eadk.ratio=0.5.")
        data = {key: reader.parse(text, where, key)}
        if key.startswith("methods."):
            label, _, setting = key.removeprefix("methods.").rpartition(".")
            if not label:
                data = {"methods": {setting: data[key]}}
            else:
                data = {"methods": {names.pick([label], merged.methods, where)[0]: {setting: data[key]}}}
        values = schema.validate(schema.SuiteFile, data, where)
        if key == "methods":
            values["only"] = list(values["methods"])
        if key in WRITTEN:
            merged.methods = {label: _without(entry, [key]) for label, entry in merged.methods.items()}
        _apply(merged, values, where, Path())
    return merged


def _read(path: Path, chain: list[Path], visited: list[Path]) -> Merged:
    if path.resolve() in [link.resolve() for link in chain]:
        circle = " -> ".join(map(str, [*chain, path]))
        raise InputError(f"{chain[-1]}: extends: these suites extend each other in a circle: {circle}. Break it.")
    visited.append(path)
    if len(visited) > MOST_FILES:
        raise InputError(f"{chain[0]}: extends: it draws on more than {MOST_FILES} files. Merge some.")
    with path.open("rb") as file:
        values = schema.validate(schema.SuiteFile, reader.parse(file.read(reader.MOST_BYTES + 1), str(path)), str(path))
    merged = Merged()
    for parent in values.pop("extends", []):
        try:
            found = locate(parent, path.parent)
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
        merged.update(_read(found, [*chain, path], visited))
    _apply(merged, {"name": path.stem} | values, str(path), path.parent)
    return merged


def _apply(merged: Merged, values: dict[str, Any], where: str, folder: Path) -> None:
    if merged.methods:
        merged.overriding |= values.keys() & WRITTEN
    only, methods = values.pop("only", None), {}
    for written, entry in values.pop("methods", {}).items():
        own_name = entry.get("method", written.lower()) == written.lower()
        label = written.lower() if own_name and written not in merged.methods else written
        if label in methods:
            raise InputError(f"{where}: methods: {label!r} is listed twice. Keep one, or relabel one.")
        methods[label] = entry
        if label in merged.methods:
            merged.methods[label] = _without(merged.methods[label], entry.keys())
    if "dataset" in values:
        values["dataset"] = [Source(text, folder) for text in values["dataset"]]
    if isinstance(values.get("pretrained"), str):
        values["pretrained"] = str((folder / os.path.expanduser(values["pretrained"])).resolve())
    keys: list[tuple[str, ...]] = [(key,) for key in values]
    keys += [("methods", label) for label in methods if label not in merged.methods]
    keys += [("methods", label, key) for label, entry in methods.items() for key in entry]
    merged.update(Merged(values, methods, dict.fromkeys(keys, where)))
    if only:
        merged.methods = {label: merged.methods[label] for label in names.pick(only, merged.methods, f"{where}: only")}
