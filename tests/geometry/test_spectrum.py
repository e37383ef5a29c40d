import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from kernbench.geometry import spectrum


def explicit(weight, size, groups=1, dilation=1, mode="circular"):
    """The singular values of the matrix whose columns are the convolutions of one-pixel images."""
    shape = (weight.shape[1] * groups, *size)
    images = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, *shape)
    reach = np.broadcast_to(dilation, len(size)) * (np.array(weight.shape[2:]) - 1)
    padding = [(0, 0), (0, 0), *((r // 2, r - r // 2) for r in reach)]
    padded = torch.from_numpy(np.pad(images.numpy(), padding, "wrap" if mode == "circular" else "constant"))
    convolve = getattr(functional, f"conv{len(size)}d")
    return torch.linalg.svdvals(convolve(padded, weight, groups=groups, dilation=dilation).flatten(1)).numpy()


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("entries", [1, 1 << 18])
@pytest.mark.parametrize(
    ("shape", "size", "groups", "dilation"),
    [
        ((4, 3, 3, 3), (6, 6), 1, 1),
        ((2, 5, 3, 2), (5, 4), 1, 1),
        ((6, 2, 3, 3), (5, 6), 2, (2, 1)),
        ((4, 1, 5, 5), (3, 3), 4, 1),
        ((3, 4, 1, 1), (3, 4), 1, 1),
        ((3, 2, 1, 3), (4, 5), 1, 1),
        ((3, 2, 3, 3), (1, 1), 1, 1),
        ((3, 2, 4), (9,), 1, 2),
        ((2, 3, 2, 3, 3), (3, 4, 3), 1, 1),
    ],
)
def test_the_spectrum_is_that_of_the_explicit_matrix(shape, size, groups, dilation, entries, monkeypatch):
    monkeypatch.setattr(spectrum, "_ENTRIES", entries)
    weight = random(*shape)
    expected = explicit(weight, size, groups, dilation)
    assert spectrum.singular_values(weight, size, groups, dilation) == pytest.approx(expected, rel=1e-9)
    assert spectrum.operator_norm(weight, size, groups, dilation) == pytest.approx(expected[0], rel=1e-12)


def test_a_linear_layer_has_its_matrixs_spectrum():
    weight = random(7, 4)
    found = spectrum.singular_values(weight, dilation=(1, 1))
    assert found == pytest.approx(torch.linalg.svdvals(weight).numpy(), rel=1e-12)


def test_zero_padding_stays_below_the_circular_norm_at_the_padded_size():
    weight = random(4, 3, 3, 3)
    assert 0.9 < explicit(weight, (8, 8), mode="zeros")[0] / spectrum.operator_norm(weight, 10) <= 1


def test_degenerate_weights():
    weight = torch.zeros(3, 2, 3, 3, dtype=torch.bfloat16)
    assert spectrum.operator_norm(weight) == 0 and not spectrum.singular_values(weight).any()
    weight[0, 0, 0, 0] = math.inf
    assert math.isnan(spectrum.operator_norm(weight)) and not len(spectrum.singular_values(weight))
