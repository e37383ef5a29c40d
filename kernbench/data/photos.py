"""Image files of any sizes, decoded into a store."""

import functools
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kernbench.data import squares
from kernbench.data.depth import Depths, Scale
from kernbench.data.images import marks
from kernbench.data.layouts import listed
from kernbench.data.parallel import each_part
from kernbench.data.pixels import frame_notes, is_grey, reading
from kernbench.data.store import Slots, Store, Stored, stamp
from kernbench.data.tree import formats
from kernbench.errors import InputError

_MOST_NAMED = 20

Describe = Callable[[str], dict[str, Any]]  # further facts, given `content`


def stored_photos(
    source: Path, as_classes: bool, paths: list[Path], size: int, data_dir: Path, describe: Describe
) -> Stored:
    """In the order of `paths`. Among the facts are `notes`, and `content`: a digest of the files' bytes."""
    store = Store(data_dir, str(source), as_classes, map(_stamp, paths), size)
    if stored := store.read():
        return stored
    with squares.any_photo():
        channels = 3 if any(map(_is_colour, paths)) else 1
        return store.write(len(paths), channels, functools.partial(_fill, paths, describe))


def _stamp(path: Path) -> object:
    with reading(path):
        return stamp(path)


def _is_colour(path: Path) -> bool:
    with reading(path), Image.open(path, formats=formats()) as file:
        return not is_grey(file.mode)


@dataclass
class _Decoded:
    """What is left of some files once their pixels are written."""

    hashes: bytes = b""
    marks: dict[int, np.uint64] = field(default_factory=dict)
    depths: Depths = field(default_factory=Depths.none)
    animated: int = 0
    refused: dict[Path, str] = field(default_factory=dict)


def _fill(paths: list[Path], describe: Describe, slots: Slots) -> tuple[np.ndarray, dict[str, Any]]:
    """Deep images are read twice, as their scale depends on all of them."""
    marked = np.zeros(len(paths), np.uint64)

    def decode(rows: Sequence[int], scale: Scale | None) -> Iterator[_Decoded]:
        refused: dict[Path, str] = {}
        for part in each_part(functools.partial(_decode, slots, scale), rows, lambda some: [paths[i] for i in some]):
            marked[list(part.marks)] = list(part.marks.values())
            refused |= part.refused
            yield part
        if refused:  # all at once, so that the pass is not repeated for each
            first, *others = refused
            more = f" {len(others):,} more cannot be read: {listed(list(map(str, others)), _MOST_NAMED)}"
            raise InputError(refused[first] + (more if others else ""))

    content, depths, animated = hashlib.sha256(), Depths.none(), 0
    for part in decode(range(len(paths)), None):
        content.update(part.hashes)
        depths.join(part.depths)
        animated += part.animated
    scale = depths.scale(paths)
    if depths.ranges:
        for _ in decode([row for row, path in enumerate(paths) if path in depths.ranges], scale):
            pass
    facts = {"content": content.hexdigest(), "notes": frame_notes(animated) + scale.notes}
    return marked, facts | describe(content.hexdigest())


def _decode(slots: Slots, scale: Scale | None, rows: Sequence[int], paths: list[Path]) -> _Decoded:
    found, images = _Decoded(), np.empty((len(rows), *slots.shape[1:]), np.uint8)
    done: list[int] = []
    with squares.any_photo():
        for row, path in zip(rows, paths, strict=True):
            try:
                with reading(path):
                    content = path.read_bytes()
                    with Image.open(io.BytesIO(content), formats=formats()) as file:
                        square = squares.from_file(file, path, slots.shape[1], scale or found.depths)
                        found.animated += getattr(file, "is_animated", False)
            except InputError as error:
                found.refused[path] = str(error)
                continue
            images[len(done)] = square
            done.append(row)
            found.hashes += hashlib.sha256(content).digest()
    slots.write(done, images[: len(done)])
    found.marks.update(zip(done, marks(images[: len(done)]), strict=True))
    return found
