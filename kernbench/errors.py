"""The errors that reach users as one message, without a traceback, and the wording of messages."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command exits 2."""


class RunError(RuntimeError):
    """Good input that could not be carried through; the command exits 1."""


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def describe(error: Exception) -> str:
    """Our own errors speak for themselves; any other is led by its type."""
    return str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"


def printable(text: str) -> str:
    """With line breaks and terminal escapes written out, so that they act on nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return f"unknown {kind} {name!r}.{hint} {choices}"
