"""What `evaluate` measures of a finished run, and `measures.json`, which holds the values beside `run.json`."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kernbench.errors import InputError
from kernbench.runs import store
from kernbench.runs.shapes import Flaw, check_rows, kinds_of

FILE, FORMAT = "measures.json", 1
Protocol = dict[str, Any]


class Measure(NamedTuple):
    """`unit` is "%", "points", "nats" or nothing. A mean of `parts` stores each too, as in `pruned_top1_20`."""

    name: str
    heading: str
    unit: str
    better: Literal["lower", "higher"] | None
    digits: int
    meaning: str
    parts: bool = False


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("ece", "ECE", "%", "lower", 2, "the expected calibration error"),
        Measure("nll", "log loss", "nats", "lower", 3, "the mean negative log-probability of the right class"),
        Measure("corrupted_top1", "corrupted top-1", "%", "higher", 2, "top-1 on corrupted images", parts=True),
        Measure("cifar_c_top1", "CIFAR-C top-1", "%", "higher", 2, "top-1 on the files of --cifar-c", parts=True),
        Measure("adversarial_top1", "PGD top-1", "%", "higher", 2, "top-1 under an L∞ attack"),
        Measure("pruned_top1", "pruned top-1", "%", "higher", 2, "top-1 without the weakest filters", parts=True),
        Measure("operator_norm", "operator norm", "", None, 3, "the geometric mean of the layers' operator norms"),
        Measure("gap", "gap", "points", "lower", 2, "top-1 on the training images minus top-1 on the scored ones"),
        Measure("train_top1", "train top-1", "%", None, 2, "top-1 on the training images, without augmentation"),
        Measure("final_top1", "final top-1", "%", "higher", 2, "top-1 of the stored weights"),
    )
}


class Stored(NamedTuple):
    """Values can be pooled or compared only if their protocols are equal. One that was not finite is None."""

    value: float | None
    protocol: Protocol


class Damaged(InputError):
    """`evaluate` measures such a run afresh."""


def find(name: str) -> Measure | None:
    """A measure of the catalogue, or a part of one."""
    for whole in MEASURES.values():
        if whole.parts and name.startswith(f"{whole.name}_"):
            part = name.removeprefix(f"{whole.name}_").replace("_", " ")
            return whole._replace(name=name, heading=f"{whole.heading} ({part})", parts=False)
    return MEASURES.get(name)


def read(folder: Path) -> dict[str, Stored]:
    """By name. It is empty if the run was never evaluated, or if its weights have been replaced since."""
    path = folder / FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this kernbench reads {FORMAT}. Upgrade it.")
        kinds = {"value": kinds_of(float | None), "protocol": kinds_of(dict)}
        check_rows(list(stored["measures"].values()), kinds, set(kinds), "a measure")
        digest, stamp = stored["weights"]["digest"], stored["weights"]["stamp"]
    except FileNotFoundError:
        return {}
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, Flaw):
        raise Damaged(f"{path} is damaged. Run `kernbench evaluate` on its folder, which writes it afresh.") from None
    weights = folder / store.WEIGHTS
    if weights.exists() and _stamp(weights) != stamp and _digest(weights) != digest:
        return {}
    return {name: Stored(each["value"], each["protocol"]) for name, each in stored["measures"].items()}


def save(folder: Path, values: Mapping[str, Stored]) -> None:
    """Replace all that is stored. The caller has held the folder's lock since it read the weights."""
    weights = folder / store.WEIGHTS
    content = {
        "format": FORMAT,
        "weights": {"digest": _digest(weights), "stamp": _stamp(weights)},
        "measures": {name: each._asdict() for name, each in values.items()},
    }
    store.write(folder / FILE, json.dumps(store.finite(content), indent=1, allow_nan=False).encode())


def _stamp(path: Path) -> list[int]:
    """While it is unchanged, the file need not be hashed."""
    found = path.stat()
    return [found.st_size, found.st_mtime_ns]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
