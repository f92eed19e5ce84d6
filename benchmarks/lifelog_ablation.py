"""Measures what each part of the lifelog method gains.

    python benchmarks/lifelog_ablation.py DATA [BACKBONE]

DATA holds the practice sets. The constants are the same in every column, and were chosen on these
sets. For `logged`, whose calibration was fitted, the last lines give that fit, and the score when
each topic is left out of it.
"""

import csv
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from firstrun.datasets.lifelog.adlt_scoring import best_constant, closeness
from firstrun.datasets.lifelog.editions import ADLT2018, read_truth
from firstrun.datasets.lifelog.lmrt_scoring import Relevant, topic_figures
from firstrun.datasets.lifelog.topics import Topic
from firstrun.io.terminal import table
from firstrun.models.common.prediction import estimate
from firstrun.models.lifelog import adlt, lmrt, settings
from firstrun.models.lifelog.custom import IMAGE_TEXT_MODEL
from firstrun.models.lifelog.model import LifelogBaseline
from firstrun.models.lifelog.pipeline import LifelogPipeline
from firstrun.models.lifelog.search import Search, wording_of
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method

# The table's columns: a folder of DATA, and a task.
SETS = [
    ("daylong", "adlt"),
    ("activities", "adlt"),
    ("logged", "adlt"),
    ("lifelog2018", "adlt"),
    ("wearable", "lmrt"),
    ("lifelog2018", "lmrt"),
]
# The table's rows.
METHODS = {
    "plain": PLAIN,
    "default": Method(),
    "without pictures": Method(pictures=False),
    "without concepts": Method(concepts=False),
    "without place": Method(place=False),
    "without movement": Method(movement=False),
    "without competition": Method(competition=False),
    "without title and narrative": Method(whole_topic=False),
    "without standing": Method(standing=0),
    "without pseudo-relevance feedback": Method(feedback=0),
    "without context in time": Method(context=0),
    "without diversity": Method(diversity=0),
}
JUDGED = 10  # So many of a list's first pictures get a person's feedback.


@dataclass(frozen=True)
class PracticeSet:
    """One set's evidence, and each of its topics' truth."""

    task: str
    search: Search
    truth: Mapping[int, Any]


def read_set(model: LifelogBaseline, folder: Path, task: str) -> PracticeSet:
    """Embed a set's pictures, and read the topics and the truth of one task."""
    pipeline = LifelogPipeline(model)
    items = pipeline.read(folder, topics=folder / f"test/{task}_topics.xml")
    [outputs] = estimate([pipeline], items)
    truth = read_truth(folder / f"test/{task}_gt.txt", is_retrieval=task == "lmrt")
    return PracticeSet(task, pipeline.search(items, outputs), truth)


# The table of methods.


def mean_score(practice: PracticeSet, method: Method) -> float | None:
    """Return the method's official score; or None if it leaves this set no evidence."""
    search = practice.search
    if not method.pictures and not search.collection.has_log:
        return None
    score_topic = lmrt.score_topic if practice.task == "lmrt" else adlt.score_topic
    scores = []
    for topic in search.topics:
        scores.append(score_topic(search, topic, method, practice.truth[topic.number]))
    return fmean(scores)


def best_constant_score(practice: PracticeSet) -> float | None:
    """Return the score of the one answer that suits all topics best. Only ADLT has one."""
    if practice.task != "adlt":
        return None
    true_times = [times for times, _ in practice.truth.values()]
    true_minutes = [minutes for _, minutes in practice.truth.values()]
    halves = []
    for true_values in (true_times, true_minutes):
        said = best_constant(true_values)
        halves.append(fmean(closeness(said, true) for true in true_values))
    return fmean(halves)


def print_methods(sets: Sequence[PracticeSet]) -> None:
    rows = [["the best constant", *(best_constant_score(practice) for practice in sets)]]
    for name, method in METHODS.items():
        rows.append([name, *(mean_score(practice, method) for practice in sets)])
    columns = [f"{name} {task}" for name, task in SETS]
    print(table(["method", *columns], rows))


# A person's feedback.


