"""A finished run's network, ready to use."""

import os
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from kernbench.data import datasets
from kernbench.data.augment import channel_statistics
from kernbench.errors import InputError, RunError
from kernbench.models import catalogue
from kernbench.models.blueprint import Blueprint, Statistics
from kernbench.models.registry import MODELS
from kernbench.models.specimen import contiguous_inputs
from kernbench.regularizers.methods.registry import everything, find
from kernbench.regularizers.treatment import Choice, Treatment
from kernbench.runs import names, store
from kernbench.runs.record import Inputs, Record


class Classifier(nn.Module):
    """Takes images (N, C, H, W) from 0 to 1. It was trained on `size`, and scores `classes` in their order."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.network, self.classes, self.size = network, inputs["classes"], (inputs["height"], inputs["width"])
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(inputs[name])[:, None, None] / 255)

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.deviation)


def load_model(
    folder: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    data_dir: Path = names.DATA_DIR,
    layout: Sequence[str] = (),
) -> Classifier:
    """A finished run's network, on the CPU and in eval mode. For a plug-in's model, import the plug-in first.

    A run whose record has no `inputs` needs its training images for their normalisation: its `dataset`, or for a
    built-in one the `data_dir` that has it. `layout` is as in a suite.
    """
    folder = Path(folder).expanduser()
    record = store.read(folder) if folder.is_dir() else None
    if record is None:
        example = min(folder.glob(f"*/{store.WEIGHTS}"), default=None)
        raise InputError(
            f"{folder} is no run. Give one run's folder{f', such as {example.parent}' if example else ''}."
        )
    if not (folder / store.WEIGHTS).exists():
        raise InputError(f"the run in {folder} is {record.state}, and has no {store.WEIGHTS}. Give a finished run.")
    if record.settings.model_source and record.settings.model not in MODELS:
        raise InputError(f"the model {record.settings.model!r} is a plug-in's. Import the plug-in's file first.")
    inputs = record.inputs or _measured(
        record, dataset, Path(data_dir), (layout,) if isinstance(layout, str) else tuple(layout)
    )
    size = inputs["height"], inputs["width"]
    settings, weights = record.settings, _weights(folder / store.WEIGHTS)
    with torch.random.fork_rng([]):
        network = catalogue.build(Blueprint(settings.model, len(inputs["mean"]), len(inputs["classes"]), size))
        if settings.plugin and settings.method in everything() and find(settings.method).before_training:
            Treatment(network, Choice(settings.method, None, settings.layers, settings.options)).finish()
        elif settings.plugin and weights.keys() != network.state_dict().keys():
            raise InputError(f"the plug-in method {settings.method!r} changed the network. Import its file first.")
    network.load_state_dict(weights)
    network.register_forward_pre_hook(contiguous_inputs)
    return Classifier(network, inputs).eval()


def inputs_of(plan: Blueprint, class_names: tuple[str, ...], statistics: Statistics) -> Inputs:
    classes = list(class_names or map(str, range(plan.classes)))
    mean, deviation = (values.tolist() for values in statistics)
    return Inputs(height=plan.size[0], width=plan.size[1], mean=mean, deviation=deviation, classes=classes)


def _weights(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError:
        raise RunError(f"{path} is damaged. Restore it, or delete the run and train again.") from None


def _measured(
    record: Record, dataset: str | os.PathLike[str] | None, data_dir: Path, layout: tuple[str, ...]
) -> Inputs:
    settings = record.settings
    source = str(Path(dataset).expanduser().resolve()) if dataset else settings.data.partition(":")[2]
    if not source:
        raise InputError(
            f"this run did not store its normalisation. Give the path of {record.dataset} as load_model's dataset=."
        )
    whole = datasets.load(source, data_dir, download=False, layout=layout)
    if whole.digest != settings.data:
        raise InputError(f"{source} does not hold the images that this run was trained on. Give those as dataset=.")
    images = whole.held_out(settings.validation).train.images
    plan = Blueprint.for_images(settings.model, images.shape, whole.classes)
    return inputs_of(plan, whole.class_names, channel_statistics(images))
