"""From detected concepts, and from the day's logs, to log-odds that a picture or a minute answers a query."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from firstrun.datasets import spans
from firstrun.datasets.lifelog2018 import Collection
from firstrun.datasets.tags import Tags
from firstrun.models.lifelog2018.context import in_context, switches
from firstrun.models.lifelog2018.ontology import Concept, concepts, mentions, plain_words, useless_prompts
from firstrun.models.lifelog2018.query import Query
from firstrun.models.vectors import unit

ABROAD_KM = 300
_SURE, _TAG_WEIGHT = 8.0, 2.0


def prompt_groups(queries: Sequence[Query]) -> dict[Hashable, list[str]]:
    """The sentences to embed: for each concept, for useless pictures, and for each query's own words."""
    groups: dict[Hashable, Sequence[str]] = {concept: concept.prompts for concept in concepts() if concept.prompts}
    groups["useless"] = useless_prompts()
    groups.update((("not", phrase), [phrase]) for query in queries for phrase in query.excluded_phrases)
    sentences = {key: [f"a photo of {prompt}." for prompt in prompts] for key, prompts in groups.items()}
    return sentences | {query.topic.number: query.prompts for query in queries}


@dataclass
class Detections:
    """A row for each picture. `groups` names the columns of `logits`; it is empty without an image-text model."""

    groups: list[Hashable]
    logits: np.ndarray
    head_names: list[str]
    heads: np.ndarray
    quality: np.ndarray
    slots: np.ndarray
    moves: np.ndarray
    tags: Tags | None = None

    @cached_property
    def _likelihoods(self) -> np.ndarray:
        return np.exp(self.logits)

    def odds(self, these: Sequence[Hashable], those: Sequence[Hashable]) -> np.ndarray:
        """Log-odds that a picture, by itself, shows one of `these` and not one of `those`."""
        marks = np.array([[group in these, group in those] for group in self.groups], np.float32)
        return np.subtract(*np.log(self._likelihoods @ marks + 1e-30).T)

    @cached_property
    def _in_context(self) -> dict[str, tuple[list[Concept], np.ndarray]]:
        fresh, found = switches(self.slots, self.moves), {}
        for kind in ("activities", "settings"):
            own = [concept for concept in concepts() if concept.kind == kind]
            logits = self.logits[:, [self.groups.index(concept) for concept in own]]
            found[kind] = own, in_context(logits, self.usefulness, self.slots, fresh)
        return found

    def steady_odds(self, wanted: Sequence[Concept]) -> np.ndarray:
        """Log-odds, in context, for any of these concepts against the others of their kind.

        An activity that can go with a wanted one says nothing. A setting that is like a wanted one says a little.
        """
        own, probabilities = self._in_context[wanted[0].kind]
        allies, neutral = _allies(wanted), (0.3, 0.7) if wanted[0].kind == "settings" else (0, 0)
        marks = np.array([neutral if c in allies else (c in wanted, c not in wanted) for c in own], np.float32)
        return np.subtract(*np.log(probabilities @ marks + 1e-30).T)

    @cached_property
    def usefulness(self) -> np.ndarray:
        """From 0, for a picture that is dark, flat, blurred or unread, to 1."""
        brightness, contrast, detail = self.quality.T
        sharpness = detail / np.maximum(contrast, 1e-3)
        usual = np.median(sharpness[contrast > 0]) if contrast.any() else 1
        weight = (
            expit((brightness - 0.09) / 0.015)
            * expit((contrast - 0.04) / 0.008)
            * expit((sharpness / max(usual, 1e-6) - 0.2) / 0.04)
        )
        if self.groups:
            weight *= expit(self.odds([group for group in self.groups if isinstance(group, Concept)], ["useless"]) + 1)
        return weight * (contrast > 0)

    @cached_property
    def change(self) -> np.ndarray:
        """How unlike the last useful picture each one is, from 0 to 2. A useless picture changes nothing."""
        rows, found = np.flatnonzero(self.usefulness > 0.5), np.zeros(len(self.quality))
        if len(rows) > 1:
            points = np.hstack([self.logits[:, : sum(isinstance(g, Concept) for g in self.groups)], self.heads])[rows]
            points = unit(points - points.mean(0))
            found[rows[1:]] = 1 - np.einsum("ij,ij->i", points[1:], points[:-1])
        return found


def _allies(wanted: Sequence[Concept]) -> list[Concept]:
    return [c for c in concepts() if c not in wanted and any(c.name in w.also or w.name in c.also for w in wanted)]


def _named(names: Sequence[str], wanted: Sequence[Concept], words: Sequence[str] = ()) -> list[int]:
    """The heads or tags whose names call up one of the concepts, or consist of the words."""
    stems = {word.removesuffix("s") for word in words}

    def fits(name: str) -> bool:
        if called := mentions(name)[0]:
            return any(concept in wanted for concept in called)
        return {word.removesuffix("s") for word in plain_words(name).split() or [""]} <= stems

    return [n for n, name in enumerate(names) if fits(name)]


