"""A finished run's network and images, each loaded when a measure first needs it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError

from kernbench.data.images import Dataset, Split
from kernbench.errors import InputError, RunError
from kernbench.measures.cifar_c import Files
from kernbench.measures.scoring import Batch, Scores, batches, score
from kernbench.measures.sources import Found
from kernbench.models.blueprint import Blueprint
from kernbench.models.specimen import specimen
from kernbench.models.stored import Classifier, load_model
from kernbench.regularizers.layers import select
from kernbench.regularizers.layers.network import Layer
from kernbench.runs.names import usual_layers
from kernbench.runs.record import Record
from kernbench.runs.store import WEIGHTS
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
        return as_trained(self.source().load(), self.record.settings)

    @cached_property
    def model(self) -> Classifier:
        try:
            if self.record.inputs:
                model = load_model(self.folder)
            else:
                found = self.source()
                model = load_model(self.folder, dataset=found.path, data_dir=found.data_dir)
        except SafetensorError:
            raise RunError(f"its {WEIGHTS} is damaged. Restore it, or delete the run and train again.") from None
        plan = Blueprint(self.record.settings.model, len(model.mean), len(model.classes), model.size)
        if specimen(plan).channels_last:
            model.network.to(memory_format=torch.channels_last)
        return model.to(self.device)

    @cached_property
    def layers(self) -> list[Layer]:
        """Those that methods cover by default, whatever this run's covered, so that all runs have the same."""
        network = self.model.network
        try:
            return select(network, usual_layers(self.record.settings.model))[0]
        except InputError:  # a plug-in's model may have no such layer
            return []

    @cached_property
    def clean(self) -> Scores:
        return self.score(self.data.test)

    def score(self, split: Split) -> Scores:
        return score(self.model, batches(split, self.device))

    def top1(self, images: Iterable[Batch]) -> float:
        return score(self.model, images).top1
