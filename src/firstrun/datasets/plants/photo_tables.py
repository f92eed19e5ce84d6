"""The CSV tables that may come with a researcher's own photos.

A table of labels gives each photo's species, as in a download from Kaggle. A table of observations
says which photos show one plant, and may give their views and authors.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from firstrun.datasets.plants.photo import VIEWS, view_of
from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io.arrays import name_of
from firstrun.io.files import only_one, path_key, walk
from firstrun.io.tables import DelimitedFile, find_header, is_missing, named_rows, recognised
from firstrun.io.terminal import note, warn

OBSERVATIONS = "observations.csv"
# A folder that holds a set of photos, and not a species: train, val, test_images and the like.
SET_NAME = re.compile(
    r"(?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?)([-_ ]?(images?|imgs?|photos?|set|data))?"
)
# A table whose name has either word holds no training labels.
_NOT_LABELS = re.compile(r"(?i)submission|test")
_NOT_A_LETTER = re.compile("[^a-z]")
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
# The columns of a table of observations, with the titles under which a header may have them.
_OBSERVATION_COLUMNS = {
    "file": ("file", "filename", "photo", "image", "imagename", "path"),
    "observation": ("observation", "observationid", "obsid", "plant"),
    "view": ("view", "organ", "content"),
    "author": ("author",),
}

# The photos that each way of naming one in a table may mean.
Spellings = dict[str, list[Path]]


def _describes_photos(table: Path) -> bool:
    """Return whether a table has a column of files, and another that observations have."""
    header = find_header(table, _OBSERVATION_COLUMNS, ["file"])
    return header is not None and len(header.places) > 1


def tables_read(folder: Path) -> list[Path]:
    """Return the tables in a folder that may be taken for its observations."""
    return [
        table
        for table in walk(folder, [".csv"])
        if table.name.lower() == OBSERVATIONS or _describes_photos(table)
    ]


def _index_spellings(paths: Sequence[Path], bases: Sequence[Path]) -> Spellings:
    """Index the photos by name, by name without the ending, and by path from each of `bases`."""
    spellings: Spellings = {}
    for path in paths:
        names = {path.name, path.stem}
        names.update(path.relative_to(base).as_posix() for base in bases)
        for name in names:
            spellings.setdefault(path_key(name), []).append(path)
    return spellings


def _only_match(table: Path, line: int, name: str, matches: list[Path], way_out: str) -> Path:
    """Return the one photo that a table's cell means. `way_out` is for a name that fits several."""
    if not matches:
        raise FileError(table, f"{quoted(name)} is not among the photos", line)
    if len(matches) > 1:
        raise FileError(table, f"{quoted(name)} is in several folders; {way_out}", line)
    return matches[0]


def _label_column(table: DelimitedFile, width: int, file_column: int) -> int | None:
    """Return the column that holds the species, or None if this is a table of observations."""
    titles = [_NOT_A_LETTER.sub("", title.lower()) for title in table.header]
    others = [column for column in range(width) if column != file_column]
    titled = [
        column for column in others if column < len(titles) and titles[column] in _LABEL_TITLES
    ]
    if not titled and _describes_photos(table.path):
        return None
    candidates = titled or others
    if len(candidates) != 1:
        columns = abbreviated(table.header or others)
        raise FileError(
            table.path, f"it is unclear which of {columns} holds the species; call that `label`"
        )
    return candidates[0]


