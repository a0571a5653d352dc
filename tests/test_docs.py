"""The manual's examples run, and its links resolve."""

import re
from pathlib import Path

import pytest

import leastwise as lw
from leastwise import kit

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=format_page_id
)
def test_page_examples_run_and_leave_registry_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "example"}
    before = {*lw.solvers(), *lw.backends(), *lw.problems()}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(1))  # So that a traceback gives the line on the page.
        exec(compile(padding + example[1], str(page), "exec"), namespace)
    assert {*lw.solvers(), *lw.backends(), *lw.problems()} == before


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_page_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_navigation_lists_every_page():
    navigation = (ROOT / "mkdocs.yml").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if page.relative_to(ROOT / "docs").as_posix() not in navigation] == []


def test_public_callables_have_docstrings():
    public = [getattr(lw, name) for name in lw.__all__] + [getattr(kit, name) for name in dir(kit) if name[0] != "_"]
    assert [member for member in public if callable(member) and not member.__doc__] == []


def test_api_reference_lists_every_name_in_kit():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in dir(kit) if name[0] != "_" and f"`{name}`" not in page] == []
