"""From image files of any depth to one array of 8-bit pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kernbench.data.tree import formats
from kernbench.errors import InputError


def read_images(paths: list[Path]) -> tuple[np.ndarray, list[str]]:
    """(N, H, W, C) uint8, and notes on what was done to them."""
    decoded = [_decode(path) for path in paths]
    images, notes = [image for image, _ in decoded], []
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != images[0].shape[:2]:
            sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (image, images[0])]
            raise InputError(f"{path} is {sizes[0]} but {paths[0]} is {sizes[1]}. Resize all to one size.")
    if several := sum(frames for _, frames in decoded):
        notes.append(f"{several:,} of the files have several frames, of which only the first is read")
    if deep := [i for i, image in enumerate(images) if image.dtype != np.uint8]:
        values = np.stack([images[i] for i in deep])
        if _suits_16_bits(values):
            narrow = (values >> 8).astype(np.uint8)
        elif len(deep) < len(images):
            shallow = next(path for path, image in zip(paths, images, strict=True) if image.dtype == np.uint8)
            raise InputError(f"{shallow} has 8 bits a pixel but {paths[deep[0]]} has more. Save all at one depth.")
        else:
            narrow = _stretched(values, paths)
            notes.append(f"its pixels run from {values.min():.6g} to {values.max():.6g}, and are scaled to 8 bits")
        for i, image in zip(deep, narrow, strict=True):
            images[i] = image
    shape = max(image.shape for image in images)  # colour, if any image is
    return np.stack([np.broadcast_to(image, shape) for image in images]), notes


def _decode(path: Path) -> tuple[np.ndarray, bool]:
    """(H, W, 1) or (H, W, 3), and whether more frames follow. Transparency is dropped, as torchvision drops it."""
    try:
        with Image.open(path, formats=formats()) as file:
            image = ImageOps.exif_transpose(file)
            if not image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these
                image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
            pixels, frames = np.atleast_3d(np.asarray(image)), getattr(file, "is_animated", False)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError(f"{path} has pixels that are NaN or infinite. Give them a value, or remove the file.")
    return pixels, frames


def _suits_16_bits(values: np.ndarray) -> bool:
    """Whether the high byte is as good as the whole: the values span half of 16 bits, or it tells them all apart."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 1 << 16:
        return False
    used = np.zeros(1 << 16, bool)
    for image in values:
        used[image] = True
    levels = np.flatnonzero(used)
    return bool(levels[-1] - levels[0] >= 1 << 15 or np.diff(levels >> 8).all())


def _stretched(values: np.ndarray, paths: list[Path]) -> np.ndarray:
    """One scale for all images, so that a darker one stays darker."""
    low, high = float(values.min()), float(values.max())
    scale = 255 / (high - low) if high > low else 0
    narrow = np.stack([np.rint((image.astype(np.float64) - low) * scale).astype(np.uint8) for image in values])
    varied = values.max((1, 2, 3)) > values.min((1, 2, 3))
    flattened = varied & (np.ptp(narrow, (1, 2, 3)) <= 1)
    if flattened.sum() > varied.sum() / 4:
        extreme = paths[np.abs(values.astype(np.float32)).max((1, 2, 3)).argmax()]
        raise InputError(
            f"its pixels run from {low:.6g} to {high:.6g}, which in 8 bits leaves {flattened.sum():,} images blank. "
            f"Clip the outliers, as in {extreme}, or save all images on one scale."
        )
    return narrow
