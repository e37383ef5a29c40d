"""The state dicts inside whatever was saved, under any keys."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from kernbench.geometry.checkpoints.pickles import StandIn

State = dict[str, Any]


def mappings(content: Any) -> Iterator[tuple[str, State]]:
    """Each mapping once, outermost first, with the keys that lead to it. A pickled module gives its state dict."""
    waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), content)])
    seen = set()
    while waiting:
        keys, value = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if _is_module(value):
            yield "/".join(keys), _state_dict(value, "", seen)
        elif isinstance(value, StandIn):
            waiting.append((keys, value.state))
        elif isinstance(value, Mapping):
            yield "/".join(keys), {str(key): item for key, item in value.items()}
            waiting += [((*keys, str(key)), item) for key, item in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [((*keys, str(place)), item) for place, item in enumerate(value)]


def _is_module(value: Any) -> bool:
    if not (isinstance(value, StandIn) and isinstance(value.state, dict)):
        return False
    return all(isinstance(value.state.get(part), dict) for part in ("_parameters", "_buffers", "_modules"))


def _state_dict(module: StandIn, prefix: str, seen: set[int]) -> State:
    own = {**module.state["_parameters"], **module.state["_buffers"]}
    state = {f"{prefix}{name}": tensor for name, tensor in own.items() if tensor is not None}
    for name, child in module.state["_modules"].items():
        if _is_module(child) and id(child) not in seen:
            seen.add(id(child))
            state |= _state_dict(child, f"{prefix}{name}.", seen)
    return state
