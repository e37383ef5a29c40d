"""The names of datasets and models, however people spell them."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from kernbench.errors import InputError, unknown
from kernbench.regularizers.names import AUTO

DATASETS = ("digits", "fashion-mnist", "cifar10", "cifar100", "svhn")
RESNETS = ("resnet8", "resnet20", "resnet18", "resnet34", "resnet50", "resnet101")
VIT = "vit-tiny"
LIBRARIES = ("timm", "torchvision")
PUBLISHED = "published"  # in place of the path of a weights file
DATA_DIR = Path.home() / ".cache" / "kernbench"
OPTIMIZERS = ("sgd", "nesterov", "adamw", "muon")
DECAYS = ("cosine", "none")
AUGMENTATIONS = ("crop", "flip", "rotate")  # the thesis's
ALL_AUGMENTATIONS = (*AUGMENTATIONS, "resized-crop", "cutout", "mixup", "cutmix")
PRECISIONS = ("auto", "bf16", "tf32", "fp32")
LAYOUTS = ("channels-first", "channels-last", "classes")
BUILT_IN = "built-in:"  # before a dataset's name, where a folder has that name too
_MOST_DEPTH, _MOST_WIDTH, _MOST_CIFAR_DEPTH = 202, 32, 1202
_MOST_LETTERS = 48


def bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def dataset_name(text: str) -> str | None:
    """The built-in dataset that `text` names, if any."""
    return next((name for name in DATASETS if bare(name) == bare(text.removeprefix(BUILT_IN))), None)


def model_name(text: str) -> str:
    """In one spelling. Whether a library or a plug-in has a model of that name is found when it is built."""
    if bare(text) == bare(VIT):
        return VIT
    if is_resnet(bare(text)):
        return bare(text)
    wide = re.fullmatch(r"(?:wrn|wide[-_ ]?resnet)[-_ ]?(\d{1,9})[-_ x](\d{1,9})", text.strip().lower())
    if not wide:
        return text.strip().lower()
    depth, width = map(int, wide.groups())
    if depth % 6 != 4 or not 10 <= depth <= _MOST_DEPTH or not 1 <= width <= _MOST_WIDTH:
        raise InputError(
            f"there is no {text!r}. Take a depth of 10, 16, 22, ... {_MOST_DEPTH}, and a width of 1 to {_MOST_WIDTH}."
        )
    return f"wrn-{depth}-{width}"


def is_resnet(name: str) -> bool:
    """One of the built-in ResNets or wide ResNets."""
    if deep := re.fullmatch(r"resnet([1-9]\d{0,3})", name, re.ASCII):
        return name in RESNETS or int(deep[1]) in range(8, _MOST_CIFAR_DEPTH + 1, 6)
    return bool(re.fullmatch(r"wrn-\d+-\d+", name))


def is_built_in(name: str) -> bool:
    return is_resnet(name) or name == VIT


def usual_layers(model: str) -> list[str]:
    """The thesis regularizes a ResNet's convolutions. Another network may have few of them, or none."""
    return ["conv" if is_resnet(model) else AUTO]


def pick(wanted: Iterable[str], labels: Iterable[str], where: str) -> list[str]:
    """The labels that `wanted` names, in any letter case."""
    known, picked = list(labels), []
    for name in wanted:
        matches = [name] if name in known else [label for label in known if label.lower() == name.lower()]
        if not matches:
            raise InputError(f"{where}: {unknown('label', name, known)}")
        picked += matches
    return picked


def slug(text: str) -> str:
    """A safe, short file name that resembles `text`. Stored runs are found by it, so it is part of the format."""
    return re.sub(r"[^\w.=+-]+", "_", text, flags=re.ASCII).strip("._-")[:_MOST_LETTERS] or "unnamed"


def suite_folder(name: str) -> str:
    """The folder in `runs/` for a suite named in any script. A digest stands for what does not fit."""
    name = unicodedata.normalize("NFC", name)
    spaced = "".join(letter if letter.isprintable() else " " for letter in name)
    safe = re.sub(r"[^\w.=+\x80-\U0010ffff-]+", "_", spaced, flags=re.ASCII).strip("._-")
    if 0 < len(safe) <= _MOST_LETTERS:
        return safe
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{safe[:_MOST_LETTERS] or 'unnamed'}-{digest}"
