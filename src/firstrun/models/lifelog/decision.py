"""From each picture's logits to minutes and episodes (ADLT), and from relevance to a varied list (LMRT)."""

import numpy as np
from scipy.special import softmax

from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.models.lifelog.settings import CROWDED_MINUTES, GLANCES, LEAST_MINUTES, Method

_DAYS_AT_ONCE = 64


def _forward_backward(likelihoods: np.ndarray, switches: np.ndarray) -> np.ndarray:
    """Posteriors, from (steps, days, states) and (steps, days, 1). A switch leads to any state alike."""
    even = np.float32(1 / likelihoods.shape[2])
    posteriors = np.empty_like(likelihoods)
    belief = np.full(likelihoods.shape[1:], even)
    for step in range(len(likelihoods)):
        belief = (belief + switches[step] * (even - belief)) * likelihoods[step]
        belief /= belief.sum(1, keepdims=True)
        posteriors[step] = belief
    belief = np.full(likelihoods.shape[1:], even)
    for step in reversed(range(len(likelihoods))):
        posteriors[step] *= belief
        belief *= likelihoods[step]
        belief /= belief.sum(1, keepdims=True)
        belief += switches[step] * (even - belief)
    return posteriors


def activity_probabilities(logits: np.ndarray, readable: np.ndarray, slots: np.ndarray, method: Method) -> np.ndarray:
    """For each picture, the first activity against its likeliest rival, under a hidden Markov model over all of them.

    A stretch then counts against the topic only if one other activity explains it; a few glances do not.
    """
    states = logits.shape[1]
    seen = (1 - GLANCES) * softmax(logits.astype(np.float32), 1) + GLANCES / states
    seen[~readable] = 1
    switches = np.where(np.diff(slots, prepend=-MINUTES) > method.bridge + 1, 1, method.switch)
    days = slots // MINUTES
    steps = np.arange(len(slots)) - np.searchsorted(days, days)
    probabilities = np.empty(len(slots))
    for rows in np.split(np.arange(len(slots)), np.flatnonzero(np.diff(days // _DAYS_AT_ONCE)) + 1):
        cells = steps[rows], days[rows] - days[rows[0]]
        likelihoods = np.ones((cells[0].max() + 1, cells[1].max() + 1, states), np.float32)
        likelihoods[cells] = seen[rows]
        switching = np.ones((*likelihoods.shape[:2], 1), np.float32)
        switching[cells] = switches[rows, None]
        posteriors = _forward_backward(likelihoods, switching)[cells]
        probabilities[rows] = posteriors[:, 0] / (posteriors[:, 0] + posteriors[:, 1:].max(1))
    return probabilities


def minute_probabilities(probabilities: np.ndarray, slots: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(days, minutes): the mean over each minute's pictures; 0 without one, and NaN where `allowed` is false."""
    totals = np.bincount(slots, probabilities, allowed.size)
    means = totals / np.maximum(np.bincount(slots, minlength=allowed.size), 1)
    return np.where(allowed, means.reshape(allowed.shape), np.nan)


def episodes(minutes: np.ndarray, method: Method, least: int = LEAST_MINUTES) -> np.ndarray:
    """Rows of a first and a last slot. Gaps of up to `bridge` minutes are bridged, but only within the span."""
    active = np.flatnonzero(minutes > method.threshold + 1e-6)  # A picture that says nothing sits at exactly 0.5.
    if not len(active):
        return np.empty((0, 2), int)
    outside = np.cumsum(np.isnan(minutes))[active]
    breaks = np.flatnonzero((np.diff(active) > method.bridge + 1) | (np.diff(outside) > 0))
    spans = np.column_stack([active[np.append(0, breaks + 1)], active[np.append(breaks, -1)]])
    return spans[spans[:, 1] - spans[:, 0] + 1 >= least]


def times_and_minutes(spans: np.ndarray) -> tuple[int, int]:
    return len(spans), int((spans[:, 1] - spans[:, 0] + 1).sum())


def ranking(
    scores: np.ndarray, slots: np.ndarray, spans: np.ndarray, tiers: np.ndarray, method: Method, length: int
) -> list[int]:
    """Greedy, as in maximal marginal relevance (Carbonell and Goldstein 1998).

    Pictures near a listed one lose, and those of a new episode gain.
    `spans` are the episodes. Pictures of tier 2 come before those of tier 1; those of tier 0 are never listed.
    """
    episode = np.searchsorted(spans[:, 0], slots, "right") - 1
    unlisted_episode = slots <= np.append(spans[:, 1], -1)[episode]
    crowded = np.zeros(len(slots), bool)
    gains = np.where(tiers > 0, scores + 1e3 * tiers, -np.inf)
    gains += method.diversity * method.new_episode * unlisted_episode
    listed = []
    for _ in range(min(length, int(np.count_nonzero(tiers)))):
        best = int(gains.argmax())
        listed.append(best)
        gains[best] = -np.inf
        near = slice(*np.searchsorted(slots, [slots[best] - CROWDED_MINUTES, slots[best] + CROWDED_MINUTES + 1]))
        gains[near] -= method.diversity * method.crowding * ~crowded[near]
        crowded[near] = True
        if unlisted_episode[best]:
            same = slice(*np.searchsorted(slots, spans[episode[best]] + [0, 1]))
            gains[same] -= method.diversity * method.new_episode
            unlisted_episode[same] = False
    return listed
