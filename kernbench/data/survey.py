"""What a dataset is like, from its listing and its files' headers."""

import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from kernbench.data import npz, squares
from kernbench.data.datasets import channel_end, locate, naming
from kernbench.data.folders import list_folder
from kernbench.data.pixels import is_grey, reading
from kernbench.data.tree import formats

SMALL = 64  # the longest that the shorter side of a small image is
_SAMPLE = 200


class Survey(NamedTuple):
    """`side` is a typical image's shorter one. `as_is` says that it needs no `image_size`, and gains from none."""

    train: int
    test: int
    classes: int
    channels: int
    side: int
    as_is: bool = True


BUILT_IN = {
    "digits": Survey(1438, 359, 10, 1, 8),
    "fashion-mnist": Survey(60_000, 10_000, 10, 1, 28),
    "cifar10": Survey(50_000, 10_000, 10, 3, 32),
    "cifar100": Survey(50_000, 10_000, 100, 3, 32),
    "svhn": Survey(73_257, 26_032, 10, 3, 32),
}


def survey(source: str, layout: tuple[str, ...]) -> Survey:
    """`source` and `layout` are as for `datasets.load`."""
    if source in BUILT_IN:
        return BUILT_IN[source]
    path = locate(source)
    with naming(source):
        if path.is_dir():
            return _of_folder(path, "classes" in layout)
        (height, width, channels), train, test = npz.peek(path, channel_end(layout))
    side = min(height, width)
    return Survey(len(train), len(test), len(np.unique(train)), channels, side, as_is=side <= SMALL)


def _of_folder(path: Path, as_classes: bool) -> Survey:
    """A square would cut small oblong images for no gain, so all of those are checked for one size."""
    paths, labels, trained, _ = list_folder(path, as_classes)
    with squares.any_photo():
        sizes, greys = zip(*map(_header, paths[:: 1 + len(paths) // _SAMPLE]), strict=True)
        side, (width, height) = statistics.median_low(map(min, sizes)), sizes[0]
        as_is = side <= SMALL and width != height and all(_header(each)[0] == sizes[0] for each in paths)
    return Survey(trained, len(paths) - trained, len(np.unique(labels)), 1 if all(greys) else 3, side, as_is)


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    with reading(path), Image.open(path, formats=formats()) as file:
        return squares.upright_size(file), is_grey(file.mode)
