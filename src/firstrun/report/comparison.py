"""`firstrun compare`: runs, or teams of runs, ranked in one table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy import stats

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError, InputError, suggestion
from firstrun.grouping import grouped
from firstrun.io.files import natural
from firstrun.io.tables import csv_text
from firstrun.io.terminal import cell, plain, table

Rows = Sequence[Sequence[object]]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "*": "{*}",
}
_LATEX |= {mark: f"${mark}$" for mark in "<>|"}
DRAWS, _AT_ONCE = 1 << 14, 200


def as_markdown(header: Sequence[str], rows: Rows) -> str:
    def line(row: Sequence[object]) -> str:
        texts = (
            re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell(v)) if isinstance(v, str) else cell(v)
            for v in row
        )
        return "| " + " | ".join(" ".join(text.split()) for text in texts) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def latex_text(text: str) -> str:
    escaped = re.sub(
        r"[\\~^<>|\[*&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), cell(text)
    )
    return " ".join(escaped.split())


def as_latex(
    header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]], texts: int = 1
) -> str:
    """Return a booktabs tabular, with a rule between the blocks of rows. The cells are LaTeX already."""
    columns = "l" * texts + "r" * (len(header) - texts)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", " & ".join(header) + r" \\"]
    for block in filter(None, blocks):
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def interval(units: np.ndarray, like: Scores, draws: int = DRAWS) -> tuple[float, float]:
    """Return a 95% percentile bootstrap interval of the units' sum or mean, as those of `like` are added up."""
    weights = np.array([like.weights.get(name, 1.0) for name in like.units])

    def total(scores: np.ndarray, weights: np.ndarray, axis: int = -1) -> np.ndarray:
        return scores.sum(axis) / (1 if like.summed else weights.sum(axis))

    if np.ptp(units / weights) < 1e-12:
        return float(total(units, weights)), float(total(units, weights))
    options = {
        "paired": True,
        "n_resamples": draws,
        "batch": _AT_ONCE,
        "method": "percentile",
        "random_state": 0,
    }
    low, high = stats.bootstrap((units, weights), total, **options).confidence_interval
    return float(low), float(high)


def paired_p(differences: np.ndarray) -> float:
    """Return the p-value of the two-sided sign-flip test, which is exact for up to 14 units that differ."""
    differences = differences[abs(differences) > 1e-12]
    if len(differences) < 2:
        return 1.0
    options = {
        "permutation_type": "samples",
        "n_resamples": DRAWS,
        "batch": _AT_ONCE,
        "random_state": 0,
    }
    return float(stats.permutation_test((differences,), np.sum, **options).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction for several tests."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(
        np.array(p_values)[order] * np.arange(len(order), 0, -1)
    )
    return corrected.clip(max=1).tolist()


