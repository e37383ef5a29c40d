"""A network's layers: finding them, choosing among them, and reading their weights."""

from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.layers.selection import Selector, select

__all__ = ["Layer", "Selector", "select"]
