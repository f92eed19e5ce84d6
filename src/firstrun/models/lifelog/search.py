"""A collection's evidence, asked one topic at a time."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.topics import Topic, read_topics, topic_number
from firstrun.datasets.writing import Prediction
from firstrun.errors import InputError, abbreviated
from firstrun.io.files import folded
from firstrun.models.lifelog import decision
from firstrun.models.lifelog import settings as constants
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.log import Embed, Log, minute_means, smoothed_minutes
from firstrun.models.lifelog.settings import PLAIN, LifelogSettings, Method
from firstrun.models.lifelog.wording import Wording, plain_wording, whole_wording

_SETTABLE = ("threshold", "bridge", "diversity")


def method_of(settings: LifelogSettings, fitted: Mapping[str, Any] | None = None) -> Method:
    """Return the method's values. The settings win over a model's own."""
    start = replace(PLAIN if settings.method == "plain" else Method(), **fitted or {})
    return replace(
        start,
        **{key: value for key in _SETTABLE if (value := getattr(settings, key, None)) is not None},
    )


def wording_of(topic: Topic, method: Method) -> Wording:
    return whole_wording(topic) if method.whole_topic else plain_wording(topic)


class Judgement(NamedTuple):
    """All the evidence on one topic: each picture's relevance and probability, and each minute's probability."""

    relevance: np.ndarray
    pictures: np.ndarray
    minutes: np.ndarray


@dataclass(frozen=True)
class Search:
    """Answers topics from a collection's evidence. `judged` has what a person said of some pictures, by topic."""

    collection: Collection
    evidence: Evidence
    topics: Sequence[Topic]
    embed: Embed | None = None  # For the log, which needs no picture.
    judged: Mapping[int, Mapping[int, bool]] = field(default_factory=dict)

    @cached_property
    def log(self) -> Log:
        return Log(self.collection, self.evidence.tags)

    def prediction(
        self, files: Mapping[str, str], details: dict[str, object], method: Method, described: str
    ) -> Prediction:
        """Return a task's files and details, with how each topic was understood."""
        understood = {
            str(topic.number): {
                "span": str(topic.span),
                "looked_for": str(wording_of(topic, method)),
            }
            for topic in self.topics
        }
        details = details | {
            "topics": [topic.number for topic in self.topics],
            "names": [topic.name for topic in self.topics],
            "understood": ["; ".join(parts.values()) for parts in understood.values()],
        }
        if count := sum(map(len, self.judged.values())):
            described += f" A person judged {count} picture(s), and the queries were moved by that relevance feedback."
        return Prediction(
            files, details, described, notes={"rule": asdict(method), "topics": understood}
        )

    def judge(self, wording: Wording, method: Method, judged: Mapping[int, bool] = {}) -> Judgement:
        """Join the pictures and the log. The activity and the context that the topic names must both hold."""
        evidence, log, slots, count = (
            self.evidence,
            self.log,
            self.collection.slots,
            self.collection.minutes.size,
        )
        cues = log.cues(self.embed, wording, method) if self.embed and method.competition else None
        context, seen = log.context(wording, method), evidence.readable & method.pictures
        minutes, pictures, relevance = np.zeros(count), np.zeros(len(slots)), np.zeros(len(slots))
        if cues:
            from_log = expit(np.dot(constants.LOG_CALIBRATION, log.regressors(*cues)))
            minutes = from_log * log.observed
            pictures = minutes[slots]
            relevance = pictures * constants.LOG_RELEVANCE
        if seen.any() or not cues:
            seen = seen if seen.any() or evidence.embed else np.ones(len(slots), bool)
            relevance = evidence.relevance(wording, method, judged)
            odds = evidence.log_odds(wording, method, relevance)
            if cues:
                odds = odds + constants.LOG_BESIDE_PICTURES * (
                    cues[0][slots] - constants.USUAL_AFFINITY
                )

            pictures = np.where(seen, expit(odds), pictures)
            pictures[list(judged)] = list(judged.values())
            minutes = self._minutes(pictures, seen, minutes, method)
        relevance = relevance - constants.OUT_OF_CONTEXT * (1 - context[slots])
        return Judgement(relevance, pictures * context[slots], minutes * context)

    def _minutes(
        self, pictures: np.ndarray, seen: np.ndarray, from_log: np.ndarray, method: Method
    ) -> np.ndarray:
        """Return each minute's probability: that of its pictures, smoothed in time; or without any, the log's."""
        slots, count = self.collection.slots, len(from_log)
        if not self.evidence.embed and method.context:
            pictures = decision.smoothed(np.where(seen, pictures, 0.5), slots, method)
        if not (self.evidence.embed and method.competition):
            return minute_means(pictures, slots, count)[0]
        means, known = minute_means(pictures[seen], slots[seen], count)
        return smoothed_minutes(means, known, constants.PICTURE_MINUTES, from_log)

    def judge_topic(self, topic: Topic, method: Method) -> Judgement:
        return self.judge(wording_of(topic, method), method, self.judged.get(topic.number, {}))

    def ranking(self, topic: Topic, method: Method, length: int) -> tuple[list[int], np.ndarray]:
        """Return rows of pictures, best first, and each one's probability. Those outside the span come last, at 0."""
        slots, allowed = self.collection.slots, self.collection.allowed(topic).ravel()
        (scores, probabilities, minutes), spans = (
            self.judge_topic(topic, method),
            np.empty((0, 2), int),
        )
        if method.new_episode:
            scores = scores + method.in_episode * minutes[slots]
            spans = decision.episodes(minutes * allowed, method, least=1)
        wanted, judged = allowed[slots], self.judged.get(topic.number, {})
        wanted[[row for row, verdict in judged.items() if not verdict]] = False
        scores[[row for row, verdict in judged.items() if verdict]] = scores.max(initial=0)
        rows = decision.ranking(
            scores, slots, spans, self.collection.listable * (1 + wanted), method, length
        )
        return rows, (probabilities * wanted)[rows]