_PUBLISHED = "published; comparable only on the official test set"
Scored = Sequence[tuple[Path, Scores]]
Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """A ranking, whose `rows` are dicts with the CSV's columns, best first. Published scores come last, unranked."""

    rows: list[Row]
    caption: str
    headline: str
    metrics: Sequence[str]
    more: Sequence[
        tuple[Sequence[str], Rows]
    ] = ()  # Without a truth: further tables, on how the runs differ.
    by: str = ""  # The column that splits the table. It is "all" in the rows of the whole.

    def text(self, format: str = "table") -> str:
        """Return the table in one of the formats `table`, `csv`, `markdown` and `latex`."""
        header = list(self.rows[0])
        if format in ("table", "markdown"):  # For people, the long note goes last.
            header = sorted(header, key="note".__eq__)
        cells = [[row.get(name) for name in header] for row in self.rows]
        if format == "csv":
            return csv_text(header, cells, digits=None).rstrip("\n")
        if format == "latex" and not self.more:
            return self._latex()
        if format not in ("table", "markdown"):
            raise InputError(
                f"the format must be table, csv, markdown or, with a truth, latex; not {format}"
            )
        tables = [
            (table if format == "table" else as_markdown)(*each)
            for each in [(header, cells), *self.more]
        ]
        return "\n\n".join([*tables, self.caption])

    def _latex(self) -> str:
        ours = [row for row in self.rows if row["rank"]]
        digits = 1 if max(abs(row["score"]) for row in ours) > 20 else 3

        def figure(row: Row, name: str) -> str:
            if row.get(name) is None:
                return "--"
            rivals = [
                each[name]
                for each in ours
                if each[name] is not None and each.get(self.by) == row.get(self.by)
            ]
            best = (min if "error" in name else max)(rivals)
            text = f"{row[name]:.{digits if name == 'score' else 3}f}"
            text = rf"\mathbf{{{text}}}" if row["rank"] and row[name] == best else text
            deviation = row.get("deviation") if name == "score" else None
            return f"${text}$" if deviation is None else rf"${text} \pm {deviation:.{digits}f}$"

        def line(row: Row) -> list[str]:
            difference, p = "--", "--"
            if row.get("p_holm") is not None:
                middle, low, high = (
                    f"{row[key]:+.{digits}f}" for key in ("difference", "diff_low", "diff_high")
                )
                difference = f"${middle}$ $[{low}, {high}]$"
                p = "$<0.001$" if row["p_holm"] < 0.001 else f"${row['p_holm']:.3f}$"
            name = latex_text(row["run"]) + ("" if row["rank"] else " (published)")
            group = [latex_text(row[self.by])] if self.by else []
            return [
                *group,
                name,
                *(figure(row, metric) for metric in ("score", *self.metrics)),
                difference,
                p,
            ]

        titles = [
            latex_text(name[0].upper() + name[1:].replace("_", " "))
            for name in (self.headline, *self.metrics)
        ]
        blocks = [list(map(line, rows)) for _, rows in groupby(ours, lambda row: row.get(self.by))]
        header = [
            *[self.by.capitalize()] * bool(self.by),
            "Method",
            *titles,
            r"Difference [95\% CI]",
            "$p$ (Holm)",
        ]
        if others := [line(row) for row in self.rows if not row["rank"]]:
            caveat = "Published on the official test set; not comparable with scores on other data"
            blocks.append([[rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{caveat}}}}}"], *others])
        tabular = as_latex(header, blocks, 1 + bool(self.by))
        return f"% Needs \\usepackage{{booktabs}}. {latex_text(self.caption)}\n{tabular}"


def _groups(runs: Scored, group_by: str | None) -> dict[str, list[Scores]]:
    if group_by not in (None, "team"):
        raise InputError(f"runs can be grouped by team, not by {group_by}")
    if group_by:
        return grouped(
            (re.sub(r"(?i)(.+)_run\d+.*", r"\1", path.name), scores) for path, scores in runs
        )
    distinct_names = len({path.name for path, _ in runs}) == len(runs)
    return grouped(
        ((path.name or path.resolve().name) if distinct_names else str(path), own)
        for path, own in runs
    )


def _refuse_unlike(benchmark: Benchmark, runs: Scored, metrics: Sequence[str]) -> None:
    if not runs:
        raise InputError("name some runs to compare")
    first_path, first = runs[0]
    for path, scores in runs:
        if (
            next(iter(scores.metrics)) != next(iter(first.metrics))
            or scores.units.keys() != first.units.keys()
        ):
            raise FileError(
                path, f"is another kind of run than {first_path}; compare one kind at a time"
            )
        if not scores.units:
            raise FileError(path, f"has no {benchmark.unit} to compare on")
        numbers = [
            name for name, value in scores.metrics.items() if not isinstance(value, dict | str)
        ]
        if unknown := [name for name in metrics if name not in numbers]:
            raise FileError(path, f"has no metric {unknown[0]}; {suggestion(unknown[0], numbers)}")


def _mean_metric(members: Sequence[Scores], name: str) -> float | None:
    values = [scores.metrics.get(name) for scores in members]
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


