"""Copies the figures in models/results.yaml into the pages: python scripts/fill_results.py [--check]

A page marks the place with `<!-- results: START ... -->` and `<!-- end -->`, naming how the rows' names start.
With `headline` for `results`, each START's first row stands beside its row `START-plain`.
With `table`, each figure has a column. `<!-- classes -->` gets the public classes' signatures.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from firstrun import datasets, models
from firstrun.cli.reproduce import read_rows
from firstrun.io.files import write_text
from firstrun.io.terminal import cell

ROOT = Path(__file__).parent.parent
ROWS = {row.name: row for row in read_rows(ROOT / "models/results.yaml")}


def results(starts: list[str]) -> Iterator[list[object]]:
    yield ["Row", "Result", "Maximum", "Used in development"]
    for row in (row for start in starts for row in ROWS.values() if row.name.startswith(start)):
        figures = ", ".join(f"{figure.name} **{cell(figure.expected)}**" for figure in row.figures)
        yield [f"`{row.name}`", figures, row.figures[0].maximum, row.developed]


def headline(starts: list[str]) -> Iterator[list[object]]:
    yield ["Set", "Task", "Figure", "`plain`", "`default`", "Maximum", "Used in development"]
    for start in starts:
        row, plain = (
            next(row for row in ROWS.values() if row.name.startswith(start)),
            ROWS.get(f"{start}-plain"),
        )
        for number, figure in enumerate(row.figures if plain else row.figures[:1]):
            scores = [
                plain and plain.figures[number].expected,
                f"**{cell(figure.expected)}**",
                figure.maximum,
            ]
            yield [
                f"`{row.needs}`",
                f"`{figure.score.split()[0]}`",
                figure.name,
                *scores,
                row.developed,
            ]


def table(starts: list[str]) -> Iterator[list[object]]:
    rows = [row for start in starts for row in ROWS.values() if row.name.startswith(start)]
    yield ["Row", *(figure.name.capitalize() for figure in rows[0].figures)]
    for row in rows:
        figures = [figure.expected for figure in row.figures]
        yield [f"`{row.name}`", *figures, *[None] * (len(rows[0].figures) - len(figures))]


def classes(match: re.Match[str]) -> str:
    lines = [match[1], "| Class | Arguments |", "|---|---|"]
    for module in (datasets, models) if find_spec("torch") else ():
        for name in [own for own in module.__all__ if own[0].isupper()]:
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            arguments = ", ".join(str(own.replace(annotation=own.empty)) for own in parameters)
            lines.append(f"| `{name}` | `{arguments}` |")
    return "\n".join([*lines, "", "<!-- end -->"]) if find_spec("torch") else match[0]


def block(match: re.Match[str]) -> str:
    header, *rows = {"results": results, "headline": headline, "table": table}[match[2]](
        match[3].split()
    )
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in (header, *rows)]
    return "\n".join(
        [match[1], lines[0], "|" + "---|" * len(header), *lines[1:], "", "<!-- end -->"]
    )


if __name__ == "__main__":
    for page in [ROOT / "README.md", *ROOT.glob("models/*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        filled = re.sub(
            r"(?sm)^(<!-- (results|headline|table): ([\w -]+) -->)$.*?^<!-- end -->", block, text
        )
        filled = re.sub(r"(?sm)^(<!-- classes -->)$.*?^<!-- end -->", classes, filled)
        if filled != text and "--check" in sys.argv:
            sys.exit(f"{page} differs from models/results.yaml; run scripts/fill_results.py")
        if filled != text:
            write_text(page, filled)
