"""What a baseline consists of: its settings, and the modules that train, predict and report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from firstrun.config import Settings
from firstrun.datasets.benchmark import Option
from firstrun.errors import InputError

if TYPE_CHECKING:
    from firstrun.report.parts import Run, Section

Model = dict[str, Any]  # Arrays and plain values. Its "validation" is shown to the user, like `Scores.metrics`.


@dataclass
class Prediction:
    files: Mapping[str, str | Iterable[str]]  # The text of each file, by what follows TEAM_runN in its name.
    details: Mapping[str, Any]  # Arrays for `report`.
    method: str
    fingerprint: str
    pretrained: bool
    own_prompts: bool = False
    notes: dict[str, Any] = field(default_factory=dict)  # More for the run's JSON.
    answer: str = ""  # To a question asked in the terminal.
    also: Sequence[str] = ()  # Which of `files`, besides the run itself, the user asked for.


class Pipeline(Protocol):
    def train(self, *args: Any, **options: Any) -> Model: ...

    def predict(self, *args: Any, **options: Any) -> Prediction: ...


class Report(Protocol):
    """A task's part of the HTML page."""

    def sections(self, run: "Run") -> Iterator["Section"]: ...


@dataclass(frozen=True)
class Baseline:
    """Its parts are imported on first use, so that only training and prediction load torch."""

    settings: type[Settings]
    pipeline: Callable[[], Pipeline]
    report: Callable[[], Report]
    options: tuple[Option, ...] = ()
    needs_training: bool = True
    several_folders: bool = False  # Whether `train` takes more than one --data.


def relative(paths: Iterable[Path], data: Path) -> list[str]:
    """For a run's details; empty for a path outside the data folder."""
    return [path.relative_to(data).as_posix() if path.is_relative_to(data) else "" for path in paths]


def refuse_mixed(models: Sequence[Model], key: str) -> None:
    if any(model[key] != models[0][key] for model in models):
        raise InputError(f"the checkpoints know different {key}; an ensemble needs models of the same training data")


def at_most_one(models: Sequence[Model]) -> Model | None:
    if len(models) > 1:
        raise InputError("this task makes no ensembles; give one --checkpoint")
    return models[0] if models else None


def ensemble_method(methods: Sequence[str]) -> str:
    if len(methods) == 1:
        return methods[0]
    return f"The mean of the probabilities of {len(methods)} models. " + " ".join(dict.fromkeys(methods))
