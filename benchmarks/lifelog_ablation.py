"""What each part of the lifelog method gains: python benchmarks/lifelog_ablation.py DATA [BACKBONE]

DATA holds the practice sets `wearable`, `activities` and `lifelog2018`. A topic's probabilities come from a calibration
that was fitted without it. "Half" is each topic among as many other pictures; "never" is the days without it.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from firstrun.datasets.lifelog.adlt_runs import read as read_adlt
from firstrun.datasets.lifelog.lmrt_runs import read_truth as read_lmrt
from firstrun.io.terminal import table
from firstrun.models.common.module import estimate
from firstrun.models.lifelog import adlt, lmrt, settings
from firstrun.models.lifelog.evidence import Evidence, picture_cues
from firstrun.models.lifelog.model import IMAGE_TEXT_MODEL, LifelogBaseline
from firstrun.models.lifelog.search import Search, wording_of
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method

TASKS = {"lmrt": (read_lmrt, lmrt.score_topic), "adlt": (read_adlt, adlt.score_topic)}
SETS = [("wearable", "lmrt"), ("activities", "adlt"), ("lifelog2018", "lmrt"), ("lifelog2018", "adlt")]
WITHOUT = {
    "title and narrative": {"whole_topic": False},
    "exclusions": {"exclusion": 0},
    "feedback": {"feedback": 0},
    "context in time": {"context": 0},
    "the penalty near a listed picture": {"crowding": 0},
    "the bonus for a new episode": {"new_episode": 0},
    "the gain for a common topic": {"against_best": False},
    "the test of presence": {"may_be_absent": False},
    "the expected score": {"threshold": 0.5},
}
Labels = dict[int, np.ndarray]


def searched(model: LifelogBaseline, folder: Path, task: str) -> Search:
    items = model.read(folder, model.settings, topics=folder / f"test/{task}_topics.xml")
    return model.search(items, *estimate([model], items))


def shares_of(evidence: Evidence, shown: np.ndarray) -> Iterator[tuple[Evidence, np.ndarray]]:
    """The whole collection, that in which the topic fills about half, and that in which it never happens."""
    blocks = np.arange(len(shown)) // 4
    half = shown | np.isin(blocks, np.random.default_rng(0).permutation(blocks[-1])[: max(3, shown.sum() // 4)])
    for kept in (np.ones_like(shown), half, np.convolve(shown, np.ones(5), "same") == 0):
        yield Evidence(evidence.embeddings[kept], evidence.slots[kept], evidence.embed), shown[kept]


def fitted(search: Search, labels: Labels, method: Method, without: int | None = None) -> dict[str, tuple[float, ...]]:
    """The constants of settings.py. Nine in ten topics that people ask about are taken to happen."""
    cues, shown, leads = [], [], []
    for topic in (topic for topic in search.topics if topic.number != without):
        wording, (whole, half, never) = wording_of(topic, method), shares_of(search.evidence, labels[topic.number])
        for own, own_shown in [whole, half] if method.against_best else [whole]:
            cues.append(picture_cues(own.relevance(wording, method), method)[1:].T)
            shown.append(own_shown)
        leads += [[own.lead(wording, own.relevance(wording, method))] for own, _ in (never, whole)]
    pictures = LogisticRegression().fit(np.vstack(cues), np.concatenate(shown))
    presence = LogisticRegression(C=1e4, class_weight={0: 0.2, 1: 1.8}).fit(leads, [0, 1] * (len(leads) // 2))
    names = "CALIBRATION" if method.against_best else "PLAIN_CALIBRATION", "PRESENCE"
    return {
        name: tuple(np.round([*fit.intercept_, *fit.coef_[0]], 2).tolist())
        for name, fit in zip(names, (pictures, presence), strict=True)
    }


def figures(data: Path, searches: list[Search], labels: Labels, method: Method) -> list[float]:
    wearable, pictures, scores = searches[0], [], []
    constants = {number: fitted(wearable, labels, method, number) for number in [*labels, None]}
    for topic in wearable.topics:
        with patch.multiple(settings, **constants[topic.number]):
            whole, half, never = [
                (shown, own.probabilities(wording_of(topic, method), method) > 0.5)
                for own, shown in shares_of(wearable.evidence, labels[topic.number])
            ]
        pictures.append([f1_score(*whole), f1_score(*half), never[1].sum()])
    for search, (name, task) in zip(searches, SETS, strict=True):
        (read, score_topic), own = TASKS[task], []
        for topic in search.topics:
            with patch.multiple(settings, **constants[None if name == "lifelog2018" else topic.number]):
                own.append(score_topic(search, topic, method, read(data / name / f"test/{task}_gt.txt")[topic.number]))
        scores.append(fmean(own))
    return [*np.mean(pictures, 0), *scores]


if __name__ == "__main__":
    data = Path(sys.argv[1])
    model = LifelogBaseline.restore({}, LifelogSettings(backbone=next(iter(sys.argv[2:]), IMAGE_TEXT_MODEL)))
    searches = [searched(model, data / name, task) for name, task in SETS]
    truth = read_lmrt(data / "wearable/test/lmrt_gt.txt")
    labels = {n: np.array([image.lower() in own for image in searches[0].collection.ids]) for n, own in truth.items()}
    methods = {"plain": PLAIN, "default": Method()}
    methods |= {f"without {part}": replace(Method(), **values) for part, values in WITHOUT.items()}
    rows = [[name, *figures(data, searches, labels, method)] for name, method in methods.items()]
    print(table(["method", "picture F1", "F1, half", "kept, never", *map(" ".join, SETS)], rows))
    print("default:", fitted(searches[0], labels, Method()), "plain:", fitted(searches[0], labels, PLAIN))
