"""Finding a run's images again. Its record holds their name and their digest, but no path."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernbench.data import datasets
from kernbench.data.builtin import MissingDownload
from kernbench.data.images import Dataset
from kernbench.errors import InputError
from kernbench.runs.names import DATASETS
from kernbench.runs.record import Record
from kernbench.suite import files

_LEVELS = 3  # of the folders above a run, as in PROJECT/runs/STUDY/RUN


class Found(NamedTuple):
    """As `datasets.load` takes them."""

    source: str
    data_dir: Path
    download: bool
    layout: tuple[str, ...]
    image_size: int | None

    @property
    def path(self) -> str | None:
        return None if self.source in DATASETS else self.source

    def load(self) -> Dataset:
        return datasets.load(*self)


def find(folder: Path, record: Record, given: Sequence[str], data_dir: Path) -> Found:
    """`given` are built-in names or absolute paths. Whatever is tried, only the run's own digest is accepted."""
    name, settings, refusals = record.dataset, record.settings, {}
    built_in = settings.data.endswith(f":{name}")  # resized, it cannot be told from a file of that name
    for source in _candidates(folder, name, given):
        for layout in _layouts(source):
            found = Found(source, data_dir, built_in or source in given, layout, settings.image_size)
            try:
                if found.load().digest == settings.data:
                    return found
                refusals[source] = f"{source} holds other images or labels."
            except MissingDownload:
                refusals[source] = f"The built-in {source} is not in {data_dir}."
            except InputError as error:
                if built_in and source == name:
                    raise
                if source in given:
                    refusals.setdefault(source, str(error))
    missing = f"the dataset {name}, which {folder} was trained on, is not found."
    raise InputError(" ".join([missing, *refusals.values(), "Give its file, folder or built-in name with --dataset."]))


def _candidates(folder: Path, name: str, given: Sequence[str]) -> Iterator[str]:
    """Those that bear its name come first, as each try reads a whole dataset."""
    named = [source for source in (*given, *DATASETS) if _bears(source, name)]
    tried = set()
    for source in itertools.chain(named, given, _nearby(folder, name)):
        if source not in tried:
            tried.add(source)
            yield source


def _bears(source: str, name: str) -> bool:
    return Path(source).name in (name, f"{name}.npz")


def _nearby(folder: Path, name: str) -> Iterator[str]:
    """Around the run and the working folder, and wherever a suite there says."""
    homes = dict.fromkeys([*folder.absolute().parents[:_LEVELS], Path.cwd()])
    places = [home / inner for home in homes for inner in ("", "data", "datasets", "suites")]
    for path in (place / file for place in places for file in (f"{name}.npz", name)):
        if path.exists() and not folder.resolve().is_relative_to(path.resolve()):
            yield str(path.resolve())
    for path in (path for place in places for ending in ("yaml", "yml") for path in sorted(place.glob(f"*.{ending}"))):
        sources = []
        with contextlib.suppress(InputError, OSError):  # it need not be a suite
            sources = [each.resolve(str(path)) for each in files.read(path).values.get("dataset", ())]
        yield from (source for source in sources if _bears(source, name))


def _layouts(source: str) -> list[tuple[str, ...]]:
    if source in DATASETS:
        return [()]
    return [(), ("classes",)] if Path(source).is_dir() else [(), ("channels-last",), ("channels-first",)]
