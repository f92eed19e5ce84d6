"""What a baseline consists of: its settings, and the modules that train, predict and report."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, TypeVar

from firstrun.config import Settings
from firstrun.datasets.benchmark import Option
from firstrun.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from firstrun.datasets.scores import Scores
    from firstrun.engine.folder import ModelFolder
    from firstrun.report.parts import Run, Scale, Section

T = TypeVar("T")
# A family's own types: its model, a TypedDict of arrays and plain values; its settings; and one folder or several.
Model = TypeVar("Model", bound=Mapping[str, object])
Own = TypeVar("Own", bound=Settings)
Data_contra = TypeVar("Data_contra", Path, Sequence[Path], contravariant=True)
Model_co = TypeVar("Model_co", covariant=True)
Model_contra = TypeVar("Model_contra", contravariant=True)
Own_contra = TypeVar("Own_contra", contravariant=True)


@dataclass
class Prediction:
    """A run, before it has a name."""

    files: Mapping[str, str | Iterable[str]]  # The text of each file, by what follows TEAM_runN in its name.
    details: dict[str, Any]  # Arrays for `report`.
    method: str = ""
    fingerprint: str = ""
    pretrained: bool = False
    own_prompts: bool = False
    notes: dict[str, Any] = field(default_factory=dict)  # More for the run's JSON.
    answer: str = ""  # To a question asked in the terminal.
    also: Sequence[str] = ()  # Which of `files`, besides the run itself, the user asked for.


class Answer(TypedDict):
    """One line of `identify`. `kind` is species, room or object."""

    name: str
    probability: float
    kind: str


class Pipeline(Protocol[Data_contra, Model, Own_contra]):
    """Further arguments are the task's options."""

    def train(
        self, data: Data_contra, folder: "ModelFolder", settings: Own_contra, *args: Any, **options: Any
    ) -> Model: ...

    def predict(
        self, data: Path, models: Sequence[tuple[Model, Own_contra]], settings: Own_contra, *args: Any, **options: Any
    ) -> Prediction: ...

    def write_run(
        self, values: "np.ndarray", data: Path, classes: Sequence[str] | None, *args: Any, **options: Any
    ) -> Prediction: ...

    def load(self, model: Model, settings: Own_contra) -> "nn.Module": ...


class Identifier(Protocol[Model_contra, Own_contra]):
    """A pipeline that also answers for loose files."""

    def identify(self, model: Model_contra, settings: Own_contra, files: Sequence[Path]) -> list[Answer]: ...


class Adopter(Protocol[Model_co, Own]):
    """Reads a checkpoint that another program saved. `typed` has the keys of the settings that the user set."""

    def adopt(self, place: Path, settings: Own, typed: Collection[str]) -> tuple[Model_co, Own] | None: ...


class Report(Protocol):
    """A task's part of the HTML page."""

    def sections(self, run: "Run") -> Iterator["Section"]: ...

    def scale(self, run: "Run", scores: "Scores") -> "Scale": ...


@dataclass(frozen=True)
class Baseline(Generic[Data_contra, Model, Own]):
    """Its parts are imported on first use, so that only training and prediction load torch.

    mypy checks that they agree: `predict` and `load` take what `train` returns, and all take these settings.
    """

    settings: type[Own]
    pipeline: Callable[[], Pipeline[Data_contra, Model, Own]]
    report: Callable[[], Report]
    identifies: Callable[[], Identifier[Model, Own]] | None = None
    adopts: Callable[[], Adopter[Model, Own]] | None = None
    options: tuple[Option, ...] = ()
    writes_offsets: bool = False  # Whether `write_run` takes seconds, not probabilities.
    needs_training: bool = True
    several_folders: bool = False  # Whether `train` takes more than one --data.


def relative(paths: Iterable[Path], data: Path) -> list[str]:
    """For a run's details; empty for a path outside the data folder."""
    return [path.relative_to(data).as_posix() if path.is_relative_to(data) else "" for path in paths]


def refuse_mixed(known: Sequence[object], what: str) -> None:
    """`known` has each model's classes."""
    if any(classes != known[0] for classes in known):
        raise InputError(f"the checkpoints know different {what}; an ensemble needs models of the same training data")


def at_most_one(models: Sequence[T]) -> T | None:
    if len(models) > 1:
        raise InputError("this task makes no ensembles; give one --checkpoint")
    return models[0] if models else None


def ensemble_method(methods: Sequence[str]) -> str:
    if len(methods) == 1:
        return methods[0]
    return f"The mean of the probabilities of {len(methods)} models. " + " ".join(dict.fromkeys(methods))
