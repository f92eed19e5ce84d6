"""ADLT: a topic earns half for the number of times and half for the minutes, each max(0, 1 - |said - true| / true).

Where the truth is 0, only an answer of 0 earns that half. The score is the mean over the truth's topics.
"""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.scores import Scores, source_of, within_truth
from firstrun.errors import abbreviated
from firstrun.io.terminal import warn


def closeness(said: int, true: int) -> float:
    return max(0.0, 1 - abs(said - true) / true) if true else float(said == 0)


def score(run: Mapping[int, tuple[int, int]], truth: Mapping[int, tuple[int, int]]) -> Scores:
    halves = {
        t: list(map(closeness, run[t], true)) if t in run else [0.0, 0.0]
        for t, true in sorted(truth.items())
    }
    units = {str(topic): fmean(both) for topic, both in halves.items()}
    rows = {}
    for topic in halves:
        times, minutes = run.get(topic, (None, None))
        row = {
            "times": times,
            "true_times": truth[topic][0],
            "minutes": minutes,
            "true_minutes": truth[topic][1],
        }
        rows[str(topic)] = row | {"score": units[str(topic)]}
    times_score, minutes_score = map(fmean, zip(*halves.values(), strict=True))
    metrics = {
        "times_score": times_score,
        "minutes_score": minutes_score,
        "topics": len(truth),
        "per_topic": rows,
    }
    items = [
        {"topic": int(topic), **row, "lost": (1 - units[topic]) / len(units)}
        for topic, row in rows.items()
    ]
    return Scores("adlt2018", fmean(units.values()), metrics, items, units)


def score_files(run: Path | Mapping[int, tuple[int, int]], truth: Path) -> Scores:
    true = runs.read(truth)
    answers = runs.read(run, true) if isinstance(run, Path) else within_truth(run, true, "topic")
    if absent := sorted(true.keys() - answers.keys()):
        warn(f"{source_of(run)}: no line for topic {abbreviated(absent)}, which scores 0")
    return score(answers, true)
