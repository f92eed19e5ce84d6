"""From one frame's logits to probabilities, over time or not, and from those to answers. The last state is UK."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit, softmax

from firstrun.datasets.robot2009 import UNKNOWN
from firstrun.models.stacking import fit_stack
from firstrun.scoring.rooms import WORTH_ANSWERING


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


def fit_urge(novelty: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """How much a new view says about having changed rooms: the slope, intercept and ceiling that `urge` takes.

    At the ceiling leaving is about as likely as staying, so a flash or a passer-by cannot force the robot out.
    """
    if not moved.any() or moved.mean() >= 0.5:
        return np.zeros(3)
    centre, spread, rarity = novelty.mean(), novelty.std() + 1e-6, -logit(moved.mean())
    cues = np.stack([(novelty - centre) / spread, np.full(len(novelty), -1.0)], 1)
    slope, hurdle = fit_stack(cues[:, None], moved[:, None].astype(float), np.array([0, rarity]))
    return np.array([slope / spread, rarity - hurdle - slope * centre / spread, rarity])


def urge(fitted: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """For each frame, the factor on the odds of having just left a room."""
    slope, intercept, ceiling = fitted
    return np.exp(np.minimum(slope * novelty + intercept, ceiling))


def filtered(evidence: np.ndarray, start: np.ndarray, matrix: np.ndarray, urges: np.ndarray) -> np.ndarray:
    """The forward pass of a hidden Markov model: each row depends on that frame and earlier ones only."""
    beliefs, stays = np.empty(evidence.shape), np.eye(len(matrix), dtype=bool)
    for row, likelihood in enumerate(softmax(evidence.astype(np.float64), 1) + 1e-12):
        step = matrix * np.where(stays, 1, urges[row])
        expected = (beliefs[row - 1] / step.sum(1)) @ step if row else start
        beliefs[row] = expected * likelihood / (expected @ likelihood)
    return beliefs


def decide(probabilities: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    names = [*rooms, UNKNOWN]
    return [names[row.argmax()] if row.max() > WORTH_ANSWERING else None for row in probabilities]