def picture_odds(query: Query, found: Detections) -> np.ndarray | None:
    """Each part of the query is an expert, and their probabilities multiply. None if nothing can see the query."""
    own, both = query.topic.number, [*query.activities, *query.settings]
    experts: list[tuple[float, np.ndarray]] = []

    def consult(
        weight: float, odds: list[np.ndarray], wanted: Sequence[Concept], words: Sequence[str] = (), sign: int = 1
    ) -> None:
        if heads := _named(found.head_names, wanted, words):
            odds = [*odds, sign * found.heads[:, heads].max(1)]
        tags = _named(found.tags.names, wanted, words) if found.tags else []
        bonus = sign * _TAG_WEIGHT * found.tags.strongest(tags, len(found.quality)) if found.tags and tags else None
        if odds:
            experts.append((weight, np.mean(odds, 0) + (0 if bonus is None else bonus)))
        elif bonus is not None:
            experts.append((weight, 2 * bonus - sign * _TAG_WEIGHT))

    def zero_shot(these: Sequence[Hashable], those: Sequence[Hashable]) -> list[np.ndarray]:
        return [found.odds(these, those)] if found.groups and these and those else []

    # The setting is the easier thing to see: the wearer's own hands are often out of view.
    for weight, wanted in ((0.4 if query.settings else 1, query.activities), (1, query.settings)):
        consult(weight, [found.steady_odds(wanted)] if found.groups and wanted else [], wanted)
    if query.own_words or query.topic.prompts or not both:
        against = [odds + np.log(2 + len(both)) for odds in zero_shot([own], both or concepts())]
        consult(1 if query.topic.prompts or not both else 0.4, against, [], query.own_words)
    if not experts:
        return None
    for kind, wanted in (("activities", query.activities), ("settings", query.settings)):
        unwanted = [concept for concept in query.excluded if concept.kind == kind]
        others = wanted or [concept for concept in concepts() if concept.kind == kind and concept not in unwanted]
        consult(1, zero_shot(others, unwanted), unwanted, sign=-1)
    phrases = query.excluded_phrases
    consult(1, zero_shot([own, *both], [("not", phrase) for phrase in phrases]), [], " ".join(phrases).split(), sign=-1)
    logs = np.minimum(sum(weight * log_expit(odds) for weight, odds in experts), -np.exp(-_SURE))
    return logs - np.log(-np.expm1(logs))


class Logs:
    """Place, movement, music and heart rate, as log-odds for each minute of each day."""

    def __init__(self, collection: Collection) -> None:
        self.collection, minutes = collection, collection.minutes
        self.names = [plain_words(name) for name in collection.places]
        self.kinds = [name if name in ("", "home", "work") else "away" for name in self.names]
        self.abroad = np.zeros(minutes.shape, bool)
        if (located := minutes["lat"] != 0).any():
            lat, lon = (np.radians(minutes[key][located]) for key in ("lat", "lon"))
            # Home has no GPS, but most other places lie around it.
            cosine = np.sin(lat) * np.sin(np.median(lat)) + np.cos(lat) * np.cos(np.median(lat)) * np.cos(
                lon - np.median(lon)
            )
            self.abroad[located] = 6371 * np.arccos(cosine.clip(-1, 1)) > ABROAD_KM
        pulse, measured = minutes["pulse"], minutes["pulse"] > 0
        self.effort = np.zeros(minutes.shape, np.float32)
        if measured.any():
            self.effort[measured] = ((pulse[measured] - np.median(pulse[measured])) / (pulse[measured].std() + 1)).clip(
                -2, 4
            )

    @cached_property
    def moves(self) -> np.ndarray:
        """The minutes whose place or movement is not that of the minute before."""
        minutes = self.collection.minutes
        return np.any([np.diff(minutes[key], prepend=minutes[key][:, :1]) != 0 for key in ("place", "movement")], 0)

    def _for(self, concept: Concept) -> np.ndarray:
        minutes = self.collection.minutes
        by_place = [
            concept.at.get(kind, 0)
            + (kind == "away" and concept.kind == "settings" and bool(concept.pattern.search(name)))
            for name, kind in zip(self.names, self.kinds, strict=True)
        ]
        odds = np.array(by_place, np.float32)[minutes["place"]]
        odds[self.abroad] = concept.at.get("abroad", odds[self.abroad])
        if concept.kind == "umbrellas":
            return odds - 3 * ~np.array(spans.parse(concept.hours, True)[0].minutes())
        odds += np.array([concept.moving.get(name, 0) for name in self.collection.movements], np.float32)[
            minutes["movement"]
        ]
        return odds + concept.music * (minutes["music"] - np.float32(0.25)) + concept.pulse * self.effort

    def _places(self, phrases: Sequence[str]) -> np.ndarray:
        pattern = re.compile("|".join(rf"\b{re.escape(plain_words(phrase))}\b" for phrase in phrases))
        return np.array([bool(name and pattern.search(name)) for name in self.names])[self.collection.minutes["place"]]

    def odds(self, query: Query) -> np.ndarray:
        total = np.zeros(self.collection.minutes.shape, np.float32)
        for choices in (
            query.activities,
            query.settings,
            *([concept] for concept in query.conditions if not concept.hours),
        ):
            total += np.max([self._for(concept) for concept in choices], 0) if choices else 0
        if meals := [concept for concept in query.conditions if concept.hours and not query.topic.span.hours]:
            total += np.max([self._for(concept) for concept in meals], 0)
        for concept in query.excluded:
            total -= 4 * np.maximum(self._for(concept), 0) if concept.kind == "umbrellas" else 0
        if query.topic.places:
            return total + np.where(self._places(query.topic.places), 2, -6)
        names = [word for word in query.own_words if len(word) > 3]
        return total + np.float32(1.5) * self._places(names) if names else total

    def allowed(self, query: Query) -> np.ndarray:
        """The minutes within the topic's span."""
        collection, topic = self.collection, query.topic
        days = [
            topic.span.has_day(day) and (user == topic.user or not (user and topic.user))
            for day, user in zip(collection.days, collection.users, strict=True)
        ]
        return np.outer(days, topic.span.minutes())
