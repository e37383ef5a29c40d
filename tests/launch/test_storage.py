"""Stored runs on the file systems that studies meet."""

import copy
import errno
import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from kernbench.errors import InputError
from kernbench.runs import store
from kernbench.training import checkpoint

RUNS = Path(__file__).parents[1] / "fixtures" / "format-1" / "runs"
BASE, EADK = sorted(RUNS.iterdir())
linux = pytest.mark.skipif(sys.platform != "linux", reason="links, flock and memory maps")


@linux
def test_links_are_followed_once(cli):
    shutil.copytree(BASE, "runs/base")
    shutil.copytree(EADK, "scratch/eadk")
    shutil.copytree(EADK, "unrelated/eadk")
    links = {"a": "base", "far": "../scratch", "far-again": "../scratch", "loop": ".", "up": "..", "gone": "../nothing"}
    for name, target in links.items():
        Path("runs", name).symlink_to(target)
    result = cli("status runs scratch --format json")
    assert [Path(row["folder"]).resolve() for row in result.rows] == [
        Path.cwd() / "runs/base",
        Path.cwd() / "scratch/eadk",
    ]
    assert "runs/gone is a broken link" in result.err
    assert [row["method"] for row in cli("compare runs --format json").rows] == ["base", "eadk"]


def test_an_unreadable_folder_is_named(cli, monkeypatch):
    shutil.copytree(RUNS, "runs")
    real = os.scandir

    def scandir(path):  # root may read whatever the permissions say
        if Path(path).name == EADK.name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert f"{EADK.name} cannot be read" in cli("compare runs", status=2).err


@linux
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused(cli, tiny, monkeypatch, number):
    def flock(descriptor, operation):
        raise OSError(number, os.strerror(number))

    shutil.copytree(RUNS, "old")
    monkeypatch.setattr("fcntl.flock", flock)
    assert "does not support flock" in cli("train tiny.yaml", status=2).err
    assert len(cli("status old --format json").rows) == 2


@linux
def test_a_checkpoint_that_was_read_is_not_mapped(tmp_path):
    shutil.copytree(EADK, tmp_path / "run")
    tensors, _ = checkpoint.read(tmp_path / "run")
    assert tensors and not [each for each in psutil.Process().memory_maps() if str(tmp_path) in each.path]


def places(value, above=()):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield (*above, key)
        yield from places(value[key], (*above, key))


@pytest.mark.parametrize("damage", ["missing", None, "text", []])
def test_damage_at_any_depth_is_harmless_or_named(cli, damage):
    whole, refused = json.loads((BASE / store.RECORD).read_bytes()), {}
    for place in places(whole):
        stored = inner = copy.deepcopy(whole)
        for key in place[:-1]:
            inner = inner[key]
        if damage == "missing":
            del inner[place[-1]]
        else:
            inner[place[-1]] = damage
        Path(store.RECORD).write_text(json.dumps(stored))
        try:
            store.read(Path())
        except InputError as error:
            refused[place] = str(error)
        else:
            cli("compare . --geometry --published")
            cli("status .")
    needed = [
        ("label",),
        ("settings", "model"),
        ("settings", "lr", "0"),
        ("epochs", 1, "top1"),
        ("environments", 0, "threads"),
    ]
    for place in needed if damage != "text" else needed[2:]:
        assert store.RECORD in refused[place] and repr(place[-1]) in refused[place]
