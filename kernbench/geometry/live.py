"""`kernbench.measure`: what `inspect` shows of a checkpoint, for a model in memory."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from kernbench.geometry.checkpoints.layers import layers_of
from kernbench.geometry.operators import add_operator_norms, slidings_of
from kernbench.geometry.redundancy import measure_layers
from kernbench.regularizers.layers import network, weights


@torch.no_grad()
def measure(model: nn.Module, operator_norm: bool = False) -> list[dict[str, Any]]:
    """How redundant each layer's filters are: the rows of `kernbench inspect --format json`. It changes nothing.

    `operator_norm` adds that key and `groups`, and takes several times as long. The work is done on the CPU.
    For a sharded model, every rank must call it.
    """
    model = network.bare(model)
    layers = layers_of(_state(model))
    _, rows, too_large = measure_layers(layers.weights)
    if operator_norm:
        add_operator_norms(rows, layers.weights, slidings_of(model, layers.weights))
    for note in layers.losses + too_large:
        warnings.warn(note, stacklevel=3)
    return rows


def _state(model: nn.Module) -> dict[str, Any]:
    """The state dict, helped by what a file cannot tell: any parametrization's result, and which way a weight lies."""
    made = {}
    for path, module in model.named_modules(remove_duplicate=False):
        lead = f"{path}." if path else ""
        for name in module.parametrizations if parametrize.is_parametrized(module) else ():
            made[f"{lead}parametrizations.{name}."] = lead + name, weights.current(module, name)
    transposed = {f"{layer.name}.weight".lstrip(".") for layer in network.layers_of(model) if layer.transposed}
    state = {}
    for entry in model.state_dict().items():
        key, value = next((whole for part, whole in made.items() if entry[0].startswith(part)), entry)
        if isinstance(value, Tensor) and not value.is_meta:
            value = weights.gathered(value).cpu()
        state[key] = value.T if key in transposed else value
    return state
