"""A dataset from a folder of image files."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernbench.data.images import Dataset, draw, facts_of, from_arrays, from_store
from kernbench.data.layouts import Layout, arrange, listed
from kernbench.data.photos import stored_photos
from kernbench.data.pixels import read_images
from kernbench.data.splits import loose
from kernbench.data.store import hashed
from kernbench.data.tree import Folder, scan
from kernbench.errors import InputError


class Listing(NamedTuple):
    """A folder's images and the names of their classes. The first `trained` are the training set."""

    paths: list[Path]
    labels: np.ndarray
    trained: int
    notes: list[str]

    def dataset(self, images: np.ndarray, notes: list[str]) -> Dataset:
        (x_train, x_test), (y_train, y_test) = (np.split(array, [self.trained]) for array in (images, self.labels))
        return from_arrays(x_train, y_train, x_test, y_test, channels="last", notes=notes + self.notes)


def read_folder(path: Path, as_classes: bool) -> Dataset:
    listing = list_folder(path, as_classes)
    return listing.dataset(*read_images(listing.paths))


def read_photos(path: Path, as_classes: bool, size: int, data_dir: Path) -> Dataset:
    """The digest comes from the files' bytes, as another machine's decoder may round their pixels otherwise."""
    listing = list_folder(path, as_classes)
    names, numbers = np.unique(listing.labels, return_inverse=True)
    train, test = np.split(numbers, [listing.trained])

    def describe(content: str) -> dict[str, Any]:
        return facts_of(train, test, names.tolist(), hashed([content, size, train.tolist(), test.tolist()]))

    stored = stored_photos(path, as_classes, listing.paths, size, data_dir, describe)
    checked = listing.dataset(stored.pixels, stored.facts["notes"])
    # A file of labels may have changed, which leaves the store valid.
    return from_store(stored._replace(facts=describe(stored.facts["content"]) | {"notes": checked.notes}))


def list_folder(path: Path, as_classes: bool) -> Listing:
    """Without labelled test images, a fifth of each class is the test set."""
    root = scan(path)
    if root.files and not root.images:
        raise InputError(
            f"it has no file that Pillow reads as an image, only such as {root.files[0]}. Convert them to PNG."
        )
    layout = arrange(root, as_classes)
    files = [(image, name) for name, folder in layout.train.items() for image in folder.images]
    count = len(files)
    for folder, name in _matched(layout).items():
        files += [(image, name) for image in folder.images]
    paths, labels = [image for image, _ in files], np.array([name for _, name in files])
    notes = []
    if layout.test:
        held = np.arange(len(files)) >= count
        notes.append(f"the test images are those in {_place(layout.test, path)}")
    else:
        alone = [name for name, folder in layout.train.items() if len(folder.images) == 1]
        held = draw(labels, 0.2) & ~np.isin(labels, alone)
        if not held.any():
            raise InputError("its classes are too small to hold out a fifth of each. Use more images.")
        notes.append("it has no test images with labels, so a fifth of each class is the test set")
    notes += _left_out(root, {*paths, *(folder.path for folder in layout.test.values())})
    order = np.argsort(held, kind="stable")
    return Listing([paths[i] for i in order], labels[order], int((~held).sum()), notes)


def _matched(layout: Layout) -> dict[Folder, str]:
    """The training class of each test folder."""
    alike = collections.defaultdict(list)
    for name in layout.train:
        alike[loose(name)].append(name)
    matched = {}
    for name, folder in layout.test.items():
        found = [name] if name in layout.train else alike[loose(name)]
        if len(found) != 1:
            raise InputError(
                f"the test class {folder.path} is not one of the training classes "
                f"({listed(found or list(layout.train))}). Name it as in the training set, or remove it."
            )
        matched[folder] = found[0]
    return matched


def _place(split: dict[str, Folder], root: Path) -> str:
    name, folder = next(iter(split.items()))
    place = folder.path.relative_to(root)
    if folder.path.is_file():
        return place.as_posix()
    return f"{place.parent.as_posix()}/" if folder.name == name else f"CLASS/{folder.name}/"


def _left_out(root: Folder, read: set[Path]) -> list[str]:
    notes = []
    if unread := [path for path in root.images if path not in read]:
        top = root.unwrapped()
        places = {image: f"{folder.name}/" for folder in top.children for image in folder.images}
        counts = collections.Counter(places.get(path, "no class folder") for path in unread)
        notes.append("images left out: " + listed([f"{count:,} in {place}" for place, count in counts.items()]))
    if others := sorted(set(root.files) - set(root.images) - read):
        names = listed([str(path.relative_to(root.path)) for path in others], 3)
        notes.append(f"files left out, as they are not images: {len(others):,} ({names})")
    return notes
