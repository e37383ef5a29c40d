"""Loading a dataset by its name or path."""

import functools
from pathlib import Path

from kernbench.data import builtin
from kernbench.data.folders import read_folder
from kernbench.data.images import Dataset
from kernbench.data.npz import read_npz
from kernbench.errors import InputError, unknown
from kernbench.runs.names import DATASETS


def load(source: str, data_dir: Path, download: bool = True, layout: tuple[str, ...] = ()) -> Dataset:
    """`source` is a built-in name or an absolute path. `layout` is the suite's key, for data with two readings."""
    edited = None if source in DATASETS or not Path(source).exists() else Path(source).stat().st_mtime_ns
    return _load(source, data_dir.resolve(), download, layout, edited)


@functools.lru_cache(maxsize=2)
def _load(source: str, data_dir: Path, download: bool, layout: tuple[str, ...], edited: int | None) -> Dataset:
    if source == "digits":
        return builtin.digits()
    if source in DATASETS:
        return builtin.from_torchvision(source, data_dir, download)
    path = Path(source)
    if not path.exists():
        raise InputError(f"there is no file or folder {path}, and an {unknown('dataset', path.name, DATASETS)}")
    try:
        if path.is_dir():
            return read_folder(path, "classes" in layout)
        return read_npz(path, next((end for end in ("first", "last") if f"channels-{end}" in layout), ""))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
