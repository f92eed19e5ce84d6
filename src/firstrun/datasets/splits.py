"""Which items each head learns from, and which it is judged on.

This is k-fold cross-validation. Each fold has a head that is judged on the fold's held-out items,
and a final head learns from all of them. A model folder keeps the split as split.csv, and the
held-out predictions as held_out.npz.
"""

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
from firstrun.io.terminal import warn
from firstrun.vectors import unit, unit_parts

SPLIT = "split.csv"
HELD_OUT = "held_out.npz"
_COLUMNS = ("item", "fold", "also_left_out_of")
ENOUGH_HELD_OUT = 4000  # With this many items in one fold, more folds only cost time.
NEAR_DUPLICATE = 0.8  # The cosine of centred features, above which two frames count as one.
_BATCH = 2048  # Frames that are compared with the held-out ones at a time, to bound the memory.


@dataclass(frozen=True)
class Split:
    """Folds of items."""

    fit: np.ndarray  # (folds, items) bools: what each fold's head learns from.
    held: np.ndarray  # (items,): the fold that holds each item out, or -1 for none.
    final: np.ndarray  # (items,) bools: what the final head learns from.

    @property
    def held_rows(self) -> np.ndarray:
        """The rows of the items that some fold holds out."""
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
        """The folds that hold something out."""
        return np.unique(self.held[self.held_rows]).tolist()

    def thinned(self, seed: int) -> "Split":
        """Return the split with a random sample of its held-out items.

        This is for sets so large that their held-out logits would fill the memory.
        """
        shuffled_rows = np.random.default_rng(seed).permutation(self.held_rows)
        held = self.held.copy()
        held[shuffled_rows[ENOUGH_HELD_OUT:]] = -1
        return Split(self.fit, held, self.final)

    @classmethod
    def named(cls, training: int, validation: int, settings: TuningSettings) -> "Split":
        """Return the split for a validation set that the user named, which is a single fold.

        Args:
            training: the number of training items, which come first.
            validation: the number of validation items, which follow them.
            settings: with `refit`, the final head learns from the validation items too.
        """
        is_training = np.arange(training + validation) < training
        return cls(
            fit=is_training[None],
            held=np.where(is_training, -1, 0),
            final=is_training | settings.refit,
        )

    @classmethod
    def of_folds(cls, folds: np.ndarray, settings: TuningSettings) -> "Split":
        """Return the split for the (items,) `folds`, where -1 is never held out.

        Only the first fold is held out if it is large enough alone, or if the backbone is
        fine-tuned, which is done only once.
        """
        if settings.finetune or np.sum(folds == 0) >= ENOUGH_HELD_OUT:
            count = 1
        else:
            count = max(1, int(folds.max()) + 1)
        held = np.where(folds < count, folds, -1)
        fit = held != np.arange(count)[:, None]
        return cls(fit, held, final=np.ones(len(folds), bool))


def count_held_out(held_labels: np.ndarray, class_count: int, classes: str) -> dict[str, object]:
    """Return how many classes the held-out figures rest on, and warn if most were left out.

    Args:
        held_labels: (held-out items,) their classes.
        classes: the family's word for them, such as "species".
    """
    held_count = len(np.unique(held_labels))
    if 0 < held_count < class_count / 2:
        warn(
            f"the figures rest on only {held_count} of the {class_count} {classes}, and say "
            "nothing of the others, which have too few examples or none in --validation"
        )
    return {f"held_out_{classes}": held_count, f"all_{classes}": class_count}