def _read_label_table(path: Path, spellings: Spellings) -> dict[Path, str]:
    """Return the label of each photo that a table lists; or none, if it is no table of labels."""

    def names_a_photo(row: list[str]) -> bool:
        return len(row) > 1 and any(path_key(cell) in spellings for cell in row)

    try:
        table = DelimitedFile(path, "file,label", ",", is_data=names_a_photo, quiet=True)
    except FileError:
        if path.name.lower() in ("train.csv", "labels.csv"):
            raise  # By its name, it was meant to label the photos.
        return {}

    rows = list(table.rows())
    _, first_cells = rows[0]
    width = max(len(table.header), len(first_cells))
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]

    def count_named_photos(column: int) -> int:
        keys = {path_key(cells[column]) for _, cells in rows}
        return len(keys & spellings.keys())

    file_column = max(range(width), key=count_named_photos)
    label_column = _label_column(table, width, file_column)
    if label_column is None:
        return {}

    labels: dict[Path, str] = {}
    for line, cells in rows:
        name = cells[file_column]
        matches = spellings.get(path_key(name), [])
        if len(matches) > 1:  # A test photo may have the same name as a training photo.
            matches = [match for match in matches if "test" not in match.parent.name.lower()]
        photo = _only_match(path, line, name, matches, way_out="write it with its folder")
        label = name_of(cells[label_column])
        if is_missing(label) or labels.setdefault(photo, label) != label:
            raise FileError(path, f"{quoted(name)} needs one label; mend or delete the line", line)
    return labels


def _find_label_tables(folder: Path) -> list[Path]:
    """Return the tables that may hold labels; only those named train..., if there are such."""
    tables = walk(folder, [".csv"], depth=2)
    is_training_set = SET_NAME.fullmatch(folder.name) and folder.name.lower().startswith("train")
    if not tables and is_training_set:
        tables = walk(folder.absolute().parent, ["train.csv"], depth=0)
    tables = [table for table in tables if not _NOT_LABELS.search(table.name)]
    training_tables = [table for table in tables if table.name.lower().startswith("train")]
    return training_tables or tables


def read_labels(folder: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Return the labels of a download such as Kaggle's: train_images/, test_images/, train.csv.

    The result is empty if no table labels these photos.
    """
    parents = {path.parent for path in paths}
    if len(parents) > 1 and not all(SET_NAME.fullmatch(parent.name) for parent in parents):
        return {}  # The folders are the species.
    tables = _find_label_tables(folder)
    if not tables:
        return {}

    bases = [folder]
    if len(parents) == 1:
        bases.append(paths[0].parent.parent)  # So that a cell may say train_images/1.jpg.
    spellings = _index_spellings(paths, bases)

    labels_by_table = {}
    for candidate in tables:
        labels = _read_label_table(candidate, spellings)
        if labels:
            labels_by_table[candidate] = labels
    table = only_one(folder, labels_by_table, "tables of labels", "keep the one to train on")
    if not table:
        return {}
    labels = labels_by_table[table]
    note(f"{table} labels {len(labels):,} of the {len(paths):,} photos")
    return labels


def _find_observation_table(folder: Path, root: Path) -> Path | None:
    tables = walk(folder, [".csv"], depth=len(root.parts) - len(folder.parts))
    candidates = [table for table in tables if table.name.lower() == OBSERVATIONS]
    if not candidates:
        expected = "header with `file` and an observation, view or author"
        candidates = recognised(tables, _describes_photos, expected)
    way_out = f"call that of observations and views {OBSERVATIONS}"
    return only_one(folder, candidates, "CSV files", way_out)


def read_observations(
    folder: Path, root: Path, paths: Sequence[Path]
) -> dict[Path, dict[str, str]]:
    """Return each listed photo's row in the table of observations, if there is such a table.

    Args:
        folder: the folder that the user named.
        root: the folder, at or below it, that holds the species' folders.

    Returns:
        Rows with `file`, and those of `observation`, `view` and `author` that the table has.
    """
    table = _find_observation_table(folder, root)
    if not table:
        return {}

    spellings = _index_spellings(paths, bases=[folder, root])
    rows: dict[Path, dict[str, str]] = {}
    for line, row in named_rows(table, _OBSERVATION_COLUMNS, required=["file"]):
        name = row["file"]
        matches = spellings.get(path_key(name), [])
        photo = _only_match(table, line, name, matches, way_out="write it as SPECIES/FILE")
        if rows.setdefault(photo, row) != row:
            raise FileError(table, f"{quoted(name)} is there twice; keep one line", line)

    views = {row["view"] for row in rows.values() if row.get("view")}
    unknown = sorted(view for view in views if not view_of(view))
    if unknown:
        known = ", ".join(VIEWS).lower()
        warn(f"{table}: {abbreviated(unknown)} count(s) as no view; the views are {known}")
    return rows
