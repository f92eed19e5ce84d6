"""`firstrun compare`: runs ranked in one table, for the terminal, a spreadsheet, Markdown or LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.scores import Scores
from firstrun.errors import FileError
from firstrun.io.terminal import cell, table
from firstrun.report.statistics import interval, paired_p
from firstrun.tasks import Task

_PUBLISHED = "published; comparable only on the official test set"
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
Rows = Sequence[Sequence[object]]


def _rows(task: Task, runs: Sequence[tuple[Path, Scores]]) -> Rows:
    ranked = sorted(runs, key=lambda run: -run[1].score)
    best = ranked[0][1]
    published = next(
        (known for metric, known in task.benchmark.published.items() if metric in ("score", *best.metrics)), {}
    )
    distinct_names = len({path.name for path, _ in runs}) == len(runs)
    rows: list[list[object]] = []
    for path, scores in ranked:
        if next(iter(scores.metrics)) != next(iter(best.metrics)) or scores.units.keys() != best.units.keys():
            raise FileError(path, f"is another kind of run than {ranked[0][0]}; compare one kind at a time")
        if not scores.units:
            raise FileError(path, f"has no {task.benchmark.unit} to compare on")
        units = np.array([scores.units[name] for name in best.units])
        p = None if scores is best else paired_p(units - list(best.units.values()))
        rank = 1 + sum(other.score > scores.score for _, other in runs)
        rows.append(
            [rank, path.name if distinct_names else str(path), scores.score, *interval(units, scores.summed), p, ""]
        )
    return rows + [[None, name, float(score), None, None, None, _PUBLISHED] for name, score in published.items()]


def _csv(header: Sequence[str], rows: Rows) -> str:
    def inert(value: object) -> object:  # A spreadsheet would run a name such as =cmd().
        return f"'{cell(value)}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(inert, row) for row in rows)])
    return text.getvalue().rstrip("\n")


def _markdown(header: Sequence[str], rows: Rows, caption: str) -> str:
    def line(row: Sequence[object]) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell(v)) if isinstance(v, str) else cell(v) for v in row)
        return "| " + " | ".join(" ".join(text.split()) for text in texts) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows), "", caption])


def _latex(header: Sequence[str], rows: Rows, caption: str) -> str:
    def line(row: Sequence[object]) -> str:
        texts = (re.sub(r"[\\~^<>|\[*&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), cell(value)) for value in row)
        return " & ".join(" ".join(text.split()) for text in texts) + r" \\"

    top = [f"% {caption}", r"\begin{tabular}{rlrrrrl}", r"\hline", line(header), r"\hline"]
    return "\n".join([*top, *map(line, rows), r"\hline", r"\end{tabular}"])


def comparison(task: Task, runs: Sequence[tuple[Path, Scores]], form: str) -> str:
    header, rows = ["rank", "run", "score", "ci_low", "ci_high", "p_vs_best", "note"], _rows(task, runs)
    caption = (
        f"95% bootstrap intervals and a two-sided paired sign-flip test against the best run, not corrected for "
        f"several runs. Unit: {task.benchmark.unit} (n = {len(runs[0][1].units)})."
    )
    if form == "csv":
        return _csv(header, rows)
    if form == "table":
        return f"{table(header, rows)}\n\n{caption}"
    return {"markdown": _markdown, "latex": _latex}[form](header, rows, caption)