def stratified_group_folds(
    groups: Sequence[Hashable], labels: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Deal items into folds, keeping groups whole and spreading each class evenly.

    The groups of a class are taken in random order. Each goes to the fold with the fewest items of
    that class, and among those to the fold with the fewest items of all.

    Args:
        groups: each item's group.
        labels: (items,) classes. A group has the class of its first item.
        count: the number of folds.
        seed: for the order of the groups.

    Returns:
        (items,) folds. A class that has a single group gets -1, and is never held out, since
        nothing could be learned about it without that group.
    """
    group_rows = positions(groups).values()
    groups_by_class = grouped((int(labels[rows[0]]), rows) for rows in group_rows)
    rng = np.random.default_rng(seed)
    folds = np.full(len(labels), -1)
    fold_sizes = np.zeros(count)
    for label in sorted(groups_by_class):
        class_groups = groups_by_class[label]
        if len(class_groups) == 1:
            continue
        class_sizes = np.zeros(count)
        for index in rng.permutation(len(class_groups)):
            rows = class_groups[index]
            fold = np.lexsort((fold_sizes, class_sizes))[0]  # It sorts by the last key first.
            folds[rows] = fold
            class_sizes[fold] += len(rows)
            fold_sizes[fold] += len(rows)
    return folds


def scene_split(
    features: np.ndarray, blocks: Sequence[int], labels: np.ndarray, settings: TuningSettings
) -> Split:
    """Split video frames that come in no order, by holding out whole clusters of similar frames.

    Neighbouring frames are near duplicates, so a random split would be far too easy. Frames that
    still look like a held-out one, as at a cluster's edge, are left out of that fold's fit.

    Args:
        features: (frames, D).
        blocks: the widths of the parts of a feature vector, which are made to weigh the same.
        labels: (frames,) classes.
        settings: gives `folds` and `split_seed`.
    """
    points = unit_parts(features, blocks)
    points = unit(points - points.mean(axis=0))
    scenes = _cluster_scenes(points, labels, scenes_per_class=2 * settings.folds)
    folds = stratified_group_folds(scenes, labels, settings.folds, settings.split_seed)
    split = Split.of_folds(folds, settings)

    for fold, train_mask in enumerate(split.fit):
        held_points = points[split.held == fold]
        if len(held_points):
            duplicates = _near_duplicates(points, np.flatnonzero(train_mask), held_points)
            train_mask[duplicates] = False
    return split


def _cluster_scenes(
    points: np.ndarray, labels: np.ndarray, scenes_per_class: int
) -> list[tuple[int, int]]:
    """Return each frame's scene: its class, and its cluster within that class by Ward's method."""
    from scipy.cluster.hierarchy import fcluster, linkage

    scenes = [(0, 0)] * len(labels)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if len(rows) > 1:
            tree = linkage(points[rows], method="ward")
            clusters = fcluster(tree, scenes_per_class, criterion="maxclust")
        else:
            clusters = [0]
        for row, cluster in zip(rows, clusters, strict=True):
            scenes[row] = (label, cluster)
    return scenes


def _near_duplicates(points: np.ndarray, rows: np.ndarray, held_points: np.ndarray) -> np.ndarray:
    """Return those of the `rows` whose unit vectors are very like one of `held_points`."""
    nearest = []
    for batch in np.array_split(rows, len(rows) // _BATCH + 1):
        cosines = points[batch] @ held_points.T
        nearest.append(cosines.max(axis=1))
    similarity = np.concatenate(nearest)
    # Weak features make everything alike, so no more than a quarter may go.
    threshold = max(NEAR_DUPLICATE, np.quantile(similarity, 0.75))
    return rows[similarity > threshold]


def write_split(path: Path, items: Sequence[object], split: Split) -> None:
    """Write each item's held-out fold, or -1, and the other folds that do not learn from it."""
    rows = []
    for item, held_fold, is_fitted in zip(items, split.held.tolist(), split.fit.T, strict=True):
        other_folds = [str(fold) for fold in np.flatnonzero(~is_fitted) if fold != held_fold]
        rows.append((str(item), held_fold, " ".join(other_folds)))
    write_text(path, csv_text(_COLUMNS, rows))


def read_split(
    path: Path, items: Sequence[object], validation: int = 0, refit: bool = False
) -> Split:
    """Read the split that `write_split` wrote.

    Args:
        path: a split.csv, or the model folder that holds one.
        items: the names of the items, each of which must have a line.
        validation: how many of the last items belong to a validation set that the user named.
        refit: whether the final head learns from those too.
    """
    if path.is_dir():
        path = path / SPLIT
    lines_by_name = _read_folds(path)
    absent = [item for item in items if inert(str(item)) not in lines_by_name]
    if absent:
        raise FileError(
            path, f"has no line for {abbreviated(absent, 4)}; is it the split of this data?"
        )

    # A validation set's items may go by the same names as training items, and come after them.
    # So the lines of one name are used up in order, and the last serves any further item.
    left_out_of = []
    for item in items:
        lines = lines_by_name[inert(str(item))]
        left_out_of.append(lines.pop(0) if len(lines) > 1 else lines[0])

    held = np.array([folds[0] for folds in left_out_of])
    fit = []
    for fold in range(max(held.max() + 1, 1)):
        fit.append([fold not in folds for folds in left_out_of])
    is_training = np.arange(len(items)) < len(items) - validation
    return Split(np.array(fit), held, final=is_training | refit)


def _read_folds(path: Path) -> dict[str, list[list[int]]]:
    """Return each name's lines. A line is the held-out fold, and then the other folds listed."""

    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and _is_fold(row[1])

    table = DelimitedFile(path, ",".join(_COLUMNS), ",", is_data, quiet=True)
    lines_by_name: dict[str, list[list[int]]] = defaultdict(list)
    for line, (name, *cells) in table.rows(2):
        folds = " ".join(cells).split()
        if not all(_is_fold(fold) for fold in folds):
            raise table.error(line, "a fold must be a number from -1 to 99")
        lines_by_name[name].append([int(fold) for fold in folds])
    return lines_by_name


def _is_fold(text: str) -> bool:
    return text == "-1" or (text.isascii() and text.isdigit() and len(text) <= 2)


def write_held_out(
    path: Path, items: Sequence[object], photos: Sequence[Path], **columns: Any
) -> None:
    """Write what each held-out item got from a model that had not seen it, as an npz file.

    Args:
        path: the file to write.
        items: each item's name.
        photos: each item's photo.
        columns: the (items, classes) `probabilities`; the `classes` and their `names`; the true
            `labels`; each item's `fold`; and whatever else the family's score needs.
    """
    columns["photos"] = np.array([str(photo.absolute()) for photo in photos], str)
    for name in ("probabilities", "fused"):
        if name in columns:
            columns[name] = columns[name].astype(np.float32)
    names = np.array([str(item) for item in items], str)
    with replacing(path) as file:
        np.savez(file, items=names, **columns)