def _ranked(
    groups: Mapping[str, Sequence[Scores]],
    base: str,
    metrics: Sequence[str],
    named_base: bool,
    teams: bool,
    draws: int,
) -> list[Row]:
    """Return a row for each group of runs, best first. A group's score on each unit is the mean over its runs."""
    first = groups[base][0]
    means = {name: fmean(scores.score for scores in members) for name, members in groups.items()}
    units = {
        name: np.mean([[s.units[unit] for unit in first.units] for s in members], 0)
        for name, members in groups.items()
    }
    ranked = sorted(groups, key=lambda name: -means[name])

    p_values = {name: paired_p(units[name] - units[base]) for name in ranked if name != base}
    corrected = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    rows = []
    for name in ranked:
        row: Row = {
            "rank": 1 + sum(other > means[name] for other in means.values()),
            "run": name,
            "score": means[name],
        }
        row["ci_low"], row["ci_high"] = interval(units[name], first, draws)
        row["p_vs_baseline" if named_base else "p_vs_best"], row["note"] = p_values.get(name), ""
        if teams:
            row["runs"] = len(groups[name])
            row["deviation"] = (
                stdev(scores.score for scores in groups[name]) if row["runs"] > 1 else None
            )
        row |= dict.fromkeys(["difference", "diff_low", "diff_high"])
        if name != base:
            row["difference"] = means[name] - means[base]
            row["diff_low"], row["diff_high"] = interval(units[name] - units[base], first, draws)
        row["p_holm"] = corrected.get(name)
        rows.append(row | {metric: _mean_metric(groups[name], metric) for metric in metrics})
    return rows


def compare_scores(
    benchmark: Benchmark,
    runs: Scored,
    group_by: str | None,
    baseline: str | None,
    metrics: Sequence[str],
    published: bool,
    by: str | None = None,
    remark: str = "",
) -> Comparison:
    """Rank the runs, and test each against the baseline; with `by`, also within each group of items."""
    _refuse_unlike(benchmark, runs, metrics)
    first, groups = runs[0][1], _groups(runs, group_by)
    base: str | None = max(groups, key=lambda name: fmean(scores.score for scores in groups[name]))
    if baseline:
        base = next((name for name in (baseline, Path(baseline).name) if name in groups), None)
    if base is None:
        raise InputError(
            f"the baseline {baseline} is not among the rows; {suggestion(str(baseline), groups)}"
        )
    rows = _ranked(groups, base, metrics, bool(baseline), bool(group_by), DRAWS)
    if by:
        if by not in benchmark.splits:
            raise InputError(
                f"{benchmark.name} cannot be split by {by}; {suggestion(by, benchmark.splits)}"
            )
        parts = {
            name: [benchmark.split(scores, by) for scores in members]
            for name, members in groups.items()
        }
        rows = [{by: "all"} | row for row in rows]
        for key in sorted(parts[base][0], key=natural):
            own = {name: [each[key] for each in members] for name, members in parts.items()}
            rows += [
                {by: key} | row
                for row in _ranked(own, base, metrics, bool(baseline), bool(group_by), DRAWS // 8)
            ]
    known = next(
        (
            known
            for metric, known in benchmark.published.items()
            if metric in ("score", *first.metrics)
        ),
        {},
    )
    if published and not by:
        rows += [
            {"rank": None, "run": name, "score": float(score), "note": _PUBLISHED}
            for name, score in known.items()
        ]
    caption = (
        f"95% bootstrap intervals and a two-sided paired sign-flip test against {plain(base)}, "
        f"also with Holm's correction. Unit: {first.unit or benchmark.unit} (n = {len(first.units)})."
    )
    caption += (
        " A team's score is the mean over its runs, with their standard deviation."
        if group_by
        else ""
    )
    caption += f" Each {by} is scored and tested by itself." if by else ""
    headline = "image score" if "image_score" in first.metrics else benchmark.headline
    headline = "observation score" if "observation_score" in first.metrics else headline
    return Comparison(rows, f"{remark} {caption}".strip(), headline, metrics, by=by or "")
