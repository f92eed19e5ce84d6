"""What the log says about a topic, minute by minute: place, movement, and the concepts that a detector saw.

No table of words is kept. The text tower tells how well "transport" or "fork" goes with the topic, and with each
everyday activity.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import binary_closing, gaussian_filter1d
from scipy.special import logsumexp

from firstrun.datasets.lifelog.records import Collection, plain_words
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.tags import Tags
from firstrun.models.lifelog import settings as constants
from firstrun.models.lifelog.settings import EVERYDAY, PROMPT, Method
from firstrun.models.lifelog.wording import Wording
from firstrun.vectors import unit

Embed = Callable[[Sequence[str]], np.ndarray]


def smoothed_minutes(
    values: np.ndarray, known: np.ndarray, minutes: float, elsewhere: ArrayLike = 0
) -> np.ndarray:
    """Return the Gaussian mean of the known minutes, at each of them and in the short gaps between them."""
    total, weight = (
        gaussian_filter1d(own, minutes, mode="constant") for own in (values * known, known * 1.0)
    )
    covered = known | binary_closing(known, np.ones(constants.PICTURE_GAP + 1))
    return np.where(covered, total / np.maximum(weight, 1e-9), elsewhere)


def minute_means(
    values: np.ndarray, slots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each minute's values, and whether it has any."""
    sizes = np.bincount(slots, minlength=count)
    return np.bincount(slots, values, count) / np.maximum(sizes, 1), sizes > 0


def with_rivals(embed: Embed, wording: Wording) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors of the topic, and then of the everyday activities that differ from it; and their centre."""
    everyday, topic = (
        embed([PROMPT.format(own) for own in EVERYDAY]),
        unit(embed(wording.prompts).mean(0)),
    )
    centre = everyday.mean(0)
    return np.vstack(
        [topic, everyday[unit(everyday - centre) @ unit(topic - centre) < constants.SYNONYM]]
    ), centre


def lead(logits: np.ndarray) -> np.ndarray:
    """Return the log-odds of the first column, in a softmax over all."""
    return logits[:, 0] - logsumexp(logits[:, 1:], 1)


def _name(text: str) -> str:
    """Return a place without the number that tells it from others of its kind."""
    return re.sub(r"(?<=\D) \d+$", "", plain_words(text))


def stays(places: np.ndarray, movements: np.ndarray) -> np.ndarray:
    """Fill each minute without a place from the nearest with one, unless a movement or a midnight lies between."""
    minutes, known = np.arange(len(places)), np.flatnonzero(places)
    if not len(known):
        return places
    stretch = np.cumsum((movements > 0) | (minutes % MINUTES == 0))
    after = np.searchsorted(known, minutes)
    sides = known[np.stack([after - 1, after]).clip(0, len(known) - 1)]
    distances = np.where(stretch[sides] == stretch, abs(sides - minutes), np.inf)
    return np.where(np.isfinite(distances.min(0)), places[sides[distances.argmin(0), minutes]], 0)


@dataclass(frozen=True)
class Log:
    """Reads the log as evidence. Every array has a value for each minute of each day."""

    collection: Collection
    tags: Tags | None = None

    @cached_property
    def observed(self) -> np.ndarray:
        """The minutes that have a picture's entry; and on a day with none, those that have a place or a movement."""
        minutes = self.collection.minutes
        listed = (
            np.bincount(self.collection.slots, minlength=minutes.size).reshape(minutes.shape) > 0
        )
        logged = (minutes["place"] > 0) | (minutes["movement"] > 0)
        return (listed | (logged & ~listed.any(1, keepdims=True))).ravel()

    def context(self, wording: Wording, method: Method) -> np.ndarray:
        """Return the probability of the place and the movement that the topic names ("at home", "while walking")."""
        minutes, text = self.collection.minutes.ravel(), plain_words(wording.subject)

        def named(names: Sequence[str], before: str) -> np.ndarray:
            # "At home" names the place Home; "at a friend's home" and "in a shop window" name none.
            ending = r"(?= (?:in|at|on|with|while|and|or)\b|$)"
            patterns = (rf"\b(?:{before}) {re.escape(_name(name))}{ending}" for name in names)
            return np.array(
                [
                    bool(name and re.search(own, text))
                    for name, own in zip(names, patterns, strict=True)
                ]
            )

        chances = np.ones(len(minutes))
        places = named(list(self.collection.places), "(?:at|in)(?: the| my)?")
        if method.place and places.any():
            stayed = stays(minutes["place"], minutes["movement"])
            chances *= np.where(
                stayed > 0, places[stayed], constants.UNLOGGED * (minutes["movement"] == 0)
            )
        movements = named(list(self.collection.movements), "while|whilst")
        if method.movement and movements.any():
            chances *= np.where(
                minutes["movement"] > 0, movements[minutes["movement"]], constants.UNLOGGED
            )
        return chances

    def cues(
        self, embed: Embed, wording: Wording, method: Method
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each minute's affinity to the topic, and the topic's lead over its rivals; or None without a log."""
        collection, count = self.collection, self.collection.minutes.size
        tags = self.tags if method.concepts else None
        kinds = {
            "place": method.place and collection.places,
            "movement": method.movement and collection.movements,
        }
        used = {kind: list(names)[1:] for kind, names in kinds.items() if names and len(names) > 1}
        if not (used or tags):
            return None
        vectors, centre = with_rivals(embed, wording)

        def affinities(names: Sequence[str]) -> np.ndarray:
            own = embed([PROMPT.format(_name(name)) for name in names])
            return (unit(own - centre) @ unit(vectors - centre).T).clip(min=0)

        observed = self.observed
        rows = np.flatnonzero(observed)
        logged = np.zeros((len(rows), len(vectors)), np.float32)
        for kind, names in used.items():
            logged += np.vstack([np.zeros(len(vectors)), affinities(names)])[
                collection.minutes[kind].ravel()[rows]
            ]
        seen, at = (
            np.zeros((len(collection.slots), len(vectors)), np.float32),
            np.searchsorted(rows, collection.slots),
        )
        if tags:
            table = affinities(tags.names)
            for some in np.array_split(
                np.arange(len(tags.picture)), len(tags.picture) // 65536 + 1
            ):
                np.maximum.at(
                    seen,
                    tags.picture[some],
                    table[tags.concept[some]] * tags.confidence[some, None],
                )

        # A minute's lead is the mean over its pictures; one without any has only its place and movement.
        affinity, leads = np.zeros(count), np.zeros(count)
        affinity[rows], leads[rows] = logged[:, 0], lead(constants.LOG_SCALE * logged)
        by_picture, listed = minute_means(
            lead(constants.LOG_SCALE * (logged[at] + seen)), collection.slots, count
        )
        detected = minute_means(seen[:, 0], collection.slots, count)[0]
        affinity += smoothed_minutes(detected, observed, constants.LOG_MINUTES)
        return affinity, smoothed_minutes(
            np.where(listed, by_picture, leads), observed, constants.LOG_MINUTES
        )

    def regressors(self, affinity: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """Return a row for each weight of LOG_CALIBRATION."""
        best = max(np.quantile(affinity[self.observed], 0.99), constants.MIN_BEST_AFFINITY)
        return np.stack([np.ones(len(leads)), affinity / best, leads])
