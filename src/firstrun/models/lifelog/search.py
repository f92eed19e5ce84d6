"""A collection's evidence, asked one topic at a time."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from firstrun.datasets.lifelog.collection import Collection
from firstrun.datasets.lifelog.records import read_collection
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

_SETTABLE = ("threshold", "bridge", "diversity")  # The fields of Method that are also settings.
_MIN_PROBABILITY = 1e-12  # Keeps the logits of another model's probabilities finite.


def method_of(settings: LifelogSettings, rule: Mapping[str, Any] | None = None) -> Method:
    """Return the method's values. The settings win over those of a model's `rule`."""
    values = dict(rule or {})
    for key in _SETTABLE:
        value = getattr(settings, key, None)  # ADLT has no `diversity`.
        if value is not None:
            values[key] = value
    defaults = PLAIN if settings.method == "plain" else Method()
    return replace(defaults, **values)


def wording_of(topic: Topic, method: Method) -> Wording:
    """Return the prompts that this method makes of a topic."""
    return whole_wording(topic) if method.whole_topic else plain_wording(topic)


class Judgement(NamedTuple):
    """All the evidence on one topic."""

    relevance: np.ndarray  # (pictures,), in standard deviations.
    pictures: np.ndarray  # (pictures,) probabilities.
    minutes: np.ndarray  # (days * 1440,) probabilities.


@dataclass(frozen=True)
class Search:
    """Answers topics from a collection's evidence."""

    collection: Collection
    evidence: Evidence
    topics: Sequence[Topic]
    embed: Embed | None = None  # For the log, which needs no picture.
    # For each topic, whether each picture that a person judged is relevant, by its row.
    judged: Mapping[int, Mapping[int, bool]] = field(default_factory=dict)

    @cached_property
    def log(self) -> Log:
        return Log(self.collection, self.evidence.tags)

    def prediction(
        self, files: Mapping[str, str], details: dict[str, object], method: Method, described: str
    ) -> Prediction:
        """Return a task's files and details, with how each topic was understood."""
        understood = {}
        for topic in self.topics:
            understood[str(topic.number)] = {
                "span": str(topic.span),
                "looked_for": str(wording_of(topic, method)),
            }
        details = {
            **details,
            "topics": [topic.number for topic in self.topics],
            "names": [topic.name for topic in self.topics],
            "understood": ["; ".join(parts.values()) for parts in understood.values()],
        }
        judged_count = sum(len(verdicts) for verdicts in self.judged.values())
        if judged_count:
            described += (
                f" A person judged {judged_count} picture(s), "
                "and the queries were moved by that relevance feedback."
            )
        notes: dict[str, object] = {"rule": asdict(method), "topics": understood}
        return Prediction(files, details, described, notes=notes)

    def judge(self, wording: Wording, method: Method, judged: Mapping[int, bool] = {}) -> Judgement:
        """Join the pictures and the log. Both the topic's activity and its context must hold."""
        evidence = self.evidence
        slots = self.collection.slots
        cues = None
        if self.embed and method.competition:
            cues = self.log.cues(self.embed, wording, method)
        context = self.log.context(wording, method)
        seen = evidence.readable & method.pictures

        minutes = np.zeros(self.collection.minutes.size)
        pictures = np.zeros(len(slots))
        relevance = np.zeros(len(slots))
        if cues:  # What the log says alone. It stands wherever no picture is seen.
            from_log = expit(np.dot(constants.LOG_CALIBRATION, self.log.regressors(*cues)))
            minutes = from_log * self.log.observed
            pictures = minutes[slots]
            relevance = pictures * constants.LOG_RELEVANCE

        if seen.any() or not cues:
            if not seen.any() and not evidence.embed:  # Given concepts speak without the files.
                seen = np.ones(len(slots), bool)
            relevance = evidence.relevance(wording, method, judged)
            log_odds = evidence.log_odds(wording, method, relevance)
            if cues:
                affinity, _ = cues
                above_usual = affinity[slots] - constants.USUAL_AFFINITY
                log_odds = log_odds + constants.LOG_BESIDE_PICTURES * above_usual
            pictures = np.where(seen, expit(log_odds), pictures)
            pictures[list(judged)] = list(judged.values())
            minutes = self._minutes(pictures, seen, minutes, method)

        relevance = relevance - constants.OUT_OF_CONTEXT * (1 - context[slots])
        return Judgement(relevance, pictures * context[slots], minutes * context)

    def _minutes(
        self, pictures: np.ndarray, seen: np.ndarray, from_log: np.ndarray, method: Method
    ) -> np.ndarray:
        """Return each minute's probability: its pictures', smoothed in time, or else the log's."""
        slots = self.collection.slots
        if not self.evidence.embed and method.context:
            pictures = decision.smoothed(np.where(seen, pictures, 0.5), slots, method)
        if not (self.evidence.embed and method.competition):
            means, _ = minute_means(pictures, slots, len(from_log))
            return means
        means, known = minute_means(pictures[seen], slots[seen], len(from_log))
        return smoothed_minutes(means, known, constants.PICTURE_MINUTES, from_log)

    def judge_topic(self, topic: Topic, method: Method) -> Judgement:
        """Judge a topic by its own words, and by any feedback on it."""
        return self.judge(wording_of(topic, method), method, self.judged.get(topic.number, {}))

    def ranking(self, topic: Topic, method: Method, length: int) -> tuple[list[int], np.ndarray]:
        """Return the rows of up to `length` pictures, best first, and each one's probability.

        Those outside the topic's span, or judged irrelevant, come last, with a probability of 0.
        """
        slots = self.collection.slots
        allowed = self.collection.allowed(topic).ravel()
        scores, probabilities, minutes = self.judge_topic(topic, method)
        spans = np.empty((0, 2), int)
        if method.new_episode:
            scores = method.listing_scores(scores, minutes[slots])
            spans = decision.episodes(minutes * allowed, method, min_minutes=1)

        judged = self.judged.get(topic.number, {})
        accepted = [row for row, is_relevant in judged.items() if is_relevant]
        rejected = [row for row, is_relevant in judged.items() if not is_relevant]
        scores[accepted] = scores.max(initial=0)
        wanted = allowed[slots]
        wanted[rejected] = False

        tiers = np.where(wanted, 2, 1)
        tiers[~self.collection.listable] = 0
        rows = decision.ranking(scores, slots, spans, tiers, method, length)
        return rows, (probabilities * wanted)[rows]


