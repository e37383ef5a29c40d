"""From image files of any depth to 8-bit pixels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kernbench.data.depth import Depths
from kernbench.data.tree import formats
from kernbench.errors import InputError


def read_images(paths: list[Path]) -> tuple[np.ndarray, list[str]]:
    """(N, H, W, C) uint8 from files of one size, and notes on what was done to them."""
    images: list[np.ndarray] = []
    depths, animated = Depths.none(), 0
    for path in paths:
        with reading(path), Image.open(path, formats=formats()) as file:
            image = values(plain(ImageOps.exif_transpose(file)), path)
            animated += getattr(file, "is_animated", False)
        images.append(image)
        if image.shape[:2] != images[0].shape[:2]:
            sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (image, images[0])]
            raise InputError(
                f"{path} is {sizes[0]} but {paths[0]} is {sizes[1]}. "
                "To bring all to one size, add a line such as `image_size: 128` to the suite."
            )
        if image.dtype != np.uint8:
            depths.add(path, image)
    scale = depths.scale(paths)
    images = [image if image.dtype == np.uint8 else scale.narrow(image) for image in images]
    shape = max(image.shape for image in images)  # colour, if any image is
    return np.stack([np.broadcast_to(image, shape) for image in images]), frame_notes(animated) + scale.notes


def frame_notes(animated: int) -> list[str]:
    return [f"{animated:,} of the files have several frames, of which only the first is read"] if animated else []


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Pillow's ways to fail, as a message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is in no format that Pillow knows" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} cannot be read as an image ({cause}). Replace or remove it.") from None


def is_deep(mode: str) -> bool:
    return mode.startswith(("I", "F"))


def is_grey(mode: str) -> bool:
    return is_deep(mode) or mode in ("1", "L", "LA")


def plain(image: Image.Image) -> Image.Image:
    """Grey or RGB. Transparency is dropped, as torchvision drops it."""
    if is_deep(image.mode) or image.mode in ("L", "RGB"):  # Pillow's conversion would clip the deep ones
        return image
    return image.convert("L" if is_grey(image.mode) else "RGB")


def values(image: Image.Image, path: Path) -> np.ndarray:
    """(H, W, 1) or (H, W, 3)."""
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError(f"{path} has pixels that are NaN or infinite. Give them a value, or remove the file.")
    return pixels
