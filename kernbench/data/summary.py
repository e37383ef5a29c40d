"""What was read, in words."""

from collections.abc import Iterator

import numpy as np

from kernbench.data.images import Dataset, Split, histograms
from kernbench.data.layouts import listed

_DARK = 16  # the high byte of 12 bits stays below this


def summary(data: Dataset, scored: str) -> list[str]:
    """The sizes, then what may surprise. `scored` is the word for `data.test`: test or validation."""
    count, height, width, channels = data.train.images.shape
    tests = len(data.test.labels)
    names = "" if all(name.isdigit() for name in data.class_names) else f" ({listed(data.class_names)})"
    lines = [
        f"{count:,} training and {tests:,} {scored} images, {data.classes:,} classes{names}, "
        f"{height}×{width} pixels, {channels} {'channel' if channels == 1 else 'channels'}"
    ]
    if absent := [data.class_names[i] for i in np.setdiff1d(np.arange(data.classes), data.test.labels)]:
        lines.append(f"warning: no {scored} images in {len(absent):,} of the classes ({listed(absent)})")
    splits = data.train, data.test
    if any(all(peak < _DARK for peak in _peaks(split)) for split in splits):  # stops at a bright one
        brightest = [max(_peaks(split)) for split in splits]
        lines.append(
            f"warning: pixels reach only {brightest[0]} of 255 in the training images, and {brightest[1]} in the "
            f"{scored} images. If detail was lost, save them with pixels that span 0 to 255."
        )
    if data.leaked:
        lines.append(f"warning: {data.leaked:,} of the {tests:,} {scored} images are also training images")
    return lines


def _peaks(split: Split) -> Iterator[int]:
    """The brightest level of a few images at a time."""
    return (int(counts.nonzero()[1].max()) for counts in histograms(split.images))
