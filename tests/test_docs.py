"""The docs' examples run, and their links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from leaksim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\S+)( [^\n]*)?\n(.*?)^```", re.M | re.S)
EXAMPLE_PAGES = [page for page in PAGES if re.search(r"^```(python|sh tested)", page.read_text("utf-8"), re.M)]


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchors that a Git host generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_code_examples_run(page, tmp_path, monkeypatch):
    """Every `python` block runs, in order; `title="x.py"` saves it instead. `sh` blocks marked `tested` run too."""
    shutil.copytree(ROOT / "planners", tmp_path / "planners")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    namespace = {"__name__": "example"}
    for language, attributes, code in FENCE.findall(page.read_text("utf-8")):
        if title := re.search(r'title="(.+?)"', attributes):
            Path(title[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif "tested" in attributes:
            for line in code.replace("\\\n", " ").splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_files_and_anchors_are_reported(tmp_path):
    page = tmp_path / "page.md"
    links = ["#the-ego-s-origin", "page.md#comment", "missing.md", "#the-egos-origin", "page.md#the-egos-origin"]
    page.write_text("## The ego's `origin`\n```sh\n# comment\n```\n" + " ".join(f"[text]({link})" for link in links))
    assert find_broken_links(page) == links[:3]
