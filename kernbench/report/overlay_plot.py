"""Several checkpoints' filter similarities and convolution spectra, after Figure 1 of Wang et al. (2020)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kernbench.errors import InputError
from kernbench.geometry.inspection import RANKS, SIMILARITIES, Inspection, Profile
from kernbench.regularizers.names import BASE
from kernbench.report.figure import figure, in_sets, legend, legend_height, look, wrapped
from kernbench.report.layers import labels

Profiles = Mapping[str, Profile]
_MOST_LAYERS, _BINS = 3, 20


def plot_overlay(path: Path, found: Sequence[Inspection]) -> None:
    """A column for the mean over the convolutions, and one for each of a few. A method's seeds share a line."""
    lines: dict[str, list[Profiles]] = defaultdict(list)
    plain_first = sorted(zip(labels(found), found, strict=True), key=lambda pair: not _is_plain(pair[1]))
    for label, each in plain_first:
        inner = {name: profile for name, profile in each.profiles.items() if profile.inner}
        if each.profiles:
            lines[label].append(inner or each.profiles)
    if not lines:
        raise InputError("--plot: no layer has two live filters with finite values, so there is nothing to draw.")
    every = [profiles for same in lines.values() for profiles in same]
    shared = [name for name in every[0] if all(name in profiles for profiles in every)]
    picked = np.linspace(0, len(shared) - 1, min(len(shared), _MOST_LAYERS)).round().astype(int)
    columns: list[str | None] = [shared[i] for i in picked]
    if len(shared) != 1 or max(map(len, every)) > 1:
        columns.insert(0, None)

    first, *others = lines
    sets = [[first, *some] for some in in_sets(others)] or [[first]]
    names = {
        label: wrapped(label + (f" ({len(same)} runs)" if len(same) > 1 else ""), 24) for label, same in lines.items()
    }
    heights = [max(5.2, 2.6 + legend_height([names[label] for label in some])) for some in sets]
    kind = "inner convolutions" if all(p.inner for profiles in every for p in profiles.values()) else "layers"
    with figure(path, 3.1 * len(columns) + 2.4, sum(heights)) as drawn:
        for part, some in zip(
            drawn.subfigures(len(sets), 1, squeeze=False, height_ratios=heights)[:, 0], sets, strict=True
        ):
            grid = part.subplots(2, len(columns), squeeze=False)
            styles = [look(i) for i in range(len(some))]
            for (top, bottom), layer in zip(grid.T, columns, strict=True):
                _draw(top, bottom, [_mean(lines[label], layer) for label in some], styles)
                top.set_title(wrapped(layer, 32) if layer else f"mean over the {kind}", fontsize=10)
            grid[0, 0].set_ylabel("share of pairs (%)")
            grid[1, 0].set_ylabel("σ / largest σ")
            legend(grid[0, -1], [names[label] for label in some], styles)


def _is_plain(each: Inspection) -> bool:
    return each.record is not None and each.record.settings.method == BASE


def _mean(runs: Sequence[Profiles], layer: str | None) -> Profile:
    """Of one layer, or of all."""
    profiles = [profile for run in runs for name, profile in run.items() if layer in (None, name)]
    similarities, spectra, inner = zip(*profiles, strict=True)
    return Profile(np.mean(similarities, axis=0), np.mean(spectra, axis=0), all(inner))


def _draw(top: Axes, bottom: Axes, profiles: Sequence[Profile], styles: Sequence[dict[str, Any]]) -> None:
    """The bins are as fine as reaches the most alike pair, since a wide layer's cosines are all small."""
    joined = max(np.flatnonzero(profile.similarity)[-1] for profile in profiles) // _BINS + 1
    edges = SIMILARITIES[: joined * _BINS + 1 : joined]
    for profile, style in zip(profiles, styles, strict=True):
        shares = 100 * profile.similarity[: joined * _BINS].reshape(_BINS, joined).sum(1)
        top.stairs(shares, edges, fill=True, color=style["color"], alpha=0.1, lw=0)
        top.plot((edges[1:] + edges[:-1]) / 2, shares, markevery=3, ms=4, lw=1.3, **style)
        bottom.plot(100 * RANKS, profile.spectrum, markevery=(20, 40), ms=4, lw=1.3, **style)
    top.set(xlabel="|cos| between two filters", xlim=(0, edges[-1]))
    bottom.set(xlabel="singular values, largest first (%)", xlim=(0, 100), ylim=(0, 1.03))
