"""`firstrun report`: one self-contained page for each run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError
from firstrun.io.companions import DETAILS, RECORD, own_record, read_details
from firstrun.io.files import children, write_text
from firstrun.io.terminal import cell, tabulated, warn
from firstrun.report.parts import Differences, Report, Run, Section, Table

_SHOWN, _PICTURED, _MAX_ROWS = 15, 5, 300
_TRUE_NAMES = (
    "species_name",
    "species",
    "true_room",
)  # The keys of an item that may name its truth.


def _wins(winner: str, ours: Scores, theirs: Scores) -> tuple[Table, str]:
    won = []
    for own, other in zip(ours.items, theirs.items, strict=True):
        if (gain := other["lost"] - own["lost"]) > 1e-12:
            truth = next((own[key] for key in _TRUE_NAMES if own.get(key)), "")
            won.append((next(iter(own.values())), truth, own["score"], other["score"], gain))
    won.sort(key=lambda row: -row[-1])
    kind = next(iter(ours.items[0])) if ours.items else "item"
    header = (f"{kind}, won by {winner}", "truth", "its score", "the other's", "points gained")
    kept = [n for n in range(len(header)) if n != 1 or any(row[1] for row in won)]
    table = [header[n] for n in kept], [[row[n] for n in kept] for row in won[:_SHOWN]]
    return (
        table,
        f"{winner} wins {len(won)} item(s), worth {cell(float(sum(row[-1] for row in won)))}",
    )


def where_each_wins(run: Run, other: Path, theirs: Scores | None, report: Report) -> list[Section]:
    """Return the section that sets a run against another, if both were scored on the same items."""
    if not (run.scores and theirs) or list(run.items) != [
        next(iter(item.values())) for item in theirs.items
    ]:
        return []
    ours, shared = run.scores, os.path.commonpath([run.path.resolve(), other.resolve()])
    name, other_name = run.path.name, other.name
    if name == other_name:
        name, other_name = (os.path.relpath(own.resolve(), shared) for own in (run.path, other))
    (won, our_total), (lost, their_total) = (
        _wins(name, ours, theirs),
        _wins(other_name, theirs, ours),
    )
    text = f"{cell(ours.score)} against {cell(theirs.score)}. {our_total}; {their_total}. Cards show this run."
    shown = [
        replace(card, lines=[f"won by {winner}", *card.lines], right=winner == name)
        for winner, (_, rows) in ((name, won), (other_name, lost))
        for card in report.cards(run, [row[0] for row in rows[:_PICTURED]])
    ]
    tables = [own for own in (won, lost) if own[1]]
    return [Section(f"Where each run wins: against {other_name}", text, tables=tables, cards=shown)]


def _stem(task: Benchmark, path: Path) -> Path:
    ending = max(
        (ending for ending in task.run_files if path.name.endswith(ending)), key=len, default=""
    )
    return path.with_name(path.name.removesuffix(ending))


def _record(task: Benchmark, path: Path) -> dict[str, Any]:
    return own_record(Path(f"{_stem(task, path)}{RECORD}"))


def runs_in(task: Benchmark, runs: Path) -> list[Path]:
    if not runs.is_dir():
        return [runs]
    found = [
        path
        for path in children(runs)
        if re.search(rf"_run\d+{re.escape(task.run_files[0])}$", path.name)
    ]
    if not (
        found := [path for path in found if _record(task, path).get("task", task.name) == task.name]
    ):
        raise FileError(
            runs,
            f"holds no {task.name} run named like TEAM_run1{task.run_files[0]}; name the run file",
        )
    return found


def _scores(
    task: Benchmark, path: Path, truth: Path | None, options: Mapping[str, object]
) -> Scores | None:
    if (other := _record(task, path).get("task", task.name)) != task.name:
        raise FileError(path, f"is a run of {other}, not {task.name}")
    task.runs().read(path)
    scoring = {name: value for name, value in options.items() if name in task.options_of("score")}
    return task.scoring().score_files(path, truth, **scoring) if truth else None


def render(task: Benchmark, name: str, sections: Sequence[Section], **known: object) -> str:
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["cell"] = cell
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(task=task, name=cell(name), sections=sections, **known)


def _with_details(run: Run) -> Run:
    """Return the run with the details beside it, and with the data folder that it remembers if none is given."""
    beside, task, data = run.sibling(DETAILS), run.benchmark, run.data
    details = dict(read_details(beside)) if beside.exists() else {}
    if str(details.pop("task", task.name)) != task.name:
        raise FileError(
            beside, f"belongs to another task than {task.name}; delete it, or run `predict` again"
        )
    details.pop("format", None)
    remembered = _record(task, run.path).get("data", {}).get("path")
    if data is None and remembered and Path(remembered).is_dir():
        data = Path(remembered)
    if not details:
        warn(f"{beside} is not there or empty, so the page has fewer pictures")
    elif data is None:
        warn("add --data to see the photos on the page")
    return replace(run, details=details, data=data)


def _page(
    run: Run, report: Report, scored: Mapping[Path, Scores | None], differences: Differences | None
) -> str:
    """Return a run's page. It is set against the first of the other runs."""
    sections, scores = [], run.scores
    try:
        for other in [path for path in scored if path != run.path][:1]:
            sections += where_each_wins(run, other, scored[other], report)
            sections += differences([run.path, other], run) if differences and not run.truth else []
        sections += report.sections(run)
    except KeyError as error:
        if run.details and error.args[0] not in run.details:  # Not every such file names its task.
            raise FileError(
                run.sibling(DETAILS), f"lacks {error}, so it belongs to another run; delete it"
            ) from None
        raise
    if scores:
        # A breakdown with one row, as by author where there are none, repeats the score.
        single = [
            name
            for name, value in scores.metrics.items()
            if name.startswith("per_") and len(value) < 2
        ]
        metrics = {
            name: value
            for name, value in scores.metrics.items()
            if name not in ("confusion", *single)
        }
        tables = [(header, rows[:_MAX_ROWS]) for header, rows in tabulated(metrics)]
        sections.append(Section("All figures", tables=tables))
    scale, truth = scores and report.scale(run, scores), run.truth and cell(run.truth.name)
    record = _record(run.benchmark, run.path)
    return render(
        run.benchmark,
        run.path.name,
        sections,
        record=record,
        scores=scores,
        scale=scale,
        truth=truth,
    )


def write_reports(
    task: Benchmark,
    report: Report,
    runs: Sequence[Path],
    out: Path,
    data: Path | None,
    truth: Path | None,
    options: Mapping[str, object],
    differences: Differences | None = None,
) -> list[Path]:
    """Write the first run's page to `out`, and each other's beside it, under the run's name."""
    options = task.only_options("report", options)
    scored = {
        path: _scores(task, path, truth, options) for place in runs for path in runs_in(task, place)
    }
    pages: list[Path] = []
    for number, (path, scores) in enumerate(scored.items(), 1):
        run = _with_details(Run(task, path, _stem(task, path), {}, data, truth, scores, options))
        page = out.with_stem(f"{out.stem}_{run.stem.name}") if pages else out
        pages.append(page.with_stem(f"{page.stem}_{number}") if page in pages else page)
        write_text(pages[-1], _page(run, report, scored, differences))
    return pages
