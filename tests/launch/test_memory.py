import sys
from pathlib import Path

import pytest
import torch

from kernbench.hardware import limits, memory
from kernbench.launch import runner


def test_a_model_that_cannot_fit_fails_before_it_is_built(cli, tiny, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 8 << 30)
    result = cli("train tiny.yaml --methods base --set model=[wrn-202-32,resnet8] --device cpu", status=1)
    assert "the model wrn-202-32 needs at least 36.3 GiB" in result.err and "1 of 2 runs" in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux grants what it lacks")
def test_a_run_gets_no_more_than_is_free(cli, tiny, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 1 << 30)
    monkeypatch.setattr(runner, "train", lambda *arguments: torch.empty(1 << 30))
    assert f"failed: {memory.RAN_OUT}" in cli("train tiny.yaml --device cpu", status=1).err


@pytest.mark.parametrize("command", ["train tiny.yaml --estimate", "time --model resnet8 --penalty-only"])
def test_running_out_anywhere_is_one_message(cli, tiny, monkeypatch, command):
    monkeypatch.setattr(
        "kernbench.models.catalogue.build", lambda *arguments, **named: torch.empty(1 << 58, device="cpu")
    )
    assert "out of memory" in cli(command, status=1).err


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_job_s_limit_counts(tmp_path, monkeypatch, line, folder, limit, used):
    Path(tmp_path, "cgroup").write_text(f"1:cpu:/\n{line}\n")
    for group, most in (("job", "5000"), ("job/step", "max")):
        Path(tmp_path, folder, group).mkdir(parents=True)
        Path(tmp_path, folder, group, limit).write_text(most + "\n")
        Path(tmp_path, folder, group, "memory.stat").write_text(f"file 3000\n{used} 1000\n")
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    assert memory.available(torch.device("cpu")) == 4000
