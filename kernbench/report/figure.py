"""What all plots share: a look that survives print and colour blindness, and saving."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from kernbench.errors import printable
from kernbench.report import fonts

# Okabe and Ito's palette, less its yellow. Markers and dashes repeat the distinction in grey.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#0072B2", "#D55E00", "#CC79A7")
_MARKERS = "osD^vP<>Xp*"
_DASHES = ("-", "--", "-.", ":")
_SETTINGS: Any = {
    "text.parse_math": False,  # a label with $ signs stays text
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % 7], "marker": _MARKERS[index % 11], "linestyle": _DASHES[index % 4]}


def in_sets(names: Sequence[str]) -> list[Sequence[str]]:
    """As few even sets as give each name a colour of its own, with black left over."""
    count = -(-len(names) // (len(COLOURS) - 1))
    return [names[i * len(names) // count : (i + 1) * len(names) // count] for i in range(count)]


def wrapped(text: str, room: int) -> str:
    """A label in lines of about `room` Latin letters, broken after a space or a sign where there is one."""
    lines = [""]
    for word in re.findall(r"[^ ,_/+-]*[ ,_/+-]*", printable(text)):
        if lines[-1] and fonts.width(lines[-1] + word.rstrip()) > room:
            lines.append("")
        for letter in word:
            if fonts.width(lines[-1] + letter) > room and letter != " ":
                lines.append("")
            lines[-1] += letter
    return "\n".join(line.rstrip() for line in lines)


def listed(parts: Sequence[str], room: int) -> str:
    """Joined by commas, and broken between parts where that is enough."""
    lines = [parts[0]]
    for part in parts[1:]:
        if fonts.width(f"{lines[-1]}, {part}") <= room:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return "\n".join(wrapped(line, room) for line in lines)


def legend(axes: Axes, labels: Sequence[str], styles: Sequence[dict[str, Any]]) -> None:
    """To the right of it. With handles of its own, a label may start with _ and a line may be absent."""
    handles = [Line2D([], [], ms=5, lw=1.2, **style) for style in styles]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9, handlelength=3)


def legend_height(labels: Iterable[str]) -> float:
    """In inches, with room for a title."""
    return 0.6 + sum(0.16 * label.count("\n") + 0.22 for label in labels)


def log_scale(axes: Axes) -> None:
    """Of y. The usual tick labels need maths, which labels must not have."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 4 * low:
        axes.yaxis.set_major_locator(MaxNLocator(5))
    elif high < 200 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


@contextlib.contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Saved on leaving, in the format that the file's ending names."""
    with matplotlib.rc_context(_SETTINGS):
        drawn = Figure((width, height), layout="constrained")
        yield drawn
        fonts.make_legible(drawn)
        drawn.savefig(path, dpi=min(150, 8000 / max(width, height)))
