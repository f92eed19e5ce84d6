"""The official score of ADLT, which asks how often and for how long an activity took place.

A topic earns half of its score for the number of times, and half for the minutes. Each half is
max(0, 1 - |said - true| / true). Where the truth is 0, only an answer of 0 earns that half. The
score of a run is the mean over the truth's topics.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.scores import Scores, source_of, within_truth
from firstrun.errors import abbreviated
from firstrun.io.terminal import warn


def closeness(said: int, true: int) -> float:
    """Return what a number of times, or of minutes, earns: from 0 to 1."""
    if true == 0:
        return float(said == 0)
    return max(0.0, 1 - abs(said - true) / true)


def best_constant(true_values: Sequence[int]) -> int:
    """Return the one answer that earns the most over all these true values."""
    # The sum of the closenesses peaks at one of the true values.
    return max(true_values, key=lambda said: sum(closeness(said, true) for true in true_values))


def score(run: Mapping[int, tuple[int, int]], truth: Mapping[int, tuple[int, int]]) -> Scores:
    """Score each topic's times and minutes. A topic that the run lacks earns 0."""
    times_scores = []
    minutes_scores = []
    per_topic: dict[str, dict[str, Any]] = {}
    items = []
    for topic, (true_times, true_minutes) in sorted(truth.items()):
        times, minutes = run.get(topic, (None, None))
        times_score = 0.0 if times is None else closeness(times, true_times)
        minutes_score = 0.0 if minutes is None else closeness(minutes, true_minutes)
        topic_score = fmean([times_score, minutes_score])
        times_scores.append(times_score)
        minutes_scores.append(minutes_score)

        row = {
            "times": times,
            "true_times": true_times,
            "minutes": minutes,
            "true_minutes": true_minutes,
            "score": topic_score,
        }
        per_topic[str(topic)] = row
        items.append({"topic": int(topic), **row, "lost": (1 - topic_score) / len(truth)})

    metrics = {
        "times_score": fmean(times_scores),
        "minutes_score": fmean(minutes_scores),
        "topics": len(truth),
        "per_topic": per_topic,
    }
    units = {topic: row["score"] for topic, row in per_topic.items()}
    return Scores("adlt2018", fmean(units.values()), metrics, items, units)


def score_files(run: Path | Mapping[int, tuple[int, int]], truth: Path) -> Scores:
    """Score a run, given as a file or as each topic's times and minutes, against a truth file."""
    true_answers = runs.read_truth(truth)
    answers: Mapping[int, tuple[int, int]]
    if isinstance(run, Path):
        answers = runs.read(run, true_answers)
    else:
        answers = within_truth(run, true_answers, "topic")

    absent = sorted(true_answers.keys() - answers.keys())
    if absent:
        warn(f"{source_of(run)}: no line for topic {abbreviated(absent)}, which scores 0")
    return score(answers, true_answers)
