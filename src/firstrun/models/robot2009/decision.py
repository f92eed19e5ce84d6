"""From one frame's logits to probabilities, over time or not, and from those to answers. The last state is UK."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from firstrun.datasets.robot2009 import UNKNOWN
from firstrun.scoring.rooms import WORTH_ANSWERING

TEMPERS = (0.35, 0.5, 0.7, 1.0)


def prior(shares: np.ndarray, unknown_share: float) -> np.ndarray:
    return np.append(shares * (1 - unknown_share), unknown_share)


def evidence(logits: np.ndarray, shares: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Log-likelihoods. The boundary was fitted with half of the weight on unknown rooms, which is taken out here."""
    return (logits - np.log(prior(shares, 0.5))) * present[:, None]


def alone(evidence: np.ndarray, shares: np.ndarray, unknown_share: float) -> np.ndarray:
    return softmax(evidence + np.log(prior(shares, unknown_share)), 1)


def count_moves(sequences: Sequence[np.ndarray], rooms: int) -> np.ndarray:
    moves = np.zeros((rooms, rooms))
    for sequence in sequences:
        np.add.at(moves, (sequence[:-1], sequence[1:]), 1)
    return moves


def transitions(moves: np.ndarray, unknown_share: float) -> np.ndarray:
    """From frame to frame. Doors that training never used stay possible, since a route can be driven either way.

    An unknown room is taken to open off the rooms that lead to many others, and to be left as soon as a typical one.
    """
    stays = np.diag(moves) + 1
    used = (moves + moves.T) / 2 * (1 - np.eye(len(moves)))
    doors = used + 0.1 / len(moves) * (1 - np.eye(len(moves)))
    leaving = float(np.median((doors.sum(1) + 0.1) / (doors.sum(1) + 0.1 + stays)))
    hubs = np.count_nonzero(used, axis=1) ** 3 + 0.1
    entering = leaving * unknown_share / (1 - unknown_share) * stays.sum() * hubs / hubs.sum()
    known = np.column_stack([doors + np.diag(stays), np.minimum(entering, stays)])
    matrix = np.vstack([known, np.append(leaving * hubs / hubs.sum(), 1 - leaving)])
    return matrix / matrix.sum(1, keepdims=True)


def filtered(evidence: np.ndarray, start: np.ndarray, matrix: np.ndarray, temper: float) -> np.ndarray:
    """The forward pass of a hidden Markov model: each row depends on that frame and earlier ones only.

    Neighbouring frames repeat each other's mistakes, so each counts for only `temper` of a frame.
    """
    beliefs, expected = np.empty(evidence.shape), start
    for row, likelihood in enumerate(softmax(temper * evidence.astype(np.float64), 1) + 1e-12):
        beliefs[row] = expected * likelihood / (expected @ likelihood)
        expected = beliefs[row] @ matrix
    return beliefs


def decide(probabilities: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    names = [*rooms, UNKNOWN]
    return [names[row.argmax()] if row.max() > WORTH_ANSWERING else None for row in probabilities]
