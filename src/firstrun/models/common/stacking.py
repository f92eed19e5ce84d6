"""Calibration by stacking (Wolpert 1992): a non-negative weight for each source of logits, fitted on held-out items.

With one source this is temperature scaling (Guo et al. 2017).
A source that does not help gets no weight, so it cannot do harm.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax


def fit_stack(
    sources: np.ndarray, targets: np.ndarray, start: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Fit the weight of each source of logits, by penalised maximum likelihood.

    `sources` is (items, outputs, sources). `targets` holds a class for each item, or a 0 or 1 for each output.

    A weak pull towards `start` keeps a few easy items from making the model sure of everything.
    """
    if not sources.size:
        return start
    count = len(sources)
    share = (np.ones(count) if weights is None else weights * count / weights.sum())[:, None]

    def loss(mix: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (sources @ mix.astype(sources.dtype)).astype(np.float64)
        if targets.ndim == 2:
            losses, slopes = np.logaddexp(0, logits) - targets * logits, expit(logits) - targets
        else:
            logs = log_softmax(logits, 1)
            losses, slopes = -np.take_along_axis(logs, targets[:, None], 1), np.exp(logs)
            slopes[np.arange(count), targets] -= 1
        gradient = (slopes * share).astype(sources.dtype).ravel() @ sources.reshape(-1, len(mix))
        return ((losses * share).sum() + np.sum((mix - start) ** 2)) / count, (
            gradient + 2 * (mix - start)
        ) / count

    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(start)).x
