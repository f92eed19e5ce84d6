"""`firstrun report`: one self-contained page for each run."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError
from firstrun.io.companions import DETAILS, RECORD, own_record, read_details
from firstrun.io.files import children, write_text
from firstrun.io.terminal import cell, tabulated, warn
from firstrun.report.parts import Card, Differences, Report, Run, Section, Table

_SHOWN, _PICTURED = 15, 5
_TRUE_NAMES = ("species_name", "species", "true_room")  # The keys of an item that may name its truth.


def comparable(ours: Scores, theirs: Scores) -> bool:
    """Return whether both were scored on the same items."""
    return [next(iter(item.values())) for item in ours.items] == [next(iter(item.values())) for item in theirs.items]


def _wins(winner: str, ours: Scores, theirs: Scores) -> tuple[Table, str]:
    won = [
        (
            next(iter(own.values())),
            next((own[key] for key in _TRUE_NAMES if own.get(key)), ""),
            own["score"],
            other["score"],
            other["lost"] - own["lost"],
        )
        for own, other in zip(ours.items, theirs.items, strict=True)
        if other["lost"] - own["lost"] > 1e-12
    ]
    won.sort(key=lambda row: -row[-1])
    kind = next(iter(ours.items[0])) if ours.items else "item"
    header = (f"{kind}, won by {winner}", "truth", "its score", "the other's", "points gained")
    kept = [n for n in range(len(header)) if n != 1 or any(row[1] for row in won)]
    table = [header[n] for n in kept], [[row[n] for n in kept] for row in won[:_SHOWN]]
    return table, f"{winner} wins {len(won)} item(s), worth {cell(float(sum(row[-1] for row in won)))}"


def where_each_wins(
    name: str, ours: Scores, other_name: str, theirs: Scores, cards: Callable[[Sequence[object]], list[Card]]
) -> Section:
    (won, our_total), (lost, their_total) = _wins(name, ours, theirs), _wins(other_name, theirs, ours)
    text = f"{cell(ours.score)} against {cell(theirs.score)}. {our_total}; {their_total}. Cards show this run."
    shown = [
        replace(card, lines=[f"won by {winner}", *card.lines], right=winner == name)
        for winner, (_, rows) in ((name, won), (other_name, lost))
        for card in cards([row[0] for row in rows[:_PICTURED]])
    ]
    return Section(
        f"Where each run wins: against {other_name}", text, tables=[own for own in (won, lost) if own[1]], cards=shown
    )


_MOST_ROWS = 300


def _stem(task: Benchmark, path: Path) -> Path:
    ending = max((ending for ending in task.run_files if path.name.endswith(ending)), key=len, default="")
    return path.with_name(path.name.removesuffix(ending))


def _record(task: Benchmark, path: Path) -> dict[str, Any]:
    return own_record(Path(f"{_stem(task, path)}{RECORD}"))


def runs_in(task: Benchmark, runs: Path) -> list[Path]:
    if not runs.is_dir():
        return [runs]
    found = [path for path in children(runs) if re.search(rf"_run\d+{re.escape(task.run_files[0])}$", path.name)]
    if not (found := [path for path in found if _record(task, path).get("task", task.name) == task.name]):
        raise FileError(runs, f"holds no {task.name} run named like TEAM_run1{task.run_files[0]}; name the run file")
    return found


def _scores(task: Benchmark, path: Path, truth: Path | None, options: Mapping[str, Any]) -> Scores | None:
    if (other := _record(task, path).get("task", task.name)) != task.name:
        raise FileError(path, f"is a run of {other}, not {task.name}")
    task.runs().read(path)
    scoring = {name: value for name, value in options.items() if name in task.options_of("score")}
    return task.scoring().score_files(path, truth, **scoring) if truth else None


def _rival(
    path: Path, scored: Mapping[Path, Scores | None], cards: Callable[[Sequence[object]], list[Card]]
) -> list[Section]:
    """Set a run against the first, and the first against the second."""
    other = next((other for other in scored if other != path), path)
    ours, theirs = scored[path], scored[other]
    if other == path or not (ours and theirs and comparable(ours, theirs)):
        return []
    shared = os.path.commonpath([path.resolve(), other.resolve()])
    names = [os.path.relpath(own.resolve(), shared) if path.name == other.name else own.name for own in (path, other)]
    return [where_each_wins(names[0], ours, names[1], theirs, cards)]


def render(task: Benchmark, name: str, sections: Sequence[Section], **known: Any) -> str:
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["cell"] = cell
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(task=task, name=cell(name), sections=sections, **known)


def _page(
    task: Benchmark,
    report: Report,
    path: Path,
    data: Path | None,
    truth: Path | None,
    scored: Mapping[Path, Scores | None],
    options: Mapping[str, Any],
    differences: Differences | None,
) -> str:
    record, scores = _record(task, path), scored[path]
    stem = _stem(task, path)
    details = dict(read_details(beside)) if (beside := Path(f"{stem}{DETAILS}")).exists() else {}
    if str(details.pop("task", task.name)) != task.name:
        raise FileError(beside, f"belongs to another task than {task.name}; delete it, or run `predict` again")
    details.pop("format", None)
    if data is None and (remembered := record.get("data", {}).get("path")) and Path(remembered).is_dir():
        data = Path(remembered)
    if not details:
        warn(f"{beside} is not there or empty, so the page has fewer pictures")
    elif data is None:
        warn("add --data to see the photos on the page")
    run = Run(task, path, stem, details, data, truth, scores, options)
    try:
        others = [other for other in scored if other != path]
        changes = differences([path, others[0]], run) if differences and others and not truth else []
        sections = [*_rival(path, scored, partial(report.cards, run)), *changes, *report.sections(run)]
    except KeyError as error:
        if details and error.args[0] not in details:  # Not every such file names its task.
            raise FileError(beside, f"lacks {error}, so it belongs to another run; delete it") from None
        raise
    if scores:
        # A breakdown with one row, as by author where there are none, repeats the score.
        single = [name for name, value in scores.metrics.items() if name.startswith("per_") and len(value) < 2]
        metrics = {name: value for name, value in scores.metrics.items() if name not in ("confusion", *single)}
        sections.append(
            Section("All figures", tables=[(header, rows[:_MOST_ROWS]) for header, rows in tabulated(metrics)])
        )
    known = {"scores": scores, "scale": scores and report.scale(run, scores), "truth": truth and cell(truth.name)}
    return render(task, path.name, sections, record=record, **known)


def write_reports(
    task: Benchmark,
    report: Report,
    runs: Sequence[Path],
    out: Path,
    data: Path | None,
    truth: Path | None,
    options: Mapping[str, Any],
    differences: Differences | None = None,
) -> list[Path]:
    """Write the first run's page to `out`, and each other's beside it, under the run's name."""
    options = task.only_options("report", options)
    scored = {path: _scores(task, path, truth, options) for place in runs for path in runs_in(task, place)}
    pages: list[Path] = []
    for number, path in enumerate(scored, 1):
        page = out.with_stem(f"{out.stem}_{_stem(task, path).name}") if pages else out
        pages.append(page.with_stem(f"{page.stem}_{number}") if page in pages else page)
        write_text(pages[-1], _page(task, report, path, data, truth, scored, options, differences))
    return pages
