"""Labels in any script. matplotlib's own font has no Chinese, Japanese or Korean, and draws boxes for them."""

import contextlib
import logging

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

log = logging.getLogger(__name__)


def make_legible(drawn: Figure) -> None:
    """Installed fonts supply the letters that are lacking. One that none has is written as its code point."""
    texts = drawn.findobj(Text)
    usual = FT2Font(font_manager.findfont(font_manager.FontProperties()))
    letters = {letter for text in texts for letter in text.get_text()} - {"\n"}
    lacking = letters - _covered(usual, letters)
    if not lacking:
        return
    families, lacking = _fallbacks(lacking)
    for text in texts:
        text.set_fontfamily([usual.family_name, *families])
        text.set_text(text.get_text().translate({ord(letter): f"(U+{ord(letter):04X})" for letter in lacking}))
    if lacking:
        log.warning(
            "warning: no installed font has %s, so the figure gives code points. Install one, such as Noto Sans CJK.",
            " ".join(sorted(lacking)[:8]),
        )


def _covered(font: FT2Font, letters: set[str]) -> set[str]:
    return {letter for letter in letters if font.get_char_index(ord(letter))}


def _fallbacks(letters: set[str]) -> tuple[list[str], set[str]]:
    """Families that have the letters, and the letters that none has.

    The system is asked, as matplotlib's own list misses the fonts that were installed after its first use.
    """
    offers = []
    for path in font_manager.findSystemFonts():
        with contextlib.suppress(RuntimeError, OSError):  # a damaged font, or one of bitmaps
            font = FT2Font(path)
            entry = font_manager.ttfFontProperty(font)
            has = _covered(font, letters)
            if has and "lastresort" not in entry.name.replace(" ", "").lower():  # whose every letter is a box
                offers.append(((-len(has), entry.weight != 400, "Sans" not in entry.name, path), entry.name, has))
    families = []
    for (*_, path), family, has in sorted(offers):
        if has & letters:
            font_manager.fontManager.addfont(path)
            families.append(family)
            letters = letters - has
    return families, letters