def feedback_scores(search: Search, topic: Topic, relevant: Relevant) -> list[float]:
    """Return F1@10 before and after the feedback; and both again, without the judged pictures."""
    ids = search.collection.ids
    length = JUDGED + 10  # Ten remain without the judged ones.
    before, _ = search.ranking(topic, Method(), length)
    judged = {row: ids[row].lower() in relevant for row in before[:JUDGED]}
    after, _ = replace(search, judged={topic.number: judged}).ranking(topic, Method(), length)

    judged_ids = {ids[row].lower() for row in judged}
    unjudged = {image: clusters for image, clusters in relevant.items() if image not in judged_ids}

    def f1(rows: Sequence[int], truth: Relevant) -> float:
        return topic_figures([ids[row] for row in rows], truth, listed=set())["F1@10"]

    return [
        f1(before, relevant),
        f1(after, relevant),
        f1([row for row in before if row not in judged], unjudged),
        f1([row for row in after if row not in judged], unjudged),
    ]


def print_feedback(practice: PracticeSet) -> None:
    scores = []
    for topic in practice.search.topics:
        scores.append(feedback_scores(practice.search, topic, practice.truth[topic.number]))
    header = [
        "F1@10 before",
        "after judging ten",
        "before, without those ten",
        "after, without them",
    ]
    print(table(header, [np.mean(scores, axis=0).tolist()]))


# The calibration of the log.


@dataclass(frozen=True)
class LoggedMinutes:
    """The observed minutes that lie in one topic's span and context."""

    topic: int
    regressors: np.ndarray  # (minutes, 2): those of LOG_CALIBRATION, without the constant.
    in_episode: np.ndarray  # (minutes,): whether the activity truly took place.


def logged_minutes(
    search: Search, topic: Topic, episodes: Sequence[Mapping[str, str]]
) -> LoggedMinutes:
    """Return one topic's minutes. `episodes` are the lines of the file of true episodes."""
    log = search.log
    method = Method()
    wording = wording_of(topic, method)
    in_span = search.collection.allowed(topic).ravel()
    in_context = log.context(wording, method) > 0.5
    slots = np.flatnonzero(log.observed & in_span & in_context)

    affinity, leads = log.cues(search.embed, wording, method)
    regressors = log.regressors(affinity, leads)[1:, slots].T

    clocks = np.array([search.collection.clock(slot) for slot in slots])  # As text, they sort too.
    in_episode = np.zeros(len(slots), bool)
    for episode in episodes:
        if int(episode["topic"]) == topic.number:
            in_episode |= (episode["first_minute"] <= clocks) & (clocks <= episode["last_minute"])
    return LoggedMinutes(topic.number, regressors, in_episode)


def fit_log_calibration(by_topic: Sequence[LoggedMinutes]) -> list[float]:
    """Return LOG_CALIBRATION, as fitted on these topics."""
    regressors = np.vstack([minutes.regressors for minutes in by_topic])
    in_episode = np.concatenate([minutes.in_episode for minutes in by_topic])
    fit = LogisticRegression().fit(regressors, in_episode)
    return np.round([*fit.intercept_, *fit.coef_[0]], 2).tolist()


def print_log_calibration(practice: PracticeSet, episodes_file: Path) -> None:
    """Print the fit on all topics, and the mean score with each topic left out of the fit."""
    search = practice.search
    episodes = list(csv.DictReader(episodes_file.read_text().splitlines()))
    by_topic = [logged_minutes(search, topic, episodes) for topic in search.topics]

    scores = []
    for topic in search.topics:
        others = [minutes for minutes in by_topic if minutes.topic != topic.number]
        with patch.object(settings, "LOG_CALIBRATION", fit_log_calibration(others)):
            scores.append(adlt.score_topic(search, topic, Method(), practice.truth[topic.number]))
    print(f"LOG_CALIBRATION: {fit_log_calibration(by_topic)}")
    print(f"logged, with each topic left out of it: {fmean(scores):.3f}")


def main(data: Path, backbone: str = IMAGE_TEXT_MODEL) -> None:
    model = LifelogBaseline.untrained(ADLT2018, LifelogSettings(backbone=backbone))
    sets = {(name, task): read_set(model, data / name, task) for name, task in SETS}
    print_methods(list(sets.values()))
    print_feedback(sets["wearable", "lmrt"])
    print_log_calibration(sets["logged", "adlt"], data / "logged/test/adlt_gt_episodes.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:3])
