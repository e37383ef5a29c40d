"""The order of work across streams, checked on the CPU with stand-ins that keep vector clocks."""

import collections
import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernbench.hardware import streams
from kernbench.regularizers.backends.choice import forced
from kernbench.regularizers.backends.portable import Portable
from kernbench.training.step import Rates
from tests.helpers import ON_DEVICE, small_step


class Stream:
    def __init__(self, device=None):
        self.seen, self.ran = collections.Counter(), set()  # for each stream, how many of its operators came before

    def wait_stream(self, other):
        self.seen |= other.seen


class Races(TorchDispatchMode):
    """Notes each operator that touches memory which another stream wrote, or writes what it read, unawaited."""

    def __init__(self):
        super().__init__()
        self.current, self.found = Stream(), []
        self._uses, self._alive = collections.defaultdict(list), []

    @contextlib.contextmanager
    def on(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, stream = function(*args, **(kwargs or {})), self.current
        if function.is_view:
            return result
        stream.seen[stream] += 1
        stream.ran.add(function.overloadpacket.__name__)
        given = dict(zip((each.name for each in function._schema.arguments), args, strict=False)) | (kwargs or {})
        changed = [given.get(each.name) for each in function._schema.arguments if each.is_write]
        for writes, group in ((False, given), (True, [changed, result])):
            for tensor in (leaf for leaf in tree_leaves(group) if isinstance(leaf, torch.Tensor) and leaf.numel()):
                self._alive.append(tensor)  # so that no address comes twice
                uses = self._uses[tensor.untyped_storage().data_ptr()]
                if any((writes or wrote) and stream.seen[other] < at for other, at, wrote in uses):
                    self.found.append(function)
                uses.append((stream, stream.seen[stream], writes))
        return result


@pytest.fixture
def races(monkeypatch):
    races = Races()
    monkeypatch.setattr(torch.cpu, "Stream", Stream)
    monkeypatch.setattr(torch.cpu, "stream", races.on)
    monkeypatch.setattr(torch.cpu, "current_stream", lambda device=None: races.current)
    monkeypatch.setattr(streams, "capturing", lambda device: True)
    streams._stream.cache_clear()
    with forced(Portable()):
        yield races
    streams._stream.cache_clear()


def two_steps(name, overlap, watcher=None):
    step, batches = small_step(name)
    step.set_rates(Rates(0.1, 5e-4, 0.1))
    noise = torch.linspace(-1, 2, 224) if name == "srip" else None
    with watcher or contextlib.nullcontext():
        for batch in batches[:2]:
            step(batch, noise, overlap)
    return step


@pytest.mark.parametrize("name", ON_DEVICE)
def test_the_penalty_runs_beside_the_network_without_a_race_and_changes_no_number(name, races):
    serial = two_steps(name, False)
    overlapped = two_steps(name, True, races)
    assert not races.found
    assert "convolution" in races.current.ran and "bmm" not in races.current.ran
    assert len(races.current.seen) >= 5  # this stream, the penalty's, and one for each batch of layers
    torch.testing.assert_close(overlapped.state(), serial.state(), rtol=0, atol=0)


def test_the_stand_ins_notice_a_missing_join(races, monkeypatch):
    monkeypatch.setattr(streams.Fork, "join", lambda self: None)
    two_steps("so", True, races)
    assert races.found
