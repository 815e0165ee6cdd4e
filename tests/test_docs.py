"""The README's and the manual's examples run, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import credibly as cr

ROOT = Path(__file__).parents[1]
redraw = runpy.run_path(str(ROOT / "docs" / "redraw.py"))
PAGES, pictures = redraw["PAGES"], redraw["pictures"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_make_the_page_s_pictures(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    redraw["with_outputs"](page)
    assert [name for name in pictures(page) if not Path(name).exists()] == []
    assert "```text\n```" not in page.read_text("utf-8"), "run docs/redraw.py"


def test_every_picture_is_shown_once_and_is_small():
    sizes = {path.name: path.stat().st_size for path in (ROOT / "docs" / "images").iterdir()}
    assert sorted(name for page in PAGES for name in pictures(page)) == sorted(sizes)
    assert max(sizes.values()) < 60_000


def test_redrawing_replaces_only_the_outputs(tmp_path):
    text = "```python\nx = 2\n```\nSo\n\n```text\nkept\n```\n"
    text += "```python\nprint(x)\n```\n\n```text\n{}\n```\n"
    (page := tmp_path / "page.md").write_text(text.format("stale"), "utf-8")
    assert redraw["with_outputs"](page) == text.format(2)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_the_api_page_every_name():
    readme, api = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/api.md"))
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in cr.__all__ if not re.search(rf"`{name}\b", api)] == []
