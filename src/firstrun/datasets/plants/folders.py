"""A researcher's own photos: a folder for each species or a table of labels, and an optional CSV of observations."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from firstrun.datasets.plants.photo import VIEWS, Photo, view_of
from firstrun.errors import FileError, abbreviated, quoted
from firstrun.grouping import grouped
from firstrun.io.arrays import name_of
from firstrun.io.files import natural, only_one, path_key, walk
from firstrun.io.tables import DelimitedFile, find_header, is_missing, named_rows, recognised
from firstrun.io.terminal import note, warn

OBSERVATIONS = "observations.csv"
_SET = re.compile(
    r"(?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?)([-_ ]?(images?|imgs?|photos?|set|data))?"
)
_LABEL_TITLES = {
    "label",
    "labels",
    "species",
    "speciesid",
    "class",
    "classid",
    "category",
    "categoryid",
    "target",
}
_COLUMNS = {
    "file": ("file", "filename", "photo", "image", "imagename", "path"),
    "observation": ("observation", "observationid", "obsid", "plant"),
    "view": ("view", "organ", "content"),
    "author": ("author",),
}


def _describes_photos(table: Path) -> bool:
    header = find_header(table, _COLUMNS, ["file"])
    return header is not None and len(header.places) > 1


def tables_read(folder: Path) -> list[Path]:
    """Return the tables in a folder that may be taken for its observations."""
    return [
        table
        for table in walk(folder, [".csv"])
        if table.name.lower() == OBSERVATIONS or _describes_photos(table)
    ]


def _spellings(paths: Sequence[Path], *homes: Path) -> dict[str, list[Path]]:
    """Return the photos that each way of naming one in a table may mean."""
    names = (
        {path.name, path.stem, *(path.relative_to(home).as_posix() for home in homes)}
        for path in paths
    )
    return grouped(
        (path_key(name), path) for path, own in zip(paths, names, strict=True) for name in own
    )


def _table_labels(path: Path, spellings: dict[str, list[Path]]) -> dict[Path, str]:
    """Return the label of each photo that a table lists; none if it names no photo, or has no other column."""

    def names_a_photo(row: list[str]) -> bool:
        return len(row) > 1 and any(path_key(cell) in spellings for cell in row)

    try:
        table = DelimitedFile(path, "file,label", ",", names_a_photo, quiet=True)
    except FileError:
        if path.name.lower() in ("train.csv", "labels.csv"):
            raise
        return {}
    rows = list(table.rows())
    titles = [re.sub("[^a-z]", "", title.lower()) for title in table.header]
    width = max(len(titles), len(rows[0][1]))
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    files = max(
        range(width),
        key=lambda n: len({key for _, row in rows if (key := path_key(row[n])) in spellings}),
    )
    others = [n for n in range(width) if n != files]
    named = [n for n in others if n < len(titles) and titles[n] in _LABEL_TITLES]
    if not named and _describes_photos(path):
        return {}
    if len(columns := named or others) != 1:
        raise FileError(
            path,
            f"it is unclear which of {abbreviated(table.header or others)} holds the species; call that `label`",
        )
    labels: dict[Path, str] = {}
    for line, row in rows:
        matches = spellings.get(path_key(row[files]), [])
        matches = (
            matches
            if len(matches) < 2
            else [own for own in matches if "test" not in own.parent.name.lower()]
        )
        if len(matches) != 1:
            cause = (
                "is in several folders; write it with its folder"
                if matches
                else "is not among the photos"
            )
            raise FileError(path, f"{quoted(row[files])} {cause}", line)
        if (
            is_missing(label := name_of(row[columns[0]]))
            or labels.setdefault(matches[0], label) != label
        ):
            raise FileError(
                path, f"{quoted(row[files])} needs one label; mend or delete the line", line
            )
    return labels


def _listed_labels(folder: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Return the labels of a download such as Kaggle's: train_images/, test_images/ and train.csv."""
    homes = {path.parent for path in paths}
    if len(homes) > 1 and not all(_SET.fullmatch(home.name) for home in homes):
        return {}  # The folders are the species.
    tables = walk(folder, [".csv"], depth=2)
    if not tables and _SET.fullmatch(folder.name) and folder.name.lower().startswith("train"):
        tables = walk(folder.absolute().parent, ["train.csv"], depth=0)
    tables = [table for table in tables if not re.search(r"(?i)submission|test", table.name)]
    tables = [table for table in tables if table.name.lower().startswith("train")] or tables
    spellings = _spellings(
        paths if tables else (), folder, *{home.parent for home in homes if len(homes) == 1}
    )
    found = {table: labels for table in tables if (labels := _table_labels(table, spellings))}
    if not (table := only_one(folder, found, "tables of labels", "keep the one to train on")):
        return {}
    note(f"{table} labels {len(found[table]):,} of the {len(paths):,} photos")
    return found[table]


