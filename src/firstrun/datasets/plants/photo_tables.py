"""The CSV tables that may come with a researcher's own photos.

They all have one form, and what they say of a photo is merged. So the species may stand in a
train.csv, as in a download from Kaggle, and the observations in an observations.csv; or both in
one table.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstrun.datasets import placement
from firstrun.datasets.placement import TRAINING, UNPLACED, Placement, part_named, placement_of
from firstrun.datasets.plants.photo import VIEWS, view_of
from firstrun.errors import abbreviated, quoted
from firstrun.io import cells
from firstrun.io.files import folded, only_one, path_key, walk
from firstrun.io.headers import bare, readings, top_lines
from firstrun.io.roles import Form, Role, Row, Table
from firstrun.io.terminal import note, warn

OBSERVATIONS = "observations.csv"
# A folder that holds a set of photos, and not a species: train, val, test_images and the like.
SET_NAME = re.compile(
    r"(?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?)([-_ ]?(images?|imgs?|photos?|set|data))?"
)
_FILE = Role(
    "file",
    ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagename", "imagefile"),
    required=True,
    vague_titles=("photo", "image", "img", "picture", "fname", "imageid", "photoid", "id", "name"),
    is_name=True,
)
_LABEL = Role(
    "label",
    (
        "labels",
        "speciesid",
        "species",
        "speciesname",
        "scientificname",
        "taxonid",
        "taxon",
        "classid",
        "class",
        "classname",
        "categoryid",
        "category",
        "target",
    ),
    cells.name,
    is_name=True,
)
_OBSERVATION_ROLES = (
    Role("observation", ("observationid", "obsid", "plant", "plantid"), cells.name, is_name=True),
    Role("view", ("organ", "content")),
    Role("author", is_name=True),
)
FORM = Form(
    roles=(_FILE, _LABEL, *_OBSERVATION_ROLES, *placement.ROLES),
    order=("file", "label"),
    suspicions=(placement.SUSPICION,),
)
# `identify` names every photo, so labels and splits are nothing to it.
_OBSERVATIONS_FORM = Form(roles=(_FILE, *_OBSERVATION_ROLES))
_MERGED_ROLES = ("label", "observation", "view", "author")
# A table with such a name, or such a title, holds a model's answers.
_ANSWERS_NAME = re.compile(r"(?i)submission|prediction")
_ANSWERS_TITLES = {"probability", "predicted", "prediction"}


@dataclass(frozen=True, slots=True)
class Entry:
    """What the tables say of one photo. What they do not say is empty."""

    label: str = ""
    observation: str = ""
    view: str = ""
    author: str = ""
    placement: Placement = UNPLACED
    source: tuple[Path, int] | None = None  # The table and the line that last spoke of it.


@dataclass(frozen=True)
class Listing:
    """The entry of each photo that a table lists.

    Attributes:
        tables: those that were read.
        awaiting_label: the photos that a table of labels lists without one.
    """

    entries: dict[Path, Entry]
    tables: list[Table]
    awaiting_label: set[Path]


class _PhotoIndex:
    """Finds photos by their names, with or without the ending, or by the ends of their paths."""

    def __init__(self, folder: Path, paths: Sequence[Path]) -> None:
        self._photos: dict[str, list[Path]] = {}
        for path in paths:
            parts = (folder.absolute().name, *path.parts[len(folder.parts) :])
            names = {"/".join(parts[start:]) for start in range(len(parts))}
            for name in {*names, path.stem}:
                self._photos.setdefault(path_key(name), []).append(path)

    def find(self, name: str) -> list[Path]:
        """Return the photos that a cell may mean. A path from another machine has more folders."""
        parts = path_key(name).split("/")
        for start in range(max(len(parts) - 1, 1)):
            photos = self._photos.get("/".join(parts[start:]))
            if photos:
                return photos
        return []

    def is_row(self, cells: list[str]) -> bool:
        """Return whether these cells are a photo and its label."""
        return len(cells) > 1 and bool(self.find(cells[0]))


def _part_of_name(name: str) -> str:
    """Return the one part that a name such as val_labels.csv or test_images speaks of; or ""."""
    words = re.split(r"[\W_\d]+", re.sub(r"(?i)images?|imgs?|photos?", " ", name))
    parts = {part_named(word) or "" for word in words} - {""}
    return parts.pop() if len(parts) == 1 else ""


def part_of_folders(folder: Path, photo: Path) -> str:
    """Return the part that a set's folder, on the way from `folder` to the photo, names; or ""."""
    for name in photo.parts[len(folder.parts) : -1]:
        if SET_NAME.fullmatch(name):
            return _part_of_name(name)
    return ""


