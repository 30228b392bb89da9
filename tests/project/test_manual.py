"""The manual is true: its examples run and print what it shows, and its reference and links are current."""

import doctest
import re
import runpy
import shlex
import shutil
from importlib.util import find_spec

import click
import numpy as np
import pytest
from command_line import ROOT
from examples import blocks, console_steps, run_step

import cusolve_cli
from cusolve_cli.cli import COMMANDS, main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Times, residuals and the choice of device differ from machine to machine. These lines do not.
STEADY_LINE = re.compile(
    r"\w+ \S+: (ok|dry run)|\w+ of \d+ inputs: |  (input|values|result) |Error: |[\d{]|\S+\t"
)


def pages_with(*languages):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, *languages)], ids=lambda p: p.stem)


@pytest.fixture
def beside_the_samples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)


@pages_with("console")
@pytest.mark.usefixtures("beside_the_samples")
def test_shell_examples_print_what_the_page_shows(page):
    skipped = []
    for line, shown in console_steps(page):
        if ("jq " in line and not shutil.which("jq")) or ("--plot" in line and not find_spec("matplotlib")):
            skipped.append(line)
            continue
        code, output = run_step(line)
        assert (code != 0) == ("Error: " in shown), f"{line}\n{output}"
        steady = [text for text in shown.splitlines() if STEADY_LINE.match(text)]
        assert [text for text in steady if text not in output.splitlines()] == [], f"{line}\n{output}"
    if skipped:
        pytest.skip("the other examples passed, but some need jq or matplotlib")


@pages_with("pycon")
@pytest.mark.usefixtures("beside_the_samples")
def test_python_examples_print_what_the_page_shows(page):
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_command_lines_that_need_the_reader_s_files_have_valid_flags(page):
    text = "\n".join(blocks(page, "sh", "bash", "shell", "")).replace("\\\n", " ")
    for line in re.findall(r"^\s*cusolve ([^|>$\n]*)$", text, re.M):
        name, *arguments = shlex.split(line, comments=True)
        main.get_command(click.Context(main), name).make_context(name, arguments)


def anchors_of(page):
    """As GitHub makes them of headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.*)", prose)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_command_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["reference"](), "Run: make reference"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_reference_gives_each_command_its_flags_and_no_others(name):
    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    own, which = page.split(f"## {name}\n")[1].split("\n## ")[0].split("```\n")
    shared = page.split("## Shared flags\n")[1].split("\n## ")[0]
    listed, named = r"(?m)^  (--?[\w-]+)", set(re.findall(r"`(-[\w-]+)`", which))
    taken = set(re.findall(listed, shared)) - named if "takes all" in which else named
    command = main.get_command(click.Context(main), name)
    rows = [row for rows in command.sections(click.Context(command)).values() for row in rows]
    flags = {names.split()[0].rstrip(","): text for names, text in rows if "--help" not in names}
    assert taken | set(re.findall(listed, own)) == set(flags)
    for flag, text in flags.items():  # A line may be broken at a hyphen, so spaces do not count.
        assert "".join(text.split()) in "".join((shared if flag in taken else own).split()), flag


def test_the_manual_is_at_most_20_000_words():
    words = {page.name: len(page.read_text(encoding="utf-8").split()) for page in PAGES[1:]}
    assert sum(words.values()) <= 20_000, words


def test_the_samples_are_small_and_are_what_their_script_makes(tmp_path, monkeypatch):
    samples = ROOT / "sample_data"
    monkeypatch.setattr("sys.argv", ["make_samples.py", str(tmp_path)])
    runpy.run_path(str(samples / "make_samples.py"), run_name="__main__")
    kept = [path for path in samples.rglob("*.*") if path.suffix not in (".py", ".pyc", ".md")]
    assert sum(path.stat().st_size for path in kept) < 1_000_000
    assert {p.relative_to(samples) for p in kept} == {p.relative_to(tmp_path) for p in tmp_path.rglob("*.*")}
    for path in kept:
        name = path.relative_to(samples)
        if path.suffix in (".h5", ".safetensors"):
            made, committed = (cusolve_cli.load(f / name, "*") for f in (tmp_path, samples))
        else:
            made, committed = ({"": cusolve_cli.load(f / name)} for f in (tmp_path, samples))
        assert made.keys() == committed.keys(), path
        for key, array in committed.items():
            assert abs(made[key] - array).max() <= 1e-9 * np.maximum(abs(array).max(), 1), (path, key)