def _details(folder: Path, root: Path, paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    tables = walk(folder, [".csv"], depth=len(root.parts) - len(folder.parts))
    named = [table for table in tables if table.name.lower() == OBSERVATIONS]
    tables = named or recognised(
        tables, _describes_photos, "header with `file` and an observation, view or author"
    )
    if not (
        table := only_one(
            folder, tables, "CSV files", f"call that of observations and views {OBSERVATIONS}"
        )
    ):
        return {}
    spellings, details = _spellings(paths, folder, root), dict[Path, dict[str, str]]()
    for line, row in named_rows(table, _COLUMNS, required=["file"]):
        matches = spellings.get(path_key(row["file"]), [])
        if len(matches) != 1:
            cause = (
                "is in several folders; write it as SPECIES/FILE"
                if matches
                else "is not among the photos"
            )
            raise FileError(table, f"{quoted(row['file'])} {cause}", line)
        if details.setdefault(matches[0], row) != row:
            raise FileError(table, f"{quoted(row['file'])} is there twice; keep one line", line)
    views = {row["view"] for row in details.values() if row.get("view")}
    if unknown := sorted(view for view in views if not view_of(view)):
        known = ", ".join(VIEWS).lower()
        warn(f"{table}: {abbreviated(unknown)} count(s) as no view; the views are {known}")
    return details


def _organ(name: str) -> str:
    singular = {"leaves": "leaf", "branches": "branch"}.get(
        name.lower(), name.lower().removesuffix("s")
    )
    return view_of(singular)


def _each_counts_from_one(owners: set[tuple[str | None, str]]) -> bool:
    """Return whether every folder has the same first observation, as when they are numbered within each species."""
    firsts: dict[str, str] = {}
    for observation, home in sorted(owners, key=natural):
        firsts.setdefault(home, str(observation))
    return len({*firsts.values()}) == 1 and len(owners) >= 2 * len(firsts)


def _root(folder: Path, paths: Sequence[Path], labelled: bool) -> tuple[Path, bool]:
    """Return the folder of the species' folders, below any that unpacking added; and whether its photos are loose."""
    homes = [Path(*parts) for parts in dict.fromkeys(path.parts[:-1] for path in paths)]
    root = folder / os.path.commonpath([home.relative_to(folder) for home in homes])
    below = [parts for home in homes if (parts := home.relative_to(root).parts)]
    names = list(dict.fromkeys(parts[0] for parts in below))
    splits = [name for name in names if _SET.fullmatch(name)]
    if len(splits) > 1 or any(parts[0] in splits and len(parts) > 1 for parts in below):
        sets = abbreviated((root / name for name in names), 4)
        raise FileError(
            folder, f"holds several sets ({sets}); name the one with a folder for each species"
        )
    if all(map(_organ, names)):  # The photos of one species, or of none that is known.
        return (root.parent, False) if labelled and root != folder else (root, True)
    if root in homes and labelled:
        stray = next(path for path in paths if path.parent == root)
        raise FileError(stray, "lies beside the species' folders; move it into one")
    return root, root in homes


def read_own_photos(
    folder: Path, paths: Sequence[Path], labelled: bool, every: bool = False
) -> list[Photo]:
    """Return the photos. A species is the name of the first folder, as in torchvision, or else a table's label.

    A folder below the species' may name the view. A photo's query is its file name, or its path if names repeat.
    With `every`, the folders mean nothing: each photo is wanted, and an observation may span several of them.
    """
    try:
        labels = {} if every else _listed_labels(folder, paths)
    except FileError:
        if labelled:
            raise
        labels = {}  # Photos can be named without their table.
    if labels:  # Training takes the photos that are listed, and prediction a set that is not.
        homes = {path.parent for path in labels}
        paths = (
            list(labels)
            if labelled
            else [path for path in paths if path.parent not in homes] or paths
        )
    root, loose = (folder, True) if labels else _root(folder, paths, labelled)
    details, depth = _details(folder, root, paths), len(root.parts)
    repeats = Counter(path.name.casefold() for path in paths).most_common(1)[0][1] > 1
    # Observations are often numbered within each species.
    owners = {
        (row.get("observation"), "" if loose else path.parts[depth])
        for path, row in details.items()
        if row.get("observation")
    }
    repeated = len(owners) - len({observation for observation, _ in owners})
    numbered_apart = repeated and not every
    if (
        repeated
        and every
        and len({observation for observation, _ in owners}) > 1
        and _each_counts_from_one(owners)
    ):
        raise FileError(
            folder,
            f"its {OBSERVATIONS} uses the same numbers in each folder; give each plant its own",
        )
    photos = []
    for path in paths:
        row, species = (
            details.get(path, {}) if details else {},
            labels.get(path, "") if loose else path.parts[depth],
        )
        name = "/".join(path.parts[depth:]) if repeats else path.name
        observation = row.get("observation") or f"{name}#"
        if numbered_apart and row.get("observation"):
            observation = f"{species}/{observation}"
        organs = filter(None, map(_organ, path.parts[depth + (not loose) : -1]))
        view, author = view_of(row.get("view", "")) or next(organs, ""), row.get("author", "")
        photos.append(Photo(path, path, name, observation, view, author, species, species))
    return photos
