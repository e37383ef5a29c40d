"""Fast convolution-kernel regularizers, and a fair benchmark for them."""

from typing import TYPE_CHECKING, Any

from kernbench.version import VERSION

if TYPE_CHECKING:
    from kernbench.regularizers.api import Regularizer, penalty, register

__version__ = VERSION
__all__ = ["Regularizer", "penalty", "register"]


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that `--help` and `compare` start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'kernbench' has no attribute {name!r}")
    from kernbench.regularizers import api

    globals().update({public: getattr(api, public) for public in __all__})
    return globals()[name]
