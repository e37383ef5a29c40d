"""Which layers of a model a regularizer covers, and why it skips each other matrix."""

import fnmatch
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from kernbench.errors import InputError, unknown
from kernbench.regularizers.layers import network, weights
from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.names import AUTO, KINDS

Selector = str | Iterable[str] | Callable[[str, nn.Module], bool]
Refusal = Callable[[Layer], str]  # the reason for leaving a layer out, or an empty string

_CONVOLUTIONAL = 5  # a network is, if one layer in so many is a full spatial convolution


class Selection:
    """`chosen` is settled at the start, and `layers` are those of them that are not frozen now.

    `idle` gives the reason, if there is one, why the penalty can do nothing on a layer.
    """

    def __init__(self, model: nn.Module, selector: Selector, idle: Refusal = lambda layer: "") -> None:
        model = network.bare(model)
        everything = network.layers_of(model)
        refusal = _refusal(selector, model, everything)
        self.chosen: list[Layer] = []
        self._reasons: dict[str, str] = {}
        seen: dict[tuple[int | None, tuple[Tensor, ...]], str] = {}
        for layer in everything:
            identity = layer.third, tuple(layer.sources)
            reason = refusal(layer) or _unfit(layer) or idle(layer)
            if not reason and layer.sources and identity in seen:
                reason = f"shares its weight with {seen[identity]}"
            self._reasons[layer.name] = reason
            if not reason:
                seen[identity] = layer.name
                self.chosen.append(layer)
        if not self.chosen:
            raise InputError(_nothing_selected(self._reasons))
        owners = {source: layer.name for layer in self.chosen for source in layer.sources}
        for name, matrix, what in network.other_matrices(model, everything):
            self._reasons.setdefault(name, f"shares its weight with {owners[matrix]}" if matrix in owners else what)

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in self.chosen if not layer.frozen]

    @property
    def skipped(self) -> dict[str, str]:
        frozen = {layer.name: "frozen" for layer in self.chosen if layer.frozen}
        return {name: reason for name, reason in (self._reasons | frozen).items() if reason}


def select(model: nn.Module, selector: Selector) -> tuple[list[Layer], dict[str, str]]:
    """The layers that are covered now, and by name the reason for skipping each other layer or matrix."""
    selection = Selection(model, selector)
    return selection.layers, selection.skipped


def _unfit(layer: Layer) -> str:
    if weights.may_be_stale(layer.module, layer.attribute):
        raise InputError(
            f"the weight of {layer.name or 'the model'} is set by code that kernbench cannot follow, so it may be "
            "stale. Use torch.nn.utils.parametrize for it, or leave the layer out with layers=."
        )
    if 0 in layer.shape:
        return "empty"
    return "" if all(source.is_floating_point() for source in layer.sources) else "its weight is not floating-point"


def _nothing_selected(reasons: dict[str, str]) -> str:
    if not reasons:
        return "no layer is selected, as the model has no convolution or linear layer."
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name or "the model")
    causes = [f"{first}{f' and {len(more)} more' if more else ''}: {why}" for why, (first, *more) in names.items()]
    return (
        f"no layer is selected ({'; '.join(causes)}). "
        f"Set layers to {AUTO}, to other kinds ({', '.join(KINDS)}) or to a name pattern such as '*'."
    )


def _refusal(selector: Selector, model: nn.Module, layers: list[Layer]) -> Refusal:
    if callable(selector) and not isinstance(selector, nn.Module | type):
        return lambda layer: "" if selector(layer.name, layer.module) else "refused by the predicate"
    entries = _entries(selector)
    patterns = [entry for entry in entries if entry not in (*KINDS, AUTO)]
    for pattern in patterns:
        if not any(fnmatch.fnmatchcase(layer.name, pattern) for layer in layers):
            known = unknown("kind", pattern, (*KINDS, AUTO))
            raise InputError(f"layers: {known} As a pattern, it matches no layer's name.")
    by_kind = _by_kind(entries, layers)
    otherwise = _automatic(model, layers) if AUTO in entries else by_kind

    def refusal(layer: Layer) -> str:
        if any(fnmatch.fnmatchcase(layer.name, pattern) for pattern in patterns) or not by_kind(layer):
            return ""
        return otherwise(layer)

    return refusal


def _entries(selector: Any) -> list[str]:
    many = isinstance(selector, Iterable) and not isinstance(selector, str | nn.Module | Tensor)
    entries = list(selector) if many else [selector]
    for entry in entries:
        if not isinstance(entry, str):
            given = f"the class {entry.__name__}" if isinstance(entry, type) else type(entry).__name__
            raise InputError(
                f"layers takes {AUTO!r}, kinds ({', '.join(KINDS)}), name patterns or one predicate, not {given}. "
                "To pick modules, write layers=lambda name, module: module in chosen."
            )
    return entries


def _by_kind(kinds: Iterable[str], layers: list[Layer]) -> Refusal:
    first = next((layer for layer in layers if layer.kind != "linear"), None)

    def refusal(layer: Layer) -> str:
        if layer.kind not in kinds:
            return f"{layer.kind}, not selected"
        return "the network's first convolution" if layer is first else ""

    return refusal


def _automatic(model: nn.Module, layers: list[Layer]) -> Refusal:
    """The thesis's choice where a network is built of such convolutions. Otherwise, all but its two ends."""
    spatial, inner = _by_kind(["conv"], layers), _by_kind(KINDS, layers)
    full = [layer for layer in layers if not spatial(layer) and layer.shape[0] > layer.layout.groups]
    if _CONVOLUTIONAL * len(full) >= len(layers):
        return spatial
    outputs = network.outputs(model, layers)

    def refusal(layer: Layer) -> str:
        return inner(layer) or ("the network's output layer" if layer in outputs else "")

    if all(map(refusal, layers)):  # it has nothing but ends
        return lambda layer: ""
    return refusal
