"""The manual's examples and links. A Python block runs unless a comment `<!-- not run: why -->` comes before it."""

import re
import shlex
import shutil

import pytest
import typer

from stylegan_fast.cli import app
from stylegan_fast.perception.vgg_weights import VGG_VARIABLE
from tests.perception.support import random_vgg_file
from tests.support import GOLDEN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:stylegan-fast|scripts/run|-m stylegan_fast) (.+?)(?:; done)?$", re.MULTILINE)
PICKLES = ("network.pkl", "network-snapshot-025000.pkl", "karras2019stylegan-ffhq-1024x1024.pkl")
QUICK_COMMANDS = ("sample", "mix", "truncate", "noise", "interpolate", "info", "convert")


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    for name in PICKLES:
        shutil.copy(GOLDEN / "nvlabs-stylegan" / "network.pkl", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(VGG_VARIABLE, str(random_vgg_file()))
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path / "cache"))


def blocks(page, language):
    return [(not skip, code) for skip, kind, code in BLOCK.findall(page.read_text()) if kind == language]


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page):
    names = {"__name__": "example"}
    for runs, code in blocks(page, "python"):
        compiled = compile(code, page.name, "exec")
        if runs:
            exec(compiled, names)


@pytest.mark.usefixtures("users_folder")
@EVERY_PAGE
def test_commands_parse_and_quick_ones_run(page):
    commands = typer.main.get_command(app).commands
    for line in COMMAND.findall("".join(code for _, code in blocks(page, "sh")).replace("\\\n", "")):
        name, *arguments = shlex.split(line, comments=True)
        context = commands[name].make_context(name, arguments)
        if name in QUICK_COMMANDS and "--network" not in line:
            with context:
                commands[name].invoke(context)


@EVERY_PAGE
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings], target
