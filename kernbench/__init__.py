"""Fast convolution-kernel regularizers, and a fair benchmark for them."""

import importlib
from typing import TYPE_CHECKING, Any

from kernbench.version import VERSION

if TYPE_CHECKING:
    from kernbench.geometry.live import measure as measure
    from kernbench.models.registry import register_model as register_model
    from kernbench.models.stored import load_model as load_model
    from kernbench.regularizers.api import Regularizer as Regularizer
    from kernbench.regularizers.api import penalty as penalty
    from kernbench.regularizers.api import register as register
    from kernbench.regularizers.attach import attach as attach

_HOMES = {
    "Regularizer": "regularizers.api",
    "attach": "regularizers.attach",
    "load_model": "models.stored",
    "measure": "geometry.live",
    "penalty": "regularizers.api",
    "register": "regularizers.api",
    "register_model": "models.registry",
}
__version__ = VERSION
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `--help` and `compare` start without it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'kernbench' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"kernbench.{_HOMES[name]}"), name)
    return globals()[name]
