"""The evidence beside a photo's pixels, and how much each kind counts. It needs no torch."""

from dataclasses import dataclass

import numpy as np

from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES
from firstrun.models.common.stacking import fit_stack

# Where the fit starts, and what it keeps if nothing was held out. Set, not fitted.
START_VIEW_WEIGHT = 0.3
START_PRIOR_WEIGHT = 0.5
MIN_HEAD_WEIGHT = 0.05
PSEUDO_COUNT = 0.5  # Added to every count, so that nothing is impossible (Jeffreys' prior).


@dataclass(frozen=True)
class Calibration:
    """The weights with which the sources of evidence are added up into one logit."""

    head_weights: np.ndarray  # (heads,). With one head, this is the inverse temperature.
    view_weight: float
    prior_weight: float


def log_class_prior(labels: np.ndarray, weights: np.ndarray, species_count: int) -> np.ndarray:
    """Return the log of each species' share of the weighted photos, as (species,)."""
    counts = np.bincount(labels, weights, species_count) + PSEUDO_COUNT
    return np.log(counts / counts.sum()).astype(np.float32)


def log_view_given_species(views: np.ndarray, labels: np.ndarray, species_count: int) -> np.ndarray:
    """Estimate log P(view | species). Nobody scans a grass, and few photograph a herb's bark.

    Args:
        views: (photos,) values of `VIEW_CODES`.
        labels: (photos,) species.

    Returns:
        (views, species), with zeros for the empty tag, which is no evidence.
    """
    view_count = len(VIEW_CODES)
    is_tagged = views != NO_VIEW
    counts = np.zeros((view_count, species_count), np.float32)
    np.add.at(counts, (views[is_tagged], labels[is_tagged]), 1)

    # Each species gets as many more photos as there are views, spread as the views are overall.
    by_view = counts.sum(axis=1, keepdims=True) + PSEUDO_COUNT
    counts += view_count * by_view / (counts.sum() + view_count * PSEUDO_COUNT)

    logs = np.log(counts / counts.sum(axis=0))
    logs[NO_VIEW] = 0
    return logs


def fit_calibration(
    logits: np.ndarray,
    view_evidence: np.ndarray,
    log_prior: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> Calibration:
    """Find the weights under which the held-out photos' labels are likeliest.

    Args:
        logits: (photos, species, heads), from heads that had not seen these photos.
        view_evidence: (photos, species) log P(the photo's view | species).
        log_prior: (species,).
        labels: (photos,) species.
        weights: (photos,) how much each photo counts.
    """
    head_count = logits.shape[2]
    priors = np.broadcast_to(log_prior, view_evidence.shape)
    sources = np.dstack([logits, view_evidence, priors])  # (photos, species, heads + 2)
    start = np.array([1 / head_count] * head_count + [START_VIEW_WEIGHT, START_PRIOR_WEIGHT])
    fitted = fit_stack(sources, labels, start, weights)

    head_weights = fitted[:head_count]
    if head_weights.sum() < MIN_HEAD_WEIGHT:
        # With no weight on any head, every photo would get the prior.
        head_weights = np.maximum(head_weights, MIN_HEAD_WEIGHT)
    return Calibration(head_weights, view_weight=fitted[-2], prior_weight=fitted[-1])
