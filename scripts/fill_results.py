"""Copies the figures in models/results.yaml into the pages: python scripts/fill_results.py

With --check it changes nothing, and fails if a page is out of date.

A page marks the place of a table with `<!-- KIND: PREFIX ... -->` and `<!-- end -->`. The table has
the rows whose names start with each PREFIX, and KIND is one of these:

    results     a line for each row, with its figures in one cell
    table       a line for each row, with a column for each figure
    headline    each PREFIX's first row, beside its row `PREFIX-plain`

The mark `<!-- classes -->` gets the signatures of the public classes.
"""

import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from firstrun import datasets, models
from firstrun.cli.reproduce import Row, read_rows
from firstrun.io.files import write_text
from firstrun.io.terminal import cell

ROOT = Path(__file__).parent.parent
ROWS = {row.name: row for row in read_rows(ROOT / "models/results.yaml")}

# Each matches from its mark, on a line by itself, to the next `<!-- end -->` that starts a line.
RESULTS_BLOCK = re.compile(
    r"^(?P<mark><!-- (?P<kind>results|headline|table): (?P<prefixes>[\w -]+) -->)$.*?^<!-- end -->",
    re.DOTALL | re.MULTILINE,
)
CLASSES_BLOCK = re.compile(
    r"^(?P<mark><!-- classes -->)$.*?^<!-- end -->", re.DOTALL | re.MULTILINE
)


def rows_starting_with(prefixes: Sequence[str]) -> list[Row]:
    """Return the rows of the first prefix, then those of the second, and so on."""
    rows = []
    for prefix in prefixes:
        rows += [row for row in ROWS.values() if row.name.startswith(prefix)]
    return rows


def results(prefixes: Sequence[str]) -> Iterator[list[object]]:
    """Yield the header, and then a line for each row, with its figures in one cell."""
    yield ["Row", "Result", "Maximum", "Used in development"]
    for row in rows_starting_with(prefixes):
        figures = ", ".join(f"{figure.name} **{cell(figure.expected)}**" for figure in row.figures)
        yield [f"`{row.name}`", figures, row.figures[0].maximum, row.developed]


def headline(prefixes: Sequence[str]) -> Iterator[list[object]]:
    """Yield the header, and then each figure of the default method beside that of `plain`."""
    yield ["Set", "Task", "Figure", "`plain`", "`default`", "Maximum", "Used in development"]
    for prefix in prefixes:
        row = rows_starting_with([prefix])[0]
        plain_row = ROWS.get(f"{prefix}-plain")
        figures = row.figures if plain_row else row.figures[:1]
        for position, figure in enumerate(figures):
            task = figure.score.split()[0]
            plain_score = plain_row.figures[position].expected if plain_row else None
            yield [
                f"`{row.needs}`",
                f"`{task}`",
                figure.name,
                plain_score,
                f"**{cell(figure.expected)}**",
                figure.maximum,
                row.developed,
            ]


def table(prefixes: Sequence[str]) -> Iterator[list[object]]:
    """Yield the header, and then a line for each row. The first row's figures name the columns."""
    rows = rows_starting_with(prefixes)
    columns = [figure.name.capitalize() for figure in rows[0].figures]
    yield ["Row", *columns]
    for row in rows:
        figures = [figure.expected for figure in row.figures]
        padding = [None] * (len(columns) - len(figures))
        yield [f"`{row.name}`", *figures, *padding]


KINDS = {"results": results, "headline": headline, "table": table}


def markdown_line(values: Sequence[object]) -> str:
    return "| " + " | ".join(cell(value) for value in values) + " |"


def marked_table(mark: str, header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table between its mark and `<!-- end -->`."""
    lines = [mark, markdown_line(header), "|" + "---|" * len(header)]
    lines += [markdown_line(row) for row in rows]
    lines += ["", "<!-- end -->"]
    return "\n".join(lines)


def fill_results(block: re.Match[str]) -> str:
    make_lines = KINDS[block["kind"]]
    header, *rows = make_lines(block["prefixes"].split())
    return marked_table(block["mark"], header, rows)


def arguments_of(public_class: type) -> str:
    """Return a class's arguments with their defaults, and without their annotations."""
    arguments = []
    for parameter in inspect.signature(public_class).parameters.values():
        arguments.append(str(parameter.replace(annotation=parameter.empty)))
    return ", ".join(arguments)


def fill_classes(block: re.Match[str]) -> str:
    if not find_spec("torch"):  # The classes cannot be imported, so the block stays as it is.
        return block[0]
    rows = []
    for module in (datasets, models):
        class_names = [name for name in module.__all__ if name[0].isupper()]
        for name in class_names:
            rows.append([f"`{name}`", f"`{arguments_of(getattr(module, name))}`"])
    return marked_table(block["mark"], ["Class", "Arguments"], rows)


def main() -> None:
    pages = [ROOT / "README.md", *ROOT.glob("models/*.md"), *ROOT.glob("docs/*.md")]
    for page in pages:
        text = page.read_text("utf-8")
        filled = RESULTS_BLOCK.sub(fill_results, text)
        filled = CLASSES_BLOCK.sub(fill_classes, filled)
        if filled == text:
            continue
        if "--check" in sys.argv:
            sys.exit(f"{page} differs from models/results.yaml; run scripts/fill_results.py")
        write_text(page, filled)


if __name__ == "__main__":
    main()
