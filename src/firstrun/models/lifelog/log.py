"""What the log says about a topic, minute by minute: place, movement, and detected concepts.

No table of words is kept. The text tower tells how well "transport" or "fork" goes with the topic,
and with each everyday activity.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import binary_closing, gaussian_filter1d
from scipy.special import logsumexp

from firstrun.datasets.lifelog.collection import Collection, plain_words
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.tags import Tags
from firstrun.models.lifelog import settings as constants
from firstrun.models.lifelog.settings import EVERYDAY, PROMPT, Method
from firstrun.models.lifelog.wording import Wording
from firstrun.vectors import unit

Embed = Callable[[Sequence[str]], np.ndarray]  # From sentences to (sentences, D), of length 1.

_TAGS_AT_ONCE = 65536  # Bounds the memory that a detector's millions of lines take.


def smoothed_minutes(
    values: np.ndarray, known: np.ndarray, minutes: float, elsewhere: ArrayLike = 0
) -> np.ndarray:
    """Return the Gaussian mean of the known minutes, at each and in the short gaps between them."""
    total = gaussian_filter1d(values * known, minutes, mode="constant")
    weight = gaussian_filter1d(known.astype(float), minutes, mode="constant")
    covered = known | binary_closing(known, np.ones(constants.PICTURE_GAP + 1))
    return np.where(covered, total / np.maximum(weight, 1e-9), elsewhere)


def minute_means(
    values: np.ndarray, slots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each minute's values, and whether it has any."""
    sizes = np.bincount(slots, minlength=count)
    totals = np.bincount(slots, weights=values, minlength=count)
    return totals / np.maximum(sizes, 1), sizes > 0


