"""One run to carry out: its settings, its folder, and where to find what it needs."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from kernbench.runs.names import slug
from kernbench.runs.settings import Settings


@dataclass(frozen=True)
class Job:
    """`dataset` is a built-in name or an absolute path, and `layout` says how to read it.

    `order` is the label's place in its suite. `compiled` asks for the network to go through `torch.compile`.
    `pretrained` is PUBLISHED or an absolute path, for a run that starts from trained weights.
    """

    label: str
    order: int
    dataset: str
    settings: Settings
    out: Path
    data_dir: Path
    plugins: tuple[Path, ...]
    layout: tuple[str, ...] = ()
    compiled: bool = False
    pretrained: str | None = None

    @functools.cached_property
    def folder(self) -> Path:
        """Stored runs are found again by this name, so it is part of the format."""
        identity = json.dumps([self.label, self.settings.identity()], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self.out / f"{slug(self.settings.model)}-{slug(self.label)}-seed{self.settings.seed}-{digest}"

    @property
    def dataset_name(self) -> str:
        return Path(self.dataset).name.removesuffix(".npz")

    def __str__(self) -> str:
        return f"{self.dataset_name} {self.settings.model} {self.label} seed {self.settings.seed}"
