"""Weights at the limits of float32, a device without float64, and an install that cannot be written."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kernbench
from kernbench.checks.agreement import relative_error, value_and_gradient
from kernbench.errors import InputError
from kernbench.hardware import runtime
from kernbench.regularizers.backends.choice import backend_on, forced
from kernbench.regularizers.backends.portable import Portable
from tests.helpers import ENGINES, NAMES, VARIANTS, weight

CPU = backend_on(torch.device("cpu"))
WAYS = {"cpu": (CPU, "fast"), "portable": (Portable(), "fast"), "reference": (CPU, "reference")}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_one_weight_that_is_not_finite_shows(name, normalize, way):
    backend, engine = WAYS[way]
    for shape, groups in ((8, 4, 3, 3), 1), ((4, 1, 3, 3), 4), ((140, 8, 3, 3), 1), ((20, 2), 2):
        w, keywords = weight(*shape), {"groups": groups, "normalize": normalize, "engine": engine}
        with forced(backend):
            w.view(-1)[-2] = math.nan
            assert value_and_gradient(name, w, **keywords)[0].isnan()
            w.view(-1)[-2] = math.inf
            assert not value_and_gradient(name, w, **keywords)[0].isfinite()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", NAMES)
def test_tiny_weights(name, way):
    backend, engine = WAYS[way]
    for scale in 1e-10, 1e-17, 1e-20, 1e-22, 1e-30:
        for normalize in False, True:
            with forced(backend):
                found = value_and_gradient(name, weight(8, 4, 3, 3, scale=scale), engine=engine, normalize=normalize)
            assert all(each.isfinite().all() for each in found)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["eadk", "eadc", "mma", "mhe"])
def test_the_cpu_still_measures_the_angles_of_tiny_weights(name, engine):
    w = weight(8, 4, 3, 3, scale=1e-20)
    found, exact = value_and_gradient(name, w, engine=engine), value_and_gradient(name, w.double(), engine="reference")
    assert max(map(relative_error, found, exact)) < 1e-4


@pytest.mark.parametrize("distance", [0.03, 1e-4])
@pytest.mark.parametrize("name", ["so", "dso", "srip", "ocnn", "eadk", "eadc", "mhe"])
def test_the_stated_accuracy_near_orthonormal_filters(name, distance):
    w = distance * weight(128, 128, 3, 3, scale=1, dtype=torch.float64)
    w[:, :, 1, 1] += torch.linalg.qr(weight(128, 128, seed=1, dtype=torch.float64)).Q
    value, gradient = value_and_gradient(name, w.float())
    exact, slope = value_and_gradient(name, w.float().double(), engine="reference")
    assert relative_error(value, exact) < 1e-4 and (gradient - slope).norm() / slope.norm() < 3e-6 / distance


class NoFloat64(TorchDispatchMode):
    """Stands in for Apple's GPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert not (isinstance(result, torch.Tensor) and result.dtype == torch.float64), function
        return result


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_a_device_without_float64(name, options, monkeypatch):
    for shape in (12, 6, 3, 3), (6, 4):
        exact = value_and_gradient(name, weight(*shape).double(), engine="reference", **options)
        w = weight(*shape)
        with monkeypatch.context() as patch, forced(Portable()), NoFloat64():
            patch.setattr(runtime, "_WITHOUT_FLOAT64", ("cpu",))
            found = value_and_gradient(name, w, **options)
        assert max(map(relative_error, found, exact)) < 1e-4


def test_mps_is_taken_only_when_asked_for_and_present(monkeypatch, cli):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="mps is absent"):
        runtime.choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device = runtime.choose_device("MPS")
    assert device.type == "mps" != runtime.choose_device("auto").type and runtime.precisions(device) == ("fp32",)
    assert "float64, which mps lacks" in cli("disperse --points 6 --device mps", status=2).err


def test_mst_and_packing_without_anywhere_to_keep_compiled_code(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    package = shutil.copytree(
        Path(kernbench.__file__).parent, tmp_path / "kernbench", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "regularizers/backends/__pycache__"
    blocked.touch()
    (package / "geometry/packing/__pycache__").touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = "import torch, kernbench; print(kernbench.__file__, float(kernbench.penalty('mst', torch.eye(2), ratio=1)))"
    code += "; from kernbench.geometry.packing import search, vectors; v = torch.ones(3).numpy()"
    code += "; print(vectors.dot(v, v), bool(vectors.dot.targetoptions['fastmath']))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    where, value, *packing = printed.rsplit(None, 3)
    assert packing == [b"3.0", b"True"]
    assert tmp_path.name.encode() in where and float(value) == pytest.approx(-3 * 2**0.5)