def _is_meant_for_labels(table: Path) -> bool:
    return table.name.lower() in ("train.csv", "labels.csv")


def _lists_photos(table: Path, index: _PhotoIndex, is_flat: bool) -> bool:
    """Return whether a table is about these photos, by its name or by its first rows.

    Args:
        is_flat: the photos have no folders for their species.
    """
    if table.name.lower() == OBSERVATIONS or (is_flat and _is_meant_for_labels(table)):
        return True
    top = {cell for _, line in top_lines(table) for _, cut in readings(line) for cell in cut}
    titles = {bare(cell) for cell in top}
    if _ANSWERS_NAME.search(table.name) or titles & _ANSWERS_TITLES:
        return False
    names = [cell for cell in top if index.find(cell)]
    # A bare number may be a photo's name without its ending, or a class's id in a list of classes.
    file_titles = {*_FILE.usual_titles, *_FILE.vague_titles} - {"id", "name"}
    numbers_count = titles & file_titles or (is_flat and _part_of_name(table.name))
    return any(numbers_count or not name.isdigit() for name in names)


def _open_tables(folder: Path, depth: int, index: _PhotoIndex, is_flat: bool) -> list[Table]:
    """Return the tables that describe the photos, with at most one table of labels for a part."""
    paths = walk(folder, [".csv"], depth=depth)
    if not paths and SET_NAME.fullmatch(folder.name):
        part = _part_of_name(folder.name)
        beside = walk(folder.absolute().parent, [".csv"], depth=0)
        paths = [path for path in beside if part_named(path.stem) == part]

    tables = []
    for path in paths:
        if _lists_photos(path, index, is_flat):
            tables.append(Table(path, FORM, index.is_row))
        elif not _ANSWERS_NAME.search(path.name):
            note(f"Passed over {path}: it is no table of these photos")

    of_labels: dict[str, list[Path]] = {}
    for table in tables:
        if "label" in table and table.path.name.lower() != OBSERVATIONS:
            of_labels.setdefault(_part_of_name(table.path.name), []).append(table.path)
    if TRAINING in of_labels and "" in of_labels:
        # A table that is called train goes before one of all the photos, or of something else.
        others = of_labels.pop("")
        note(f"Passed over {abbreviated(others, 3)}: {of_labels[TRAINING][0]} has the labels")
        tables = [table for table in tables if table.path not in others]
    for same_part in of_labels.values():
        only_one(folder, same_part, "tables of labels", "keep the one to train on")
    return tables


def _observation_tables(folder: Path) -> list[Table]:
    """Return the tables of a folder that `identify` reads."""
    tables = []
    for path in walk(folder, [".csv"]):
        if path.name.lower() == OBSERVATIONS:
            tables.append(Table(path, _OBSERVATIONS_FORM))
        elif top_lines(path):
            table = Table(path, _OBSERVATIONS_FORM)
            if "file" in table and len(table.places) > 1:
                tables.append(table)
    return tables


def tables_read(folder: Path) -> list[Path]:
    """Return the tables in a folder that may be taken for its observations."""
    return [table.path for table in _observation_tables(folder)]


