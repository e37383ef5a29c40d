"""An epoch's random choices, made on the CPU so that they are the same on every device."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

PADDING = 4
DEGREES = 15
AREAS, RATIO, TRIES = (0.35, 1.0), 4 / 3, 10  # of a resized crop
MIXES = ("mixup", "cutmix")


def columns(augment: Sequence[str]) -> dict[str, slice]:
    """Where each part lies in a row of draws. A box is its top, left, height and width.

    `moves` is the shift down, the shift right, −1 to flip or else 1, and the angle in radians. `resized-crop` and
    `cutout` are boxes. `mix` is the box that comes from the partner, and the image's own weight outside it.
    """
    widths = {"moves": 4} | {name: 4 for name in ("resized-crop", "cutout") if name in augment}
    if any(name in augment for name in MIXES):
        widths["mix"] = 5
    found, start = {}, 0
    for name, width in widths.items():
        found[name] = slice(start, start + width)
        start += width
    return found


def draw(augment: Sequence[str], sizes: list[int], shape: Sequence[int], generator: Generator) -> Tensor:
    """A row for each image of batches of these sizes. No augmentation's draws depend on which others are in use."""
    count, sides = sum(sizes), torch.tensor(shape, dtype=torch.float32)
    parts = {"moves": _moves(augment, count, generator)}
    seeds = torch.randint(1 << 32, (3,), generator=generator.clone_state()).tolist()
    crops, holes, mixes = (Generator().manual_seed(seed) for seed in seeds)
    wanted = columns(augment)
    if "resized-crop" in wanted:
        parts["resized-crop"] = _resized_crops(count, sides, crops)
    if "cutout" in wanted:
        parts["cutout"] = _boxes((sides / 2).floor().expand(count, 2), sides, holes)
    if "mix" in wanted:
        parts["mix"] = _mixes(augment, len(sizes), sides, mixes).repeat_interleave(torch.tensor(sizes), 0)
    return torch.cat([parts[name] for name in wanted], 1)


def _moves(augment: Sequence[str], count: int, generator: Generator) -> Tensor:
    shifts = torch.randint(-PADDING, PADDING + 1, (count, 2), generator=generator)
    flips = 1 - 2 * torch.randint(2, (count, 1), generator=generator)
    angles = (2 * torch.rand(count, 1, generator=generator) - 1) * math.radians(DEGREES)
    for name, drawn, neutral in (("crop", shifts, 0), ("flip", flips, 1), ("rotate", angles, 0)):
        if name not in augment:
            drawn.fill_(neutral)
    return torch.cat([shifts, flips, angles], 1)


def _resized_crops(count: int, sides: Tensor, generator: Generator) -> Tensor:
    """The first of several tries that fits, or else the whole image.

    The box keeps the image's own proportions to within RATIO, so that an oblong image is not squeezed further.
    """
    boxes, missing = sides.repeat(count, 1), torch.arange(count)
    for _ in range(TRIES):
        area = torch.empty(len(missing), 1).uniform_(*AREAS, generator=generator)
        ratio = RATIO ** torch.empty(len(missing), 1).uniform_(-1, 1, generator=generator)
        tried = (sides * torch.cat([area / ratio, area * ratio], 1).sqrt()).round()
        fits = ((tried > 0) & (tried <= sides)).all(1)
        boxes[missing[fits]] = tried[fits]
        missing = missing[~fits]
    return torch.cat([_below(sides - boxes + 1, generator), boxes], 1)


def _mixes(augment: Sequence[str], batches: int, sides: Tensor, generator: Generator) -> Tensor:
    """One row a batch. The weight follows Beta(1, 1), which is uniform."""
    weight, coin = torch.rand(2, batches, 1, generator=generator)
    boxes = _boxes(2 * (sides * (1 - weight).sqrt() / 2).floor(), sides, generator)
    cut = coin < 0.5
    if not all(name in augment for name in MIXES):
        cut.fill_("cutmix" in augment)
    return torch.cat([boxes * cut, weight.masked_fill(cut, 1)], 1)


def _boxes(lengths: Tensor, sides: Tensor, generator: Generator) -> Tensor:
    """Centred on any pixel, and cut off at the image's edges."""
    start = _below(sides.expand_as(lengths), generator) - (lengths / 2).floor()
    start, end = start.clamp(min=0), (start + lengths).minimum(sides)
    return torch.cat([start, end - start], 1)


def _below(limits: Tensor, generator: Generator) -> Tensor:
    """Uniform whole numbers."""
    return (torch.rand(limits.shape, generator=generator, dtype=torch.float64) * limits).floor().float()
