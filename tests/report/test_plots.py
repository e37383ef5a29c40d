import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from kernbench.report import fonts
from kernbench.report.figure import wrapped
from tests.helpers import record
from tests.report.studies import LUCK, save, seeds

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def plot(cli, monkeypatch):
    """Gives the figure that was saved."""
    saved, savefig = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, path, dpi: (saved.append(self), savefig(self, path, dpi=30)))
    return lambda text="": (cli(f"compare runs --plot a.png {text}"), saved[-1])[1]


@pytest.fixture
def installed(monkeypatch):
    """The files of the system's fonts, at first none."""
    files = []
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", lambda: files)

    def forget():
        fonts._installed.cache_clear()
        fonts._font_of.cache_clear()

    forget()
    yield files
    forget()


def texts(axes):
    return [text.get_text() for text in axes.texts]


def test_the_main_figure_draws_the_table_s_intervals(plot, cli):
    for label, gain in ("base", 0), ("a", 1), ("b", -1), ("c", 0.5), ("collapsed", 40):
        seeds(label, gain)
    seeds("lost", state="diverged")
    (axes,) = plot("--panels differences --metric ece").axes
    rows = [row for row in cli("compare runs --metric ece --format json").rows if row["pairs"]]
    bars = [list(line.get_xdata()) for line in axes.lines if line.get_linewidth() > 1.5]
    assert bars == [[row["delta_low"], row["delta_high"]] for row in rows]
    assert axes.get_xlabel() == "Δ ECE (points)" and axes.get_xlim()[1] < 2
    assert {"+40.01", "−0.99", "diverged", "lost"} <= set(texts(axes))


def test_curves_are_the_mean_in_a_band_of_one_deviation(plot):
    seeds("base")
    seeds("so", 1)
    save(record("so", 9, top1=1, data="toy", state="diverged"))
    accuracy, loss, penalty = plot("--panels accuracy,loss,penalty").axes
    middle, spread = 50 + np.mean(LUCK), np.std(LUCK, ddof=1)
    assert accuracy.lines[-1].get_ydata()[-1] == pytest.approx(middle)
    band = accuracy.collections[-1].get_paths()[0].vertices
    assert sorted(set(band[band[:, 0] == 10, 1])) == pytest.approx([middle - spread, middle + spread])
    assert loss.lines[0].get_ydata() == pytest.approx(3.5 / np.arange(1, 11))
    (line,) = penalty.lines
    assert line.get_ydata() == pytest.approx([-1, -7 / 8, -6 / 8, -5 / 8, -4 / 8] + [np.nan] * 5, nan_ok=True)
    assert [text.get_text() for text in penalty.get_legend().texts] == ["base", "so (1 diverged)"]


def test_sixteen_methods_never_share_a_colour_in_a_panel(plot):
    for dataset in ("a", "b"):
        for i in range(16):
            seeds(f"m{i}" if i else "base", i / 10, dataset, count=1)
    panels = plot("--panels accuracy").axes
    assert [len({line.get_color() for line in axes.lines}) for axes in panels] == [6] * 6


@pytest.mark.parametrize("labels", [["base"], ["so"]])
def test_a_study_with_nothing_to_compare(plot, labels):
    for label in labels:
        save(record(label))
    assert "none" in texts(plot().axes[-2])
    assert "No run can be paired" in plot("--panels differences").subfigs[0].get_supxlabel()


def test_bad_panels(cli):
    seeds("base")
    assert "Did you mean 'differences'" in cli("compare runs --plot a.png --panels difference", status=2).err
    assert "Add --plot" in cli("compare runs --panels loss", status=2).err


def test_an_installed_font_supplies_letters_and_the_rest_are_code_points(plot, installed):
    seeds("base")
    seeds("Ж \N{SCRIPT SMALL G} 정", 1)
    Path("damaged.ttf").write_text("no font")
    installed += ["damaged.ttf", shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf"), Path.cwd())]
    (axes,) = plot("--panels differences").axes
    assert "Ж \N{SCRIPT SMALL G} (U+C815)" in texts(axes)
    assert axes.texts[-1].get_fontfamily() == ["DejaVu Sans", "STIXGeneral"]


@pytest.mark.parametrize("label", ["a" * 70, "eadk coefficient=0.001 layers=conv+pointwise", "正交卷积" * 6])
def test_wrapping_loses_nothing(label):
    lines = wrapped(label, 24).splitlines()
    assert "".join(lines).replace(" ", "") == label.replace(" ", "") and min(map(len, lines)) > 0
    assert max(map(fonts.width, lines)) <= 24
