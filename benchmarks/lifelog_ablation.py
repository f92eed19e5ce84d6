"""What each part of the lifelog method gains: python benchmarks/lifelog_ablation.py DATA [BACKBONE]

DATA holds the practice sets. The constants are the same in every column, and were chosen on these sets. For `logged`,
whose calibration was fitted, the last lines give that fit, and the score when each topic is left out of it.
"""

import csv
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from firstrun.datasets.lifelog.adlt_runs import read as read_adlt
from firstrun.datasets.lifelog.adlt_scoring import closeness
from firstrun.datasets.lifelog.lmrt_runs import read_truth as read_lmrt
from firstrun.datasets.lifelog.lmrt_scoring import topic_figures
from firstrun.io.terminal import table
from firstrun.models.common.prediction import estimate
from firstrun.models.lifelog import adlt, lmrt, settings
from firstrun.models.lifelog.model import LifelogBaseline
from firstrun.models.lifelog.pipeline import LifelogPipeline
from firstrun.models.lifelog.search import Search, wording_of
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method
from firstrun.tasks import find

TASKS = {"lmrt": (read_lmrt, lmrt.score_topic), "adlt": (read_adlt, adlt.score_topic)}
SETS = [
    *((name, "adlt") for name in ("daylong", "activities", "logged", "lifelog2018")),
    *((name, "lmrt") for name in ("wearable", "lifelog2018")),
]
WITHOUT = {
    **{
        kind: {kind: False} for kind in ("pictures", "concepts", "place", "movement", "competition")
    },
    "title and narrative": {"whole_topic": False},
    "standing": {"standing": 0},
    "pseudo-relevance feedback": {"feedback": 0},
    "context in time": {"context": 0},
    "diversity": {"diversity": 0},
}


def searched(model: LifelogBaseline, folder: Path, task: str) -> Search:
    pipeline = LifelogPipeline(model)
    items = pipeline.read(folder, topics=folder / f"test/{task}_topics.xml")
    return pipeline.search(items, *estimate([pipeline], items))


def mean_score(search: Search, task: str, truth: dict[int, Any], method: Method) -> float | None:
    if not (method.pictures or search.collection.has_log):
        return None
    return fmean(
        TASKS[task][1](search, topic, method, truth[topic.number]) for topic in search.topics
    )


def best_constant(truth: dict[int, tuple[int, int]]) -> float:
    """Return the score of the one answer that suits this truth best."""
    halves = zip(*truth.values(), strict=True)
    return fmean(
        max(fmean(closeness(said, true) for true in half) for said in half) for half in halves
    )


def log_calibration(
    search: Search, episodes: Path, truth: dict[int, Any]
) -> tuple[list[float], float]:
    """Return LOG_CALIBRATION as fitted on all topics, and the mean score with each topic left out of the fit."""
    log, method, rows = search.log, Method(), np.flatnonzero(search.log.observed)
    clocks, cues, counted = np.array([search.collection.clock(row) for row in rows]), {}, {}
    lines = list(csv.DictReader(episodes.read_text().splitlines()))
    for topic in search.topics:
        wording, own = (
            wording_of(topic, method),
            [line for line in lines if int(line["topic"]) == topic.number],
        )
        asked = (search.collection.allowed(topic).ravel() * log.context(wording, method))[
            rows
        ] > 0.5
        cues[topic.number] = log.regressors(*log.cues(search.embed, wording, method))[
            1:, rows[asked]
        ].T
        within = [
            (line["first_minute"] <= clocks[asked]) & (clocks[asked] <= line["last_minute"])
            for line in own
        ]
        counted[topic.number] = np.any(within, 0)

    def fitted(without: int | None) -> list[float]:
        kept = [number for number in cues if number != without]
        fit = LogisticRegression().fit(
            np.vstack([cues[n] for n in kept]), np.concatenate([counted[n] for n in kept])
        )
        return np.round([*fit.intercept_, *fit.coef_[0]], 2).tolist()

    scores = []
    for topic in search.topics:
        with patch.object(settings, "LOG_CALIBRATION", fitted(topic.number)):
            scores.append(adlt.score_topic(search, topic, method, truth[topic.number]))
    return fitted(None), fmean(scores)


def feedback_scores(search: Search, truth: dict[int, Any]) -> list[float]:
    """Return F1@10 before and after a person judges the first ten; and both again, without the judged pictures."""
    ids, scores = search.collection.ids, []
    for topic in search.topics:
        relevant, before = truth[topic.number], search.ranking(topic, Method(), 20)[0]
        judged = {row: ids[row].lower() in relevant for row in before[:10]}
        after = replace(search, judged={topic.number: judged}).ranking(topic, Method(), 20)[0]
        unjudged = {
            name: own
            for name, own in relevant.items()
            if name not in {ids[row].lower() for row in judged}
        }
        lists = [(rows, relevant) for rows in (before, after)]
        lists += [
            ([row for row in rows if row not in judged], unjudged) for rows in (before, after)
        ]
        scores.append(
            [topic_figures([ids[row] for row in rows], own, set())["F1@10"] for rows, own in lists]
        )
    return np.mean(scores, 0).tolist()


if __name__ == "__main__":
    data, backbone = (
        Path(sys.argv[1]),
        next(iter(sys.argv[2:]), "hf:google/siglip-base-patch16-224"),
    )
    model = LifelogBaseline.untrained(
        find("adlt2018").benchmark, LifelogSettings(backbone=backbone)
    )
    sets = [
        (
            searched(model, data / name, task),
            task,
            TASKS[task][0](data / name / f"test/{task}_gt.txt"),
        )
        for name, task in SETS
    ]
    methods = {"plain": PLAIN, "default": Method()}
    methods |= {f"without {part}": replace(Method(), **values) for part, values in WITHOUT.items()}
    rows = [
        [
            "the best constant",
            *(best_constant(truth) if task == "adlt" else None for _, task, truth in sets),
        ]
    ]
    rows += [
        [name, *(mean_score(*own, method) for own in sets)] for name, method in methods.items()
    ]
    print(table(["method", *map(" ".join, SETS)], rows))
    header = [
        "F1@10 before",
        "after judging ten",
        "before, without those ten",
        "after, without them",
    ]
    print(table(header, [feedback_scores(sets[4][0], sets[4][2])]))
    fit, score = log_calibration(sets[2][0], data / "logged/test/adlt_gt_episodes.csv", sets[2][2])
    print(f"LOG_CALIBRATION: {fit}\nlogged, with each topic left out of it: {score:.3f}")
