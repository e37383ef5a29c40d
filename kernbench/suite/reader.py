"""YAML as people write it, within limits."""

import re
from typing import Any, ClassVar

import yaml

from kernbench.errors import InputError

MOST_BYTES = 1 << 18
MOST_VALUES = 200_000  # with aliases expanded
MOST_DEPTH = 20
_TAG = "tag:yaml.org,2002:"
# Keys whose values are names, even where they look like numbers: a suite's own, and those of a method too.
_SUITE_NAMES = {"name", "extends", "dataset", "methods", "only"}
_METHOD_NAMES = {"method", "layers"}


class _Loader(yaml.SafeLoader):
    """Reads scalars much as YAML 1.2 does: 1e-4 is a number, 010 is ten, and `no` or a date is text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _name, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "merge": r"<<",
    "int": r"[-+]?\d[\d_]{0,30}",
    "float": r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)|\.nan",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$", re.IGNORECASE | re.ASCII), None)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def parse(text: bytes | str, where: str, key: str = "") -> Any:
    """Keys are always text. `where` names the source in messages. `key` is given if the text is just its value."""
    if len(text) > MOST_BYTES:
        raise InputError(f"{where}: a suite may be {MOST_BYTES >> 10} KiB at most. Use `sweep` or `extends`.")
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise InputError(f"nested more than {MOST_DEPTH} deep. Flatten it.")
        roots = [root for root in yaml.compose_all(text, _Loader) if root.value != ""]
        if not roots:
            return None
        if len(roots) > 1:
            raise InputError(
                f"the `---` above line {roots[1].start_mark.line + 1} starts a second document. "
                "Remove it, or give each suite a file."
            )
        _measure(roots[0], {}, 0)
        _keep_names(roots[0], key.split(".") if key else [])
        return _Loader("").construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML there."
        if "\xa0" in (text if isinstance(text, str) else text.decode(errors="ignore")):
            remedy = "The file has non-breaking spaces. Replace them with plain ones."
        raise InputError(f"{where}{line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{where}: {str(error).splitlines()[0]}. Save it as UTF-8 text.") from None
    except (ValueError, KeyError, AttributeError) as error:  # the last two come from a misused !!tag
        raise InputError(f"{where}: {error}") from None


def _measure(node: yaml.Node, sizes: dict[int, int], depth: int) -> int:
    """The number of values under a node, without expanding anything. Checks the keys on the way."""
    if id(node) in sizes:
        return sizes[id(node)]
    if depth > MOST_DEPTH:
        raise InputError(f"the anchor on line {node.start_mark.line + 1} contains itself. Remove that alias.")
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        _check_keys([key for key, _ in node.value])
        children = [value for _, value in node.value]
    sizes[id(node)] = size = 1 + sum(_measure(child, sizes, depth + 1) for child in children)
    if size > MOST_VALUES:
        raise InputError(f"its aliases expand to more than {MOST_VALUES:,} values. Use fewer.")
    return size


def _keep_names(node: yaml.Node, keys: list[str]) -> None:
    """So that `name: 1.10` stays as typed. `keys` lead to the node."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _keep_names(value, [*keys, key.value])
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_names(item, keys)
    elif keys and node.tag in (_TAG + "int", _TAG + "float", _TAG + "bool"):
        is_name = keys[-1] in _METHOD_NAMES or (len(keys) == 1 and keys[0] in _SUITE_NAMES)
        if is_name:
            node.tag = _TAG + "str"


def _check_keys(keys: list[yaml.Node]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"the key on line {line} is a list or a mapping. Use a name.")
        if key.tag == _TAG + "merge":
            continue
        if key.value in lines:
            raise InputError(f"duplicate key {key.value!r}, on lines {lines[key.value]} and {line}. Keep one.")
        key.tag, lines[key.value] = _TAG + "str", line
