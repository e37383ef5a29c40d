import math
import os

import pytest

from kernbench.errors import InputError
from kernbench.runs import measures, store
from kernbench.runs.measures import Stored

VALUES = {"ece": Stored(1.5, {"bins": 15}), "nll": Stored(None, {})}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / store.WEIGHTS).write_bytes(b"first")
    assert measures.read(tmp_path) == {}
    measures.save(tmp_path, VALUES | {"nll": Stored(math.inf, {})})
    return tmp_path


def test_values_outlive_a_copy_or_the_removal_of_the_weights_but_not_a_change(folder):
    weights = folder / store.WEIGHTS
    assert measures.read(folder) == VALUES
    os.utime(weights, (1, 1))
    assert measures.read(folder) == VALUES
    weights.write_bytes(b"second")
    assert measures.read(folder) == {}
    weights.unlink()
    assert measures.read(folder) == VALUES


@pytest.mark.parametrize(
    "spoil",
    [lambda text: text[:40], lambda text: "[]", lambda text: text.replace("1.5", '"1.5"'), lambda text: "\udcff"],
)
def test_a_damaged_file_names_the_remedy(folder, spoil):
    path = folder / measures.FILE
    path.write_text(spoil(path.read_text()), errors="surrogateescape")
    with pytest.raises(measures.Damaged, match="kernbench evaluate"):
        measures.read(folder)


def test_a_later_format_is_not_taken_for_damage(folder):
    (folder / measures.FILE).write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        measures.read(folder)


def test_a_part_is_described_like_its_whole():
    part = measures.find("pruned_top1_20")
    assert (part.name, part.heading, part.better) == ("pruned_top1_20", "pruned top-1 (20)", "higher")
    assert measures.find("ece_20") is None
