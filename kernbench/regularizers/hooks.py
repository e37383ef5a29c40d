"""What a method does to a model beside its penalty: before training, before each epoch and after each step."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from kernbench.errors import InputError, blaming
from kernbench.regularizers.cores.slots import Slot
from kernbench.regularizers.layers.network import Layer
from kernbench.regularizers.methods.method import Method, wants_slot

_Call = tuple[str, Callable[[], None]]  # a layer's name, and a hook with its arguments for that layer


class Hooks:
    """Making one changes nothing. `options` are as the user gave them."""

    def __init__(self, model: nn.Module, method: Method, layers: Sequence[Layer], options: Mapping[str, Any]) -> None:
        self.model, self.method = model, method
        self.options = method.resolve(options, [layer.layout for layer in layers])
        self.layers = layers if method.hooks else []
        if method.hooks and not layers:
            raise InputError(f"every layer that {method.name} would cover is frozen. Unfreeze some, or set layers.")
        self._places = _places(self.layers)
        self._parametrised: list[tuple[Any, str]] = []
        self._each_epoch, self._each_step = self._bound(method.before_epoch), self._bound(method.after_step)
        if method.before_training:
            _refuse_shared(model, self.layers)

    def before_training(self, resumed: bool = False) -> None:
        """Training that is `resumed` keeps its weights. So does a model of which a layer is refused."""
        if self.method.before_training is None:
            return
        earlier = self._parametrizations()
        kept = {source: source.detach().clone() for layer in self.layers for source in layer.sources}
        try:
            self._run(self._bound(self.method.before_training))
        except Exception:
            for module, name in self._parametrizations():
                if (module, name) not in earlier:
                    parametrize.remove_parametrizations(module, name, not module.parametrizations[name].is_tensor)
            _restore(kept)
            raise
        if resumed:
            _restore(kept)
        self._parametrised = [each for each in self._parametrizations() if each not in earlier]

    @torch.no_grad()
    def before_epoch(self) -> None:
        self._run(self._each_epoch)

    @torch.no_grad()
    def after_step(self) -> None:
        self._run(self._each_step)

    def finish(self) -> None:
        """Leave plain weights in place of the method's parametrizations. The model computes what it did."""
        while self._parametrised:
            module, name = self._parametrised.pop()
            module.parametrizations[name].eval()  # or spectral norm would take one more round
            with torch.enable_grad():  # or a weight made of several parameters would come back frozen
                parametrize.remove_parametrizations(module, name)

    def _bound(self, hook: Callable[..., None] | None) -> list[_Call]:
        if hook is None:
            return []
        with_options = functools.partial(hook, **self.method.share(hook, self.options))
        if wants_slot(hook):
            places = self._places.items()
            return [(name, functools.partial(with_options, module, slot=slot)) for (module, slot), name in places]
        modules = {module: name for (module, _), name in self._places.items()}
        return [(name, functools.partial(with_options, module)) for module, name in modules.items()]

    def _run(self, calls: Sequence[_Call]) -> None:
        for name, call in calls:
            with blaming(f"{self.method.name} cannot cover {name or 'the model'}"):
                call()

    def _parametrizations(self) -> list[tuple[Any, str]]:
        modules = dict.fromkeys(module for module, _ in self._places)
        return [(module, name) for module in modules for name in getattr(module, "parametrizations", ())]


def _places(layers: Sequence[Layer]) -> dict[tuple[nn.Module, Slot], str]:
    """Each weight once, with its layer's name. Attention keeps three layers in one weight."""
    thirds = collections.Counter(layer.module for layer in layers if layer.third is not None)
    places: dict[tuple[nn.Module, Slot], str] = {}
    for layer in layers:
        if layer.third is not None and thirds[layer.module] < 3:
            raise InputError(f"{layer.name} is one weight with its attention's others. Select q, k and v together.")
        groups = layer.layout.groups if layer.third is None else 3
        places.setdefault((layer.module, Slot(layer.attribute, groups, layer.transposed)), layer.name)
    return places


def _restore(values: Mapping[Tensor, Tensor]) -> None:
    for parameter, value in values.items():
        parameter.detach().copy_(value)


def _refuse_shared(model: nn.Module, layers: Sequence[Layer]) -> None:
    """A parametrization would hold for one of the owners only, and no plain network could stand for that."""
    owners = collections.Counter[Any](each for module in model.modules() for each in module.parameters(recurse=False))
    for layer in layers:
        if any(owners[source] > 1 for source in layer.sources):
            raise InputError(f"{layer.name} shares its weight with another module. Leave it out with layers.")
