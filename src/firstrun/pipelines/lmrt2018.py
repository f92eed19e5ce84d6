"""LMRT: days cut into events, and a list of pictures that covers many moments and stays precise."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.models.lifelog2018.decision import Evidence, Rule, events, ranking
from firstrun.pipelines import Model, Prediction, lifelog2018, relative
from firstrun.runs import lmrt2018 as runs
from firstrun.scoring.lmrt2018 import HEADLINE, Relevant, topic_figures
from firstrun.tasks.lifelog2018 import LifelogSettings
from firstrun.terminal import table, warn

_METHOD = "Days are cut into events, and pictures are listed by expected gain: relevance, and more for a new moment."


def _ranking(log: lifelog2018.Lifelog, evidence: Evidence, rule: Rule, length: int) -> list[tuple[int, float]]:
    event = events(evidence.slots, log.collection.minutes["place"], log.found.change, rule.bridge)
    return ranking(evidence, event, log.collection.listable, rule, length)


def _score(log: lifelog2018.Lifelog, evidence: Evidence, rule: Rule, truth: Relevant) -> float:
    return topic_figures([log.collection.ids[row] for row, _ in _ranking(log, evidence, rule, 10)], truth, set())[
        HEADLINE
    ]


_GRID = {"threshold": (0.03, 0.08, 0.2, 0.5), "bridge": (4, 10, 30), "diversity": (0.4, 1.0, 2.5, 8.0)}
train = partial(lifelog2018.train, lifelog2018.Tuning(runs.read_truth, _GRID, _score))


def predict(data: Path, models: Sequence[tuple[Model, Any]], settings: LifelogSettings, **options: Any) -> Prediction:
    log, rule = lifelog2018.ask(data, [model for model, _ in models], settings, **options)
    collection = log.collection
    if collection.listable.sum() < runs.LEAST:
        warn(f"fewer than {runs.LEAST} pictures have an id, so the evaluator will refuse this run")
    ranked = {query.topic.number: _ranking(log, evidence, rule, runs.LISTED) for query, evidence in log.evidence()}
    top = [(topic, row, confidence) for topic, found in ranked.items() for row, confidence in found[:10]]
    answer = ""
    if "query" in options:
        lines = [
            (collection.ids[row], log.clock(collection.slots[row]), round(c, 3), collection.paths[row])
            for _, row, c in top
        ]
        answer = table(["image id", "local time", "confidence", "file"], lines)
    run = {topic: [(collection.ids[row], confidence) for row, confidence in found] for topic, found in ranked.items()}
    details = {
        "topic_of": np.array([topic for topic, _, _ in top], int),
        "ids": [collection.ids[row] for _, row, _ in top],
        "times": [log.clock(collection.slots[row]) for _, row, _ in top],
        "confidences": [confidence for _, _, confidence in top],
        "photos": relative((collection.paths[row] for _, row, _ in top), data),
    }
    return lifelog2018.prediction(log, rule, {".csv": runs.text(run)}, details, _METHOD, answer)
