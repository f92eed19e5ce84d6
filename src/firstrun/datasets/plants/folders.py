"""A researcher's own photos: a folder for each species, and an optional CSV of observations and views."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from firstrun.datasets.plants.photo import VIEWS, Photo, view_of
from firstrun.errors import FileError, quoted, some
from firstrun.io.files import path_key, walk
from firstrun.io.tables import named_rows
from firstrun.io.terminal import warn

OBSERVATIONS = "observations.csv"
_COLUMNS = {
    "file": ("file", "filename", "photo", "image", "imagename", "path"),
    "observation": ("observation", "observationid", "obsid", "plant"),
    "view": ("view", "organ", "content"),
    "author": ("author",),
}


def _details(folder: Path, root: Path, paths: Sequence[Path]) -> dict[Path, dict[str, str]]:
    tables = walk(folder, [".csv"], depth=len(root.parts) - len(folder.parts))
    tables = [table for table in tables if table.name.lower() == OBSERVATIONS] or tables
    if len(tables) > 1:
        raise FileError(folder, f"holds several CSV files; call that of observations and views {OBSERVATIONS}")
    spellings: dict[str, list[Path]] = {}
    for path in paths:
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


def read_own_photos(folder: Path, paths: Sequence[Path], labelled: bool) -> list[Photo]:
    """A photo's species is its folder's name. Its query is its file name, with the species' folder if names repeat."""
    homes = list(dict.fromkeys(path.parent for path in paths))
    loose = len(homes) == 1 and (homes[0] == folder or not labelled)
    roots = list(dict.fromkeys(home if loose else home.parent for home in homes))
    if folder in homes and not loose:
        stray = next(path for path in paths if path.parent == folder)
        raise FileError(stray, "lies beside the species' folders; move it into one")
    if len(roots) > 1:
        raise FileError(folder, f"holds several sets ({some(roots, 4)}); name the one with a folder for each species")
    details = _details(folder, roots[0], paths)
    repeats = Counter(path.name.casefold() for path in paths).most_common(1)[0][1] > 1
    # Observations are often numbered within each species.
    owners = {(row.get("observation"), path.parent) for path, row in details.items() if row.get("observation")}
    numbered_apart = len(owners) > len({observation for observation, _ in owners})
    photos = []
    for path in paths:
        row, species = details.get(path, {}), "" if loose else path.parent.name
        name = path.relative_to(roots[0]).as_posix() if repeats else path.name
        observation = row.get("observation") or f"{name}#"
        if numbered_apart and row.get("observation"):
            observation = f"{species}/{observation}"
        view, author = view_of(row.get("view", "")), row.get("author", "")
        photos.append(Photo(path, path, name, observation, view, author, species, species, None))
    return photos
