"""The manual's examples run as they stand, its links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import pytest

import rds_spark as rds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_and_print_what_they_say(spark, capsys, monkeypatch, tmp_path, page):
    monkeypatch.chdir(tmp_path)
    program = examples(page)
    exec(program, {"spark": spark, "rds": rds, "__name__": "__main__"})
    printed = capsys.readouterr().out.splitlines()
    assert set(re.findall(r"^print\(.*\)  # (.*)$", program, re.MULTILINE)) <= set(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading {anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "Run: python docs/write_api.py"


def test_every_public_name_resolves():
    assert [getattr(rds, name).__name__ for name in rds.__all__] == rds.__all__
