"""The image files below a folder."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow knows these, but needs other programs for them


@dataclass(eq=False)
class Folder:
    """`files` and `images` lie at any depth. `children` are the subfolders that hold images. Nothing is hidden."""

    path: Path
    files: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    children: list["Folder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.name

    def unwrapped(self) -> "Folder":
        """Without the single folders that an archive puts around its content."""
        if len(self.children) == 1 and self.children[0].children:
            return self.children[0].unwrapped()
        return self


def scan(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """Links are followed, except those that lead back up."""
    folder, above = Folder(path), (*above, path.resolve())
    for entry in sorted(path.iterdir()):
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if not entry.is_dir():
            folder.files.append(entry)
            if _is_image(entry):
                folder.images.append(entry)
        elif entry.resolve() not in above:
            child = scan(entry, above)
            folder.files += child.files
            folder.images += child.images
            if child.images:
                folder.children.append(child)
    return folder


@functools.cache
def formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DECODED)


def _is_image(path: Path) -> bool:
    """By its ending, so that a damaged image is refused and not left out; or else by its content."""
    if Image.registered_extensions().get(path.suffix.lower()) in formats():
        return True
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=formats()):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
