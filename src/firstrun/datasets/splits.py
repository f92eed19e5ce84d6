"""Which items each head learns from, and which it is judged on."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from firstrun.config import ImageSettings
from firstrun.vectors import unit, unit_parts

ENOUGH_HELD_OUT = 4000  # With this many items in one fold, more folds only cost time.
NEAR_DUPLICATE = 0.8  # The cosine of centred features.


@dataclass(frozen=True)
class Split:
    """`fit[k]` marks the items that fold k learns from; `held` is the fold that judges each item, or -1."""

    fit: np.ndarray
    held: np.ndarray
    final: np.ndarray

    @property
    def held_rows(self) -> np.ndarray:
        return np.flatnonzero(self.held >= 0)

    @classmethod
    def named(cls, training: int, validation: int, settings: ImageSettings) -> "Split":
        """The training items, followed by those of a validation set that the user named."""
        trains = np.arange(training + validation) < training
        return cls(trains[None], np.where(trains, -1, 0), trains | settings.refit)

    @classmethod
    def of_folds(cls, folds: np.ndarray, settings: ImageSettings) -> "Split":
        """A backbone is tuned only once, so then only the first fold is held out."""
        count = 1 if settings.finetune or np.sum(folds == 0) >= ENOUGH_HELD_OUT else max(1, int(folds.max()) + 1)
        held = np.where(folds < count, folds, -1)
        return cls(held != np.arange(count)[:, None], held, np.ones(len(folds), bool))


def stratified_group_folds(groups: Sequence[Hashable], labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each item, keeping groups whole and spreading each class evenly.

    A class that has a single group is never held out (-1), since nothing could be learned about it.
    """
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    by_class = defaultdict(list)
    for rows in members.values():
        by_class[int(labels[rows[0]])].append(rows)
    generator = np.random.default_rng(seed)
    folds, totals = np.full(len(labels), -1), np.zeros(count)
    for label in sorted(by_class):
        parts, sizes = by_class[label], np.zeros(count)
        for index in generator.permutation(len(parts)) if len(parts) > 1 else []:
            fold = np.lexsort((totals, sizes))[0]
            folds[parts[index]] = fold
            sizes[fold] += len(parts[index])
            totals[fold] += len(parts[index])
    return folds


def scene_split(features: np.ndarray, blocks: Sequence[int], labels: np.ndarray, settings: ImageSettings) -> Split:
    """For video frames in no order: clusters of alike frames stand in for scenes, and are held out whole.

    Frames that still look like a held-out one, such as those at a cluster's edge, are left out of that fold's fit.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    points = unit_parts(features, blocks)
    points = unit(points - points.mean(0))
    scenes = [(0, 0)] * len(labels)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        numbers = fcluster(linkage(points[rows], "ward"), 2 * settings.folds, "maxclust") if len(rows) > 1 else [0]
        for row, number in zip(rows, numbers, strict=True):
            scenes[row] = (label, number)
    split = Split.of_folds(stratified_group_folds(scenes, labels, settings.folds, settings.seed), settings)
    for fold, marks in enumerate(split.fit):
        rows, held = np.flatnonzero(marks), points[split.held == fold]
        if len(held):
            likeness = np.concatenate(
                [(points[part] @ held.T).max(1) for part in np.array_split(rows, len(rows) // 2048 + 1)]
            )
            # A weak backbone finds everything alike, so no more than a quarter may go.
            marks[rows[likeness > max(NEAR_DUPLICATE, np.quantile(likeness, 0.75))]] = False
    return split
