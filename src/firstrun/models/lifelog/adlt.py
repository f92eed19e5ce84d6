"""ADLT: probabilities for each minute, then episodes, then times and minutes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.adlt_scoring import closeness
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.topics import Topic
from firstrun.datasets.writing import Prediction, QueryAnswer, relative
from firstrun.io.tables import csv_text
from firstrun.io.terminal import table
from firstrun.models.lifelog.decision import episodes, likeliest_episodes, within
from firstrun.models.lifelog.search import Search
from firstrun.models.lifelog.settings import Method

_HEADER = ("topic", "first_minute", "last_minute", "minutes")


def _episodes(
    search: Search, topic: Topic, minutes: np.ndarray, method: Method
) -> list[np.ndarray]:
    """Return the slots of each episode in the topic's span. They are found in the whole collection, and then cut."""

    minutes = minutes * np.repeat(search.collection.dated, MINUTES)
    spans = likeliest_episodes(minutes, method) if search.embed else episodes(minutes, method)
    return within(spans, search.collection.allowed(topic).ravel())


def _counted(own: Sequence[np.ndarray]) -> tuple[int, int]:
    return len(own), sum(map(len, own))


def score_topic(search: Search, topic: Topic, method: Method, truth: tuple[int, int]) -> float:
    said = _counted(_episodes(search, topic, search.judge_topic(topic, method).minutes, method))
    return fmean(map(closeness, (max(1, number) for number in said), truth))


def answer(search: Search, method: Method, data: Path) -> Prediction:
    collection = search.collection
    answers, timelines, spans, listed, photos = {}, [], [], [], []
    for topic in search.topics:
        relevance, _, minutes = search.judge_topic(topic, method)
        own = _episodes(search, topic, minutes, method)
        answers[topic.number] = _counted(own)
        allowed = collection.allowed(topic) & collection.dated[:, None]
        timelines.append(
            np.where(allowed, minutes.reshape(allowed.shape), np.nan).astype(np.float16)
        )
        for slots in own:
            start, stop = np.searchsorted(collection.slots, [slots[0], slots[-1] + 1])
            spans.append((topic.number, slots[0], slots[-1]))
            listed.append(
                (topic.number, collection.clock(slots[0]), collection.clock(slots[-1]), len(slots))
            )
            photos.append(
                collection.paths[start + relevance[start:stop].argmax()] if stop > start else Path()
            )

    files = {".csv": runs.text(answers), "_episodes.csv": csv_text(_HEADER, listed)}
    details = {
        "days": [str(day) for day in collection.days],
        "minutes": np.stack(timelines),
        "episodes": np.array(spans, int).reshape(-1, 3),
        "photos": relative(photos, data),
        "place": collection.minutes["place"],
        "place_names": list(collection.places),
        "movement": collection.minutes["movement"],
        "movement_names": list(collection.movements),
    }
    described = f"A minute counts if its probability is above {method.threshold or 0.5:g}. "
    described += f"Gaps of up to {method.bridge} minutes are bridged, and the episodes are counted and summed."
    prediction = search.prediction(files, details, method, described)
    if search.topics:
        (times, total), rows = answers[search.topics[0].number], [row[1:] for row in listed]
        doubtful = bool(listed and np.nanmax(timelines[0]) < 0.5)
        text = "Probably never: no minute is likelier than not. If it did happen:\n" * doubtful
        text += f"{times} time(s), {total} minute(s)\n{table(_HEADER[1:], rows)}"
        values = {"times": times, "minutes": total, "probably_never": doubtful or not listed}
        found = [dict(zip(_HEADER[1:], row, strict=True)) for row in rows]
        prediction.answer = QueryAnswer({**values, "episodes": found}, text)
    return prediction
