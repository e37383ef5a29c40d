"""Images that reach the GPU through pinned memory."""

import pytest
import torch

from kernbench.data import streaming
from kernbench.data.augment import DeviceImages, channel_statistics
from tests.data.test_streaming import ALL, assert_same, epoch, in_store, readers
from tests.helpers import stored

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_batches_are_the_resident_ones_while_the_gpu_lags_behind_the_host(tmp_path):
    """Each copy waits behind a long kernel, so a buffer that was refilled too soon would show."""
    split = in_store(tmp_path).train
    given = split, channel_statistics(split.images), torch.device("cuda", 0), ALL, 4
    streamed, resident, taken = streaming.StreamedImages(*given), DeviceImages(*given), []
    for batch in epoch(streamed):
        taken.append(streamed.take(batch))
        torch.cuda._sleep(20_000_000)
    assert_same(taken, map(resident.take, epoch(resident)))
    assert_same(streamed.in_order(30), resident.in_order(30))
    assert not readers()


def test_a_streamed_run_keeps_its_graph_and_is_the_resident_one(cli, tiny, monkeypatch):
    tiny.write_text(f"{tiny.read_text()}image_size: 10\nprecision: fp32\nlr: 0.01\naugment: [resized-crop, mixup]\n")
    command = "train tiny.yaml --device cuda --data-dir cache --out"
    cli(command, "resident")
    monkeypatch.setattr(streaming, "_MOST_RESIDENT", 0)
    cli(command, "streamed")
    for label in ("base", "eadk"):
        runs = [stored(out)[label][1] for out in ("resident", "streamed")]
        assert [(run.eager, run.environments[0].get("streamed")) for run in runs] == [(None, None), (None, True)]
        expected, got = ([each["loss"] for each in run.epochs] for run in runs)
        assert got == pytest.approx(expected, rel=1e-3)
