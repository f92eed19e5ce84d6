"""Following a robot's room over time, by a hidden Markov model's forward pass (Rabiner 1989)."""

import numpy as np

# The probability of staying in a room from one frame to the next. It was chosen on the three real
# walks, by benchmarks/places_ablation.py.
STAY = 0.9
MIN_LIKELIHOOD = 1e-12  # An exact zero would give one frame a veto.


class RoomFilter:
    """Takes one frame's probabilities at a time, and gives them in the light of the earlier frames.

    Args:
        stay: the probability that a state lasts to the next frame. All others share the rest.
    """

    def __init__(self, stay: float = STAY) -> None:
        self.stay = stay
        self._expected: np.ndarray | float = 1.0  # Before the first frame, all states are alike.

    def update(self, likelihoods: np.ndarray) -> np.ndarray:
        """Return the (states,) probabilities, given this frame's likelihoods and all before."""
        joint = self._expected * (likelihoods.astype(float) + MIN_LIKELIHOOD)
        belief = joint / joint.sum()
        staying = self.stay * belief
        arriving = (1 - self.stay) * (1 - belief) / max(len(belief) - 1, 1)
        self._expected = staying + arriving
        return belief


def forward_filter(likelihoods: np.ndarray, stay: float = STAY) -> np.ndarray:
    """Filter (frames, states) in the order of time. No row of the result depends on a later one."""
    room_filter = RoomFilter(stay)
    beliefs = np.empty(likelihoods.shape)
    for row, likelihood in enumerate(likelihoods):
        beliefs[row] = room_filter.update(likelihood)
    return beliefs
