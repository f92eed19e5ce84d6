"""How much a score depends on which units (authors, topics, galleries, frames) happened to be in the test."""

from itertools import product

import numpy as np

DRAWS, _AT_ONCE, _EXACT_UP_TO = 10_000, 200, 14


def interval(units: np.ndarray, summed: bool) -> tuple[float, float]:
    """A 95% percentile bootstrap of the units' sum or mean."""
    generator = np.random.default_rng(0)
    means = [generator.choice(units, (_AT_ONCE, len(units))).mean(1) for _ in range(DRAWS // _AT_ONCE)]
    low, high = np.quantile(means, [0.025, 0.975]) * (len(units) if summed else 1)
    return float(low), float(high)


def paired_p(differences: np.ndarray) -> float:
    """Two-sided: how often the total difference is as large when each unit's sign is flipped at random."""
    differences = differences[differences != 0]
    seen = abs(differences.sum()) * (1 - 1e-9)
    if len(differences) <= _EXACT_UP_TO:
        return float(np.mean([abs(differences @ signs) >= seen for signs in product((-1, 1), repeat=len(differences))]))
    generator = np.random.default_rng(0)
    totals = [
        generator.choice([-1.0, 1.0], (_AT_ONCE, len(differences))) @ differences for _ in range(DRAWS // _AT_ONCE)
    ]
    return float((np.sum(np.abs(totals) >= seen) + 1) / (DRAWS + 1))
