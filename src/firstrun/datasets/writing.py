"""Giving a run its name and writing its files."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from firstrun.datasets.benchmark import Benchmark
from firstrun.errors import FileError, InputError, quoted
from firstrun.io.companions import DETAILS, RECORD, own_record, versions
from firstrun.io.files import PARTIAL, replacing, require_writable
from firstrun.version import FORMAT


@dataclass
class Prediction:
    """A run, before it has a name."""

    files: Mapping[str, str | Iterable[str]]  # The text of each file, by what follows TEAM_runN in its name.
    details: dict[str, Any]  # Arrays for `report`.
    method: str = ""
    own_prompts: bool = False
    notes: dict[str, Any] = field(default_factory=dict)  # More for the run's JSON.
    answer: str = ""  # To a question asked in the terminal.
    also: Sequence[str] = ()  # Which of `files`, besides the run itself, the user asked for.


def relative(paths: Iterable[Path], data: Path) -> list[str]:
    """For a run's details; empty for a path outside the data folder."""
    start = str(data / "x")[:-1]  # By text, which is ten times as fast as pathlib.
    return [text[len(start) :].replace(os.sep, "/") if text.startswith(start) else "" for text in map(str, paths)]


def refuse_inside(out: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise FileError(
                out, f"lies inside the data folder {folder}, which is never written to; choose another --out"
            )


@dataclass(frozen=True)
class Destination:
    """The place of TEAM_runN's files. Making one checks it, before the long work."""

    benchmark: Benchmark
    out: Path
    team: str
    run: int

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", self.team):
            raise InputError(
                f"the team {quoted(self.team)} goes into file names; use letters, digits and _ . @ + - only"
            )
        if not 1 <= self.run <= self.benchmark.most_runs:
            raise InputError(f"the run number must be from 1 to {self.benchmark.most_runs}, not {self.run}")
        other = own_record(self.path(RECORD)).get("task", self.benchmark.name)
        if other != self.benchmark.name:
            raise FileError(self.path(RECORD), f"belongs to a run of {other}; choose another --run, --team or --out")
        require_writable(self.out)

    def path(self, ending: str) -> Path:
        return self.out / f"{self.team}_run{self.run}{ending}"

    def write(self, prediction: Prediction, record: Mapping[str, Any]) -> list[Path]:
        """No file takes its name until all are written, so a full disk leaves an earlier run as it was."""
        import numpy as np

        benchmark = self.benchmark
        head = {
            "format": FORMAT,
            "task": benchmark.name,
            "team": self.team,
            "run": self.run,
            "method": prediction.method,
        }
        whole = {
            **head,
            "official_format": benchmark.official_format,
            **record,
            **prediction.notes,
            "versions": versions(),
        }
        texts = {**prediction.files, RECORD: json.dumps(whole, indent=2) + "\n"}
        with ExitStack() as files:
            for ending, text in texts.items():
                file = files.enter_context(replacing(self.path(ending)))
                file.writelines(part.encode() for part in ([text] if isinstance(text, str) else text))
                file.flush()
            np.savez(
                files.enter_context(replacing(self.path(DETAILS))),
                format=FORMAT,
                task=benchmark.name,
                **prediction.details,
            )
        return [self.path(ending) for ending in (*benchmark.run_files, *prediction.also) if ending in prediction.files]

    def write_checked(
        self, prediction: Prediction, record: Mapping[str, Any], data: Path, **options: Any
    ) -> list[Path]:
        """For the answers of a user's model: a run that `check` would refuse is not written."""
        options = {name: value for name, value in options.items() if name in self.benchmark.options_of("check")}
        self.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", self.out) as folder:
            runs = replace(self, out=Path(folder)).write(prediction, record)
            for run in runs[: self.benchmark.scored_files]:
                if faults := self.benchmark.runs().check(run, data, **options):
                    raise InputError(f"the run would fail `check`, and was not written: {faults[0].message}")
            for path in Path(folder).iterdir():
                path.replace(self.out / path.name)
        return [self.out / run.name for run in runs]
