"""A network's layers as linear maps of whole images, where `redundancy` takes each as a matrix of filters."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from kernbench.geometry import spectrum
from kernbench.geometry.checkpoints.layers import layer_name
from kernbench.regularizers.layers import network


class Sliding(NamedTuple):
    """What a convolution's weight does not say."""

    groups: int = 1
    dilation: spectrum.PerAxis = 1


def slidings_of(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Sliding]:
    """Of the layers with the weights' number of filters. A model that was built for other images may have another."""
    found = {}
    for layer in network.layers_of(model):
        name = layer_name(f"{layer.name}.weight".lstrip("."))
        if layer.kind != "linear" and name in weights and len(weights[name]) == layer.shape[0]:
            found[name] = Sliding(layer.layout.groups, layer.layout.dilation)
    return found


def depthwise(weights: Mapping[str, Tensor]) -> dict[str, Sliding]:
    """For a bare file: the convolutions whose filters see one channel, but for the one that takes grey images."""
    channels = {name: weight.shape[1] for name, weight in weights.items() if weight.ndim > 2}
    single = [name for name, count in channels.items() if count == 1]
    if 3 not in channels.values():
        single = single[1:]
    return {name: Sliding(len(weights[name])) for name in single}


def add_operator_norms(
    rows: list[dict[str, Any]],
    weights: Mapping[str, Tensor],
    slidings: Mapping[str, Sliding],
    size: int = spectrum.SIZE,
    every: bool = False,
) -> None:
    """To the rows of `measure_layers`. With `every`, all the singular values too, as an array."""
    for row in rows:
        weight, sliding = weights[row["layer"]], slidings.get(row["layer"], Sliding())
        row["groups"] = sliding.groups
        if every:
            row["singular_values"] = values = spectrum.singular_values(weight, size, *sliding)
            norm = values[0] if len(values) else math.nan
        elif math.prod(weight.shape[2:]) == sliding.groups == 1 and row["max_singular"]:  # the map is that matrix
            norm = row["max_singular"]
        else:
            norm = spectrum.operator_norm(weight, size, *sliding)
        row["operator_norm"] = float(norm) if np.isfinite(norm) else None
