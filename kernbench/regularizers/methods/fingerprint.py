"""A digest of a plug-in's source, so that an edited plug-in never reuses an old result."""

import ast
import hashlib
import types
from pathlib import Path


def fingerprint(code: types.CodeType) -> str:
    """Covers the function's file, the package it is in, and the modules beside it that those import."""
    file = Path(code.co_filename)
    if file.suffix != ".py" or not file.is_file():  # typed into an interpreter
        return hashlib.sha256(code.co_code).hexdigest()
    top = file
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    installed = top.parent.name in ("site-packages", "dist-packages")  # then its neighbours are libraries
    sources: dict[Path, bytes] = {}
    waiting = _files(top)
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes().replace(b"\r\n", b"\n")
            for name in set() if installed else _imported(sources[path]) - {"kernbench"}:
                waiting += _files(top.with_name(name)) + _files(top.with_name(f"{name}.py"))
    return hashlib.sha256(b"\0".join(sorted(sources.values()))).hexdigest()


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return list(path.rglob("*.py"))
    return [path] if path.suffix == ".py" and path.is_file() else []


def _imported(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # a file of the package that nothing can import
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}