def _topic_columns(topics: Sequence[Topic], classes: Sequence[str]) -> list[int]:
    """Return each topic's column, if the classes are the topics' numbers or names."""
    numbers, wanted = list(map(topic_number, classes)), [topic.number for topic in topics]
    if all(numbers) and Counter(numbers) != Counter(wanted):
        raise InputError(
            f"the columns are those of the topics {abbreviated(numbers)}, but the topics are {abbreviated(wanted)}"
        )
    if all(numbers):
        return list(map(numbers.index, wanted))
    names, titles = list(map(folded, classes)), [folded(topic.name) for topic in topics]
    if names == titles:
        return list(range(len(names)))
    return list(map(names.index, titles)) if sorted(names) == sorted(titles) else []


def search_of(
    collection: Collection,
    topics: Sequence[Topic],
    probabilities: np.ndarray,
    classes: Sequence[str] | None,
) -> Search:
    """Return the search for another model's probabilities. A column is a topic, or a concept that topics name."""
    if classes is not None and (order := _topic_columns(topics, classes)):
        probabilities = (
            probabilities[:, order] if probabilities.shape[1] == len(order) else probabilities
        )
        classes = None
    if classes is None:
        classes = [f"column{n}" for n in range(len(topics))]
        wordless = {
            "adl": "",
            "context": "",
            "description": "",
            "narrative": "",
            "prompts": (),
            "exclude": (),
        }
        topics = [
            replace(topic, title=name, **wordless)  # type: ignore[arg-type]
            for topic, name in zip(topics, classes, strict=True)
        ]
    if probabilities.shape[1] != len(classes):
        raise InputError(
            f"expected {len(classes)} columns, one for each topic or class, not {probabilities.shape[1]}"
        )
    heads = dict(
        zip(classes, logit(probabilities.T.astype(float).clip(1e-12, 1 - 1e-12)), strict=True)
    )
    evidence = Evidence(np.ones((len(probabilities), 1)), collection.slots, heads=heads)
    if unseen := [topic.number for topic in topics if not evidence.sees(whole_wording(topic))]:
        way_out = "name the columns by the topics' numbers, or by words that the topics hold"
        raise InputError(f"no class answers topic {abbreviated(unseen)}; {way_out}")
    return Search(collection, evidence, topics)


def write_run(
    answer: Callable[..., Prediction],
    values: np.ndarray,
    data: Path,
    classes: list[str] | None,
    topics: Path | None = None,
) -> Prediction:
    """Make a task's run with its `answer`, for a row for each picture and a column for each topic or class."""
    if topics is None:
        raise InputError("name the topics file, with --topics")
    return answer(
        search_of(read_collection(data), read_topics(topics), values, classes), Method(), data
    )
