"""How sure a score is, and whether two runs differ.

A test set is made of independent units, such as authors or topics, and a run has a score on each.
The interval comes from the percentile bootstrap over those units. Two runs are compared by a paired
permutation test, which flips the signs of their differences. The seed is fixed, so the same runs
always give the same table.
"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from firstrun.datasets.scores import Scores

DRAWS = 2**14  # Enough for every pattern of signs on 14 units.
_DRAWS_AT_ONCE = 200  # It bounds the memory.
_ROUNDING = 1e-12  # Scores that are closer than this count as equal.


def interval(
    units: np.ndarray, like: Scores, draws: int = DRAWS
) -> tuple[float | None, float | None]:
    """Return the 95% percentile bootstrap interval of a score, or two Nones for a single unit.

    Args:
        units: (units,) scores, or differences of scores, each already multiplied by its weight.
        like: tells the units' order and weights, and whether the score is their sum or their mean.
        draws: the number of resamples.
    """
    weights = np.array([like.weights.get(name, 1.0) for name in like.units])

    def total(scores: np.ndarray, weights: np.ndarray, axis: int = -1) -> np.ndarray:
        divisor = 1 if like.summed else weights.sum(axis=axis)
        return scores.sum(axis=axis) / divisor

    if len(units) < 2:
        return None, None
    if np.ptp(units / weights) < _ROUNDING:  # All score the same, so every resample does.
        score = float(total(units, weights))
        return score, score

    result = stats.bootstrap(
        (units, weights),
        total,
        paired=True,
        n_resamples=draws,
        batch=_DRAWS_AT_ONCE,
        method="percentile",
        random_state=0,
    )
    low, high = result.confidence_interval
    return float(low), float(high)


def paired_p(differences: np.ndarray) -> float:
    """Return the p-value of the two-sided sign-flip test, which is exact for up to 14 differences.

    Args:
        differences: (units,) one run's scores minus another's. Ties are left out.
    """
    differences = differences[abs(differences) > _ROUNDING]
    if len(differences) < 2:
        return 1.0
    result = stats.permutation_test(
        (differences,),
        np.sum,
        permutation_type="samples",  # With a single sample, this flips its signs.
        n_resamples=DRAWS,
        batch=_DRAWS_AT_ONCE,
        random_state=0,
    )
    return float(result.pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction for several tests, and keep their order.

    Of n p-values, the smallest is multiplied by n, the next by n - 1, and so on. None may then be
    below one that was smaller, nor above 1.
    """
    order = np.argsort(p_values)
    factors = np.arange(len(order), 0, -1)
    scaled = np.array(p_values)[order] * factors
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(scaled)
    return corrected.clip(max=1).tolist()
