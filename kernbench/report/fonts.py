"""Labels in any script. matplotlib's own font has no Chinese, Japanese or Korean, and draws boxes for them."""

import contextlib
import functools
import logging
import unicodedata
from typing import NamedTuple

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from kernbench.report.latex import code_point

log = logging.getLogger(__name__)


class Font(NamedTuple):
    """Fonts sort by how well they go with the usual one."""

    unusual: tuple[bool, ...]
    path: str
    family: str
    letters: frozenset[int]


def make_legible(drawn: Figure) -> None:
    """Installed fonts supply the letters that are lacking. One that none has is written as its code point."""
    texts = drawn.findobj(Text)
    letters = sorted({letter for text in texts for letter in text.get_text()} - {"\n"})
    extra = sorted({font for font in map(_font_of, letters) if font and font != _usual()})
    lacking = [letter for letter in letters if not _font_of(letter)]
    for font in extra:
        font_manager.fontManager.addfont(font.path)
    for text in texts if extra or lacking else ():
        text.set_fontfamily([font.family for font in (_usual(), *extra)])
        text.set_text(text.get_text().translate({ord(letter): code_point(letter) for letter in lacking}))
    if lacking:
        log.warning(
            "warning: no installed font has %s, so the figure gives code points. Install one, such as Noto Sans CJK.",
            " ".join(lacking[:8]),
        )


def width(text: str) -> int:
    """As it will be drawn, in Latin letters."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text if _font_of(letter))
    return wide + sum(1 if _font_of(letter) else len(code_point(letter)) + 2 for letter in text)


@functools.cache
def _font_of(letter: str) -> Font | None:
    if ord(letter) in _usual().letters:
        return _usual()
    return next((font for font in _installed() if ord(letter) in font.letters), None)


@functools.cache
def _usual() -> Font:
    return _read(font_manager.findfont(font_manager.FontProperties()))


@functools.cache
def _installed() -> list[Font]:
    """The system is asked, as matplotlib's own list misses the fonts that were installed after its first use."""
    fonts = []
    for path in font_manager.findSystemFonts():
        with contextlib.suppress(RuntimeError, OSError):  # a damaged font, or one of bitmaps
            fonts.append(_read(path))
    return sorted(font for font in fonts if "lastresort" not in font.family.replace(" ", "").lower())  # all boxes


def _read(path: str) -> Font:
    font = FT2Font(path)
    entry = font_manager.ttfFontProperty(font)
    unusual = entry.style != "normal", entry.weight != 400, "Sans" not in entry.name, "Mono" in entry.name
    return Font(unusual, str(path), entry.name, frozenset(font.get_charmap()))
