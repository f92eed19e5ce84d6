"""Giving a run its name and writing its files."""

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from firstrun.datasets.benchmark import Benchmark
from firstrun.errors import FileError, InputError, quoted
from firstrun.io.companions import DETAILS, RECORD, own_record, versions
from firstrun.io.files import PARTIAL, replacing, require_writable
from firstrun.version import FORMAT


class QueryAnswer(NamedTuple):
    """The answer to --query: as plain values for a program, and as text for the terminal."""

    values: Mapping[str, object] | Sequence[Mapping[str, object]]
    text: str


@dataclass
class Prediction:
    """A run, before it has a name."""

    files: Mapping[
        str, str | Iterable[str]
    ]  # The text of each file, by what follows TEAM_runN in its name.
    details: dict[str, Any]  # Arrays for `report`.
    method: str = ""
    own_prompts: bool = False
    notes: dict[str, object] = field(default_factory=dict)  # More for the run's JSON.
    answer: QueryAnswer | None = None
    also: Sequence[str] = ()  # Which of `files`, besides the run itself, the user asked for.


def relative(paths: Iterable[Path], data: Path) -> list[str]:
    """Return each path within the data folder, for a run's details; or "" for one outside it."""
    start = str(data / "x")[:-1]  # By text, which is ten times as fast as pathlib.
    return [
        text[len(start) :].replace(os.sep, "/") if text.startswith(start) else ""
        for text in map(str, paths)
    ]


def refuse_inside(out: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise FileError(
                out,
                f"lies inside the data folder {folder}, which is only read; choose another --out",
            )


def refuse_overwriting(written: Iterable[Path], read: Iterable[object]) -> None:
    """Refuse to write over a file that the same command reads. Values in `read` that are no paths are passed over."""
    inputs = [
        Path(own)
        for own in read
        if isinstance(own, str | os.PathLike) and os.path.isfile(own)  # noqa: PTH113
    ]
    for path in filter(Path.is_file, written):
        if any(map(path.samefile, inputs)):
            raise FileError(
                path,
                "is read by this command, and would be written over; choose another place to write",
            )


def refuse_output(
    out: Path, endings: Sequence[str], read: Iterable[object], data: Path | None = None
) -> None:
    """Refuse a file to write that has another ending, lies in the data, is also read, or cannot be written."""
    if out.suffix.lower() not in endings:
        raise FileError(out, f"the name must end in {endings[0]}")
    refuse_inside(out, [data] if data else [])
    refuse_overwriting([out], read)
    require_writable(out.parent)


@dataclass(frozen=True)
class Destination:
    """The place of TEAM_runN's files. Making one checks it, before the long work. `read` are the command's inputs."""

    benchmark: Benchmark
    out: Path
    team: str
    run: int
    read: Collection[object] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", self.team):
            raise InputError(
                f"the team {quoted(self.team)} goes into file names; use letters, digits and _ . @ + - only"
            )
        if not 1 <= self.run < 10**9:
            raise InputError(f"the run number must be a whole number from 1 up, not {self.run}")
        refuse_overwriting(self.out.glob(f"{self.team}_run{self.run}[._]*"), self.read)
        other = own_record(self.path(RECORD)).get("task", self.benchmark.name)
        if other != self.benchmark.name:
            raise FileError(
                self.path(RECORD),
                f"belongs to a run of {other}; choose another --run, --team or --out",
            )
        require_writable(self.out)

    def path(self, ending: str) -> Path:
        return self.out / f"{self.team}_run{self.run}{ending}"

    def _remove_stale(self, prediction: Prediction) -> None:
        """Remove the files of an earlier run of this name that the new one lacks, which would pass for its own."""
        if self.benchmark.run_files[0] in prediction.files:
            for ending in set(self.benchmark.run_files) - prediction.files.keys():
                self.path(ending).unlink(missing_ok=True)

    def write(self, prediction: Prediction, record: Mapping[str, object]) -> list[Path]:
        """Write the run's files. None takes its name until all are whole, so a full disk leaves an earlier run."""
        import numpy as np

        benchmark = self.benchmark
        head = {"format": FORMAT, "task": benchmark.name, "team": self.team, "run": self.run}
        head |= {"method": prediction.method, "official_format": benchmark.official_format}
        whole = {**head, **record, **prediction.notes, "versions": versions()}
        texts = {**prediction.files, RECORD: json.dumps(whole, indent=2) + "\n"}
        with ExitStack() as files:
            for ending, text in texts.items():
                file = files.enter_context(replacing(self.path(ending)))
                file.writelines(
                    part.encode() for part in ([text] if isinstance(text, str) else text)
                )
                file.flush()
            details = files.enter_context(replacing(self.path(DETAILS)))
            np.savez(details, format=FORMAT, task=benchmark.name, **prediction.details)
        self._remove_stale(prediction)
        return [
            self.path(ending)
            for ending in (*benchmark.run_files, *prediction.also)
            if ending in prediction.files
        ]

    def write_checked(
        self, prediction: Prediction, record: Mapping[str, object], data: Path, **options: object
    ) -> list[Path]:
        """Write the answers of a user's model, unless `check` would refuse them."""
        options = {
            name: value
            for name, value in options.items()
            if name in self.benchmark.options_of("check")
        }
        self.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", self.out) as folder:
            # The campaign's limit on run numbers is for submissions, so the trial has the first.
            runs = replace(self, out=Path(folder), run=1).write(
                prediction, {**record, "run": self.run}
            )
            for run in runs[: self.benchmark.scored_files]:
                if faults := self.benchmark.runs().check(run, data, **options):
                    raise InputError(
                        f"the run would fail `check`, and was not written: {faults[0].message}"
                    )
            start = len(f"{self.team}_run1")
            for path in Path(folder).iterdir():
                path.replace(self.path(path.name[start:]))
        self._remove_stale(prediction)
        return [self.path(run.name[start:]) for run in runs]
