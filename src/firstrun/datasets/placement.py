"""The roles by which a table of plants or rooms says how its items are to be split.

`split` puts a row into the training, validation or test set. `group` names what is held out whole,
such as a site or a recording. `fold` gives the user's own cross-validation.
"""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstrun.config import TuningSettings
from firstrun.datasets.splits import Split, stratified_group_folds
from firstrun.errors import FileError, InputError, quoted
from firstrun.grouping import positions
from firstrun.io import cells
from firstrun.io.columns import UNUSED
from firstrun.io.files import folded
from firstrun.io.headers import bare
from firstrun.io.roles import Role, Row, Suspicion, Table
from firstrun.io.tables import as_whole, is_missing

TRAINING = "training"
VALIDATION = "validation"
TEST = "test"
MAX_FOLDS = 100
_PART_WORDS = {
    TRAINING: re.compile(r"(train|training|learn)(set|data)?"),
    VALIDATION: re.compile(r"(val|valid|validate|validation|dev)(set|data)?"),
    TEST: re.compile(r"(test|testing)(set|data)?"),
}
# These may mean validation or test, so they are never read. They still betray a split.
_VAGUE_PART = re.compile(r"eval(uation)?|holdout|heldout|unassigned|unused|(public|private)test")
# A column of yes and no says by its title which part it marks, as fastai's is_valid does.
_FLAG_TITLES = ("isvalid", "isval", "isvalidation", "istest", "istrain", "istraining")
_FLAG_WORDS = {
    TEST: "test|holdout|heldout",
    VALIDATION: "^(is|in)?val(id|$|set)",
    TRAINING: "train",
}


def part_named(word: str) -> str | None:
    """Return the part that a word such as `val` or `Testing` means, or None."""
    for part, pattern in _PART_WORDS.items():
        if pattern.fullmatch(bare(word)):
            return part
    return None


def _are_parts(words: set[str]) -> bool:
    parts = {part_named(word) for word in words}
    all_are_parts = all(part_named(word) or _VAGUE_PART.fullmatch(bare(word)) for word in words)
    # A column that says `train` in every row could change nothing.
    return (all_are_parts and parts != {TRAINING}) or (
        TRAINING in parts and len(parts - {None}) > 1
    )


def _fold(text: str) -> int | None:
    if text in ("-1", "-1.0"):
        return None
    number = as_whole(re.sub(r"(?i)^fold[ _-]?", "", text))
    if number is None or number >= MAX_FOLDS:
        hint = "; for a split, add --columns split=TITLE" if part_named(text) else ""
        raise ValueError(f"is not a whole number from -1 to {MAX_FOLDS - 1}{hint}")
    return number


ROLES = (
    Role(
        "split", ("set", "subset", "partition", *_FLAG_TITLES), vague_titles=("part",), several=True
    ),
    Role("group", ("groupid", "recording", "recordingid", "sequence"), cells.name, is_name=True),
    Role("fold", ("foldid", "kfold", "cvfold"), _fold),
)
SUSPICIONS = (
    Suspicion(
        "split",
        "words such as train and test",
        _are_parts,
        always=True,
        mistaken_for=("group", "label", "room"),
    ),
    Suspicion(
        "split", "yes and no", cells.are_flags, always=True, title="|".join(_FLAG_WORDS.values())
    ),
)


class Placement(NamedTuple):
    """Where a table puts an item. What it does not say is empty, or None."""

    part: str = ""
    group: str = ""
    fold: int | None = None


UNPLACED = Placement()


def placement_of(table: Table, row: Row, line: int) -> Placement:
    """Read a row's three roles. A row that only says which part it is not in has no part."""
    parts = set()
    is_not_training = False
    for place in table.places.get("split", ()):
        word = row["split"][table.titles[place]]
        if not word or is_missing(word):
            continue
        part, is_in_it = _part_of(table, place, word, line)
        if is_in_it:
            parts.add(part)
        is_not_training |= part == TRAINING and not is_in_it
    if len(parts) > 1:
        way_out = table.flag_for(UNUSED, table.places["split"][1:])
        cause = f"this row is in both the {' and the '.join(sorted(parts))} set"
        raise table.error(line, f"{cause}; mend it, or pass a column over, as with {way_out}")
    part = next(iter(parts), TEST if is_not_training else "")
    return Placement(part, folded(row["group"] or ""), row["fold"])


