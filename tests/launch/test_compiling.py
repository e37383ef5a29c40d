import pytest

from kernbench.hardware.environment import COMPILED
from kernbench.launch import compiling, grid, runner
from kernbench.launch.place import Place
from kernbench.launch.slurm import Resources
from kernbench.runs import store
from kernbench.suite.expansion import load

GPU, CPU = Place(["cuda:0"], ("fp32",)), Place(["cpu"], ("fp32",))


@pytest.fixture
def decided(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "_REPAYS", 10 * 48 * 8 * 8)  # ten epochs of the toy data

    def decide(place, *changes, wish=None):
        jobs = grid.plan(load(str(tiny), changes), tmp_path / "runs", tmp_path, [], ["fp32"], download=False)
        return compiling.decide(jobs, place, wish)

    return decide


@pytest.mark.parametrize(
    ("place", "epochs", "wish", "expected"),
    [
        (GPU, 4, None, False),
        (GPU, 5, None, True),
        (GPU, 5, False, False),
        (CPU, 99, None, False),
        (CPU, 1, True, True),
        (Place(["cuda:0", "cuda:1"], ("fp32",)), 5, None, False),
        (Place(["cuda"], ("fp32",), Resources(None, 1, 1, 1, None)), 9, None, False),
        (Place(["cuda"], ("fp32",), Resources(None, 1, 1, 1, None)), 10, None, True),
    ],
)
def test_only_a_long_study_on_gpus_is_compiled(decided, place, epochs, wish, expected):
    assert {job.compiled for job in decided(place, f"epochs={epochs}", wish=wish)} == {expected}


@pytest.mark.parametrize("outcome", ["taken", "slower"])
def test_a_study_goes_on_as_it_began(decided, outcome):
    first = runner.register(decided(GPU))[0]
    record = store.record_of(first)
    environment = {"device": "cuda", "processor": "", "threads": 1, "precision": "fp32", "versions": {}}
    record.environments.append(environment | {"routes": {COMPILED: outcome}})
    store.save(first.folder, record)
    for changes in (["methods=so"], ["seeds=[1,2,3,4,5]"]):
        assert {job.compiled for job in decided(GPU, *changes)} == {outcome == "taken"}
