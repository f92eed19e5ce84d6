"""From a photo's logits to calibrated evidence, and the fixed rules that fuse an observation's photos.

Evidence is a log-likelihood for each species: the prior is kept apart, so that a product counts it once.
An observation is a row of `members`: positions of photos, padded with -1.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants.photo import VIEWS, Photo
from firstrun.models.stacking import fit_stack

VIEW_CODES = {view: code for code, view in enumerate((*VIEWS, ""))}
NO_VIEW = VIEW_CODES[""]
_LEAST_CHANCE = 1e-12  # An exact zero would give one photo a veto.


def view_codes(photos: Sequence[Photo], used: bool) -> np.ndarray:
    return np.array([VIEW_CODES[photo.view] if used else NO_VIEW for photo in photos])


def logs_of(chances: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(chances, _LEAST_CHANCE)).astype(np.float32)


def padded(groups: Sequence[Sequence[int]]) -> np.ndarray:
    members = np.full((len(groups), max(map(len, groups), default=1)), -1)
    for row, group in zip(members, groups, strict=True):
        row[: len(group)] = group
    return members


def log_shares(labels: np.ndarray, weights: np.ndarray, species: int) -> np.ndarray:
    counts = np.bincount(labels, weights, species) + 0.5
    return np.log(counts / counts.sum()).astype(np.float32)


def view_logs(views: np.ndarray, labels: np.ndarray, species: int) -> np.ndarray:
    """log P(view | species), as (views, species): nobody scans a grass, and few photograph the bark of a herb."""
    counts = np.zeros((len(VIEW_CODES), species), np.float32)
    np.add.at(counts, (views[views != NO_VIEW], labels[views != NO_VIEW]), 1)
    counts += len(VIEW_CODES) * (counts.sum(1, keepdims=True) + 0.5) / (counts.sum() + 4)
    logs = np.log(counts / counts.sum(0))
    logs[NO_VIEW] = 0  # An empty tag is no evidence.
    return logs


def calibrate(
    logits: np.ndarray, by_view: np.ndarray, prior: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """A temperature, what the view adds, and how much of the training set's imbalance to expect again."""
    sources = np.stack([logits, by_view, np.broadcast_to(prior, logits.shape)], 2)
    scale, view, power = fit_stack(sources, labels, np.array([1.0, 0.3, 0.5]), weights)
    return {"mix": np.array([max(scale, 0.05), view], np.float32), "prior": (power * prior).astype(np.float32)}


def evidence(
    logits: np.ndarray, by_view: np.ndarray, present: np.ndarray, calibration: Mapping[str, np.ndarray]
) -> np.ndarray:
    """A photo that could not be read says only what its view does."""
    total = calibration["mix"][0] * logits * present[:, None] + calibration["mix"][1] * by_view
    return total - total.mean(1, keepdims=True)


def fuse(rule: str, evidence: np.ndarray, prior: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each observation's probabilities."""
    sizes = (members >= 0).sum(1)
    photos, starts = evidence[members[members >= 0]], np.cumsum(sizes) - sizes
    if rule == "product":
        return softmax(np.add.reduceat(photos, starts, dtype=np.float64) + prior, 1)
    fused = {"mean": np.add, "max": np.maximum}[rule].reduceat(softmax(photos + prior.astype(np.float64), 1), starts)
    return fused / fused.sum(1, keepdims=True)


def true_ranks(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Ties count against the true species."""
    return (probabilities >= np.take_along_axis(probabilities, labels[:, None], 1)).sum(1)
