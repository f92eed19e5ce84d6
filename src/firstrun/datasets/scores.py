"""What a scorer gives, and the small steps that scorers share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from firstrun.errors import InputError, abbreviated
from firstrun.grouping import grouped

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class Scores:
    """A run's scores: the headline `score`, `metrics` with numbers and tables (dicts of dicts), and rows of `items`.

    An item starts with its name, and has its `score` and the points of the headline metric that it `lost`.
    `units` holds the score of each independent unit, and `score` is their sum if `summed`, otherwise their mean.
    If units weigh unequally, each score has been multiplied by its entry in `weights`, whose mean is 1.
    """

    task: str
    score: float
    metrics: dict[str, Any]
    items: list[dict[str, Any]] = field(repr=False)
    units: dict[str, float] = field(repr=False)
    summed: bool = field(default=False, repr=False)
    unit: str = field(default="", repr=False)  # What a unit is, if not what the benchmark says.
    weights: dict[str, float] = field(default_factory=dict, repr=False)


def source_of(run: object) -> Path:
    """Return what messages call a run, which may be a file or the answers themselves."""
    return run if isinstance(run, Path) else Path("the run")


def within_truth(answers: Mapping[K, V], truth: Collection[K], what: str) -> dict[K, V]:
    """Return answers that were given as a dict, held to the same rule as a file's."""
    if strays := [key for key in answers if key not in truth]:
        raise InputError(
            f"the run's {what} {abbreviated(map(repr, strays), 4)} is not in the truth; is it the right truth?"
        )
    return dict(answers)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def harmonic(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)


def split_items(scores: Scores, by: str) -> dict[str, Scores]:
    """Return the score of each group of items that share a value of `by`. Each item is a unit of its own."""
    parts = {}
    for name, items in grouped((str(item[by]), item) for item in scores.items).items():
        units = {str(next(iter(item.values()))): item["score"] for item in items}
        total = sum(units.values()) / (1 if scores.summed else len(units))
        parts[name] = Scores(scores.task, total, {}, items, units, scores.summed)
    return parts
