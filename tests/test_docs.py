"""The examples of these pages run as they stand, and every link between pages leads somewhere."""

import re
from pathlib import Path

import pytest

import rds_spark as rds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/sketches.md", "docs/joins.md", "docs/architecture.md"])
def test_examples_run_and_print_what_they_say(spark, capsys, page):
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    exec(program, {"spark": spark, "__name__": "__main__"})
    printed = capsys.readouterr().out.splitlines()
    assert printed
    assert set(re.findall(r"^print\(.*\)  # (.*)$", program, re.MULTILINE)) <= set(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_resolves():
    assert [getattr(rds, name).__name__ for name in rds.__all__] == rds.__all__
