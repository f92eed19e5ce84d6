"""Fixed rules that combine the photos of one observation. They need no torch.

The rules are those of Kittler et al. 1998, "On combining classifiers". Each takes one observation's
(photos, species) log-likelihoods and the (species,) log prior, and gives (species,) probabilities.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.records import observations

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
MIN_PROBABILITY = 1e-12  # An exact zero would give one photo a veto.


def product_rule(log_likelihoods: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Treat the photos as independent evidence. The prior counts once."""
    return softmax(log_likelihoods.sum(axis=0) + log_prior)


def mean_rule(log_likelihoods: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Average the photos' probabilities, so that one bad photo does little harm."""
    total = softmax(log_likelihoods + log_prior, axis=1).sum(axis=0)
    return total / total.sum()


def max_rule(log_likelihoods: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Give each species the probability of the photo that speaks most for it."""
    highest = softmax(log_likelihoods + log_prior, axis=1).max(axis=0)
    return highest / highest.sum()


RULES: dict[str, Rule] = {"product": product_rule, "mean": mean_rule, "max": max_rule}


def fuse(
    rule: str, log_likelihoods: np.ndarray, log_prior: np.ndarray | float, members: np.ndarray
) -> np.ndarray:
    """Combine the photos of each observation into one distribution over species.

    Args:
        rule: a name in `RULES`.
        log_likelihoods: (photos, species), without the prior.
        log_prior: (species,), or 0 for none.
        members: (observations, most photos) rows of `log_likelihoods`, padded with -1.

    Returns:
        (observations, species) probabilities, in float64.
    """
    prior = np.asarray(log_prior, np.float64)
    fused = np.empty((len(members), log_likelihoods.shape[1]))
    for observation, rows in enumerate(members):
        photos = log_likelihoods[rows[rows >= 0]].astype(np.float64)
        fused[observation] = RULES[rule](photos, prior)
    return fused


def floored_log(probabilities: np.ndarray, minimum: float = MIN_PROBABILITY) -> np.ndarray:
    """Return the logarithms in float32, of probabilities that are first raised to `minimum`."""
    return np.log(np.maximum(probabilities, minimum)).astype(np.float32)


def padded(groups: Sequence[Sequence[int]]) -> np.ndarray:
    """Return lists of rows as one (groups, longest group) array, padded with -1."""
    longest = max(map(len, groups), default=1)
    members = np.full((len(groups), longest), -1)
    for row, group in zip(members, groups, strict=True):
        row[: len(group)] = group
    return members


def members_of(photos: Sequence[Photo]) -> np.ndarray:
    """Return the `members` of these photos' observations, in the order of their first photos."""
    return padded(list(observations(photos).values()))


def observation_rows(photos: Sequence[Photo]) -> np.ndarray:
    """Return, for each photo, its observation's row in `members_of(photos)`."""
    rows = {name: row for row, name in enumerate(observations(photos))}
    return np.array([rows[photo.observation] for photo in photos], int)