def _part_of(table: Table, place: int, word: str, line: int) -> tuple[str, bool]:
    """Return the part that a cell speaks of, and whether its row is in that part."""
    is_yes = cells.as_flag(word)
    if is_yes is not None:
        for marked, pattern in _FLAG_WORDS.items():
            if re.search(pattern, bare(table.titles[place])):
                return marked, is_yes
    part = part_named(word)
    if part is None:
        raise table.error(
            line,
            f"the split {quoted(word)} is none of train, validation and test; "
            f"if the column means something else, add {table.flag_for(UNUSED, [place])}",
        )
    return part, True


def require_split(table: Table, row: Row, line: int) -> None:
    """Refuse a row with an empty split, unless the split is a column of ticks."""
    words = row["split"] or {}
    are_ticks = all(re.search("|".join(_FLAG_WORDS.values()), bare(title)) for title in words)
    if not are_ticks and all(is_missing(word or "") for word in words.values()):
        raise table.error(line, "the split is empty; write train, validation or test")


class WholeGroups:
    """Refuses a table that puts the rows of one group into different parts or folds."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], Placement] = {}

    def check(self, role: str, key: str, placement: Placement, table: Path, line: int) -> None:
        """Take one row, whose `role`, such as group or observation, has the value `key`."""
        first = self._first.setdefault((role, key), placement)
        first_part = first.part or TRAINING
        part = placement.part or TRAINING
        if first_part != part:
            where = f"in both the {first_part} and the {part} set"
        elif first.fold != placement.fold and part == TRAINING:
            where = "in two folds"
        else:
            return
        raise FileError(
            table,
            f"the {role} {quoted(key)} is {where}, which would make the figures too high; "
            f"keep it whole, or pass one of those columns over with --columns {UNUSED}=TITLE",
            line,
        )


def placed_split(
    placements: Sequence[Placement],
    groups: Sequence[Hashable],
    labels: np.ndarray,
    settings: TuningSettings,
) -> Split:
    """Return the user's folds if the table has any, and otherwise folds of whole groups.

    Args:
        groups: each item's group, which may join several of the table's.
        labels: (items,) classes.
    """
    group_rows = positions(groups).values()
    has_mixed_groups = any(len(set(labels[rows])) > 1 for rows in group_rows)
    if any(placement.fold is not None for placement in placements):
        folds = _given_folds(placements)
        for rows in group_rows:
            folds[rows] = folds[rows[0]]  # A copy follows its original.
    elif has_mixed_groups and any(placement.group for placement in placements):
        # A site has many species, and a recording many rooms, so no class can be spread evenly.
        one_class = np.zeros_like(labels)
        folds = stratified_group_folds(groups, one_class, settings.folds, settings.split_seed)
    else:
        folds = stratified_group_folds(groups, labels, settings.folds, settings.split_seed)
        return Split.of_folds(folds, settings)

    split = Split.of_folds(folds, settings)
    for fold, train_mask in enumerate(split.fit):
        # A head cannot be judged on a class that it has never seen.
        is_unseen = ~np.isin(labels, labels[train_mask])
        split.held[(split.held == fold) & is_unseen] = -1
    return split


def _given_folds(placements: Sequence[Placement]) -> np.ndarray:
    """Return (items,) folds, numbered from 0 in the order of the user's numbers; -1 for none."""
    given = [placement.fold for placement in placements]
    if len(set(given)) == 1:
        raise InputError(f"every training row is in fold {given[0]}; give at least two folds")
    numbers = sorted({fold for fold in given if fold is not None})
    return np.array([-1 if fold is None else numbers.index(fold) for fold in given])
