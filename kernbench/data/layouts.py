"""Which folders are splits, and which are classes."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from kernbench.data.annotations import annotated
from kernbench.data.splits import loose, split_of
from kernbench.data.tree import Folder
from kernbench.errors import InputError

_USUAL = "train/CLASS/IMAGE and test/CLASS/IMAGE"


class Layout(NamedTuple):
    """Each split's folders, by the name of their class. `test` is empty if no test images have labels."""

    train: dict[str, Folder]
    test: dict[str, Folder]


def arrange(root: Folder, as_classes: bool) -> Layout:
    """`as_classes` says that the outermost folders are classes, whatever they are called."""
    top = root.unwrapped()
    if len(top.children) < 2:
        raise InputError(f"it has fewer than two class folders with images. Arrange it as {_USUAL}.")
    if as_classes:
        return Layout(_classes(top), {})
    with_classes = [folder for folder in top.children if len(folder.unwrapped().children) > 1]
    if train := _choose(with_classes, "train"):
        return _splits_of_classes(top, train)
    if all(map(_holds_splits, top.children)):
        return _classes_of_splits(top)
    if _may_be_splits(top):
        raise _ambiguous(top)
    return Layout(_classes(top), {})


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")


def _classes(folder: Folder) -> dict[str, Folder]:
    return {child.name: child for child in folder.children}


def _is_bare(folder: Folder) -> bool:
    """Named for a split and nothing else, unlike `bullet_train`."""
    split, rest = split_of(folder.name)
    return bool(split) and not rest


def _choose(folders: list[Folder], *splits: str) -> Folder | None:
    """The folder of the first of these splits that has one."""
    for split in splits:
        found = [folder for folder in folders if split_of(folder.name)[0] == split]
        plain = [folder for folder in found if folder.name.lower() == split]
        found = plain or list(filter(_is_bare, found)) or found
        if len(found) > 1:
            names = " or ".join(f"{folder.name}/" for folder in found)
            raise InputError(
                f"the {split} set could be {names}. Keep one there, or if they are classes, "
                "add `layout: classes` to the suite."
            )
        if found:
            return found[0]
    return None


def _splits_of_classes(top: Folder, train: Folder) -> Layout:
    classes = _classes(train.unwrapped())
    labelled = {folder: found for folder in top.children if (found := _test_classes(folder, classes))}
    test = _choose(list(labelled), "test", "val")
    others = [folder for folder in top.children if not split_of(folder.name)[0]]
    if test is None:
        if others:
            raise _ambiguous(top, f" To read {train.name}/ alone, give that as the dataset.")
        return Layout(classes, {})
    if any(folder in labelled for folder in others) and not (_is_bare(train) and _is_bare(test)):
        raise _ambiguous(top)
    return Layout(classes, labelled[test])


def _test_classes(folder: Folder, classes: dict[str, Folder]) -> dict[str, Folder]:
    """Images that lie loose, or all in one folder that is no class, such as val/images/, need a list of labels."""
    inner = folder
    while len(inner.children) == 1 and loose(inner.children[0].name) not in map(loose, classes):
        inner = inner.children[0]
    return _classes(inner) or annotated(folder, classes)


def _holds_splits(folder: Folder) -> bool:
    splits = {split_of(child.name)[0] for child in folder.children}
    return "train" in splits and "" not in splits


def _classes_of_splits(top: Folder) -> Layout:
    """CLASS/train/ and CLASS/test/."""
    layout = Layout({}, {})
    for folder in top.children:
        train, test = _choose(folder.children, "train"), _choose(folder.children, "test", "val")
        if train and len(train.unwrapped().children) > 1:
            raise _ambiguous(top, f" If each is a dataset, give one, such as {folder.path}.")
        if train:
            layout.train[folder.name] = train
        if test:
            layout.test[folder.name] = test
    return layout


def _may_be_splits(top: Folder) -> bool:
    """By their names, or, in any language, by holding the same subfolders as each other."""
    splits = [split_of(folder.name)[0] for folder in top.children]
    if all(splits) or any(_is_bare(f) and split != "train" for f, split in zip(top.children, splits, strict=True)):
        return True
    inner = [folder.unwrapped().children for folder in top.children]
    if any(sum(map(_is_bare, folders)) > 1 for folders in inner):
        return True
    counts = collections.Counter(loose(folder.name) for folders in inner for folder in folders)
    return sum(count > 1 for count in counts.values()) > 1


def _ambiguous(top: Folder, more: str = "") -> InputError:
    names = listed([f"{folder.name}/" for folder in top.children])
    return InputError(
        f"{names} could be {len(top.children)} classes, or splits of the data. If they are classes, add "
        f"`layout: classes` to the suite. If not, arrange it as {_USUAL}.{more}"
    )
