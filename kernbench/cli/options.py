"""The options that commands share, and how they are read."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from kernbench.errors import InputError
from kernbench.report.formats import Format
from kernbench.runs import names

Number = TypeVar("Number", int, float)
MOST_ITEMS = 500
DATA_DIR = names.DATA_DIR

FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the table.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps. auto prefers CUDA.")]
Methods = Annotated[str | None, typer.Option("--methods", help="Only these methods, such as so,eadk.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", help="A Python file that registers methods or models. Repeatable.")
]
Plot = Annotated[Path | None, typer.Option(help="Also draw a figure, to a .png, .pdf or .svg file.")]
Stride = Annotated[int, typer.Option(min=1, max=64, help="The stride of each shape.")]

# Every command takes the same four options, so that a script can pass them to all. Some have no use for them.
UnusedDevice = Annotated[str, typer.Option("--device", hidden=True)]
UnusedMethods = Annotated[str | None, typer.Option("--methods", hidden=True)]
UnusedPlugins = Annotated[list[Path] | None, typer.Option("--plugin", hidden=True)]


def items(text: str | None, option: str) -> list[str]:
    """A comma-separated list; empty if the option was not given."""
    parts = [part.strip() for part in (text or "").split(",") if part.strip()]
    if text is not None and not 1 <= len(parts) <= MOST_ITEMS:
        raise InputError(f"{option} has {len(parts)} entries. Give 1 to {MOST_ITEMS}, separated by commas.")
    return parts


def numbers(text: str | None, option: str, kind: Callable[[str], Number]) -> list[Number]:
    parts = items(text, option)
    try:
        values = [kind(part.removesuffix("°")) for part in parts]
        if all(map(math.isfinite, values)):
            return list(dict.fromkeys(values))
    except (ValueError, OverflowError):
        pass
    wanted = "whole numbers" if kind is int else "numbers"
    raise InputError(f"{option} {text}: give {wanted}, separated by commas.")


def load_plugins(paths: Sequence[Path] | None) -> list[Path]:
    from kernbench.regularizers.methods.plugins import load_file

    for path in paths or ():
        load_file(path)
    return list(paths or ())


def method_names(
    text: str | None, plugins: Sequence[Path] | None, default: Sequence[str] | None = None, plain: bool = False
) -> list[str]:
    """Those that `--methods` names; or else `default`, which is all that are built in, and the user's own.

    Only with `plain` are methods without a penalty among them.
    """
    from kernbench.regularizers.methods import registry

    load_plugins(plugins)
    if text is None:
        known = registry.everything() if plain else registry.penalties()
        return [name for name, m in known.items() if m.parts and (default is None or name in default or m.plugin)]
    named = [registry.find(name) if plain else registry.find_penalty(name)[0] for name in items(text, "--methods")]
    return list(dict.fromkeys(method.name for method in named))


def check_output(path: Path | None, option: str, endings: Sequence[str] = (".png", ".pdf", ".svg")) -> None:
    """Before the work, so that none is lost to a bad name."""
    if path:
        if path.suffix.lower() not in endings or path.is_dir():
            raise InputError(f"{option} {path}: name a file that ends in {' or '.join(endings)}.")
        path.parent.mkdir(parents=True, exist_ok=True)
