"""`firstrun reproduce`: runs the table of results, and tells whether each figure comes out again.

The table is models/results.yaml. Each command runs in a process of its own, as a user's does.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstrun.config import read_yaml, shipped, yaml_mapping
from firstrun.errors import FileError, InputError, suggestion
from firstrun.io import terminal
from firstrun.io.files import existing_folder
from firstrun.io.tables import as_number


@dataclass(frozen=True)
class Figure:
    """One expected figure.

    Attributes:
        name: what the tables call it.
        score: the arguments of the `firstrun score` command that measures it.
        metric: its key in what that command prints with --json.
        expected: the published value.
        tolerance: how far from it a measurement may lie.
        maximum: the best possible value, if the table gives it.
    """

    name: str
    score: str
    metric: str
    expected: float
    tolerance: float
    maximum: float | None = None


@dataclass(frozen=True)
class Row:
    """One row of results.

    Attributes:
        name: letters, digits and -.
        needs: the folder of its data set, or "" if it needs none.
        commands: those that make its runs. In them, {data} is that folder, and {out} an empty one.
        figures: what the runs should score.
        developed: whether the method was developed on this data, in words.
    """

    name: str
    needs: str
    commands: list[str]
    figures: list[Figure]
    developed: str = ""


@dataclass(frozen=True)
class _Outcome:
    figure: Figure
    measured: float | None
    verdict: str  # "ok", "MISMATCH", "FAILED", or why it was skipped.


def shipped_table() -> Path:
    """Return the path of the table of published results."""
    return shipped("results", "models") / "results.yaml"


def read_rows(path: Path) -> list[Row]:
    """Read a table of results."""
    rows = []
    for name, (node, line) in yaml_mapping(path, read_yaml(path)).items():
        try:
            rows.append(_read_row(path, name, node))
        except (KeyError, TypeError, AttributeError, ValueError):
            raise FileError(
                path,
                f"the row {name} needs a name of letters, digits and -, `commands`, "
                "and `figures` with score, expected and tolerance",
                line,
            ) from None
    return rows


def _read_row(path: Path, name: str, node: Any) -> Row:
    entries = _entries(path, node)
    figures = []
    for name_node, figure_node in entries["figures"]:
        figures.append(_read_figure(path, name_node.value, figure_node))
    commands = [_on_one_line(command_node.value) for command_node in entries["commands"]]
    if not figures or not name.replace("-", "").isalnum():
        raise ValueError(name)
    return Row(
        name=name,
        needs=str(entries.get("needs", "")),
        commands=commands,
        figures=figures,
        developed=str(entries.get("developed", "")),
    )


def _read_figure(path: Path, name: str, node: Any) -> Figure:
    entries = _entries(path, node)
    expected = as_number(entries["expected"])
    tolerance = as_number(entries["tolerance"])
    if expected is None or tolerance is None:
        raise ValueError(name)
    return Figure(
        name=name.strip(),
        score=_on_one_line(entries["score"]),
        metric=entries.get("metric", "score"),
        expected=expected,
        tolerance=tolerance,
        maximum=as_number(entries.get("maximum", "")),
    )


def _entries(path: Path, node: Any) -> dict[str, Any]:
    """Return what each key of a YAML mapping holds: a text, a list of nodes, or pairs of nodes."""
    return {key: child.value for key, (child, _) in yaml_mapping(path, node).items()}


def _on_one_line(command: str) -> str:
    """Return the command with one space between its words. An open quote raises ValueError."""
    return shlex.join(shlex.split(command))


def _run(command: str, data: Path, out: Path) -> str | None:
    """Run a command of the table, and return what it prints, or None if it fails."""
    words = []
    for word in shlex.split(command):
        words.append(word.replace("{data}", str(data)).replace("{out}", str(out)))

    runs_a_network = bool(words) and words[0] in ("train", "predict")
    sets_precision = any(word.startswith("precision=") for word in words)
    if runs_a_network and not sets_precision:
        words.append("precision=32")  # As the figures were measured; a GPU would choose bf16.

    terminal.note(f"$ firstrun {shlex.join(words)}")
    process = subprocess.run(
        [sys.executable, "-m", "firstrun", *words], stdout=subprocess.PIPE, text=True, check=False
    )
    return process.stdout if process.returncode == 0 else None


def _measure(figure: Figure, data: Path, out: Path) -> float | None:
    """Score a run, and return the figure; None if that fails, or gives no such number."""
    printed = _run(f"score {figure.score} --json", data, out)
    if not printed:
        return None
    scores = json.loads(printed)
    values = {**scores["metrics"], **scores}  # The headline score lies beside the other metrics.
    measured = values.get(figure.metric)
    return measured if isinstance(measured, int | float) else None


def _reproduce_row(row: Row, data_root: Path | None, out: Path) -> list[_Outcome]:
    """Run the row's commands, up to the first that fails, and judge each of its figures."""
    data = (data_root or Path()) / row.needs
    if row.needs and not (data_root and data.exists()):
        return [_Outcome(figure, None, f"skipped: needs {row.needs}") for figure in row.figures]

    for command in row.commands:
        if _run(command, data, out) is None:
            return [_Outcome(figure, None, "FAILED") for figure in row.figures]

    outcomes = []
    for figure in row.figures:
        measured = _measure(figure, data, out)
        if measured is None:
            verdict = "FAILED"
        elif abs(measured - figure.expected) <= figure.tolerance:
            verdict = "ok"
        else:
            verdict = "MISMATCH"
        outcomes.append(_Outcome(figure, measured, verdict))
    return outcomes


def _select_rows(rows: list[Row], prefixes: Sequence[str]) -> list[Row]:
    """Return the rows whose names start with any of the prefixes; all, if there is none."""
    if not prefixes:
        return rows
    names = [row.name for row in rows]
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            raise InputError(f"no row starts with {prefix}; {suggestion(prefix, names)}")
    return [row for row in rows if row.name.startswith(tuple(prefixes))]


def _data_root(data: Path | None) -> Path | None:
    """Return the folder that holds the data sets: --data, or else the environment's."""
    if data:
        return existing_folder(data)
    from_environment = os.environ.get("FIRSTRUN_TEST_DATA")
    return Path(from_environment) if from_environment else None


def reproduce(names: Sequence[str], data: Path | None, table: Path | None, out: Path | None) -> int:
    """Run the rows whose names start with any of `names`, and print each figure's verdict.

    The status is 1 if a command fails or a figure differs. A row without its data is only skipped.
    """
    rows = _select_rows(read_rows(table or shipped_table()), names)
    data_root = _data_root(data)

    lines = []
    status = 0
    with tempfile.TemporaryDirectory(prefix="firstrun-") as scratch:
        out = out or Path(scratch)
        for row in rows:
            for outcome in _reproduce_row(row, data_root, out / row.name):
                figure = outcome.figure
                expectation = (row.name, figure.name, figure.expected, figure.tolerance)
                lines.append((*expectation, outcome.measured, outcome.verdict))
                if outcome.verdict in ("MISMATCH", "FAILED"):
                    status = 1
    print(terminal.table(["row", "figure", "expected", "tolerance", "found", "verdict"], lines))
    return status
