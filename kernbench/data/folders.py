"""A dataset from a folder of image files."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kernbench.data.images import Dataset, Split, divide, from_arrays
from kernbench.errors import InputError

_ENDINGS = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
_TEST_NAMES = ("test", "val", "valid", "validation")
_LAYOUT = "Arrange it as train/CLASS/IMAGE and test/CLASS/IMAGE."
log = logging.getLogger(__name__)


def read_folder(root: Path) -> Dataset:
    """`train/CLASS/…` beside `test/` or `val/`. With class folders alone, a fifth of each is the test set."""
    parts = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    test = next((parts[name] for name in _TEST_NAMES if name in parts), None)
    if test and "train" not in parts:
        raise InputError(f"it has {test.name}/ but no train/. {_LAYOUT}")
    files = _labelled(parts.get("train", root))
    count = len(files)
    files += _labelled(test) if test else []
    pixels = [_pixels(path) for path, _ in files]
    for (path, _), image in zip(files, pixels, strict=True):
        if image.shape[:2] != pixels[0].shape[:2]:
            sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (image, pixels[0])]
            raise InputError(f"{path} is {sizes[0]} but {files[0][0]} is {sizes[1]}. Resize all to one size.")
    shape = max(image.shape for image in pixels)  # colour, if any image is
    images = np.stack([np.broadcast_to(image, shape) for image in pixels])
    labels = np.array([label for _, label in files])
    if test:
        return from_arrays(images[:count], labels[:count], images[count:], labels[count:])
    log.info("%s has no test folder, so a fifth of each class is held out", root)
    rest, held = divide(Split(images, labels), 0.2)
    return from_arrays(*rest, *held)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images_under(folder: Path) -> list[Path]:
    nested = (_images_under(path) if path.is_dir() else [path] for path in _visible(folder))
    return [path for paths in nested for path in paths if path.suffix.lower() in _ENDINGS]


def _labelled(folder: Path) -> list[tuple[Path, str]]:
    files = [(path, kind.name) for kind in _visible(folder) if kind.is_dir() for path in _images_under(kind)]
    if not files:
        raise InputError(f"{folder} has no class folders with images. {_LAYOUT}")
    return files


def _pixels(path: Path) -> np.ndarray:
    """(H, W, 1) or (H, W, 3). Transparency is dropped, as torchvision drops it."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these to white
                return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
            return np.atleast_3d(np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from None
