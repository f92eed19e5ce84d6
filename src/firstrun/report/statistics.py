"""How much a score depends on which units (authors, topics, galleries, frames) happened to be in the test."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

DRAWS, _AT_ONCE = 1 << 14, 200


def interval(units: np.ndarray, summed: bool) -> tuple[float, float]:
    """A 95% percentile bootstrap of the units' sum or mean."""
    total = np.sum if summed else np.mean
    if not np.ptp(units):
        return float(total(units)), float(total(units))
    drawn = stats.bootstrap((units,), total, n_resamples=DRAWS, batch=_AT_ONCE, method="percentile", random_state=0)
    return float(drawn.confidence_interval.low), float(drawn.confidence_interval.high)


def paired_p(differences: np.ndarray) -> float:
    """The two-sided sign-flip test, which is exact for up to 14 units that differ."""
    differences = differences[abs(differences) > 1e-12]
    if len(differences) < 2:
        return 1.0
    options = {"permutation_type": "samples", "n_resamples": DRAWS, "batch": _AT_ONCE, "random_state": 0}
    return float(stats.permutation_test((differences,), np.sum, **options).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction for several tests."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()
