"""Augmentations of a whole batch (B, H, W, C), each image by its own draws. None waits for the host."""

import torch
from torch import Tensor
from torch.nn import functional


def shifted(pixels: Tensor, moves: Tensor) -> Tensor:
    """`rotated` at an angle of 0, where rows and columns move as wholes."""
    count, height, width, channels = pixels.shape
    down, right, flip, _ = moves.T[:, :, None]
    middle = (width - 1) / 2
    y, x = _steps(height, pixels) + down, (_steps(width, pixels) - middle) * flip + middle + right
    framed = functional.pad(pixels.flatten(2), (channels, channels, 1, 1))
    rows = y.clamp(-1, height) + 1
    rows = rows.long() + (height + 2) * _steps(count, pixels)[:, None]
    places = (x.clamp(-1, width) + 1).long()[:, :, None] * channels + _steps(channels, pixels)
    moved = framed.flatten(0, 1).index_select(0, rows.flatten()).view(count, height, -1)
    return moved.gather(2, places.view(count, 1, -1).expand(-1, height, -1)).view(pixels.shape)


def rotated(pixels: Tensor, moves: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Follow each output pixel, at `ys` and `xs` from the centre, back through the rotation, the flip and the crop.

    Outside lies black.
    """
    _, height, width, channels = pixels.shape
    down, right, flip, angle = moves.T[:, :, None, None]
    cos, sin, middle = angle.cos(), angle.sin(), (width - 1) / 2
    y = ((height - 1) / 2 + cos * ys + sin * xs).round_()
    x = (middle + cos * xs - sin * ys).round_()
    outside = (y.clamp(0, height - 1) - y).abs_() + (x.clamp(0, width - 1) - x).abs_()
    y, x = y.add_(down), x.sub_(middle).mul_(flip).add_(right + middle)
    row, column = y.clamp(0, height - 1), x.clamp(0, width - 1)
    outside.add_(y.sub_(row).abs_()).add_(x.sub_(column).abs_())
    source = column.add_(row, alpha=width).masked_fill_(outside > 0, height * width).long().flatten(1)
    pixels = functional.pad(pixels.flatten(1, 2), (0, 0, 0, 1))  # a black one
    return pixels.gather(1, source[:, :, None].expand(-1, -1, channels)).view(-1, height, width, channels)


def resized(pixels: Tensor, boxes: Tensor, flips: Tensor | int) -> Tensor:
    """Each box, enlarged bilinearly to the image's size, as float32. Where `flips` is −1, of the mirror image."""
    _, height, width, _ = pixels.shape
    top, left, tall, wide = boxes.T[:, :, None]
    middle = (width - 1) / 2
    ys, xs = _samples(top, tall, height), (_samples(left, wide, width) - middle) * flips + middle
    return (_sampled_on_cpu if pixels.device.type == "cpu" else sampled)(pixels, ys, xs)


def sampled(pixels: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Each image at its own rows (B, H) and columns (B, W), which lie within it."""
    _, height, width, _ = pixels.shape
    ys, xs = (2 * ys + 1) / height - 1, (2 * xs + 1) / width - 1
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), 3)
    planes = functional.grid_sample(pixels.float().permute(0, 3, 1, 2), grid, "bilinear", "border", False)
    return planes.permute(0, 2, 3, 1).contiguous()


@torch.library.custom_op("kernbench::sampled", mutates_args=(), device_types="cpu")
def _sampled_on_cpu(pixels: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """`grid_sample` cannot use that rows and columns move as wholes, and takes several times as long."""
    from kernbench.data import bilinear

    out = _empty_like(pixels, ys, xs)
    bilinear.sample(*(tensor.contiguous().numpy() for tensor in (pixels, ys, xs, out)))
    return out


def _empty_like(pixels: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    return pixels.new_empty(pixels.shape, dtype=torch.float32)


_sampled_on_cpu.register_fake(_empty_like)


def cut_out(x: Tensor, boxes: Tensor) -> Tensor:
    """Zero in each box, which after normalisation is the mean colour (DeVries and Taylor, 2017)."""
    return _outside(boxes, x).mul_(x.flatten(2)).view(x.shape)


def mixed(x: Tensor, labels: Tensor, mixes: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each image with the one before it, and class probabilities in the proportion of their pixels.

    An empty box gives mixup (Zhang et al., 2018), and a weight of 1 gives CutMix (Yun et al., 2019).
    """
    _, height, width, _ = x.shape
    boxes, weight, rows = mixes[:, :4], mixes[:, 4:], x.flatten(2)
    rows = rows.roll(1, 0).lerp_(rows, _outside(boxes, x).mul_(weight[:, :, None]))
    own = (labels[:, None] == _steps(classes, x)).float()
    share = weight * (1 - boxes[:, 2:3] * boxes[:, 3:] / (height * width))
    return rows.view(x.shape), own.roll(1, 0).lerp(own, share)


def _steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def _samples(start: Tensor, length: Tensor, size: int) -> Tensor:
    """Where the centres of `size` pixels lie in a span. None looks outside it."""
    return start + ((_steps(size, start) + 0.5) * length / size - 0.5).clamp(min=0).minimum(length - 1)


def _outside(boxes: Tensor, x: Tensor) -> Tensor:
    """0 in each box and 1 elsewhere, as (B, H, W·C). Whole rows of floats vectorise, which masks do not."""
    _, height, width, channels = x.shape
    top, left, tall, wide = boxes.T[:, :, None]
    ys, xs = _steps(height, x) - top, _steps(width * channels, x) // channels - left
    return ((ys < 0) | (ys >= tall)).float()[:, :, None].maximum(((xs < 0) | (xs >= wide)).float()[:, None, :])
