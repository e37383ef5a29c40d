"""The device: choosing it, setting it up for speed, and describing it."""

import ctypes
import functools
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from kernbench.errors import InputError
from kernbench.hardware.environment import Environment
from kernbench.version import VERSION

CPU_PRECISIONS, CUDA_PRECISIONS = ("fp32", "bf16"), ("bf16", "tf32", "fp32")
_WITHOUT_FLOAT64 = ("mps",)


def choose_device(name: str) -> torch.device:
    """`auto` prefers CUDA. A device that is asked for and absent is an error."""
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise InputError(f"unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("the device mps is absent: torch finds no Apple GPU. Use --device cpu.")
        return torch.device("mps")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        remedy = f"Use cuda:0 to cuda:{count - 1}" if count else "Use --device cpu"
        raise InputError(f"the device {name} is absent: torch finds {count} CUDA devices. {remedy}.")
    return torch.device("cuda", index)


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type in _WITHOUT_FLOAT64 else torch.float64


def require_float64(device: torch.device, what: str) -> None:
    if widest_dtype(device) != torch.float64:
        raise InputError(f"{what} works in float64, which {device.type} lacks. Use --device cpu.")


def precisions(device: torch.device) -> tuple[str, ...]:
    """What the network can run in here, the default first."""
    if device.type == "cpu":
        return CPU_PRECISIONS
    if device.type == "mps":
        return ("fp32",)
    return CUDA_PRECISIONS if torch.cuda.get_device_capability(device)[0] >= 8 else ("fp32",)


def choose_precision(device: torch.device, name: str) -> str:
    return precisions(device)[0] if name.lower() == "auto" else name.lower()


def prepare(device: torch.device, precision: str) -> None:
    """Set the process up for training. Penalties guard their own precision."""
    if precision not in precisions(device):
        raise InputError(f"{processor(device)} has no {precision}. Set precision to {precisions(device)[0]}.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        # Other libraries read these two, which raises once `fp32_precision` has been set in their place.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    elif platform.libc_ver()[0] == "glibc":
        # Keep freed memory. By default each large activation is mapped afresh, and faulted in page by page.
        libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_max, 0)


def processor(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"{torch.backends.mps.get_name()} (mps)"
    name = processor_facts().get("model name") or platform.processor()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


@functools.cache
def processor_facts() -> dict[str, str]:
    """What Linux says of the processor; elsewhere, nothing."""
    info = Path("/proc/cpuinfo")
    return dict(re.findall(r"^(\w[\w ]*?)\s*: (.+)$", info.read_text(), re.MULTILINE)) if info.exists() else {}


def environment(device: torch.device, precision: str) -> Environment:
    return {
        "device": device.type,
        "processor": processor(device),
        "threads": torch.get_num_threads(),
        "precision": precision,
        "versions": _versions(),
    }


@functools.cache
def _versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"kernbench": VERSION, "python": platform.python_version()}
    for package in ("torch", "torchvision", "numpy", "scipy", "numba", "ripser"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = None
    return found | {"cuda": torch.version.cuda}
