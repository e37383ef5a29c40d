import csv
import html
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kernbench.report import latex
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table
from kernbench.report.time_plot import pareto_front
from kernbench.runs import store
from tests.helpers import record

LABELS = ["[bold]a[/]", "a|b *c* <i>", "=1+1", "$x^{$ 100% #_&~\\", "_under", ":smile:", "λ é 正", "a\x1b[31m\nb", "--"]


@pytest.fixture
def study(cli):
    runs = [record(seed=seed, top1=50 + seed) for seed in range(3)]
    runs += [record("real", seed, 60.01 + seed * 1.01, seconds=2) for seed in range(3)]
    runs += [
        record(label, seed, 50 + 3 * (seed == i % 3), 1 + i) for i, label in enumerate(LABELS) for seed in range(3)
    ]
    for i, run in enumerate(runs):
        Path("runs", str(i)).mkdir(parents=True)
        store.save(Path("runs", str(i)), run)
    return lambda *arguments: cli("compare runs", *arguments).out


def test_rich(study):
    text = study()
    assert all(label in text for label in LABELS if label.isprintable()) and "a\\x1b[31m\\nb" in text


def test_a_narrow_terminal_splits_no_number(study, monkeypatch):
    wide = study().split()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    narrow = study()
    assert max(map(len, narrow.splitlines())) <= 60 and narrow.count("method") > 1
    assert {word for word in wide if "." in word} <= set(narrow.split())


def test_output_is_utf_8_in_any_locale(study, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "λ é 正" in subprocess.check_output([sys.executable, "-m", "kernbench", "compare", "runs"]).decode()


def test_markdown_and_only_a_real_effect_is_bold(study):
    page = MarkdownIt().enable("table").render(study("--format", "markdown"))
    assert all(f">{html.escape(label)}</td>" in page for label in LABELS if label.isprintable())
    assert page.count("<strong>") == 2 and "<strong>real</strong>" in page


def test_csv(study):
    rows = list(csv.DictReader(io.StringIO(study("--format", "CSV"))))
    changed = {"=1+1": "'=1+1", "--": "'--", "a\x1b[31m\nb": "a\\x1b[31m\\nb"}
    assert {row["method"] for row in rows} == {"base", "real", *(changed.get(label, label) for label in LABELS)}
    assert min(float(row["delta_low"] or 0) for row in rows) < 0  # a negative number is not escaped


def test_latex(study):
    text = study("--format", "latex")
    assert r"\$x\textasciicircum{}\{\$ 100\% \#\_\&\textasciitilde{}\textbackslash{} &" in text
    assert r"{[}bold{]}a" in text and r"$\lambda$ \'{e} (U+6B63)" in text and r"\textbf{real}" in text


@pytest.mark.parametrize("form", Format)
def test_every_format_keeps_the_title_and_the_notes(form, capsys):
    show(Table("scored on validation", [Column("a", "a")], [{"a": "x"}], {}, ["One seed only."]), form)
    out, err = capsys.readouterr()
    seen = "".join(line for line in (err if form == "csv" else out).splitlines() if not line.startswith("%"))
    assert "scored on validation" in seen and "One seed only." in seen
    if form == "csv":
        assert out == "a\nx\n"


@pytest.mark.parametrize("text", ["1. a", "- a", "+ a", "---", "# a", "> a", "3.5 hours", "[a]: b"])
def test_a_markdown_title_or_note_stays_a_paragraph(text, capsys):
    show(Table(text, [Column("a", "a")], [{"a": "x"}], {}, [text]), Format.markdown)
    assert MarkdownIt().enable("table").render(capsys.readouterr().out).count(f"<p>{html.escape(text)}</p>") == 2


MEANINGS = {
    "λ=10³": r"$\lambda$=10$^{3}$",
    "10⁻¹²": "10$^{-12}$",
    "PH₀ Wᵀ": "PH$_{0}$ W$^{T}$",
    "x₁²": "x$_{1}$$^{2}$",
    "1½": r"1$\frac{1}{2}$",
    "µ≤−1": r"$\mu$$\leq$$-$1",
    "a≠b": r"a$\neq$b",
    "1② ℝ": "1(U+2461) (U+211D)",
    "e\u0301 ﬁ ％": r"\'{e} fi \%",
}


@pytest.mark.parametrize("text", MEANINGS)
def test_latex_keeps_the_meaning(text):
    assert latex.escape(text) == MEANINGS[text]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(study):
    every = "".join(filter(str.isprintable, map(chr, range(0x2800))))
    table = study("--format", "latex") + "\n\n".join(latex.escape(every[i : i + 40]) for i in range(0, len(every), 40))
    Path("a.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{table}\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("ending", "magic"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_plots(study, ending, magic):
    study("--plot", f"a.{ending}")
    content = Path(f"a.{ending}").read_bytes()
    assert content.startswith(magic)
    if ending == "svg":
        assert b"_under" in content and b"$x^{$ 100%" in content


def test_the_pareto_front_claims_only_what_the_intervals_support():
    def row(method, time, low=None, high=None, verdict="better"):
        times = {"relative_time": time, "relative_time_std": 0.02, "delta_low": low, "delta_high": high}
        return {"method": method, "variant": None, "baseline": "base", "verdict": verdict} | times

    def front(*rows):
        return [each["method"] for each in pareto_front([row("base", 1, verdict=None), *rows])]

    assert front(row("lucky", 1.1, -1, 3, None), row("bad", 0.9, -3, -1, "worse")) == []
    assert front(row("a", 1.1, 1, 3), row("overlaps", 1.5, 2, 9), row("b", 2, 4, 5)) == ["base", "a", "b"]
    assert front(row("a", 1.1, 1, 3), row("as fast", 1.12, 4, 5)) == ["base", "as fast"]


@pytest.mark.parametrize("form", ["table", "csv", "markdown", "latex"])
@pytest.mark.parametrize(
    "command",
    [
        "methods",
        "time --shapes 4x4 --methods eadk --budget 0",
        "check --methods eadk --shapes 4x4",
        "train smoke --dry-run",
    ],
)
def test_other_commands_in_every_format(cli, command, form):
    assert "eadk" in cli(f"{command} --format {form}").out
