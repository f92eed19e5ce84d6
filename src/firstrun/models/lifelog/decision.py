"""From each picture's probability to minutes and episodes (ADLT), and from relevance to a varied list (LMRT)."""

from dataclasses import replace

import numpy as np

from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.models.lifelog.settings import CROWDED_MINUTES, GLANCES, MIN_MINUTES, SWITCH, Method


def smoothed(probabilities: np.ndarray, slots: np.ndarray, method: Method) -> np.ndarray:
    """Return the posteriors of a hidden Markov model with two states, the activity and all else."""
    seen = (1 - GLANCES) * probabilities + GLANCES / 2
    apart = (np.diff(slots) > method.bridge + 1) | (np.diff(slots // MINUTES) > 0)
    odds, switches = seen / (1 - seen), np.where(apart, 1, SWITCH)

    def carried(odds: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """Return each picture's odds from those before it."""
        priors = [1.0]
        for own, switch in zip(odds.tolist(), switches.tolist(), strict=False):
            belief = (1 - switch) * priors[-1] * own / (1 + priors[-1] * own) + switch / 2
            priors.append(belief / (1 - belief))
        return np.array(priors)

    posterior = carried(odds, switches) * odds * carried(odds[::-1], switches[::-1])[::-1]
    return posterior / (1 + posterior)


def episodes(minutes: np.ndarray, method: Method, least: int = MIN_MINUTES) -> np.ndarray:
    """Return rows of a first and a last slot, for each slot's probability. Gaps of up to `bridge` are bridged."""
    # A picture that says nothing sits at exactly 0.5.
    active = np.flatnonzero(minutes > (method.threshold or 0.5) + 1e-6)
    if not len(active):
        return np.empty((0, 2), int)
    breaks = np.flatnonzero(np.diff(active) > method.bridge + 1)
    spans = np.column_stack([active[np.append(0, breaks + 1)], active[np.append(breaks, -1)]])
    return spans[spans[:, 1] - spans[:, 0] + 1 >= least]


def within(spans: np.ndarray, allowed: np.ndarray) -> list[np.ndarray]:
    """Return the allowed slots of each episode that has any. So a part of a day never counts more than the whole."""
    parts = (first + np.flatnonzero(allowed[first : last + 1]) for first, last in spans.tolist())
    return [slots for slots in parts if len(slots)]


def likeliest_episodes(minutes: np.ndarray, method: Method) -> np.ndarray:
    """Return the episodes; or, if there is none and no threshold was set, those at half the highest probability.

    The benchmark asks only about what happens.
    """
    spans = episodes(minutes, method)
    return (
        spans
        if len(spans) or method.threshold
        else episodes(minutes, replace(method, threshold=minutes.max() / 2))
    )


def ranking(
    scores: np.ndarray,
    slots: np.ndarray,
    spans: np.ndarray,
    tiers: np.ndarray,
    method: Method,
    length: int,
) -> list[int]:
    """Return the rows to list, chosen greedily, as in maximal marginal relevance (Carbonell and Goldstein 1998).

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
        near = slice(
            *np.searchsorted(
                slots, [slots[best] - CROWDED_MINUTES, slots[best] + CROWDED_MINUTES + 1]
            )
        )
        gains[near] -= method.diversity * method.crowding * ~crowded[near]
        crowded[near] = True
        if unlisted_episode[best]:
            same = slice(*np.searchsorted(slots, spans[episode[best]] + [0, 1]))
            gains[same] -= method.diversity * method.new_episode
            unlisted_episode[same] = False
    return listed
