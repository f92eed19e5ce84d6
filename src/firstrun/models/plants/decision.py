"""From photos' probabilities to each observation's, and to the run.

A photo's evidence is its log-likelihood for each species. The prior is kept apart, so that a product counts it once.
An observation is a row of `members`: positions of photos, padded with -1.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants import leaves, runs, scoring
from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES, Photo, are_of_2011, photos_of
from firstrun.datasets.plants.records import observations, read_all
from firstrun.datasets.scores import Scores
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import note
from firstrun.models.common.stacking import fit_stack
from firstrun.models.plants.settings import RULES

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


def members_of(photos: Sequence[Photo]) -> np.ndarray:
    return padded(list(observations(photos).values()))


def log_shares(labels: np.ndarray, weights: np.ndarray, species: int) -> np.ndarray:
    """Return the log of each species' share of the training photos: the class prior."""
    counts = np.bincount(labels, weights, species) + 0.5
    return np.log(counts / counts.sum()).astype(np.float32)


def view_logs(views: np.ndarray, labels: np.ndarray, species: int) -> np.ndarray:
    """Return log P(view | species), as (views, species). Nobody scans a grass, and few photograph a herb's bark."""
    counts = np.zeros((len(VIEW_CODES), species), np.float32)
    np.add.at(counts, (views[views != NO_VIEW], labels[views != NO_VIEW]), 1)
    counts += len(VIEW_CODES) * (counts.sum(1, keepdims=True) + 0.5) / (counts.sum() + 4)
    logs = np.log(counts / counts.sum(0))
    logs[NO_VIEW] = 0  # An empty tag is no evidence.
    return logs


def calibrate(
    logits: np.ndarray, by_view: np.ndarray, prior: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Fit the weight of each source of (items, species, sources) logits, that of the view, and the prior's exponent."""
    sources = np.dstack([logits, by_view, np.broadcast_to(prior, by_view.shape)])
    count = logits.shape[2]
    *scales, view, power = fit_stack(sources, labels, np.array([1 / count] * count + [0.3, 0.5]), weights)
    return np.maximum(scales, 0.05 * (sum(scales) < 0.05)), view, power


def fuse(rule: str, evidence: np.ndarray, prior: np.ndarray | float, members: np.ndarray) -> np.ndarray:
    """Return each observation's probabilities, by one of the RULES."""
    sizes = (members >= 0).sum(1)
    photos, starts = evidence[members[members >= 0]], np.cumsum(sizes) - sizes
    if rule == "product":
        return softmax(np.add.reduceat(photos, starts, dtype=np.float64) + prior, 1)
    fused = {"mean": np.add, "max": np.maximum}[rule].reduceat(
        softmax(photos + np.asarray(prior, np.float64), 1), starts
    )
    return fused / fused.sum(1, keepdims=True)


def true_ranks(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the rank of each row's true species. Ties count against it."""
    return (probabilities >= np.take_along_axis(probabilities, labels[:, None], 1)).sum(1)


def official_scores(
    photos: Sequence[Photo], labels: np.ndarray, by_photo: np.ndarray, fused: np.ndarray | None
) -> Scores:
    """Score each photo's own probabilities; or, if `fused` has a row for each observation, those."""
    if fused is None:
        return (leaves if are_of_2011(photos) else scoring).score(photos, true_ranks(by_photo, labels), True)
    firsts = members_of(photos)[:, 0]
    ranks = true_ranks(fused, labels[firsts])
    if are_of_2011(photos):  # Its measure is over pictures, so each takes its plant's answer.
        return leaves.score(photos, ranks[owners(photos)])
    return scoring.score([photos[row] for row in firsts], ranks, False, photos)


def owners(photos: Sequence[Photo]) -> np.ndarray:
    """Return the position of each photo's observation."""
    rows = {name: row for row, name in enumerate(observations(photos))}
    return np.array([rows[photo.observation] for photo in photos], int)


def score_held_out(held: Mapping[str, np.ndarray], answers: str | None = None) -> Scores:
    """Score the columns of a held_out.npz. `answers` is photo or observation; by default, as the edition judges."""
    if answers not in (None, "photo", "observation"):
        raise InputError(f"--answers must be photo or observation, not {answers}")
    columns = {key: held[key].tolist() for key in ("author", "view", "type") if key in held}
    columns["name"] = held["items"].astype(str).tolist()
    columns["observation"] = held.get("observation", held["items"]).astype(str).tolist()
    columns["species"] = held["classes"][held["labels"]].tolist()
    columns["species_name"] = held.get("names", held["classes"])[held["labels"]].tolist()
    photos, by_photo = photos_of(columns), held["probabilities"]
    if answers == "photo" or (answers is None and are_of_2011(photos)):
        return official_scores(photos, held["labels"], by_photo, None)
    members = members_of(photos)
    fused = held["fused"][members[:, 0]] if "fused" in held else fuse("product", logs_of(by_photo), 0, members)
    return official_scores(photos, held["labels"], by_photo, fused)


def run(
    data: Path,
    photos: Sequence[Photo],
    species: Sequence[str],
    by_photo: np.ndarray | None,
    fused: np.ndarray,
    top: int,
) -> Prediction:
    """Make the run for (observations, species) probabilities, and each photo's own if there are any."""
    files = (leaves if are_of_2011(photos) else runs).run_files(photos, species, by_photo, fused, top)
    groups = observations(photos)
    if are_of_2011(photos) and by_photo is not None:
        groups, fused = {photo.name: [row] for row, photo in enumerate(photos)}, by_photo
    some_best = np.sort(np.argpartition(-fused, min(SHOWN, len(species)) - 1, axis=1)[:, :SHOWN])
    best = np.take_along_axis(some_best, np.argsort(-np.take_along_axis(fused, some_best, 1), kind="stable"), 1)
    details = {
        "observations": list(groups),
        "members": padded(list(groups.values())).astype(np.int32),
        "photos": relative((photo.path for photo in photos), data),
        "views": [photo.view for photo in photos],
        "species": species,
        "species_names": species,
        "best": best,
        "probabilities": np.take_along_axis(fused, best, 1).astype(np.float32),
    }
    return Prediction(files, details)


def write_run(
    values: np.ndarray, data: Path, classes: Sequence[str] | None, rule: str | None = None, year: int = 2014
) -> Prediction:
    """Make the run for a row of probabilities for each photo, or for each observation."""
    if classes is None or len(classes) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    if rule not in (None, *RULES):
        raise InputError(f"the rule {rule} is unknown here; {suggestion(str(rule), RULES)}")
    photos, by_photo = read_all(data, year), None
    if len(values) == len(photos):
        by_photo = values
        fused = fuse(rule or "product", logs_of(values), 0, members_of(photos))
        method = f"An observation's photos are fused by the {rule or 'product'} rule." * (year == 2014)
    elif rule:
        raise InputError("these rows are observations, so there is nothing to fuse; leave out the rule")
    else:
        note("These rows are observations, so no image run is written; that takes each photo's own answer.")
        fused, method = values, "It answered each observation as a whole."
    prediction = run(data, photos, classes, by_photo, fused, runs.MOST_LINES)
    prediction.method = method
    return prediction
