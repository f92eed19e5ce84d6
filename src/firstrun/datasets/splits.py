"""Which items each head learns from, and which it is judged on."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.config import TuningSettings
from firstrun.errors import FileError, abbreviated
from firstrun.grouping import grouped, positions
from firstrun.io.files import replacing, write_text
from firstrun.io.tables import DelimitedFile, csv_text, inert
from firstrun.vectors import unit, unit_parts

SPLIT, HELD_OUT = "split.csv", "held_out.npz"
_COLUMNS = ("item", "fold", "also_left_out_of")
ENOUGH_HELD_OUT = 4000  # With this many items in one fold, more folds only cost time.
NEAR_DUPLICATE = 0.8  # The cosine of centred features.


@dataclass(frozen=True)
class Split:
    """Folds of items. `fit[k]` marks those that fold k learns from; `held` is the fold that judges each, or -1."""

    fit: np.ndarray
    held: np.ndarray
    final: np.ndarray

    @property
    def held_rows(self) -> np.ndarray:
        return np.flatnonzero(self.held >= 0)

    @property
    def train_masks(self) -> np.ndarray:
        """(folds + 1, items): what each fold's head learns from, and last the final head."""
        return np.vstack([self.fit, self.final])

    @property
    def held_masks(self) -> np.ndarray:
        """(folds + 1, items): what each of those heads is judged on. The last row is empty."""
        return self.held == np.arange(len(self.fit) + 1)[:, None]

    @property
    def folds(self) -> list[int]:
        """Those that hold something out."""
        return np.unique(self.held[self.held_rows]).tolist()

    def thinned(self, seed: int) -> "Split":
        """Return the split with a sample of its held-out items, for sets whose logits would fill the memory."""
        held = self.held.copy()
        held[np.random.default_rng(seed).permutation(self.held_rows)[ENOUGH_HELD_OUT:]] = -1
        return Split(self.fit, held, self.final)

    @classmethod
    def named(cls, training: int, validation: int, settings: TuningSettings) -> "Split":
        """Return the split of training items, followed by those of a validation set that the user named."""
        trains = np.arange(training + validation) < training
        return cls(trains[None], np.where(trains, -1, 0), trains | settings.refit)

    @classmethod
    def of_folds(cls, folds: np.ndarray, settings: TuningSettings) -> "Split":
        """Return the split for each item's fold. A backbone is tuned only once, so then only the first is held out."""
        count = (
            1
            if settings.finetune or np.sum(folds == 0) >= ENOUGH_HELD_OUT
            else max(1, int(folds.max()) + 1)
        )
        held = np.where(folds < count, folds, -1)
        return cls(held != np.arange(count)[:, None], held, np.ones(len(folds), bool))


def stratified_group_folds(
    groups: Sequence[Hashable], labels: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return a fold for each item, keeping groups whole and spreading each class evenly.

    A class that has a single group is never held out (-1), since nothing could be learned about it.
    """
    by_class = grouped((int(labels[rows[0]]), rows) for rows in positions(groups).values())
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


def scene_split(
    features: np.ndarray, blocks: Sequence[int], labels: np.ndarray, settings: TuningSettings
) -> Split:
    """Split video frames in no order, by holding out whole clusters of alike frames.

    Frames that still look like a held-out one, such as those at a cluster's edge, are left out of that fold's fit.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    points = unit_parts(features, blocks)
    points = unit(points - points.mean(0))
    scenes = [(0, 0)] * len(labels)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        numbers = (
            fcluster(linkage(points[rows], "ward"), 2 * settings.folds, "maxclust")
            if len(rows) > 1
            else [0]
        )
        for row, number in zip(rows, numbers, strict=True):
            scenes[row] = (label, number)
    split = Split.of_folds(
        stratified_group_folds(scenes, labels, settings.folds, settings.split_seed), settings
    )
    for fold, train_mask in enumerate(split.fit):
        rows, held = np.flatnonzero(train_mask), points[split.held == fold]
        if len(held):
            parts = np.array_split(rows, len(rows) // 2048 + 1)
            likeness = np.concatenate([(points[part] @ held.T).max(1) for part in parts])
            # A weak backbone finds everything alike, so no more than a quarter may go.
            train_mask[rows[likeness > max(NEAR_DUPLICATE, np.quantile(likeness, 0.75))]] = False
    return split


def write_split(path: Path, items: Sequence[object], split: Split) -> None:
    """Write each item's held-out fold, or -1; and the other folds that do not learn from it either."""
    rows = [
        (
            str(item),
            fold,
            " ".join(str(other) for other in np.flatnonzero(~train_masks) if other != fold),
        )
        for item, fold, train_masks in zip(items, split.held.tolist(), split.fit.T, strict=True)
    ]
    write_text(path, csv_text(_COLUMNS, rows))


def read_split(
    path: Path, items: Sequence[object], validation: int = 0, refit: bool = False
) -> Split:
    """Read the split of these items, of which the last `validation` are those of a named validation set."""
    path = path / SPLIT if path.is_dir() else path
    table = DelimitedFile(
        path, ",".join(_COLUMNS), ",", lambda row: len(row) > 1 and _is_fold(row[1]), quiet=True
    )
    listed: dict[str, list[list[int]]] = defaultdict(list)
    for line, (item, *cells) in table.rows(2):
        folds = " ".join(cells).split()
        if not all(map(_is_fold, folds)):
            raise table.error(line, "a fold must be a number from -1 to 99")
        listed[item].append(list(map(int, folds)))
    if absent := [item for item in items if inert(str(item)) not in listed]:
        raise FileError(
            path, f"has no line for {abbreviated(absent, 4)}; is it the split of this data?"
        )
    # A validation set's items may go by the same names as training items, and come after them.
    own = [
        same.pop(0) if len(same) > 1 else same[0]
        for same in (listed[inert(str(item))] for item in items)
    ]
    held = np.array([folds[0] for folds in own])
    fit = np.array([[fold not in folds for folds in own] for fold in range(max(held.max() + 1, 1))])
    return Split(fit, held, (np.arange(len(items)) < len(items) - validation) | refit)


def _is_fold(text: str) -> bool:
    return text == "-1" or (text.isascii() and text.isdigit() and len(text) <= 2)


def write_held_out(
    path: Path, items: Sequence[object], photos: Sequence[Path], **columns: Any
) -> None:
    """Write the `probabilities` of the `classes` that each held-out item got from a model that had not seen it.

    `columns` also has `labels`, the classes' `names`, each item's `fold`, and whatever the family's score needs.
    """
    columns["photos"] = np.array([str(photo.absolute()) for photo in photos], str)
    columns |= {
        key: columns[key].astype(np.float32) for key in columns.keys() & {"probabilities", "fused"}
    }
    with replacing(path) as file:
        np.savez(file, items=np.array(list(map(str, items)), str), **columns)
