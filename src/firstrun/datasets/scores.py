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
    """A run's scores.

    Attributes:
        task: the benchmark's name.
        score: the headline metric.
        metrics: numbers, and tables as dicts of dicts.
        items: a row for each item. It starts with the item's name, and has its `score` and the
            points of the headline metric that it `lost`.
        units: the score of each independent unit, which `compare` resamples.
        summed: whether `score` is the sum of `units`. Otherwise it is their mean.
        unit: what a unit is, if that is not what the benchmark says.
        weights: if units weigh unequally, what each one's score has been multiplied by. Their mean
            is 1.
    """

    task: str
    score: float
    metrics: dict[str, Any]
    items: list[dict[str, Any]] = field(repr=False)
    units: dict[str, float] = field(repr=False)
    summed: bool = field(default=False, repr=False)
    unit: str = field(default="", repr=False)
    weights: dict[str, float] = field(default_factory=dict, repr=False)


def source_of(run: object) -> Path:
    """Return what messages call a run, which may be a file or the answers themselves."""
    return run if isinstance(run, Path) else Path("the run")


def within_truth(answers: Mapping[K, V], truth: Collection[K], what: str) -> dict[K, V]:
    """Return a copy of answers that came as a dict. As in a file, the truth must have each key.

    `what` is the message's word for a key, such as "frame".
    """
    unknown = [repr(key) for key in answers if key not in truth]
    if unknown:
        raise InputError(
            f"the run's {what} {abbreviated(unknown, 4)} is not in the truth; "
            "is it the right truth?"
        )
    return dict(answers)


def ratio(part: float, whole: float) -> float:
    """Return part / whole, or 0 if the whole is 0."""
    return float(part / whole) if whole else 0.0


def harmonic(precision: float, recall: float) -> float:
    """Return F1, which is the harmonic mean of the two."""
    return ratio(2 * precision * recall, precision + recall)


def split_items(scores: Scores, by: str) -> dict[str, Scores]:
    """Return the score of each group of items that share a value of `by`. Each item is a unit."""
    groups = grouped((str(item[by]), item) for item in scores.items)
    parts = {}
    for group, items in groups.items():
        units = {}
        for item in items:
            name = next(iter(item.values()))  # An item starts with its name.
            units[str(name)] = item["score"]
        total = sum(units.values())
        score = float(total) if scores.summed else total / len(units)
        parts[group] = Scores(
            scores.task, score, metrics={}, items=items, units=units, summed=scores.summed
        )
    return parts
