"""LMRT: a list of pictures that covers many moments and stays precise."""

from pathlib import Path

import numpy as np

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.lifelog.lmrt_scoring import HEADLINE, Relevant, topic_figures
from firstrun.datasets.lifelog.topics import Topic
from firstrun.datasets.writing import Prediction, QueryAnswer, relative
from firstrun.errors import FileError
from firstrun.io.terminal import table, warn
from firstrun.models.lifelog.search import Search
from firstrun.models.lifelog.settings import Method

_SHOWN = 10


def score_topic(search: Search, topic: Topic, method: Method, truth: Relevant) -> float:
    rows, _ = search.ranking(topic, method, _SHOWN)
    ids = [search.collection.ids[row] for row in rows]
    return topic_figures(ids, truth, set())[HEADLINE]


def _method(method: Method, reads_text: bool) -> str:
    parts = {
        "what the topic excludes counts against a picture": method.exclusion and reads_text,
        "likeness to the best pictures counts for it (pseudo-relevance feedback)": method.feedback
        and reads_text,
        "scores are smoothed over time": method.context,
        "moments that the list lacks are preferred": method.crowding and method.diversity,
    }
    return (
        "; ".join(
            ["They are listed by their score", *(part for part, used in parts.items() if used)]
        )
        + "."
    )


def answer(search: Search, method: Method, data: Path) -> Prediction:
    collection = search.collection
    if not collection.listable.any():
        raise FileError(
            collection.metadata,
            "names no picture, so there is none to retrieve; adlt2018 needs none",
        )
    if collection.listable.sum() < runs.LEAST:
        warn(f"fewer than {runs.LEAST} pictures have an id, so the evaluator will refuse this run")
    run, top = {}, []
    for topic in search.topics:
        rows, probabilities = search.ranking(topic, method, runs.LISTED)
        # The order is the ranking, so the confidences must not rise.
        confidences = np.minimum.accumulate(probabilities).tolist()
        run[topic.number] = [
            (collection.ids[row], c) for row, c in zip(rows, confidences, strict=True)
        ]
        top += [(topic.number, row, c) for row, c in zip(rows[:_SHOWN], confidences, strict=False)]
    times = [collection.clock(collection.slots[row]) for _, row, _ in top]
    lines = [
        (collection.ids[r], t, round(c, 3), collection.paths[r])
        for (_, r, c), t in zip(top, times, strict=True)
    ]
    details = {
        "topic_of": np.array([topic for topic, _, _ in top], int),
        "ids": [collection.ids[row] for _, row, _ in top],
        "times": times,
        "confidences": [confidence for _, _, confidence in top],
        "photos": relative((collection.paths[row] for _, row, _ in top), data),
    }
    described = _method(method, search.evidence.embed is not None)
    prediction = search.prediction({".csv": runs.text(run)}, details, method, described)
    # A run must be filled up with pictures from outside the span. An answer in the terminal leaves them out.
    in_span = collection.allowed(search.topics[0]).ravel()[collection.slots]
    lines = [line for line, (_, row, _) in zip(lines, top, strict=True) if in_span[row]]
    text = table(["image id", "local time", "confidence", "file"], lines)
    if len(lines) < min(_SHOWN, len(top)):
        text += f"\nThe collection has {len(lines) or 'no'} picture(s) in that span."
    values = [
        {"image": name, "time": time, "confidence": own, "file": str(path)}
        for name, time, own, path in lines
    ]
    prediction.answer = QueryAnswer(values, text)
    return prediction
