"""Bilinear sampling along rows and columns, compiled: the CPU's way to a resized crop."""

import numpy as np

from kernbench.hardware.jit import compiled


@compiled
def sample(pixels: np.ndarray, ys: np.ndarray, xs: np.ndarray, out: np.ndarray) -> None:
    """out[b, i, j] lies at (ys[b, i], xs[b, j]) in pixels[b]. Each row that is needed is stretched once."""
    count, height, width, channels = pixels.shape
    length = width * channels
    rows, result = pixels.reshape(count, height, length), out.reshape(count, height, length)
    lefts, rights = np.empty(length, np.uint32), np.empty(length, np.uint32)  # unsigned, so never checked for a sign
    shares, stretched = np.empty(length, np.float32), np.empty((height, length), np.float32)
    for b in range(count):
        for j in range(width):
            left = int(xs[b, j])
            for c in range(channels):
                k = j * channels + c
                lefts[k], rights[k] = left * channels + c, min(left + 1, width - 1) * channels + c
                shares[k] = xs[b, j] - left
        for i in range(int(ys[b].min()), min(int(ys[b].max()) + 2, height)):
            row, line = rows[b, i], stretched[i]
            for k in range(length):
                near = np.float32(row[lefts[k]])
                line[k] = near + (np.float32(row[rights[k]]) - near) * shares[k]
        for i in range(height):
            top = int(ys[b, i])
            upper, lower, line = stretched[top], stretched[min(top + 1, height - 1)], result[b, i]
            share = np.float32(ys[b, i] - top)
            for k in range(length):
                line[k] = upper[k] + (lower[k] - upper[k]) * share
