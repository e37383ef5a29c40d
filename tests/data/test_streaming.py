"""Batches from a store on disk."""

import errno
import os
import shutil
import signal
import sys
import threading
import time

import numpy as np
import pytest
import torch

from kernbench.data import datasets, reader, shares, streaming
from kernbench.data.augment import DeviceImages
from kernbench.data.images import Split
from kernbench.data.rows import with_channels
from kernbench.errors import RunError
from kernbench.hardware.team import ALONE, Team
from tests.helpers import arrays

CPU = torch.device("cpu")
ALL = ["crop", "flip", "rotate", "resized-crop", "cutout", "mixup", "cutmix"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="signals, and changes to an open file")


def in_store(folder, channels=3):
    given = {key: value[..., :channels] if key[0] == "x" else value for key, value in arrays(train=200).items()}
    np.savez(folder / "toy.npz", **given)
    return datasets.load(str(folder / "toy.npz"), folder, image_size=10)


@pytest.fixture
def data(tmp_path):
    return in_store(tmp_path)


def both(split, augment=(), team=ALONE):
    more = (torch.full((3,), 90.0), torch.full((3,), 50.0)), CPU, augment, 4, team
    return streaming.images_for(split, *more), DeviceImages(Split(split.images[:], split.labels), *more)


def epoch(images, size=10):
    return images.epoch(size, torch.Generator().manual_seed(0))


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("kernbench-reader")]


def assert_same(got, expected):
    torch.testing.assert_close(list(got), list(expected), rtol=0, atol=0, check_stride=True)


@pytest.fixture
def rows_read(monkeypatch):
    seen, fill = [], reader.Reader._fill
    monkeypatch.setattr(reader.Reader, "_fill", lambda self, into, rows: (seen.extend(rows), fill(self, into, rows)))
    return seen


@pytest.mark.parametrize("augment", [[], ["crop"], ["resized-crop", "flip"], ALL], ids=str)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("team", [ALONE, Team(1, 3)], ids=["alone", "in a team"])
def test_batches_are_the_resident_ones(tmp_path, augment, channels, team):
    images, labels = in_store(tmp_path, channels).held_out(0.1).with_train_fraction(0.9, 0).train
    streamed, resident = both(Split(with_channels(images, 3), labels), augment, team)
    batches, expected = epoch(streamed, 70), [resident.take(batch) for batch in epoch(resident, 70)]
    assert isinstance(streamed, streaming.StreamedImages) and len(batches) == 3
    assert_same(map(streamed.take, list(batches)), expected)  # all kept at once, so none may share a buffer
    assert_same([streamed.take(batches[-1]), *map(streamed.take, batches[1:])], [expected[-1], *expected[1:]])
    assert_same(streamed.in_order(50), resident.in_order(50))
    assert not readers()


def test_a_resumed_epoch_reads_only_its_rest_and_ahead_of_its_use(data, rows_read):
    streamed, resident = both(data.train)
    rest, batches = [batch.indices.tolist() for batch in epoch(resident)[12:]], iter(epoch(streamed)[12:])
    assert not rows_read
    next(batches)
    for _ in range(1000):
        if len(rows_read) >= 30:
            break
        time.sleep(0.01)
    assert sorted(rows_read) == sorted(np.ravel(rest[:3]))
    assert len(list(batches)) == 7 and sorted(rows_read) == sorted(np.ravel(rest))


def test_each_rank_reads_only_its_own_images(data, rows_read):
    for team in (Team(0, 2), Team(1, 2)):
        list(epoch(both(data.train, team=team)[0]))
        list(both(shares.of_split(data.test, team))[0].in_order(5))
    assert sorted(rows_read) == list(range(216))


def test_a_share_may_be_empty(data):
    assert list(both(shares.of_split(data.test, Team(19, 20)))[0].in_order(5)) == []


@pytest.mark.parametrize(("free", "streamed"), [(240_000, False), (239_999, True)])
def test_a_gpu_keeps_images_that_take_a_quarter_of_its_free_memory(data, monkeypatch, free, streamed):
    monkeypatch.setattr(streaming.memory, "available", lambda device: free)
    assert streaming.is_streamed(data.train.images, torch.device("cuda")) == streamed
    assert streaming.is_streamed(data.train.images, CPU) and not streaming.is_streamed(data.train.images[:], CPU)


@posix
@pytest.mark.parametrize("lost", [1, 30_000])
def test_a_store_that_is_cut_short_is_an_error(data, lost):
    streamed, path = both(data.test)[0], data.test.images.store.pixels.filename
    os.truncate(path, os.path.getsize(path) - lost)
    with pytest.raises(RunError, match=r"decoded.* cannot be read \(it is cut short\)\. Run the command again"):
        list(streamed.in_order(3))
    assert not readers()


@posix
def test_a_deleted_store_serves_those_that_have_it_open(data):
    streamed, resident = both(data.train)
    shutil.rmtree(data.train.images.store.path)
    assert_same(map(streamed.take, epoch(streamed)), map(resident.take, epoch(resident)))
    with pytest.raises(RunError, match=r"cannot be read \(No such file"):
        both(data.train)


def reading_by(monkeypatch, readinto):
    monkeypatch.setattr(reader, "FileIO", type("Odd", (reader.FileIO,), {"readinto": readinto}))


def test_a_disk_may_give_less_than_is_asked_for(data, monkeypatch):
    whole = reader.FileIO.readinto
    reading_by(monkeypatch, lambda file, into: whole(file, into[:77]))
    streamed, resident = both(data.test)
    assert_same(streamed.in_order(5), resident.in_order(5))


def test_a_failing_disk_is_an_error(data, monkeypatch):
    def stale(file, into):
        raise OSError(errno.ESTALE, "Stale file handle")

    reading_by(monkeypatch, stale)
    with pytest.raises(RunError, match=r"cannot be read \(Stale file handle\)"):
        epoch(both(data.train)[0])[0]
    assert not readers()


@posix
def test_ctrl_c_during_a_read_stops_the_pass(data, monkeypatch, rows_read):
    whole, once = reader.FileIO.readinto, threading.Lock()

    def interrupted(file, into):
        time.sleep(0.002)
        if len(rows_read) > 10 and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return whole(file, into)

    reading_by(monkeypatch, interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(epoch(both(data.train)[0]))
    for thread in readers():  # one that was being started just then is not waited for
        thread.join(10)
    assert not readers() and len(rows_read) < 200


def test_a_failing_step_leaves_no_thread_while_its_error_is_held(data):
    with pytest.raises(ZeroDivisionError) as held:
        for batch in epoch(both(data.train)[0]):
            assert readers()
            len(batch) / 0
    assert held.traceback and not readers()
