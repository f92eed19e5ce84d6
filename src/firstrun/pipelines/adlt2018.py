"""ADLT: probabilities for each minute, then episodes, then times and minutes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from firstrun.models.lifelog2018.decision import Evidence, Rule, episodes, minute_probabilities, times_and_minutes
from firstrun.pipelines import Model, Prediction, lifelog2018, relative
from firstrun.runs import adlt2018 as runs
from firstrun.scoring.adlt2018 import closeness
from firstrun.tasks.lifelog2018 import LifelogSettings
from firstrun.terminal import table

_METHOD = "A two-state hidden Markov model over minutes bridges glances and gaps; its episodes are counted and summed."


def _score(log: lifelog2018.Lifelog, evidence: Evidence, rule: Rule, truth: tuple[int, int]) -> float:
    found = episodes(minute_probabilities(evidence, rule), evidence.per_minute())
    return fmean(map(closeness, (max(1, said) for said in times_and_minutes(found)), truth))


_GRID = {
    "threshold": (0.02, 0.04, 0.08, 0.15, 0.3, 0.5),
    "switch": (0.0001, 0.001, 0.01, 0.05),
    "bridge": (2, 4, 10, 20),
}
train = partial(lifelog2018.train, lifelog2018.Tuning(runs.read, _GRID, _score))


def _best_picture(evidence: Evidence, odds: np.ndarray, first: int, last: int) -> int:
    start, stop = np.searchsorted(evidence.slots, [first, last + 1])
    return int(start + np.argmax(odds[start:stop] + 4 * evidence.usefulness[start:stop]))


def predict(data: Path, models: Sequence[tuple[Model, Any]], settings: LifelogSettings, **options: Any) -> Prediction:
    log, rule = lifelog2018.ask(data, [model for model, _ in models], settings, **options)
    answers, minutes, rows = {}, [], []
    for query, evidence in log.evidence():
        probabilities, odds = minute_probabilities(evidence, rule), evidence.picture_odds(rule)
        found = episodes(probabilities, evidence.per_minute())
        answers[query.topic.number] = times_and_minutes(found)
        minutes.append(np.where(evidence.allowed, probabilities, np.nan).astype(np.float16))
        rows += [(query.topic.number, a, b, _best_picture(evidence, odds, a, b)) for a, b in found.tolist()]
    header = ["topic", "first_minute", "last_minute", "minutes"]
    listed = [(topic, log.clock(first), log.clock(last), last - first + 1) for topic, first, last, _ in rows]
    answer = ""
    if "query" in options:
        answer = "{} time(s), {} minute(s)\n".format(*answers[1]) + table(header[1:], [row[1:] for row in listed])
    files = {
        ".csv": runs.text(answers),
        "_episodes.csv": "".join(",".join(map(str, row)) + "\n" for row in [header, *listed]),
    }
    details = {
        "days": [str(day) for day in log.collection.days],
        "minutes": np.stack(minutes),
        "episodes": np.array([row[:3] for row in rows], int).reshape(-1, 3),
        "photos": relative((log.collection.paths[row[3]] for row in rows), data),
    }
    return lifelog2018.prediction(log, rule, files, details, _METHOD, answer)
