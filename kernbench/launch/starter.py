"""A first suite for a dataset, as commented YAML."""

import importlib.util
import math

import yaml

from kernbench.data.survey import SMALL, Survey
from kernbench.runs.names import BUILT_IN, DATASETS

_PHOTO_SIZE = 128
_COMMENTS_AT = 48

Line = tuple[str, str]  # a key with its value, and a comment


def starter(source: str, layout: tuple[str, ...], found: Survey) -> str:
    """`source` is a built-in name or an absolute path, so that the file works wherever it is saved."""
    is_photos = found.side > SMALL and found.channels in (1, 3)
    recipe = _fine_tuning(found) if is_photos else _from_scratch(found)
    methods = [
        ("seeds: [0, 1, 2]", "more seeds tell smaller differences apart"),
        ("methods:", "`kernbench methods` lists all"),
        ("  base: {}", "no regularizer: what the others are compared with"),
        ("  so: {coefficient: auto}", "auto scales a penalty to the loss as training starts"),
        ("  mma: {coefficient: auto}", ""),
        ("  eadk: {coefficient: auto}", ""),
    ]
    opening = (
        f"# {found.train:,} training and {found.test:,} test images in {found.classes:,} classes. "
        f"A typical one's shorter side is {found.side:,} pixels.\n"
        "# Run it with `kernbench train FILE`. `--estimate` gives the hours first, and `tune` searches coefficients.\n"
    )
    return "\n".join([opening, *map(_text, (_data(source, layout, found, is_photos), recipe, methods))]).rstrip()


def _data(source: str, layout: tuple[str, ...], found: Survey, is_photos: bool) -> list[Line]:
    if source in DATASETS:
        lines = [(f"dataset: {BUILT_IN}{source}", "")]
    else:
        path = source + "/" * source[-1].isspace()  # a suite drops spaces at the ends of a name
        quoted = yaml.safe_dump(path, default_style='"', allow_unicode=True, width=math.inf).strip()
        lines = [(f"dataset: {quoted}", "a relative path would start at this file")]
    if layout:
        lines.append((f"layout: [{', '.join(layout)}]", ""))
    if is_photos:
        size = min(_PHOTO_SIZE, found.side // 32 * 32)
        lines.append((f"image_size: {size}", "the centre square, resized; the weights know 224 best, which is slower"))
    elif not found.as_is:
        lines.append((f"image_size: {min(found.side, SMALL)}", "the centre square, resized"))
    return lines


def _fine_tuning(found: Survey) -> list[Line]:
    model = "model: timm/resnet18.a1_in1k", "or another timm/NAME, or torchvision/NAME"
    if importlib.util.find_spec("timm") is None:
        model = "model: torchvision/resnet18", "or, once timm is installed, timm/resnet18.a1_in1k"
    batch_size = _batch_size(found.train, 64)
    return [
        model,
        ("pretrained: true", "ImageNet weights, downloaded on first use; or a file"),
        (f"epochs: {_epochs(found.train, batch_size, 250, 5, 20)}", ""),
        (f"batch_size: {batch_size}", ""),
        ("optimizer: adamw", ""),
        ("lr: {peak: 1e-3, warmup: 10%, decay: cosine}", ""),
        ("weight_decay: 0.05", ""),
        ("augment: [resized-crop, flip]", "leave flip out if a mirror image changes the class"),
    ]


def _from_scratch(found: Survey) -> list[Line]:
    batch_size = _batch_size(found.train, 128)
    augment = "[crop]" if found.side >= 24 else "[]"  # a shift of 4 pixels would lose too much of a smaller one
    return [
        (f"model: {'resnet20' if found.side >= 16 else 'resnet8'}", "resnet18 is larger, and wants a GPU"),
        (f"epochs: {_epochs(found.train, batch_size, 1000, 30, 60)}", ""),
        (f"batch_size: {batch_size}", ""),
        ("optimizer: sgd", ""),
        (f"lr: {{peak: {0.1 * batch_size / 128:g}, warmup: 5%, decay: cosine}}", ""),
        ("weight_decay: 5e-4", ""),
        (f"augment: {augment}", "add flip if a mirror image keeps the class"),
    ]


def _batch_size(images: int, most: int) -> int:
    """A power of two that gives at least 16 steps an epoch, unless batch norm would then see under 8 images."""
    return min(most, max(2, images), 2 ** int(math.log2(max(8, images / 16))))


def _epochs(images: int, batch_size: int, steps: int, least: int, most: int) -> int:
    """Enough for that many steps, within limits."""
    return min(most, max(least, math.ceil(steps * batch_size / max(1, images))))


def _text(lines: list[Line]) -> str:
    return "".join(f"{line:{_COMMENTS_AT - 2}}  # {comment}\n" if comment else f"{line}\n" for line, comment in lines)
