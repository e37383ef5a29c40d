"""A picture of any size as a square: the shorter side is resized with antialiasing, and the centre is kept."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from kernbench.data.depth import Depths, Scale
from kernbench.data.pixels import is_deep, plain, values
from kernbench.errors import InputError

_MOST_PIXELS = 1 << 28  # as decoded, which Pillow holds in 1 GiB
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextlib.contextmanager
def any_photo() -> Iterator[None]:
    """Without Pillow's limit on pixels, which phones exceed, and its warnings about tags that no pixel depends on."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def from_file(file: Image.Image, path: Path, size: int, depth: Scale | Depths) -> np.ndarray:
    """(size, size, 1 or 3) uint8. Until there is a scale, a deep image is only added to `depth`, and is black."""
    drafted = file.draft(None, (size, size))  # a JPEG is then decoded at up to an eighth of its size
    if file.width * file.height > _MOST_PIXELS:
        raise InputError(f"{path} is {file.width}x{file.height}, which is too large to decode. Save it smaller.")
    file.load()
    image = plain(file)
    if is_deep(image.mode):
        if isinstance(depth, Depths):
            depth.add(path, values(image, path))
            return np.zeros((size, size, 1), np.uint8)
        image = Image.fromarray(depth.narrow(np.asarray(image)))
    square = _square(image, size, drafted[1][2:] if drafted else image.size)
    turn = _turn(file)
    return values(square if turn is None else square.transpose(turn), path)


def from_array(pixels: np.ndarray, size: int) -> np.ndarray:
    """(H, W, C) with any number of channels, none of which is taken for transparency."""
    height, width, channels = pixels.shape
    planes = [pixels] if channels == 3 else pixels.transpose(2, 0, 1)
    return np.dstack([np.asarray(_square(Image.fromarray(plane), size, (width, height))) for plane in planes])


def upright_size(file: Image.Image) -> tuple[int, int]:
    """Without decoding it. Pillow gives a TIFF's size upright already."""
    turns = "exif" in file.info and _turn(file) in [_UPRIGHT[orientation] for orientation in range(5, 9)]
    return (file.height, file.width) if turns else file.size


def _square(image: Image.Image, size: int, extent: tuple[float, float]) -> Image.Image:
    (width, height), side = extent, min(extent)
    box = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    return image.resize((size, size), Image.Resampling.BILINEAR, box, reducing_gap=4)


def _turn(file: Image.Image) -> Image.Transpose | None:
    """ImageOps.exif_transpose would turn the whole photo, and fails on tags that it cannot write back."""
    try:
        return _UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show such a file as it lies
        return None
