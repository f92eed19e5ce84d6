"""Calibration by stacking (Wolpert 1992): a non-negative weight for each source of logits.

The weights are fitted on held-out items. With one source this is temperature scaling (Guo et al.
2017). A source that does not help gets no weight, so it cannot do harm.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax


def _cross_entropy(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses, with a row for each item; and their (items, outputs) derivatives."""
    if targets.ndim == 2:  # Each output is a yes or no of its own.
        losses = np.logaddexp(0, logits) - targets * logits
        return losses, expit(logits) - targets

    log_probabilities = log_softmax(logits, axis=1)
    losses = -np.take_along_axis(log_probabilities, targets[:, None], axis=1)
    derivatives = np.exp(log_probabilities)
    derivatives[np.arange(len(targets)), targets] -= 1
    return losses, derivatives


def fit_stack(
    sources: np.ndarray, targets: np.ndarray, start: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Fit the weight of each source of logits, by penalised maximum likelihood.

    Args:
        sources: (items, outputs, sources) logits.
        targets: (items,) classes; or (items, outputs), with a 0 or 1 for each output.
        start: (sources,) usual weights. A weak pull towards them keeps a few easy items from making
            the model sure of everything.
        weights: (items,) how much each counts; by default, all alike.

    Returns:
        (sources,) weights, for `sources @ weights`. Without items, they are `start`.
    """
    if not sources.size:
        return start
    count = len(sources)
    item_weights = np.ones((count, 1))
    if weights is not None:
        item_weights = (weights * count / weights.sum())[:, None]  # With a mean of 1.

    def loss_and_gradient(mix: np.ndarray) -> tuple[float, np.ndarray]:
        # The products stay in the sources' type, since a float64 copy of them may be large.
        logits = (sources @ mix.astype(sources.dtype)).astype(np.float64)
        losses, derivatives = _cross_entropy(logits, targets)
        derivatives = (derivatives * item_weights).astype(sources.dtype)

        loss = (losses * item_weights).sum() + np.sum((mix - start) ** 2)
        gradient = derivatives.ravel() @ sources.reshape(-1, len(mix)) + 2 * (mix - start)
        return loss / count, gradient / count

    bounds = [(0, None)] * len(start)
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
