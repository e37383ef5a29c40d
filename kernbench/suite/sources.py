"""Whether a suite's `dataset` is a built-in one or a path."""

import os
from pathlib import Path
from typing import NamedTuple

from kernbench.errors import InputError
from kernbench.runs import names


class Source(NamedTuple):
    """A dataset as typed, and the folder that a path is relative to."""

    text: str
    folder: Path

    def resolve(self, where: str) -> str:
        """A built-in name or an absolute path."""
        name, path = names.dataset_name(self.text), (self.folder / os.path.expanduser(self.text)).resolve()
        if name and _has_images(path):
            raise InputError(
                f"{where}: {self.text!r} could be the folder {path} or the built-in {name}. "
                f"Write ./{self.text} or {names.BUILT_IN}{name}."
            )
        return name or str(path)


def _has_images(path: Path) -> bool:
    """In subfolders. A folder of runs or of downloads is often named after its dataset, and has none."""
    from PIL import Image

    return path.is_dir() and any(file.suffix.lower() in Image.registered_extensions() for file in path.glob("*/**/*"))
