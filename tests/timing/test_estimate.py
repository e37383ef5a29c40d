import json

import pytest

from kernbench.timing import estimate


@pytest.mark.parametrize(
    ("change", "timings"),
    [
        ("lr: 0.5", 1),
        ("epochs: 3", 1),
        ("coefficient: 0.5", 1),
        ("batch_size: 10", 2),
        ("augment: []", 2),
        ("precision: bf16", 2),
        ("engine: reference", 2),
        ("layers: linear", 2),
        ("side: columns", 2),
        ("coefficient: 0", 2),
    ],
)
def test_runs_share_a_timing_only_if_their_steps_are_alike(cli, tiny, monkeypatch, change, timings):
    calls = []
    monkeypatch.setattr(estimate, "_epoch_seconds", lambda job, *more: calls.append(job) or 1800)
    methods = f"methods={{so: , other: {{method: so, {change}}}}}"
    result = cli("train tiny.yaml --estimate --device cpu --format json --set seeds=[0,1] --set", methods)
    assert len(calls) == timings
    assert json.loads(result.out)["total_hours"] == sum(row["epochs"] for row in result.rows) / 2
