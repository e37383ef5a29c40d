"""Labels that are listed in a file, as for Tiny-ImageNet's validation images."""

import re
from collections.abc import Collection

from kernbench.data.tree import Folder


def annotated(split: Folder, classes: Collection[str]) -> dict[str, Folder]:
    """The split's images by class, if a file in it has a row `IMAGE CLASS …` for each. Their `path` is that file."""
    for path in split.files:
        if path.parent != split.path or path.suffix.lower() not in (".txt", ".csv", ".tsv"):
            continue
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        rows = [re.split(r"[,;\s]+", line) for line in lines]
        labels = {row[0]: row[1] for row in rows if len(row) > 1 and row[1] in classes}
        if len(set(labels.values())) > 1 and all(image.name in labels for image in split.images):
            found: dict[str, Folder] = {}
            for image in split.images:
                found.setdefault(labels[image.name], Folder(path)).images.append(image)
            return found
    return {}
