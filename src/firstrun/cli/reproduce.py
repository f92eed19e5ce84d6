"""`firstrun reproduce`: runs the table of results, and tells whether each figure comes out again."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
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
    """One expected figure. `metric` is looked up in what `firstrun score <score> --json` prints."""

    name: str
    score: str
    metric: str
    expected: float
    tolerance: float
    maximum: float | None = None


@dataclass(frozen=True)
class Row:
    """One row of results. In a command, {data} is the folder that it `needs`, and {out} an empty one.

    `developed` tells whether the method was developed on this data.
    """

    name: str
    needs: str
    commands: list[str]
    figures: list[Figure]
    developed: str = ""


def _figure(path: Path, label: str, node: Any) -> Figure:
    values = {key: value.value for key, (value, _) in yaml_mapping(path, node).items()}
    expected, tolerance = as_number(values["expected"]), as_number(values["tolerance"])
    if expected is None or tolerance is None:
        raise ValueError(label)
    score, maximum = shlex.join(shlex.split(values["score"])), as_number(values.get("maximum", ""))
    return Figure(label.strip(), score, values.get("metric", "score"), expected, tolerance, maximum)


def read_rows(path: Path) -> list[Row]:
    rows = []
    for name, (node, line) in yaml_mapping(path, read_yaml(path)).items():
        try:
            parts = {key: value for key, (value, _) in yaml_mapping(path, node).items()}
            figures = [
                _figure(path, label.value, figure) for label, figure in parts["figures"].value
            ]
            commands = [
                shlex.join(shlex.split(command.value)) for command in parts["commands"].value
            ]
            if not figures or not name.replace("-", "").isalnum():
                raise ValueError(name)
            needs, developed = (
                str(parts[key].value) if key in parts else "" for key in ("needs", "developed")
            )
            rows.append(Row(name, needs, commands, figures, developed))
        except (KeyError, TypeError, AttributeError, ValueError):
            form = "a name of letters, digits and -, `commands`, and `figures` with score, expected and tolerance"
            raise FileError(path, f"the row {name} needs {form}", line) from None
    return rows


def _run(command: str, data: Path, out: Path) -> str | None:
    """Return what the command prints, or None if it fails."""
    words = [
        word.replace("{data}", str(data)).replace("{out}", str(out))
        for word in shlex.split(command)
    ]
    if words[:1] in (["train"], ["predict"]) and not any(
        word.startswith("precision=") for word in words
    ):
        words.append("precision=32")  # As the figures were measured; a GPU would choose bf16.
    terminal.note(f"$ firstrun {shlex.join(words)}")
    done = subprocess.run(
        [sys.executable, "-m", "firstrun", *words], stdout=subprocess.PIPE, text=True, check=False
    )
    return None if done.returncode else done.stdout


def _results(row: Row, data: Path | None, out: Path) -> Iterator[tuple[Figure, float | None, str]]:
    folder = (data or Path()) / row.needs
    if row.needs and not (data and folder.exists()):
        yield from ((figure, None, f"skipped: needs {row.needs}") for figure in row.figures)
        return
    ran = all(_run(command, folder, out) is not None for command in row.commands)
    for figure in row.figures:
        printed = _run(f"score {figure.score} --json", folder, out) if ran else None
        scores = json.loads(printed) if printed else {"metrics": {}}
        measured = (scores["metrics"] | scores).get(figure.metric)
        if isinstance(measured, int | float):
            yield (
                figure,
                measured,
                "ok" if abs(measured - figure.expected) <= figure.tolerance else "MISMATCH",
            )
        else:
            yield figure, None, "FAILED"


def shipped_table() -> Path:
    return shipped("results", "models") / "results.yaml"


def reproduce(names: Sequence[str], data: Path | None, table: Path | None, out: Path | None) -> int:
    """Run the rows whose names start with any of `names`, and print each figure's verdict."""
    rows = read_rows(table or shipped_table())
    for name in names:
        if not any(row.name.startswith(name) for row in rows):
            raise InputError(
                f"no row starts with {name}; {suggestion(name, [row.name for row in rows])}"
            )
    usual = os.environ.get("FIRSTRUN_TEST_DATA")
    data = existing_folder(data) if data else Path(usual) if usual else None
    with tempfile.TemporaryDirectory(prefix="firstrun-") as scratch:
        lines = [
            (row.name, figure.name, figure.expected, figure.tolerance, measured, verdict)
            for row in rows
            if row.name.startswith(tuple(names) or "")
            for figure, measured, verdict in _results(row, data, (out or Path(scratch)) / row.name)
        ]
    print(terminal.table(["row", "figure", "expected", "tolerance", "found", "verdict"], lines))
    return int(any(line[-1] in ("MISMATCH", "FAILED") for line in lines))
