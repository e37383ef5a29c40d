import itertools
import time
from pathlib import Path

import pytest

from kernbench.runs import store
from kernbench.training import pacing
from kernbench.training.step import Step


@pytest.fixture
def slowing_machine(monkeypatch):
    """A clock that only steps advance: 10 ms, or 13 with a penalty, and 1% slower with every step."""
    now, steps, real = [0.0], itertools.count(), Step.__call__

    def step(self, *arguments):
        now[0] += (0.013 if self.active else 0.01) * 1.01 ** next(steps)
        real(self, *arguments)

    monkeypatch.setattr(Step, "__call__", step)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])


def test_a_drifting_machine_cannot_fake_relative_time(cli, tiny, slowing_machine):
    command = "train tiny.yaml --set epochs=10 --device cpu --format json --set"
    base, eadk = cli(command, "coefficient={0: 0.01, 4: 0.001, 5: 0}").rows
    assert eadk["epoch_seconds"] / base["epoch_seconds"] > 1.7
    assert (eadk["relative_time"], eadk["relative_time_on"]) == pytest.approx((1.15, 1.3), rel=0.011)
    runs = {run.label: run for run in store.scan([Path("runs")]).values()}
    assert runs["base"].paces == [] and {pace["epoch"] for pace in runs["eadk"].paces} == {1, 2, 3, 4, 5}


def test_a_long_run_is_paced_at_first_and_at_each_change(cli, tiny, monkeypatch):
    monkeypatch.setattr(pacing, "_ENOUGH", 2)
    cli("train tiny.yaml --set epochs=8 --methods eadk --set", "coefficient={0: 0.01, 5: 0.001}")
    (run,) = store.scan([Path("runs")]).values()
    assert [pace["epoch"] for pace in run.paces] == [1, 2, 6]


def test_pacing_changes_no_result(cli, tiny, monkeypatch):
    command = "train tiny.yaml --set methods=srip --set coefficient=0.01 --device cpu --out"
    cli(command, "paced")
    monkeypatch.setattr(pacing.Pacer, "before_epoch", lambda *arguments: None)
    cli(command, "unpaced")
    paced, unpaced = (next(Path(out).glob(f"*/{store.WEIGHTS}")).read_bytes() for out in ("paced", "unpaced"))
    assert paced == unpaced
