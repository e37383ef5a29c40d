"""Finding a checkpoint's files, and reading what they hold."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import safetensors

from kernbench.errors import InputError
from kernbench.geometry.checkpoints import pickles
from kernbench.runs import store

# In order of preference. An index names the shards of one checkpoint.
_USUAL = (
    store.WEIGHTS,
    store.CHECKPOINT,
    store.MID_EPOCH,
    "*.safetensors.index.json",
    "*model.safetensors",
    "*.index.json",
    "*model.bin",
)
_ENDINGS = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
_HEADS = ("fc", "head", "heads", "classifier", "lm_head")


class Content(NamedTuple):
    """`ordered` says whether the file kept the network's order. `record` is what a run's checkpoint says of its run."""

    value: Any
    ordered: bool
    record: str | None = None


def locate(path: Path) -> Path:
    """The file itself, or the one checkpoint in a folder."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"there is no file {path}. Give a run's folder, a .safetensors file or a torch file.")
    inside = sorted(path.iterdir())
    for pattern in _USUAL:
        found = [file for file in inside if file.match(pattern)]
        if len(found) > 1:
            raise InputError(f"{path} holds both {found[0].name} and {found[1].name}. Give one of them.")
        if found:
            return found[0]
    if others := [file for file in inside if file.suffix in _ENDINGS]:
        raise InputError(f"{path} holds no weights under a usual name, and no index. Give a file, such as {others[0]}.")
    example = min(path.glob(f"*/{store.WEIGHTS}"), default=None)
    raise InputError(
        f"{path} holds no weights. Give one run's folder{f', such as {example.parent}' if example else ''}."
    )


def read(path: Path) -> Content:
    if not path.name.endswith(".index.json"):
        return _read_file(path)
    try:
        places = json.loads(path.read_bytes())["weight_map"]
        shards = [path.parent / name for name in sorted(set(places.values()), key=_numbered)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged, or is no index of shards: it needs a weight_map. Restore it.") from None
    merged, ordered = {}, True
    for shard in shards:
        if not shard.is_file():
            raise InputError(f"{path} names the shard {shard.name}, which is missing. Put it beside the index.")
        content = _read_file(shard)
        if isinstance(content.value, dict):
            merged.update(content.value)
        ordered = ordered and content.ordered
    if lost := [name for name in places if name not in merged]:
        raise InputError(f"{path} places {lost[0]} in {places[lost[0]]}, which lacks it. Fetch the shards again.")
    return Content(merged, ordered)


def _read_file(path: Path) -> Content:
    """Its first bytes tell its kind, whatever its name."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is only a Git LFS pointer to the weights. Fetch them with `git lfs pull`.")
    try:
        return _read_safetensors(path) if start[8:9] == b"{" else Content(pickles.load(path), ordered=True)
    except InputError:
        raise
    except Exception:  # the readers raise many kinds on a damaged file
        raise InputError(
            f"{path} cannot be read: it is damaged, or is neither a safetensors nor a torch file. {pickles.REMEDY}"
        ) from None


def _read_safetensors(path: Path) -> Content:
    """The format keeps no order, so this sorts by name, with the classifier last."""
    with safetensors.safe_open(path, "pt") as file:
        names = sorted(file.keys(), key=lambda name: (name.partition(".")[0] in _HEADS, _numbered(name)))
        tensors, metadata = {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    if metadata.keys() >= {"record", "crc32"}:  # an unfinished run's, with its optimiser's state beside the model's
        model = {name.removeprefix("model."): tensors[name] for name in names if name.startswith("model.")}
        return Content(model, False, metadata["record"])
    return Content(tensors, False)


def _numbered(name: str) -> str:
    """Sorts 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)
