"""What a scorer gives, and the small steps that scorers share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from firstrun.errors import InputError, some

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class Scores:
    """`score` is the headline metric. `metrics` holds numbers and tables (dicts of dicts); `items` a row per item.

    An item starts with its name, and has its `score` and the points of the headline metric that it `lost`.
    `units` holds the score of each independent unit, and `score` is their sum if `summed`, otherwise their mean.
    """

    task: str
    score: float
    metrics: dict[str, Any]
    items: list[dict[str, Any]] = field(repr=False)
    units: dict[str, float] = field(repr=False)
    summed: bool = field(default=False, repr=False)


def source_of(run: object) -> Path:
    """What messages call a run, which may be a file or the answers themselves."""
    return run if isinstance(run, Path) else Path("the run")


def within_truth(answers: Mapping[K, V], truth: Collection[K], what: str) -> dict[K, V]:
    """Answers that were given as a dict, held to the same rule as a file's."""
    if strays := [key for key in answers if key not in truth]:
        raise InputError(f"the run's {what} {some(map(repr, strays), 4)} is not in the truth; is it the right truth?")
    return dict(answers)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def harmonic(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)
