"""A user's cross-validation, as a file for each fold, pooled into one set of held-out answers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from firstrun.grouping import grouped

Columns = dict[str, np.ndarray]
Named = tuple[Path, Columns]  # A model or a file, with its held-out predictions.


def folds_by_name(files: Sequence[Named]) -> list[tuple[Path, list[Named]]]:
    """Gather the files whose paths differ only in their folds' numbers, and that share no item.

    Returns:
        Each method's name, with a * for that number; and its files. Any other file stands alone.
    """
    candidates = []
    for path, columns in files:
        candidates += [(pattern, (path, columns)) for pattern in _patterns(path, columns)]

    pattern_of: dict[Path, Path] = {}
    for pattern, members in grouped(candidates).items():
        is_free = not any(path in pattern_of for path, _ in members)
        if len(members) > 1 and is_free and are_disjoint(members):
            pattern_of |= {path: pattern for path, _ in members}
    pools = grouped((pattern_of.get(path, path), (path, columns)) for path, columns in files)
    return list(pools.items())


def are_disjoint(files: Sequence[Named]) -> bool:
    """Return whether no item is in two of the files."""
    items = np.concatenate([columns["items"] for _, columns in files])
    return len(np.unique(items)) == len(items)


def _patterns(path: Path, columns: Columns) -> Iterator[Path]:
    """Yield the path with a * for each number in turn that may be its fold's, from 0 or from 1."""
    folds = np.unique(columns.get("fold", []))
    if len(folds) > 1:
        return
    text = str(path)
    for number in re.finditer(r"[0-9]+", text):
        if not len(folds) or int(number[0]) - int(folds[0]) in (0, 1):
            yield Path(f"{text[: number.start()]}*{text[number.end() :]}")
