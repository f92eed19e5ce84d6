"""ADLT: probabilities for each minute, then episodes, then times and minutes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.adlt_scoring import closeness
from firstrun.datasets.lifelog.topics import Topic
from firstrun.datasets.writing import Prediction, relative
from firstrun.io.terminal import table
from firstrun.models.lifelog.decision import best_episodes, episodes, times_and_minutes
from firstrun.models.lifelog.search import Search, search_folder, wording_of
from firstrun.models.lifelog.settings import Method

GRID = {"bridge": (2, 4, 10, 20)}
_HEADER = ("topic", "first_minute", "last_minute", "minutes")


def _episodes(search: Search, minutes: np.ndarray, method: Method) -> np.ndarray:
    """Only an image-text model's probabilities are calibrated well enough to choose a threshold by."""
    return best_episodes(minutes, method) if search.evidence.embed else episodes(minutes, method)


def score_topic(search: Search, topic: Topic, method: Method, truth: tuple[int, int]) -> float:
    said = times_and_minutes(_episodes(search, search.minutes(topic, method), method))
    return fmean(map(closeness, (max(1, number) for number in said), truth))


def answer(search: Search, method: Method, data: Path) -> Prediction:
    collection = search.collection
    answers, timelines, spans, photos = {}, [], [], []
    for topic in search.topics:
        minutes = search.minutes(topic, method)
        own = _episodes(search, minutes, method)
        answers[topic.number] = times_and_minutes(own)
        timelines.append(minutes.astype(np.float16))
        relevance = search.evidence.relevance(wording_of(topic, method), method)
        for first, last in own.tolist():
            start, stop = np.searchsorted(collection.slots, [first, last + 1])
            spans.append((topic.number, first, last))
            photos.append(collection.paths[start + relevance[start:stop].argmax()])
    listed = [(topic, collection.clock(a), collection.clock(b), b - a + 1) for topic, a, b in spans]
    fixed = method.threshold or not search.evidence.embed
    threshold = f"{method.threshold or 0.5:g}" if fixed else "the threshold with the best expected score"
    prediction = search.prediction(
        files={
            ".csv": runs.text(answers),
            "_episodes.csv": "".join(",".join(map(str, row)) + "\n" for row in [_HEADER, *listed]),
        },
        details={
            "days": [str(day) for day in collection.days],
            "minutes": np.stack(timelines),
            "episodes": np.array(spans, int).reshape(-1, 3),
            "photos": relative(photos, data),
        },
        method=method,
        described=(
            f"A minute counts if its probability is above {threshold}. Gaps of up to {method.bridge} "
            "minutes are bridged, and the episodes are counted and summed."
        ),
    )
    prediction.answer = "{} time(s), {} minute(s)\n".format(*answers[search.topics[0].number])
    prediction.answer += table(_HEADER[1:], [row[1:] for row in listed])
    if listed and np.nanmax(timelines[0]) < 0.5:
        prediction.answer = f"Probably never: no minute is likelier than not. If it did happen:\n{prediction.answer}"
    return prediction


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None, topics: Path | None = None) -> Prediction:
    return answer(search_folder(values, data, classes, topics), Method(), data)
