"""How often each of the 256 levels occurs in each channel."""

import numpy as np
from PIL import Image

LEVELS = 256


def histogram(pixels: np.ndarray) -> np.ndarray:
    """(C, 256), of one image or several. Pillow counts several times as fast as NumPy does."""
    *_, width, channels = pixels.shape
    tall = pixels.reshape(-1, width, channels)
    planes = [tall] if channels == 3 else tall.transpose(2, 0, 1)
    return np.array([Image.fromarray(plane).histogram() for plane in planes], np.int64).reshape(channels, LEVELS)
