"""A finished run's network and images, each loaded when a measure first needs it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from kernbench.data import datasets
from kernbench.data.images import Dataset, Split
from kernbench.errors import RunError
from kernbench.measures.cifar_c import Files
from kernbench.measures.scoring import Batch, Scores, batches, score
from kernbench.measures.sources import Found
from kernbench.models.blueprint import Blueprint
from kernbench.models.catalogue import covered_by_default
from kernbench.models.specimen import specimen
from kernbench.models.stored import Classifier, load_model
from kernbench.regularizers.layers.network import Layer
from kernbench.runs.record import Record
from kernbench.training.preparation import as_trained


@dataclass
class Subject:
    folder: Path
    record: Record
    device: torch.device
    source: Callable[[], Found]
    files: Files | None = None

    @cached_property
    def data(self) -> Dataset:
        """`train` has the very images and labels that the run trained on, and `test` those that it was scored on."""
        found, settings = self.source(), self.record.settings
        whole = datasets.load_planned(found.source, found.data_dir, found.layout, found.image_size, settings.data)
        if whole.digest != settings.data:
            raise RunError(f"{found.source} has changed since it was found. Run the command again.")
        return as_trained(whole, settings)

    @cached_property
    def model(self) -> Classifier:
        if self.record.inputs:
            model = load_model(self.folder)
        else:
            found = self.source()
            model = load_model(self.folder, dataset=found.path, data_dir=found.data_dir, layout=found.layout)
        plan = Blueprint(self.record.settings.model, len(model.mean), len(model.classes), model.size)
        if specimen(plan).channels_last:
            model.network.to(memory_format=torch.channels_last)
        return model.to(self.device)

    @cached_property
    def layers(self) -> list[Layer]:
        return covered_by_default(self.model.network, self.record.settings.model)

    @cached_property
    def clean(self) -> Scores:
        return self.score(self.data.test)

    def score(self, split: Split) -> Scores:
        return score(self.model, batches(split, self.device))

    def top1(self, images: Iterable[Batch]) -> float:
        return score(self.model, images).top1
