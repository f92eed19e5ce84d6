"""Pure functions from a run and its truth to scores. Each task's module also has `score_files`, which reads both."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Scores:
    """`score` is the headline metric. `metrics` holds numbers and tables (dicts of dicts); `items` a row per item.

    `units` holds the score of each independent unit, and `score` is their sum if `summed`, otherwise their mean.
    """

    task: str
    score: float
    metrics: dict[str, Any]
    items: list[dict[str, Any]] = field(repr=False)
    units: dict[str, float] = field(repr=False)
    summed: bool = field(default=False, repr=False)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def harmonic(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)
