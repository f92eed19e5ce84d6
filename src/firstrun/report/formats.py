"""A table as CSV, Markdown or LaTeX. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence

from firstrun.io.tables import inert
from firstrun.io.terminal import cell

Rows = Sequence[Sequence[object]]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "*": "{*}",
}


def as_csv(header: Sequence[str], rows: Rows) -> str:
    """Return the table as CSV, with its numbers unrounded."""
    text = io.StringIO()
    lines = ([inert(cell(value)) if isinstance(value, str) else value for value in row] for row in [header, *rows])
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().rstrip("\n")


def as_markdown(header: Sequence[str], rows: Rows) -> str:
    def line(row: Sequence[object]) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell(v)) if isinstance(v, str) else cell(v) for v in row)
        return "| " + " | ".join(" ".join(text.split()) for text in texts) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def latex_text(text: str) -> str:
    escaped = re.sub(r"[\\~^<>|\[*&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), cell(text))
    return " ".join(escaped.split())


def as_latex(header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]], texts: int = 1) -> str:
    """Return a booktabs tabular, with a rule between the blocks of rows. The cells are LaTeX already."""
    lines = [
        rf"\begin{{tabular}}{{{'l' * texts}{'r' * (len(header) - texts)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
    ]
    for block in filter(None, blocks):
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
