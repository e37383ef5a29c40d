"""Writing the tuned suite."""

import itertools
import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import yaml

from kernbench.launch.variants import idle_settings, method_of
from kernbench.regularizers.names import AUTO
from kernbench.runs import store
from kernbench.runs.names import DATASETS, PUBLISHED
from kernbench.runs.schedule import Shares
from kernbench.runs.settings import DEFAULTS, RATE_SHAPE, WRITTEN
from kernbench.suite.expansion import Suite, Variant

_MOST_PARTS = 10**8


def write_suite(suite: Suite, variants: Sequence[Variant], folder: Path) -> Path:
    """Write `tuned.yaml`, or `tuned-2.yaml` and so on where that would overwrite another suite."""
    content = _text(suite, variants, folder).encode()
    paths = (folder / (f"tuned-{n}.yaml" if n > 1 else "tuned.yaml") for n in itertools.count(1))
    with store.lock(folder):
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        store.write(path, content)
    return path


def _text(suite: Suite, variants: Sequence[Variant], folder: Path) -> str:
    methods = {}
    for variant in variants:
        method = method_of(suite, variant)
        unused = idle_settings(method) | method.options
        own = {key: value for key, value in _as_written(variant).items() if key not in unused}
        methods[variant.label] = {"method": variant.method} | own | variant.options
    first = next(iter(methods.values()))
    shared = {name: first[name] for name, key in WRITTEN.items() if key.owner == "run"}
    needless = {name for name in shared if all(entry[name] == DEFAULTS.get(name) for entry in methods.values())}
    document = {
        "name": f"{suite.name}-tuned",
        "dataset": [name if name in DATASETS else _relative(name, folder) for name in suite.datasets],
        **({"layout": list(suite.layout)} if suite.layout else {}),
        **({"image_size": suite.image_size} if suite.image_size else {}),
        "model": suite.models,
        **({"pretrained": weights == PUBLISHED or _relative(weights, folder)} if (weights := suite.pretrained) else {}),
        "seeds": suite.seeds,
        **{name: value for name, value in shared.items() if name not in needless},
        "methods": {
            label: {key: value for key, value in entry.items() if key not in shared or shared[key] != value}
            for label, entry in methods.items()
        },
    }
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _relative(path: str, folder: Path) -> str:
    return os.path.join(".", os.path.relpath(path, folder.resolve()))


def _as_written(variant: Variant) -> dict[str, Any]:
    settings = variant.settings | {name: _written(shares) for name, shares in variant.shares.items()}
    warmup, decay = (settings.pop(name) for name in RATE_SHAPE)
    if warmup or decay != DEFAULTS["lr_decay"]:
        share = Fraction(warmup).limit_denominator(_MOST_PARTS)
        settings["lr"] = {"peak": settings["lr"], "warmup": _share(share), "decay": decay}
    if settings["strength"]:
        settings["coefficient"] = AUTO
    else:
        del settings["strength"]
    if "layers" not in variant.given:  # each model has its own default
        del settings["layers"]
    return settings


def _written(shares: Shares) -> Any:
    """By shares of the run, which lose nothing when `--epochs` fits them to another length."""
    if len(shares) == 1:
        return shares[Fraction(0)]
    return {_share(at): level for at, level in shares.items()}


def _share(at: Fraction) -> int | str:
    if at == 0:
        return 0
    return f"{float(100 * at):g}%" if (1000 * at).denominator == 1 else str(at)
