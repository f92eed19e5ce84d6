"""A collection's evidence, asked one topic at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.topics import Topic, read_topics, topic_number
from firstrun.datasets.writing import Prediction
from firstrun.errors import InputError, some
from firstrun.io.files import folded
from firstrun.io.terminal import warn
from firstrun.models.lifelog import decision
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method
from firstrun.models.lifelog.wording import Wording, plain_wording, whole_wording

_SETTABLE = ("threshold", "bridge", "diversity")


def method_of(settings: LifelogSettings, fitted: Mapping[str, Any] | None = None) -> Method:
    """The settings win over what was fitted."""
    start = replace(PLAIN if settings.method == "plain" else Method(), **fitted or {})
    return replace(start, **{key: value for key in _SETTABLE if (value := getattr(settings, key, None)) is not None})


def wording_of(topic: Topic, method: Method) -> Wording:
    return whole_wording(topic) if method.whole_topic else plain_wording(topic)


@dataclass(frozen=True)
class Search:
    collection: Collection
    evidence: Evidence
    topics: Sequence[Topic]

    def prediction(
        self, files: Mapping[str, str], details: dict[str, Any], method: Method, described: str
    ) -> Prediction:
        """A task's files and details, with how each topic was understood."""
        understood = {
            str(topic.number): {"span": str(topic.span), "looked_for": str(wording_of(topic, method))}
            for topic in self.topics
        }
        details = details | {
            "topics": [topic.number for topic in self.topics],
            "names": [topic.name for topic in self.topics],
            "understood": ["; ".join(parts.values()) for parts in understood.values()],
        }
        return Prediction(files, details, described, notes={"rule": asdict(method), "topics": understood})

    def _activity(self, probabilities: np.ndarray, method: Method) -> np.ndarray:
        """Those of an image-text model have their context in time already. Those of heads alone get it here."""
        if self.evidence.embed or not method.context:
            return probabilities
        return decision.smoothed(np.where(self.evidence.readable, probabilities, 0.5), self.evidence.slots, method)

    def minutes(self, topic: Topic, method: Method) -> np.ndarray:
        """(days, minutes): the probability of the topic's activity, and NaN outside its span."""
        allowed = self.collection.allowed(topic) & self.collection.dated[:, None]
        probabilities = self.evidence.probabilities(wording_of(topic, method), method)
        return decision.minute_probabilities(self._activity(probabilities, method), self.evidence.slots, allowed)

    def ranking(self, topic: Topic, method: Method, length: int) -> tuple[list[int], np.ndarray]:
        """Rows of pictures, best first, and the probability of each. Those outside the topic's span come last, at 0."""
        wording, slots = wording_of(topic, method), self.evidence.slots
        allowed = self.collection.allowed(topic)
        relevance = self.evidence.relevance(wording, method)
        probabilities = self.evidence.probabilities(wording, method)
        scores, spans = relevance, np.empty((0, 2), int)
        if method.new_episode:
            activity = self._activity(probabilities, method)
            scores = relevance + method.in_episode * activity
            spans = decision.episodes(decision.minute_probabilities(activity, slots, allowed), method, least=1)
        in_span = allowed.ravel()[slots]
        tiers = self.collection.listable * (1 + in_span)
        rows = decision.ranking(scores, slots, spans, tiers, method, length)
        return rows, (probabilities * in_span)[rows]


def _topic_columns(topics: Sequence[Topic], classes: Sequence[str]) -> list[int]:
    """Each topic's column, if the classes are the topics' numbers or names."""
    numbers, wanted = list(map(topic_number, classes)), [topic.number for topic in topics]
    if all(numbers) and Counter(numbers) != Counter(wanted):
        raise InputError(f"the columns are those of the topics {some(numbers)}, but the topics are {some(wanted)}")
    if all(numbers):
        return list(map(numbers.index, wanted))
    names, titles = list(map(folded, classes)), [folded(topic.name) for topic in topics]
    if names == titles:
        return list(range(len(names)))
    return list(map(names.index, titles)) if sorted(names) == sorted(titles) else []


def search_of(
    collection: Collection, topics: Sequence[Topic], probabilities: np.ndarray, classes: Sequence[str] | None
) -> Search:
    """From another model's probabilities. A column is a topic, or else a concept that the topics' words hold."""
    if classes is not None and (order := _topic_columns(topics, classes)):
        probabilities, classes = (
            probabilities[:, order] if probabilities.shape[1] == len(order) else probabilities,
            None,
        )
    if classes is None:
        classes = [f"column{n}" for n in range(len(topics))]
        wordless = {"adl": "", "context": "", "description": "", "narrative": "", "prompts": (), "exclude": ()}
        topics = [replace(topic, title=name, **wordless) for topic, name in zip(topics, classes, strict=True)]  # type: ignore[arg-type]
    if probabilities.shape[1] != len(classes):
        raise InputError(f"expected {len(classes)} columns, one for each topic or class, not {probabilities.shape[1]}")
    heads = dict(zip(classes, logit(probabilities.T.astype(float).clip(1e-12, 1 - 1e-12)), strict=True))
    evidence = Evidence(np.ones((len(probabilities), 1)), collection.slots, heads=heads)
    if unseen := [topic.number for topic in topics if not evidence.sees(whole_wording(topic))]:
        warn(f"topic {some(unseen)}: its words hold the name of no class, so its answer is a blind guess")
    return Search(collection, evidence, topics)


def search_folder(values: np.ndarray, data: Path, classes: Sequence[str] | None, topics: Path | None) -> Search:
    """For `write_run`: a row for each picture, and a column for each topic, or for each of `classes`."""
    if topics is None:
        raise InputError("name the topics file, with --topics")
    return search_of(read_collection(data), read_topics(topics), values, classes)
