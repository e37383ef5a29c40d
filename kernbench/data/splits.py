"""What the name of a folder or an array stands for."""

import re
import unicodedata

_SPELLINGS = {
    "train": r"train(?:ing)?",
    "test": r"test(?:ing)?|eval(?:uation)?|h[eo]ld ?out",
    "val": r"val(?:id(?:ation)?)?|dev",
}


def split_of(name: str) -> tuple[str, str]:
    """`train`, `test`, `val` or nothing, and the rest of the name: `seg_Training` gives ("train", "seg")."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    for split, spelling in _SPELLINGS.items():
        if found := re.search(rf"\b([xy]?)(?:{spelling})(set|data|images|labels|[xy])?\b", words):
            rest = [words[: found.start()], *found.groups(""), words[found.end() :]]
            return split, " ".join(" ".join(rest).split())
    return "", words


def loose(name: str) -> str:
    """Without what differs between people and file systems: letter case, separators and the encoding of accents."""
    return re.sub(r"[-_\s]+", "", unicodedata.normalize("NFC", name).casefold())
