"""The suites that come with kernbench. Light enough for `--help`."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "suites" if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent / "suites"


def paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"), key=lambda path: path.stem)}


def summary(path: Path) -> str:
    """The comment on its first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