# A search from the probabilities of another model.


def write_run(
    answer: Callable[..., Prediction],
    values: np.ndarray,
    data: Path,
    classes: list[str] | None,
    topics: Path | None = None,
) -> Prediction:
    """Make a task's run, by `adlt.answer` or `lmrt.answer`, from what `search_of` takes."""
    if topics is None:
        raise InputError("name the topics file, with --topics")
    search = search_of(read_collection(data), read_topics(topics), values, classes)
    return answer(search, Method(), data)


def search_of(
    collection: Collection,
    topics: Sequence[Topic],
    probabilities: np.ndarray,
    classes: Sequence[str] | None,
) -> Search:
    """Return the search whose only evidence from the pictures is these probabilities.

    Args:
        probabilities: (pictures, columns).
        classes: the columns' names. They are the topics' numbers, or the topics' names, or concepts
            that the topics' words name. If None, the columns are the topics, in order.
    """
    topic_columns = [] if classes is None else _topic_columns(topics, classes)
    if topic_columns and probabilities.shape[1] == len(topic_columns):
        probabilities = probabilities[:, topic_columns]
    if classes is None or topic_columns:
        # Each column becomes a concept that only its own topic names.
        classes = [f"column{number}" for number in range(len(topics))]
        topics = [_naming_only(name, topic) for name, topic in zip(classes, topics, strict=True)]
    if probabilities.shape[1] != len(classes):
        raise InputError(
            f"expected {len(classes)} columns, one for each topic or class, "
            f"not {probabilities.shape[1]}"
        )

    by_class = probabilities.T.astype(float).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    heads = dict(zip(classes, logit(by_class), strict=True))
    embeddings = np.ones((len(probabilities), 1))  # They only say that every picture is readable.
    evidence = Evidence(embeddings, collection.slots, heads=heads)
    unseen = [topic.number for topic in topics if not evidence.sees(whole_wording(topic))]
    if unseen:
        raise InputError(
            f"no class answers topic {abbreviated(unseen)}; "
            "name the columns by the topics' numbers, or by words that the topics hold"
        )
    return Search(collection, evidence, topics)


def _topic_columns(topics: Sequence[Topic], classes: Sequence[str]) -> list[int]:
    """Return each topic's column, if the classes are the topics' numbers or names; or else []."""
    class_numbers = [topic_number(name) for name in classes]
    topic_numbers = [topic.number for topic in topics]
    if all(class_numbers):
        if Counter(class_numbers) != Counter(topic_numbers):
            raise InputError(
                f"the columns are those of the topics {abbreviated(class_numbers)}, "
                f"but the topics are {abbreviated(topic_numbers)}"
            )
        return [class_numbers.index(number) for number in topic_numbers]

    class_names = [folded(name) for name in classes]
    topic_names = [folded(topic.name) for topic in topics]
    if class_names == topic_names:  # Two topics may then share a name.
        return list(range(len(topics)))
    if sorted(class_names) == sorted(topic_names):
        return [class_names.index(name) for name in topic_names]
    return []


def _naming_only(concept: str, topic: Topic) -> Topic:
    """Return the topic with this one word in place of its texts. Its span and places stay."""
    return replace(
        topic,
        title=concept,
        adl="",
        context="",
        description="",
        narrative="",
        prompts=(),
        exclude=(),
    )
