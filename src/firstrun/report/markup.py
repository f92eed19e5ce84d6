"""The tables of `compare`, as Markdown and as LaTeX."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from firstrun.io.terminal import cell

Row = Mapping[str, Any]  # One of `Comparison.rows`.

# Any one character that has a meaning in the language.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$!]")
_LATEX_SPECIAL = re.compile(r"[\\~^<>|\[*&%$#_{}]")
# Those of them for which a backslash in front does not do.
_LATEX_SPELLINGS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # At the start of a row, these two would be read as part of the \\ before them.
    "[": "{[}",
    "*": "{*}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
_EMPTY_CELL = "--"
_DECIMALS = 3
_LARGE_SCORE = 20  # Above it, scores get one decimal.
_PUBLISHED_CAVEAT = "Published on the official test set; not comparable with scores on other data"


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown_row(values: Sequence[object]) -> str:
    cells = []
    for value in values:
        text = cell(value)
        if isinstance(value, str):
            text = _MARKDOWN_SPECIAL.sub(lambda match: "\\" + match[0], text)
        cells.append(_on_one_line(text))
    return "| " + " | ".join(cells) + " |"


def as_markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a Markdown table, in which no name is read as markup."""
    lines = [_markdown_row(header), "|" + "---|" * len(header)]
    lines += [_markdown_row(row) for row in rows]
    return "\n".join(lines)


def latex_text(text: str) -> str:
    """Return LaTeX that prints the text as it is, on one line."""

    def escape(match: re.Match[str]) -> str:
        return _LATEX_SPELLINGS.get(match[0], "\\" + match[0])

    return _on_one_line(_LATEX_SPECIAL.sub(escape, cell(text)))


def _tabular(
    header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]], text_columns: int
) -> str:
    """Return a booktabs tabular, with a rule between the blocks of rows.

    The cells are LaTeX already. The first `text_columns` are set flush left, the rest flush right.
    """
    alignment = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", " & ".join(header) + r" \\"]
    for block in blocks:
        lines.append(r"\midrule")
        for row in block:
            lines.append(" & ".join(row) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


class LatexRanking:
    """A ranking as a table for a paper, with the best figure of each column in bold.

    Args:
        rows: as in `Comparison`. Published scores have no rank.
        headline: the name of the score.
        metrics: the keys of the further columns.
        by: the key of the column that splits the table, or "".
    """

    def __init__(self, rows: Sequence[Row], headline: str, metrics: Sequence[str], by: str) -> None:
        self.ranked = [row for row in rows if row["rank"]]
        self.published = [row for row in rows if not row["rank"]]
        self.headline = headline
        self.metrics = metrics
        self.by = by
        largest_score = max(abs(row["score"]) for row in self.ranked)
        self.score_decimals = 1 if largest_score > _LARGE_SCORE else _DECIMALS

    def text(self, caption: str) -> str:
        """Return the tabular, below a comment that holds the caption."""
        header = self._header()
        blocks = []
        for _, rows in groupby(self.ranked, key=lambda row: row.get(self.by)):
            blocks.append([self._cells(row) for row in rows])
        if self.published:
            caveat = rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{_PUBLISHED_CAVEAT}}}}}"
            published = [self._cells(row) for row in self.published]
            blocks.append([[caveat], *published])

        tabular = _tabular(header, blocks, text_columns=2 if self.by else 1)
        return f"% Needs \\usepackage{{booktabs}}. {latex_text(caption)}\n{tabular}"

    def _header(self) -> list[str]:
        header = [self.by.capitalize()] if self.by else []
        header.append("Method")
        for name in (self.headline, *self.metrics):
            title = name[0].upper() + name[1:].replace("_", " ")
            header.append(latex_text(title))
        header += [r"Difference [95\% CI]", "$p$ (Holm)"]
        return header

    def _cells(self, row: Row) -> list[str]:
        cells = [latex_text(row[self.by])] if self.by else []
        name = latex_text(row["run"])
        cells.append(name if row["rank"] else f"{name} (published)")
        for key in ("score", *self.metrics):
            cells.append(self._figure(row, key))

        # The baseline and published scores have no difference, and a single unit has no test.
        cells.append(_EMPTY_CELL if row.get("difference") is None else self._difference(row))
        if row.get("p_holm") is None:
            cells.append(_EMPTY_CELL)
        else:
            cells.append("$<0.001$" if row["p_holm"] < 0.001 else f"${row['p_holm']:.3f}$")
        return cells

    def _figure(self, row: Row, key: str) -> str:
        """Return the cell of a score or a metric. A mean of runs has its standard deviation."""
        if row.get(key) is None:
            return _EMPTY_CELL
        decimals = self.score_decimals if key == "score" else _DECIMALS
        text = f"{row[key]:.{decimals}f}"
        if row["rank"] and row[key] == self._best(key, part=row.get(self.by)):
            text = rf"\mathbf{{{text}}}"
        if key == "score" and row.get("deviation") is not None:
            text += rf" \pm {row['deviation']:.{decimals}f}"
        return f"${text}$"

    def _best(self, key: str, part: str | None) -> float:
        """Return a column's best figure in one part of the table: for an error, the lowest."""
        rows = [row for row in self.ranked if row.get(self.by) == part]
        figures = [row[key] for row in rows if row[key] is not None]
        return min(figures) if "error" in key else max(figures)

    def _difference(self, row: Row) -> str:
        """Return the cell of the difference from the baseline, with its interval."""
        signed = f"+.{self.score_decimals}f"
        difference = format(row["difference"], signed)
        if row["diff_low"] is None:
            return f"${difference}$"
        low = format(row["diff_low"], signed)
        high = format(row["diff_high"], signed)
        return f"${difference}$ $[{low}, {high}]$"