def with_rivals(embed: Embed, wording: Wording) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors of the topic and then of its rivals; and the everyday activities' centre.

    The rivals are the everyday activities that differ from the topic.
    """
    everyday = embed([PROMPT.format(activity) for activity in EVERYDAY])
    topic = unit(embed(wording.prompts).mean(axis=0))
    centre = everyday.mean(axis=0)
    is_rival = unit(everyday - centre) @ unit(topic - centre) < constants.SYNONYM
    return np.vstack([topic, everyday[is_rival]]), centre


def lead(logits: np.ndarray) -> np.ndarray:
    """Return the log-odds of the first column, in a softmax over all."""
    return logits[:, 0] - logsumexp(logits[:, 1:], axis=1)


def _name(text: str) -> str:
    """Return a place without the number that tells it from others of its kind."""
    return re.sub(r"(?<=\D) \d+$", "", plain_words(text))


def _are_named(names: Iterable[str], before: str, text: str) -> np.ndarray:
    """Return whether each name ends a phrase of the text, right after the pattern `before`.

    "At home" names the place Home; "at a friend's home" and "in a shop window" name none.
    """
    end_of_phrase = r"(?= (?:in|at|on|with|while|and|or)\b|$)"
    are_named = []
    for name in names:
        pattern = rf"\b(?:{before}) {re.escape(_name(name))}{end_of_phrase}"
        are_named.append(bool(name and re.search(pattern, text)))
    return np.array(are_named)


def stays(places: np.ndarray, movements: np.ndarray) -> np.ndarray:
    """Fill each minute without a place from the nearest with one.

    A movement or a midnight between the two prevents that.
    """
    minutes = np.arange(len(places))
    known = np.flatnonzero(places)
    if not len(known):
        return places
    stretch = np.cumsum((movements > 0) | (minutes % MINUTES == 0))
    after = np.searchsorted(known, minutes)
    sides = known[np.stack([after - 1, after]).clip(0, len(known) - 1)]  # (2, minutes)
    distances = np.where(stretch[sides] == stretch, abs(sides - minutes), np.inf)
    nearest = sides[distances.argmin(axis=0), minutes]
    return np.where(np.isfinite(distances.min(axis=0)), places[nearest], 0)


@dataclass(frozen=True)
class Log:
    """Reads the log as evidence. Every array has a value for each minute of each day."""

    collection: Collection
    tags: Tags | None = None

    @cached_property
    def observed(self) -> np.ndarray:
        """The minutes with a picture's entry; on a day without any, those that the log fills."""
        minutes = self.collection.minutes
        picture_counts = np.bincount(self.collection.slots, minlength=minutes.size)
        listed = picture_counts.reshape(minutes.shape) > 0
        logged = (minutes["place"] > 0) | (minutes["movement"] > 0)
        return (listed | (logged & ~listed.any(axis=1, keepdims=True))).ravel()

    def context(self, wording: Wording, method: Method) -> np.ndarray:
        """Return the probability of the place and movement in "at home" or "while walking"."""
        minutes = self.collection.minutes.ravel()
        movements = minutes["movement"]
        text = plain_words(wording.subject)
        probabilities = np.ones(len(minutes))

        named_places = _are_named(self.collection.places, "(?:at|in)(?: the| my)?", text)
        if method.place and named_places.any():
            places = stays(minutes["place"], movements)
            where_unlogged = np.where(movements == 0, constants.UNLOGGED, 0)
            probabilities *= np.where(places > 0, named_places[places], where_unlogged)

        named_movements = _are_named(self.collection.movements, "while|whilst", text)
        if method.movement and named_movements.any():
            probabilities *= np.where(movements > 0, named_movements[movements], constants.UNLOGGED)
        return probabilities

    def cues(
        self, embed: Embed, wording: Wording, method: Method
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each minute's affinity to the topic, and the topic's lead over its rivals.

        Without a log, return None.
        """
        collection = self.collection
        count = collection.minutes.size
        tags = self.tags if method.concepts else None
        names_by_kind = {}  # Without the empty name, whose code is 0.
        if method.place and len(collection.places) > 1:
            names_by_kind["place"] = list(collection.places)[1:]
        if method.movement and len(collection.movements) > 1:
            names_by_kind["movement"] = list(collection.movements)[1:]
        if not (names_by_kind or tags):
            return None
        vectors, centre = with_rivals(embed, wording)

        def affinities(names: Sequence[str]) -> np.ndarray:
            embedded = embed([PROMPT.format(_name(name)) for name in names])
            return (unit(embedded - centre) @ unit(vectors - centre).T).clip(min=0)

        observed = self.observed
        rows = np.flatnonzero(observed)
        logged = np.zeros((len(rows), len(vectors)), np.float32)
        for kind, names in names_by_kind.items():
            by_code = np.vstack([np.zeros(len(vectors)), affinities(names)])
            logged += by_code[collection.minutes[kind].ravel()[rows]]

        seen = np.zeros((len(collection.slots), len(vectors)), np.float32)
        if tags:
            by_concept = affinities(tags.names)
            lines = np.arange(len(tags.picture))
            for batch in np.array_split(lines, len(lines) // _TAGS_AT_ONCE + 1):
                weighted = by_concept[tags.concept[batch]] * tags.confidence[batch, None]
                np.maximum.at(seen, tags.picture[batch], weighted)

        affinity = np.zeros(count)
        affinity[rows] = logged[:, 0]
        detected, _ = minute_means(seen[:, 0], collection.slots, count)
        affinity += smoothed_minutes(detected, observed, constants.LOG_MINUTES)

        # A minute's lead is the mean over its pictures. Without any, it has only the log's.
        log_leads = np.zeros(count)
        log_leads[rows] = lead(constants.LOG_SCALE * logged)
        row_of_picture = np.searchsorted(rows, collection.slots)
        picture_leads = lead(constants.LOG_SCALE * (logged[row_of_picture] + seen))
        mean_leads, has_picture = minute_means(picture_leads, collection.slots, count)
        leads = np.where(has_picture, mean_leads, log_leads)
        return affinity, smoothed_minutes(leads, observed, constants.LOG_MINUTES)

    def regressors(self, affinity: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """Return a row for each weight of LOG_CALIBRATION."""
        best = max(np.quantile(affinity[self.observed], 0.99), constants.MIN_BEST_AFFINITY)
        return np.stack([np.ones(len(leads)), affinity / best, leads])
