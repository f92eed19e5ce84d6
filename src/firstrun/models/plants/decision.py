"""From photos' probabilities to each observation's, and to the run.

A photo's evidence is its log-likelihood for each species. The prior is kept apart, so that a product counts it once.
An observation is a row of `members`: positions of photos, padded with -1.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants import runs
from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES, Photo
from firstrun.datasets.plants.records import observations, read_all
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, suggestion
from firstrun.models.common.stacking import fit_stack

FIXED_RULES = ("product", "mean", "max")  # Kittler et al. 1998, "On combining classifiers".
LEAST_PROBABILITY = 1e-12  # An exact zero would give one photo a veto.
SHOWN = 10  # Species of each observation that the report and `identify` get.


def view_codes(photos: Sequence[Photo], used: bool = True) -> np.ndarray:
    return np.array([VIEW_CODES[photo.view] if used else NO_VIEW for photo in photos])


def logs_of(probabilities: np.ndarray, least: float = LEAST_PROBABILITY) -> np.ndarray:
    return np.log(np.maximum(probabilities, least)).astype(np.float32)


def padded(groups: Sequence[Sequence[int]]) -> np.ndarray:
    members = np.full((len(groups), max(map(len, groups), default=1)), -1)
    for row, group in zip(members, groups, strict=True):
        row[: len(group)] = group
    return members


def log_shares(labels: np.ndarray, weights: np.ndarray, species: int) -> np.ndarray:
    """The log of each species' share of the training photos: the class prior."""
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
    """Fits the scale of the logits, the weight of the view, and the exponent of the class prior."""
    sources = np.stack([logits, by_view, np.broadcast_to(prior, logits.shape)], 2)
    scale, view, power = fit_stack(sources, labels, np.array([1.0, 0.3, 0.5]), weights)
    return {"mix": np.array([max(scale, 0.05), view], np.float32), "prior": (power * prior).astype(np.float32)}


def with_views(logits: np.ndarray, by_view: np.ndarray, weight: float) -> np.ndarray:
    """Each photo's evidence, from its calibrated logits without the prior, and its row of `view_logs`."""
    total = logits + weight * by_view
    return total - total.mean(1, keepdims=True)


def fuse(rule: str, evidence: np.ndarray, prior: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each observation's probabilities, by one of the FIXED_RULES."""
    sizes = (members >= 0).sum(1)
    photos, starts = evidence[members[members >= 0]], np.cumsum(sizes) - sizes
    if rule == "product":
        return softmax(np.add.reduceat(photos, starts, dtype=np.float64) + prior, 1)
    fused = {"mean": np.add, "max": np.maximum}[rule].reduceat(softmax(photos + prior.astype(np.float64), 1), starts)
    return fused / fused.sum(1, keepdims=True)


def true_ranks(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Ties count against the true species."""
    return (probabilities >= np.take_along_axis(probabilities, labels[:, None], 1)).sum(1)


def run(
    data: Path, photos: Sequence[Photo], species: Sequence[str], by_photo: np.ndarray, fused: np.ndarray, top: int
) -> Prediction:
    """From (photos, species) and (observations, species) probabilities."""
    groups = observations(photos)
    some_best = np.sort(np.argpartition(-fused, min(SHOWN, len(species)) - 1, axis=1)[:, :SHOWN])
    best = np.take_along_axis(some_best, np.argsort(-np.take_along_axis(fused, some_best, 1), kind="stable"), 1)
    return Prediction(
        files={
            ".run": runs.text(list(groups), species, fused, top),
            "_image.run": runs.text([photo.name for photo in photos], species, by_photo, top),
        },
        details={
            "observations": list(groups),
            "members": padded(list(groups.values())).astype(np.int32),
            "photos": relative((photo.path for photo in photos), data),
            "views": [photo.view for photo in photos],
            "species": species,
            "species_names": species,
            "best": best,
            "probabilities": np.take_along_axis(fused, best, 1).astype(np.float32),
        },
    )


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None, rule: str | None = None) -> Prediction:
    """A row for each photo, or for each observation; and a column for each of `classes`."""
    if classes is None or len(classes) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    if rule not in (None, *FIXED_RULES):
        raise InputError(f"the rule {rule} is unknown here; {suggestion(str(rule), FIXED_RULES)}")
    photos = read_all(data)
    groups = observations(photos)
    if len(values) == len(photos):
        by_photo = values
        fused = fuse(rule or "product", logs_of(values), np.zeros(len(classes)), padded(list(groups.values())))
        method = f"An observation's photos are fused by the {rule or 'product'} rule."
    elif rule:
        raise InputError("these rows are observations, so there is nothing to fuse; leave out the rule")
    else:
        rows = {observation: row for row, observation in enumerate(groups)}
        by_photo, fused = values[[rows[photo.observation] for photo in photos]], values
        method = "Each photo gets its observation's answer."
    prediction = run(data, photos, classes, by_photo, fused, runs.MOST_LINES)
    prediction.method = method
    return prediction
