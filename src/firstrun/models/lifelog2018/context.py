"""What each picture shows, given the pictures around it.

A hidden Markov model runs over all concepts of one kind at once. A stretch then counts against a topic only if some
one other concept explains it; a run of unrelated glances and near misses does not.
"""

import numpy as np
from scipy.special import softmax

from firstrun.datasets.spans import MINUTES

GLANCES = 0.3  # The share of pictures that show something other than what is going on.
_SOFTENING, _SWITCH, _AT_A_MOVE, _LONGEST_GAP, _DAYS_AT_ONCE = 1.5, 0.05, 0.5, 5, 64


def switches(slots: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """For each picture, the chance that a new scene begins with it."""
    moved = np.diff(np.cumsum(moves)[slots], prepend=0) > 0
    return np.where(np.diff(slots, prepend=-MINUTES) > _LONGEST_GAP, 1, np.where(moved, _AT_A_MOVE, _SWITCH))


def _posterior(seen: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Forward-backward, on (steps, days, concepts) and (steps, days, 1)."""
    even, both = np.float32(1 / seen.shape[2]), np.empty_like(seen)
    belief = np.full(seen.shape[1:], even)
    for step in range(len(seen)):
        belief = (belief + fresh[step] * (even - belief)) * seen[step]
        both[step] = belief = belief / belief.sum(1, keepdims=True)
    belief = np.full(seen.shape[1:], even)
    for step in reversed(range(len(seen))):
        both[step] *= belief
        belief = belief * seen[step]
        belief /= belief.sum(1, keepdims=True)
        belief += fresh[step] * (even - belief)
    return both / both.sum(2, keepdims=True)


def in_context(logits: np.ndarray, usefulness: np.ndarray, slots: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Probabilities as (pictures, concepts): half from the picture alone, and half from its stretch."""
    found, days = np.empty(logits.shape, np.float32), slots // MINUTES
    steps = np.arange(len(slots)) - np.searchsorted(days, days)
    for rows in np.split(np.arange(len(slots)), np.flatnonzero(np.diff(days // _DAYS_AT_ONCE)) + 1):
        at, count = (steps[rows], days[rows] - days[rows[0]]), logits.shape[1]
        seen = np.ones((at[0].max() + 1, at[1].max() + 1, count), np.float32)
        seen[at] = ((1 - GLANCES) * softmax(logits[rows] / _SOFTENING, 1) + GLANCES / count) ** usefulness[rows, None]
        chances = np.ones((*seen.shape[:2], 1), np.float32)
        chances[at] = fresh[rows, None]
        found[rows] = (_posterior(seen, chances)[at] + softmax(logits[rows], 1)) / 2
    return found
