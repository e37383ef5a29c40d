"""The commands and links in the manual and in `--help`."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from kernbench.cli import examples
from kernbench.cli.app import app
from kernbench.regularizers.methods.builtin import BUILT_IN
from kernbench.suite import bundled, recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def commands_in(text):
    lines = [line.strip() for line in text.splitlines()]
    return [line for line in lines if line.startswith("kernbench ") and "--help" not in line]


SHOWN = [
    line
    for page in PAGES
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    for line in commands_in(block)
]
SHOWN += commands_in("\n".join([examples.START, *examples.BY_COMMAND.values()]))


@pytest.mark.parametrize("line", dict.fromkeys(SHOWN))
def test_a_command_parses_and_names_only_what_a_clone_has_or_another_command_makes(line):
    _, name, *words = shlex.split(line.partition(" > ")[0], comments=True)
    given = COMMANDS[name].make_context(name, words).params
    assert all((ROOT / plugin).is_file() for plugin in given.get("plugins") or ())
    suite = given.get("name")
    assert suite is None or suite in bundled.paths() or suite == "photos.yaml" or suite.endswith("-tune/tuned.yaml")
    made = {
        f"{each}{ending}"
        for each in (*bundled.paths(), "photos", "clip", "small")
        for ending in ("", "-tune", "-tuned")
    }
    assert set(re.findall(r"runs/([\w-]+)", line)) <= made


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_help_has_examples_and_the_bundled_suites(cli):
    assert all(f"Examples:\n    kernbench {name} " in cli(f"{name} --help").out for name in COMMANDS if name != "check")
    assert "kernbench check\n" in cli("check --help").out
    listed = cli("train --help").out
    assert all(re.search(rf"^    {name} +\w.{{,60}}\.$", listed, re.M) for name in bundled.paths())


@pytest.mark.parametrize("method", BUILT_IN[1:], ids=lambda method: method.name)
def test_the_manual_spells_out_each_method_with_its_defaults(method):
    row = re.search(rf"^\| `{method.name}` \| {method.title} \|(.*)", (ROOT / "docs/methods.md").read_text(), re.M)
    default = row[1].split("|")[2].strip()
    if not method.penalty:
        assert default == "; ".join(f"`{name}`: {option.default:g}" for name, option in method.options.items())
    elif default.startswith("as "):
        assert recipe.published_coefficient(method.name) == recipe.published_coefficient(default[3:].strip("`"))
    elif schedule := recipe.published_coefficient(method.name):
        assert list(map(float, default.split(", "))) == list(schedule.values())
    else:
        assert default == "`auto`"


@pytest.mark.parametrize(
    ("name", "page"),
    [("mine", "README.md"), ("own_loop", "README.md"), ("small", "docs/models.md"), ("clip", "docs/python.md")],
)
def test_the_manual_shows_the_examples(name, page):
    assert (ROOT / f"docs/examples/{name}.py").read_text() in (ROOT / page).read_text()


def test_the_stand_in_photos_suit_init_and_never_join_a_folder_of_real_ones(cli):
    script = str(ROOT / "docs/examples/make_photos.py")
    runpy.run_path(script)
    assert "image_size" in cli("init photos").out
    with pytest.raises(FileExistsError):
        runpy.run_path(script)
