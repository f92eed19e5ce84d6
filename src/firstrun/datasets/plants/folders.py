"""A researcher's own photos: a folder for each species, and an optional CSV of observations and views."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from firstrun.datasets.plants.photo import VIEWS, Photo, view_of
from firstrun.errors import FileError, quoted, some
from firstrun.io.files import path_key, walk
from firstrun.io.tables import has_columns, named_rows, recognised
from firstrun.io.terminal import warn

OBSERVATIONS = "observations.csv"
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_COLUMNS = {
    "file": ("file", "filename", "photo", "image", "imagename", "path"),
    "observation": ("observation", "observationid", "obsid", "plant"),
    "view": ("view", "organ", "content"),
    "author": ("author",),
}


def _describes_photos(table: Path) -> bool:
    return has_columns(table, _COLUMNS, lambda keys: "file" in keys and len(keys) > 1)


def _details(folder: Path, root: Path, paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    tables = walk(folder, [".csv"], depth=len(root.parts) - len(folder.parts))
    named = [table for table in tables if table.name.lower() == OBSERVATIONS]
    tables = named or recognised(tables, _describes_photos, "header with `file` and an observation, view or author")
    if len(tables) > 1:
        raise FileError(folder, f"holds several CSV files; call that of observations and views {OBSERVATIONS}")
    spellings: dict[str, list[Path]] = {}
    for path in paths if tables else ():
        for name in {path.name, path.relative_to(root).as_posix(), path.relative_to(folder).as_posix()}:
            spellings.setdefault(path_key(name), []).append(path)
    details: dict[Path, dict[str, str]] = {}
    for table in tables:
        for line, row in named_rows(table, _COLUMNS, required=["file"]):
            matches = spellings.get(path_key(row["file"]), [])
            if len(matches) != 1:
                cause = "is in several folders; write it as SPECIES/FILE" if matches else "is not among the photos"
                raise FileError(table, f"{quoted(row['file'])} {cause}", line)
            if details.setdefault(matches[0], row) != row:
                raise FileError(table, f"{quoted(row['file'])} is there twice; keep one line", line)
    views = {row["view"] for row in details.values() if row.get("view")}
    if unknown := sorted(view for view in views if not view_of(view)):
        known = ", ".join(VIEWS).lower()
        warn(f"{tables[0]}: {some(unknown)} count(s) as no view; the views are {known}")
    return details


def _organ(name: str) -> str:
    return view_of(name) or view_of(
        {"leaves": "leaf", "branches": "branch"}.get(name.lower(), name[:-1] if name[-1:] in "sS" else "")
    )


def _root(folder: Path, paths: Sequence[Path], labelled: bool) -> tuple[Path, bool]:
    """The folder that holds the species' folders, below any that unpacking added; or, if it is loose, the photos."""
    homes = [Path(*parts) for parts in dict.fromkeys(path.parts[:-1] for path in paths)]
    root = folder / os.path.commonpath([home.relative_to(folder) for home in homes])
    below = [parts for home in homes if (parts := home.relative_to(root).parts)]
    names = list(dict.fromkeys(parts[0] for parts in below))
    splits = [name for name in names if name.lower() in _SPLITS]
    if len(splits) > 1 or any(parts[0] in splits and len(parts) > 1 for parts in below):
        sets = some((root / name for name in names), 4)
        raise FileError(folder, f"holds several sets ({sets}); name the one with a folder for each species")
    if all(map(_organ, names)):  # The photos of one species, or of none that is known.
        return (root.parent, False) if labelled and root != folder else (root, True)
    if root in homes and labelled:
        stray = next(path for path in paths if path.parent == root)
        raise FileError(stray, "lies beside the species' folders; move it into one")
    return root, root in homes


def read_own_photos(folder: Path, paths: Sequence[Path], labelled: bool) -> list[Photo]:
    """A photo's species is the name of its first folder, as in torchvision. A folder below that may name its view.

    Its query is its file name, or its path if names repeat.
    """
    root, loose = _root(folder, paths, labelled)
    details, depth = _details(folder, root, paths), len(root.parts)
    repeats = Counter(path.name.casefold() for path in paths).most_common(1)[0][1] > 1
    # Observations are often numbered within each species.
    owners = {
        (row.get("observation"), "" if loose else path.parts[depth])
        for path, row in details.items()
        if row.get("observation")
    }
    numbered_apart = len(owners) > len({observation for observation, _ in owners})
    photos = []
    for path in paths:
        row, species = details.get(path, {}) if details else {}, "" if loose else path.parts[depth]
        name = "/".join(path.parts[depth:]) if repeats else path.name
        observation = row.get("observation") or f"{name}#"
        if numbered_apart and row.get("observation"):
            observation = f"{species}/{observation}"
        organs = filter(None, map(_organ, path.parts[depth + (not loose) : -1]))
        view, author = view_of(row.get("view", "")) or next(organs, ""), row.get("author", "")
        photos.append(Photo(path, path, name, observation, view, author, species, species, None))
    return photos
