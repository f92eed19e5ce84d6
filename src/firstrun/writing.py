"""Giving a run its name and writing its files."""

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstrun.baseline import Prediction
from firstrun.errors import FileError, InputError, quoted
from firstrun.io.companions import DETAILS, RECORD, own_record, versions
from firstrun.io.files import replacing, require_writable
from firstrun.tasks import Task
from firstrun.version import FORMAT


@dataclass(frozen=True)
class Destination:
    """The place of TEAM_runN's files. Making one checks it, before the long work."""

    task: Task
    out: Path
    team: str
    run: int

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.@+-]{0,99}", self.team):
            raise InputError(
                f"the team {quoted(self.team)} goes into file names; use letters, digits and _ . @ + - only"
            )
        if not 1 <= self.run <= self.task.benchmark.most_runs:
            raise InputError(f"the run number must be from 1 to {self.task.benchmark.most_runs}, not {self.run}")
        other = own_record(self.path(RECORD)).get("task", self.task.name)
        if other != self.task.name:
            raise FileError(self.path(RECORD), f"belongs to a run of {other}; choose another --run, --team or --out")
        require_writable(self.out)

    def path(self, ending: str) -> Path:
        return self.out / f"{self.team}_run{self.run}{ending}"

    def write(self, prediction: Prediction, record: Mapping[str, Any]) -> list[Path]:
        """No file takes its name until all are written, so a full disk leaves an earlier run as it was."""
        import numpy as np

        benchmark = self.task.benchmark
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