def _only_photo(
    folder: Path, table: Table, line: int, name: str, index: _PhotoIndex, part: str
) -> Path:
    """Return the one photo that a row means."""
    matches = index.find(name)
    if not matches:
        raise table.error(line, f"{quoted(name)} is not among the photos")
    if len(matches) > 1:
        # The same name may be in a folder for training and in one for the test.
        near = [match for match in matches if match.is_relative_to(table.path.parent)] or matches
        in_part = [match for match in near if part_of_folders(folder, match) == (part or TRAINING)]
        matches = in_part or near
    if len(matches) > 1:
        raise table.error(line, f"{quoted(name)} is in several folders; write it with its folder")
    return matches[0]


def _merged(known: Entry, row: Row, place: Placement, table: Table, line: int) -> Entry:
    """Add a row to what is known of its photo, unless the two disagree."""

    def either(role: str, old: Any, new: Any) -> Any:
        if old in ("", None):
            return old if new is None else new
        if new not in ("", None) and folded(str(new)) != folded(str(old)):
            raise table.error(
                line,
                f"{quoted(row['file'])} has the {role} {quoted(new)} here, "
                f"and {quoted(old)} on another line or in another table; keep one",
            )
        return old

    fields = {role: either(role, getattr(known, role), row.get(role)) for role in _MERGED_ROLES}
    placed = map(either, ("split", "group", "fold"), known.placement, place)
    return Entry(**fields, placement=Placement._make(placed), source=(table.path, line))


def read_tables(folder: Path, paths: Sequence[Path], depth: int, every: bool = False) -> Listing:
    """Read the tables that describe the photos in a folder.

    Args:
        depth: how many folders below `folder` the tables may lie.
        every: read only the observations, views and authors.
    """
    listing = Listing({}, [], set())
    has_tables = walk(folder, [".csv"], depth=depth) or SET_NAME.fullmatch(folder.name)
    if not has_tables:
        return listing

    index = _PhotoIndex(folder, paths)
    parents = {path.parts[-2:-1] for path in paths}
    is_flat = len(parents) == 1 or all(SET_NAME.fullmatch("".join(name)) for name in parents)
    if every:
        listing.tables.extend(_observation_tables(folder))
    else:
        listing.tables.extend(_open_tables(folder, depth, index, is_flat))

    # Names such as train.csv and val.csv are a split only where they tell tables apart.
    named_parts = {_part_of_name(table.path.name) for table in listing.tables} - {""}
    for table in listing.tables:
        if is_flat and _is_meant_for_labels(table.path) and not every:
            table.require("file", "label")
        own_part = _part_of_name(table.path.name) if len(named_parts) > 1 else ""
        _read_rows(folder, table, own_part, index, listing)
        if _is_meant_for_labels(table.path) and not listing.entries:
            raise table.error(None, "no line holds data")
    return listing


def _read_rows(
    folder: Path, table: Table, own_part: str, index: _PhotoIndex, listing: Listing
) -> None:
    """Add a table's rows to the listing. `own_part` is that of the rows that name none."""
    unknown_views = set()
    for line, row in table.rows():
        place = placement_of(table, row, line) if "split" in row else UNPLACED
        if "split" in table and not place.part and (row["label"] or "label" not in table):
            raise table.error(line, "the split is empty; write train, validation or test")
        place = place._replace(part=place.part or own_part)
        photo = _only_photo(folder, table, line, row["file"], index, place.part)
        entry = _merged(listing.entries.get(photo, Entry()), row, place, table, line)
        listing.entries[photo] = entry

        if "label" in table and not row["label"]:
            listing.awaiting_label.add(photo)
        if entry.view and not view_of(entry.view):
            unknown_views.add(entry.view)

    if unknown_views:
        known = ", ".join(VIEWS).lower()
        unknown = abbreviated(sorted(unknown_views))
        warn(f"{table.path}: {unknown} count(s) as no view; the views are {known}")
