"""ADLT: probabilities for each minute, then episodes, then times and minutes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.adlt_scoring import closeness
from firstrun.datasets.lifelog.collection import Collection
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.topics import Topic
from firstrun.datasets.writing import Prediction, QueryAnswer, relative
from firstrun.io.tables import csv_text
from firstrun.io.terminal import table
from firstrun.models.lifelog import decision
from firstrun.models.lifelog.search import Search
from firstrun.models.lifelog.settings import Method

_HEADER = ("topic", "first_minute", "last_minute", "minutes")


def _episodes(
    search: Search, topic: Topic, minutes: np.ndarray, method: Method
) -> list[np.ndarray]:
    """Return the slots of each episode in the topic's span, from each minute's probability.

    The episodes are found in the whole collection, and then cut to the span.
    """
    minutes = minutes * np.repeat(search.collection.dated, MINUTES)
    if search.embed:
        spans = decision.likeliest_episodes(minutes, method)
    else:
        spans = decision.episodes(minutes, method)
    return decision.within(spans, search.collection.allowed(topic).ravel())


def _times_and_minutes(episodes: Sequence[np.ndarray]) -> tuple[int, int]:
    return len(episodes), sum(len(slots) for slots in episodes)


def score_topic(search: Search, topic: Topic, method: Method, truth: tuple[int, int]) -> float:
    """Return the score that the answer to one topic would get."""
    probabilities = search.judge_topic(topic, method).minutes
    times, minutes = _times_and_minutes(_episodes(search, topic, probabilities, method))
    true_times, true_minutes = truth
    # A run says 1 in place of 0.
    return fmean([closeness(max(1, times), true_times), closeness(max(1, minutes), true_minutes)])


def answer(search: Search, method: Method, data: Path) -> Prediction:
    """Return the run for all of the search's topics. `data` is the collection's folder."""
    collection = search.collection
    answers = {}
    timelines = []  # For each topic, (days, 1440) probabilities, with NaN outside its span.
    # These three have an entry for each episode.
    spans = []
    rows = []
    photos = []
    for topic in search.topics:
        relevance, _, minutes = search.judge_topic(topic, method)
        episodes = _episodes(search, topic, minutes, method)
        answers[topic.number] = _times_and_minutes(episodes)
        allowed = collection.allowed(topic) & collection.dated[:, None]
        timeline = np.where(allowed, minutes.reshape(allowed.shape), np.nan)
        timelines.append(timeline.astype(np.float16))
        for slots in episodes:
            first = slots[0]
            last = slots[-1]
            spans.append((topic.number, first, last))
            rows.append((topic.number, collection.clock(first), collection.clock(last), len(slots)))
            photos.append(_best_photo(collection, relevance, first, last))

    files = {".csv": runs.text(answers), "_episodes.csv": csv_text(_HEADER, rows)}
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
    described = (
        f"A minute counts if its probability is above {method.threshold or 0.5:g}. "
        f"Gaps of up to {method.bridge} minutes are bridged, "
        "and the episodes are counted and summed."
    )
    prediction = search.prediction(files, details, method, described)
    if search.topics:
        times, total_minutes = answers[search.topics[0].number]
        prediction.answer = _query_answer(times, total_minutes, timelines[0], rows)
    return prediction


def _best_photo(collection: Collection, relevance: np.ndarray, first: int, last: int) -> Path:
    """Return the most relevant picture from one slot to another; or an empty path."""
    start, stop = np.searchsorted(collection.slots, [first, last + 1])
    if start == stop:
        return Path()
    return collection.paths[start + relevance[start:stop].argmax()]


def _query_answer(
    times: int, minutes: int, timeline: np.ndarray, rows: Sequence[tuple[int, str, str, int]]
) -> QueryAnswer:
    """Return the answer to --query, whose sentence is the only topic."""
    header = _HEADER[1:]
    episodes = [row[1:] for row in rows]
    is_doubtful = bool(episodes and np.nanmax(timeline) < 0.5)

    text = f"{times} time(s), {minutes} minute(s)\n{table(header, episodes)}"
    if is_doubtful:
        text = "Probably never: no minute is likelier than not. If it did happen:\n" + text
    values = {
        "times": times,
        "minutes": minutes,
        "probably_never": is_doubtful or not episodes,
        "episodes": [dict(zip(header, episode, strict=True)) for episode in episodes],
    }
    return QueryAnswer(values, text)
