"""From log-odds to minutes, episodes and a ranking of pictures."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from firstrun.datasets.spans import MINUTES

LEAST_MINUTES = 2
# One minute's log-odds are capped, so that a glance cannot start or end an episode. Glances away are the commoner.
_MOST_AGAINST, _MOST_FOR = -2.0, 3.0
_AFTER_A_BREAK = 0.2  # The odds that a stretch of recording starts or ends within an episode.
_AT_A_MOVE = 0.2  # The chance of a switch when the place or the movement changes.
_NEW_SCENE = 0.9


@dataclass(frozen=True)
class Rule:
    """What `train` fits; the settings of the same names explain them."""

    threshold: float = 0.08
    switch: float = 0.01
    bridge: int = 4
    diversity: float = 1.0


@dataclass(frozen=True)
class Evidence:
    """For one topic. The first three go by picture, and the others by day and minute."""

    pictures: np.ndarray | None
    usefulness: np.ndarray
    slots: np.ndarray
    logs: np.ndarray
    moves: np.ndarray
    allowed: np.ndarray

    def picture_odds(self, rule: Rule) -> np.ndarray:
        """With nothing that can see the topic, the logs alone must speak for it."""
        return self.logs.ravel()[self.slots] + (-1 if self.pictures is None else self.pictures - logit(rule.threshold))

    def per_minute(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.slots, values, self.logs.size).reshape(self.logs.shape)


def recorded(counts: np.ndarray, bridge: int) -> np.ndarray:
    """The minutes that have a picture, or lie in a gap of at most `bridge` minutes between two."""
    minute = np.arange(MINUTES)
    before = np.maximum.accumulate(np.where(counts > 0, minute, -2 * MINUTES), 1)
    after = np.minimum.accumulate(np.where(counts > 0, minute, 3 * MINUTES)[:, ::-1], 1)[:, ::-1]
    return after - before <= bridge + 1


def _smoothed(odds: np.ndarray, on: np.ndarray, switches: np.ndarray) -> np.ndarray:
    """Forward-backward over two states, in odds, for all days at once. A minute that is not `on` restarts the chain."""
    ratios, on = np.ascontiguousarray(np.exp(odds).T), np.ascontiguousarray(on.T)
    used = np.flatnonzero(on.any(1))

    def sweep(order: np.ndarray, step: int, start: float) -> np.ndarray:
        arriving, belief = np.ones(ratios.shape), np.full(ratios.shape[1], start)
        for previous, minute in zip([-9, *order], order, strict=False):
            switch = switches[:, max(previous, minute)]
            carried = (belief * (1 - switch) + switch) / (belief * switch + 1 - switch)
            arriving[minute] = np.where(on[previous] & (minute - previous == step), carried, start)
            belief = arriving[minute] * ratios[minute]
        return arriving

    both = sweep(used, 1, np.sqrt(_AFTER_A_BREAK)) * ratios * sweep(used[::-1], -1, np.sqrt(_AFTER_A_BREAK))
    return (on * both / (1 + both)).T


def minute_probabilities(evidence: Evidence, rule: Rule) -> np.ndarray:
    """(days, minutes). A useless picture says nothing, and keeps its minute on the record."""
    useful = np.ones(len(evidence.slots)) if evidence.pictures is None else evidence.usefulness
    weight = evidence.per_minute(useful)
    said = evidence.per_minute(useful * evidence.picture_odds(rule).clip(_MOST_AGAINST, _MOST_FOR)) / np.maximum(
        weight, 1
    )
    odds = said + (1 - np.minimum(weight, 1)) * evidence.logs.clip(_MOST_AGAINST, 1) / 2
    switches = np.where(evidence.moves, max(rule.switch, _AT_A_MOVE), rule.switch)
    return _smoothed(odds, recorded(evidence.per_minute(), rule.bridge), switches) * evidence.allowed


def episodes(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rows of a first and a last slot. An episode starts and ends on a minute that has a picture."""
    edges = np.flatnonzero(np.diff(probabilities.ravel() > 0.5, prepend=False, append=False)).reshape(-1, 2)
    pictured = np.flatnonzero(counts)
    first, beyond = np.searchsorted(pictured, edges.T)
    found = np.column_stack([pictured[first[beyond > first]], pictured[beyond[beyond > first] - 1]])
    return found[found[:, 1] - found[:, 0] + 1 >= LEAST_MINUTES]


def times_and_minutes(found: np.ndarray) -> tuple[int, int]:
    return len(found), int((found[:, 1] - found[:, 0] + 1).sum())


def events(slots: np.ndarray, places: np.ndarray, change: np.ndarray, bridge: int) -> np.ndarray:
    """A number for each picture. An event ends at a gap in time, at another place, or where the scene changes."""
    breaks = (np.diff(slots) > bridge + 1) | (np.diff(places.ravel()[slots]) != 0) | (change[1:] > _NEW_SCENE)
    return np.concatenate([[0], np.cumsum(breaks)])


def ranking(
    evidence: Evidence, event: np.ndarray, listable: np.ndarray, rule: Rule, length: int
) -> list[tuple[int, float]]:
    """Pictures with falling confidences, each chosen for its expected gain: relevance, and more if its moment is new.

    A moment is an episode; outside the episodes it is an event. Pictures outside the span come last.
    """
    minutes, slots = minute_probabilities(evidence, rule), evidence.slots
    own = evidence.picture_odds(replace(rule, threshold=0.5)) + 2 * np.log(evidence.usefulness + 1e-3)
    in_event = np.bincount(event, evidence.usefulness * expit(own)) / (np.bincount(event, evidence.usefulness) + 0.5)
    context = 0.7 * minutes.ravel()[slots] + 0.3 * in_event[event]
    # The flatter term keeps the list varied for a topic where nothing is likely.
    relevance = (
        (0.9 * expit(own) + 0.1 * expit(own / 3))
        * (0.15 + 0.85 * context)
        * np.where(evidence.allowed.ravel()[slots], 1, 1e-9)
    )
    found = episodes(minutes, evidence.per_minute())
    inside = np.searchsorted(found.ravel(), slots - 0.5) % 2 == 1
    inside |= np.isin(slots, found[:, 0])
    moment = np.where(inside, -np.searchsorted(found[:, 0], slots, "right"), event)
    # Only each moment's best few can be chosen, which keeps the loop short in a collection of any size.
    order = np.flatnonzero(listable)
    order = order[np.lexsort((-relevance[order], moment[order]))]
    position = np.arange(len(order)) - np.searchsorted(moment[order], moment[order])
    rows = order[position < length]
    rows = rows[
        np.argsort(-relevance[rows] * (1 + rule.diversity * (position[position < length] == 0)), kind="stable")[
            : 100 * length
        ]
    ]
    novelty, left, chosen, confidence = np.ones(len(rows)), np.ones(len(rows), bool), [], 1.0
    for _ in range(min(length, len(rows))):
        gains = np.where(left, relevance[rows] * (1 + rule.diversity * novelty) / (1 + rule.diversity), -1)
        best = int(gains.argmax())
        left[best], confidence = False, min(confidence, float(gains[best]))
        chosen.append((int(rows[best]), confidence))
        # The truth may cut a long episode into several moments, so its other events keep a little novelty.
        novelty[moment[rows] == moment[rows[best]]] *= 0.2
        novelty[event[rows] == event[rows[best]]] = 0
    return chosen
