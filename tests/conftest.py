import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from kernbench.models.registry import MODELS
from kernbench.regularizers.methods.registry import METHODS
from tests.helpers import arrays


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out, parse_constant=pytest.fail)["rows"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder, and checks its exit status."""
    from kernbench.cli.app import main

    def run(command, *more, status=0):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), *map(str, more)])
        result = Result(stopped.value.code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def tiny(tmp_path):
    """A suite file that trains in a moment."""
    np.savez(tmp_path / "toy.npz", **arrays())
    path = Path(tmp_path, "tiny.yaml")
    path.write_text("dataset: toy.npz\nmodel: resnet8\nepochs: 2\nbatch_size: 20\nmethods:\n  base:\n  eadk:\n")
    return path


@pytest.fixture(autouse=True)
def _forget_plugins():
    before = dict(METHODS)
    yield
    MODELS.clear()
    METHODS.clear()
    METHODS.update(before)
    for name in [name for name in sys.modules if name.startswith("kernbench_plugin_")]:
        del sys.modules[name]
