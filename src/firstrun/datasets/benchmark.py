"""What a benchmark consists of: the facts that its organisers fixed, and the modules that read, check and score it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from firstrun.datasets.scores import Scores, split_items
from firstrun.errors import Fault, InputError
from firstrun.io.files import existing_folder, nothing_here

SCORING = ("score", "compare", "report")


@dataclass(frozen=True)
class Option:
    """A flag that a task adds to some commands. It reaches the task's parts as a keyword argument."""

    name: str
    commands: tuple[str, ...]
    about: str
    value: str = "PATH"
    convert: Callable[[Any], Any] = Path

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


@dataclass
class Inspection:
    """What `inspect` tells: numbers and tables, as in `Scores.metrics`; faults; and the photos left to be checked."""

    facts: dict[str, object]
    faults: list[Fault] = field(default_factory=list)
    photos: Sequence[Path] = ()


@dataclass(frozen=True)
class Demo:
    """Where the data lies, and each command's options. `chance` is a run, as text, that never looked at the media."""

    train: Path
    test: Path
    truth: Path
    chance: Mapping[str, str]
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


class Records(Protocol):
    """A folder to typed records. Here and below, further arguments are the task's options."""

    SOURCE: str  # A sentence on where the data comes from.

    def inspect(self, data: Path, *args: Any, **options: Any) -> Inspection: ...

    def items(self, data: Path, *args: Any, **options: Any) -> Sequence[str | int]: ...


class Runs(Protocol):
    """Run files: `read` forgives every ordinary spelling, and `check` forgives nothing."""

    def read(self, path: Path) -> Mapping[Any, Any]: ...

    def check(self, path: Path, data: Path | None, *args: Any, **options: Any) -> list[Fault]: ...


class Scoring(Protocol):
    """The official metric."""

    def score_files(self, run: Any, truth: Path, *args: Any, **options: Any) -> Scores: ...


@dataclass(frozen=True)
class Benchmark:
    """One edition. Its parts are imported on first use, so that a command pays only for what it needs."""

    name: str
    title: str
    run_files: tuple[
        str, ...
    ]  # What follows TEAM_runN in each file's name; the first is the headline run.
    headline: str
    unit: str  # What `compare` resamples.
    official_format: bool
    records: Callable[[], Records]
    runs: Callable[[], Runs]
    scoring: Callable[[], Scoring]
    make_demo: Callable[
        [Path], Demo
    ]  # Fills a folder with generated data in the real layout, with a signal to learn.
    options: tuple[Option, ...] = ()

    splits: tuple[
        str, ...
    ] = ()  # What `compare --by` takes: keys of `Scores.items`, unless `split` reads them.
    split: Callable[[Scores, str], dict[str, Scores]] = split_items
    scored_files: int | None = (
        None  # How many of `run_files` are named to `check` and `score`; all by default.
    )
    published: Mapping[str, Mapping[str, float]] = field(
        default_factory=dict
    )  # By metric, then by run.
    groups: Callable[[Path], Sequence[str]] | None = (
        None  # Groups of items, which `write_run` also takes as rows.
    )
    class_name: Callable[[str], str] = str  # A class's name as a run spells it.
    implied_classes: tuple[str, ...] = ()  # Those that `write_run` knows without being told.

    def options_of(self, command: str) -> dict[str, Option]:
        return {option.name: option for option in self.options if command in option.commands}

    def split_options(
        self, command: str, given: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the command's options among `given`, converted; and the rest."""
        known = self.options_of(command)
        options = {
            name: known[name].convert(given[name]) for name in known if given.get(name) is not None
        }
        return options, {name: value for name, value in given.items() if name not in known}

    def only_options(self, command: str, given: Mapping[str, Any]) -> dict[str, Any]:
        options, rest = self.split_options(command, given)
        if rest:
            known = ", ".join(self.options_of(command)) or "none"
            raise InputError(
                f"`{command} {self.name}` has no option {next(iter(rest))}; its options: {known}"
            )
        return options

    def data_folder(self, folder: Path) -> Path:
        """Return the folder, or an error that says where the data comes from."""
        if not folder.exists():
            raise nothing_here(folder, "data", self.records().SOURCE)
        return existing_folder(folder)
