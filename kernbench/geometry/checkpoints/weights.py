"""A checkpoint's convolution and linear weights by layer name, with notes on whatever is not among them."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from kernbench.errors import InputError
from kernbench.geometry.checkpoints import files, nests
from kernbench.geometry.checkpoints.layers import Layers, layers_of
from kernbench.geometry.checkpoints.pickles import REMEDY
from kernbench.runs import store
from kernbench.runs.record import Record

_MOST_NAMED = 8
Builder = Callable[[str], nn.Module]


class Checkpoint(NamedTuple):
    """A stored run has a `record`, and a `model` with the layers' shapes if that can be built here."""

    weights: dict[str, Tensor]
    notes: list[str]
    record: Record | None = None
    model: nn.Module | None = None


def read_checkpoint(path: Path, build: Builder) -> Checkpoint:
    """`build` gives the model of a name, for the weights of a stored run."""
    file = files.locate(path)
    content = files.read(file)
    networks = {where: layers_of(state) for where, state in nests.mappings(content.value)}
    others = [name for each in networks.values() for name in each.others]
    networks = {where: each for where, each in networks.items() if each.weights or each.lost}
    layers = _joined(networks)
    notes = layers.losses
    if not layers.weights:
        causes = notes[:3] + ([f"These are not named as a weight: {_some(others)}."] if others else [])
        raise InputError(" ".join([f"{file} has no convolution or linear weights that can be read.", *causes, REMEDY]))
    if len(networks) > 1:
        notes.append(f"The file holds {len(networks)} sets of weights, and each layer is led by its set's key.")
    if layers.others:
        notes.append(f"Not measured, as they are not named as a layer's weight: {_some(layers.others)}.")
    if re.search(r"-\d+-of-0*([2-9]|[1-9]\d+)\.", file.name):
        notes.append("This is one shard of a checkpoint. Give its folder to see every layer.")
    if content.ordered:
        return Checkpoint(layers.weights, notes)
    record, model = _run(file, content, build)
    order = [key.removesuffix(".weight") for key in model.state_dict()] if model is not None else []
    if layers.weights.keys() <= set(order):
        return Checkpoint(
            {name: layers.weights[name] for name in order if name in layers.weights}, notes, record, model
        )
    notes.append("A safetensors file keeps no order, so the layers are sorted by name.")
    return Checkpoint(layers.weights, notes, record)


def _joined(networks: dict[str, Layers]) -> Layers:
    """Of several networks, such as a model and its moving average, none is preferred."""
    joined = Layers({}, {}, [])
    for where, layers in networks.items():
        lead = f"{where}/" if where and len(networks) > 1 else ""
        joined.weights.update({lead + name: weight for name, weight in layers.weights.items()})
        joined.lost.update({lead + name: reason for name, reason in layers.lost.items()})
        joined.others.extend(lead + name for name in layers.others)
    return joined


def _run(file: Path, content: files.Content, build: Builder) -> tuple[Record | None, nn.Module | None]:
    """From a sound record, in the file or beside a run's weights."""
    record = model = None
    with contextlib.suppress(ValueError):  # which covers InputError
        if content.record:
            record = Record.from_json(json.loads(content.record), file)
        elif file.name == store.WEIGHTS:
            record = store.read(file.parent)
        model = build(record.settings.model) if record else None
    return record, model


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
