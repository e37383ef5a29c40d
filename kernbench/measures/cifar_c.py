"""The user's copy of CIFAR-10-C or CIFAR-100-C (Hendrycks and Dietterich, 2019).

Each corruption's .npy holds the whole test set five times over, by rising severity. `labels.npy` is for all of them.
"""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from kernbench.data import squares
from kernbench.data.images import Split
from kernbench.errors import InputError
from kernbench.measures.corruptions import SEVERITIES, at_severity
from kernbench.measures.scoring import Batch, Count, batches

KINDS = (  # the benchmark's. Its four other files are meant for validation.
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
_HASHED = 100  # images of each file, as all would take longer to hash than to score
_RESIZED = 64
_REMEDY = "Give --cifar-c the folder that CIFAR-10-C.tar or CIFAR-100-C.tar unpacks to."
log = logging.getLogger(__name__)


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder, self.labels = folder, np.array(_mapped(folder / "labels.npy"))
        self.images = {kind: _mapped(path) for kind in KINDS if (path := folder / f"{kind}.npy").exists()}
        if not self.images:
            raise InputError(f"{folder} has no corruption's file, such as {KINDS[0]}.npy. {_REMEDY}")
        digest = hashlib.sha256(self.labels.tobytes())
        for kind, images in self.images.items():
            if images.dtype != np.uint8 or images.ndim != 4 or images.shape[:1] != self.labels.shape:
                raise InputError(f"{folder / kind}.npy does not hold one 8-bit image for each label. {_REMEDY}")
            digest.update(kind.encode() + images[:: 1 + len(images) // _HASHED].tobytes())
        self.digest = digest.hexdigest()[:24]
        if missing := [kind for kind in KINDS if kind not in self.images]:
            log.warning("warning: %s lacks %s, so its mean is not the benchmark's", folder, ", ".join(missing))

    def fits(self, test: Split, image_size: int | None) -> bool:
        """Whether these are corruptions of those images."""
        axes = slice(3 if image_size else 1, None)
        alike = all(images.shape[axes] == test.images.shape[axes] for images in self.images.values())
        return alike and np.array_equal(self.labels, np.tile(test.labels, SEVERITIES))

    def corrupted(self, test: Split, kind: str, count: Count, device: torch.device) -> Iterator[Batch]:
        """At every severity, and resized as the test images were."""
        for severity, images in enumerate(np.split(self.images[kind], SEVERITIES)):
            chosen = at_severity(Split(images, test.labels), count, KINDS.index(kind), severity)
            if images.shape == test.images.shape:
                yield from batches(chosen, device)
                continue
            for start in range(0, len(chosen.labels), _RESIZED):
                some, labels = (array[start : start + _RESIZED] for array in chosen)
                resized = np.stack([squares.from_array(image, test.images.shape[1]) for image in some])
                yield from batches(Split(resized, labels), device)


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"there is no {path}. {_REMEDY}") from None
    except ValueError:
        raise InputError(f"{path} is cut short or damaged. Unpack it again.") from None
