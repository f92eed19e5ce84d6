import re
import sys
from dataclasses import fields

import pytest
from helpers import ROOT, finished

import firstrun
from firstrun import datasets, models
from firstrun.cli.reproduce import read_rows, shipped_table
from firstrun.config import presets
from firstrun.tasks import all_tasks

PAGES = [
    *ROOT.glob("*.md"),
    *(page for name in ("docs", "datasets", "models") for page in ROOT.glob(f"{name}/*.md")),
]


def test_the_results_in_the_pages_are_those_of_the_table():
    finished([sys.executable, ROOT / "scripts/fill_results.py", "--check"])
    text = "".join(page.read_text() for page in PAGES)
    assert [row.name for row in read_rows(shipped_table()) if f"| `{row.name}` |" not in text] == []


def test_the_reference_lists_the_whole_public_surface():
    text = (ROOT / "docs/reference.md").read_text()
    names = {*firstrun.__all__, *datasets.__all__, *models.__all__}
    for task in all_tasks().values():
        names |= {
            task.name,
            *presets(task.name),
            *(option.flag for option in task.benchmark.options),
        }
        names |= {key.name for key in fields(task.settings)}
    assert {name for name in names if not re.search(rf"`{name}[`( ]", text)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
