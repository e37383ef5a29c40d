"""A study's figure: the differences from the baseline, and under them rows of curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import SubFigure

from kernbench.analysis.crossing import Heading
from kernbench.analysis.groups import Group
from kernbench.errors import InputError
from kernbench.report import curves_plot, differences_plot, time_plot
from kernbench.report.figure import figure, in_sets, legend, legend_height, listed, look, wrapped
from kernbench.report.study import Study
from kernbench.report.table import Row


class Strip(NamedTuple):
    """A row of panels, for a few of a block's lines. `styles` and `labels` are by line."""

    heading: Heading
    styles: dict[str, dict[str, Any]]
    labels: dict[str, str]

    @property
    def height(self) -> float:
        return max(2.7, legend_height(self.labels.values()))


def plot_study(path: Path, study: Study, panels: Sequence[str]) -> None:
    if not any(row["runs"] for row in study.rows):
        raise InputError("--plot: no run has finished, so there is nothing to draw. Try again when one has.")
    groups: dict[Heading, dict[str, Group]] = defaultdict(dict)
    rows: dict[Heading, dict[str, Row]] = defaultdict(dict)
    baselines: dict[Heading, dict[str, Row]] = defaultdict(dict)
    others: dict[str, None] = {}
    for (line, heading), found, row in zip(study.places, study.groups, study.rows, strict=True):
        groups[heading][line], rows[heading][line] = found, row
        if (heading, found.name) in study.baselines:
            baselines[heading][line] = row
        else:
            others[line] = None

    beneath = [panel for panel in panels if panel != "differences"]
    strips = _strips(rows, baselines, list(others)) if beneath else []
    plan = differences_plot.layout(rows, list(others))
    on_top = "differences" in panels and bool(others or not beneath)
    sizes = [plan.size] if on_top else []
    if strips:
        sizes.append((3.0 * len(beneath) + 2.4, sum(strip.height for strip in strips) + 0.3))
    widths, heights = zip(*sizes, strict=True)
    with figure(path, max(widths), sum(heights)) as drawn:
        parts = drawn.subfigures(len(sizes), 1, squeeze=False, height_ratios=heights)[:, 0]
        if on_top:
            differences_plot.draw(parts[0], study, rows, baselines, plan)
        if strips:
            _draw_strips(parts[-1], strips, beneath, groups, rows)


def _strips(rows: differences_plot.Blocks, baselines: differences_plot.Blocks, others: Sequence[str]) -> list[Strip]:
    """Each has the baseline in black, and no more lines than there are colours. A line looks the same in all blocks."""
    strips = []
    for heading, block in rows.items():
        if not any(row["runs"] for row in block.values()):
            continue
        plain = {line: look(7 * i) for i, line in enumerate(baselines[heading])}
        sets = [{line: look(i) for i, line in enumerate(some, 1) if line in block} for some in in_sets(others)]
        for styles in [each | plain for each in sets if each] or [plain]:
            labels = {line: _label(line, row) for line, row in block.items() if line in styles}
            strips.append(Strip(heading, styles, labels))
    return strips


def _label(line: str, row: Row) -> str:
    if row["diverged"]:
        line += f" ({row['diverged'] if row['runs'] else 'all'} diverged)"
    elif not row["runs"]:
        line += " (none finished)"
    return wrapped(line, 24)


def _draw_strips(
    part: SubFigure,
    strips: Sequence[Strip],
    panels: Sequence[str],
    groups: Mapping[Heading, Mapping[str, Group]],
    rows: differences_plot.Blocks,
) -> None:
    grid = part.subplots(len(strips), len(panels), squeeze=False, height_ratios=[strip.height for strip in strips])
    for strip, across in zip(strips, grid, strict=True):
        for panel, axes in zip(panels, across, strict=True):
            if panel == "time":
                time_plot.draw(axes, rows[strip.heading], strip.styles)
            else:
                curves_plot.draw(axes, panel, groups[strip.heading], strip.styles)
        across[0].set_title(listed(strip.heading, 48), loc="left", fontsize=10)
        legend(across[-1], list(strip.labels.values()), [strip.styles[line] for line in strip.labels])
    if any(row["runs"] > 1 for block in rows.values() for row in block.values()):
        part.supxlabel("The mean of the finished runs, ± the deviation over seeds.", fontsize=9)
