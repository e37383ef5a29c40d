"""What a pickle names, read from its opcodes without running them."""

import _compat_pickle
import pickletools
from collections import OrderedDict
from typing import IO, Any

_FILLS = {"SETITEM": OrderedDict, "SETITEMS": OrderedDict, "APPEND": list, "APPENDS": list}


def imported_names(pickle: IO[bytes]) -> dict[str, type | None]:
    """The names that a pickle would import, each with the container that its instances are filled like, if any.

    It only follows which name each entry of the pickle's stack came from.
    """
    names: dict[str, type | None] = {}
    stack: list[Any] = []
    memo: dict[Any, Any] = {}
    for code, argument, _ in pickletools.genops(pickle):
        count = len(code.stack_before)
        if pickletools.markobject in code.stack_before:
            while stack.pop() is not pickletools.markobject:
                pass
            count = code.stack_before.index(pickletools.markobject)
        taken = [stack.pop() for _ in range(count)]
        source = taken[-1] if taken and code.name in ("REDUCE", "NEWOBJ", "BUILD", *_FILLS) else None
        if code.name == "GLOBAL":
            source = _modern(*str(argument).split(" ", 1))
            names.setdefault(source, None)
        elif code.name in _FILLS and source:
            names[source] = _FILLS[code.name]
        elif code.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif code.name.endswith("GET"):
            source = memo[argument]
        stack += [kind if kind is pickletools.markobject else source for kind in code.stack_after]
    return names


def _modern(module: str, name: str) -> str:
    """Protocol 2 spells names as Python 2 did."""
    renamed = (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
    return ".".join(_compat_pickle.NAME_MAPPING.get((module, name), renamed))
