"""Which of the tables in a folder describe its photos, and the roles of their columns."""

import re
from collections.abc import Sequence
from pathlib import Path

from firstrun.datasets import placement
from firstrun.datasets.placement import TRAINING, part_named
from firstrun.errors import abbreviated
from firstrun.io import cells
from firstrun.io.columns import current_naming
from firstrun.io.files import folded, only_one, path_key, walk
from firstrun.io.headers import bare, readings, top_lines
from firstrun.io.roles import Form, Role, Table
from firstrun.io.terminal import note

TABLE_ENDINGS = (".csv", ".tsv")
OBSERVATIONS = "observations.csv"
# A folder that holds a set of photos, and not a species: train, val, test_images and the like.
SET_NAME = re.compile(
    r"(?i)(train(ing)?|val(id(ation)?)?|dev|test(ing)?)([-_ ]?(images?|imgs?|photos?|set|data))?"
    r"([-_ ]?20\d\d)?"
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
    roles=(_FILE, _LABEL, Role("genus"), *_OBSERVATION_ROLES, *placement.ROLES),
    order=("file", "label"),
    suspicions=placement.SUSPICIONS,
)
# `identify` names every photo, so labels and splits are nothing to it.
_OBSERVATIONS_FORM = Form(roles=(_FILE, *_OBSERVATION_ROLES))
# A table with such a name, or such a title, holds a model's answers.
_ANSWERS_NAME = re.compile(r"(?i)submission|prediction")
_ANSWERS_TITLES = {"probability", "predicted", "prediction"}


class PhotoIndex:
    """Finds photos by the ends of their paths, with or without the file's ending.

    Attributes:
        is_flat: whether the photos have no folders for their species.
    """

    def __init__(self, folder: Path, paths: Sequence[Path]) -> None:
        self._photos: dict[str, list[Path]] = {}
        for path in paths:
            folders = (folder.absolute().name, *path.parts[len(folder.parts) : -1])
            for start in range(len(folders) + 1):
                for name in {path.name, path.stem}:
                    key = path_key("/".join([*folders[start:], name]))
                    self._photos.setdefault(key, []).append(path)
        self._parents = {folded("".join(path.parts[-2:-1])) for path in paths}
        self.is_flat = len(self._parents) == 1 or all(map(SET_NAME.fullmatch, self._parents))

    def find(self, name: str) -> list[Path]:
        """Return the photos that a cell may mean. A path from another machine has other folders."""
        parts = path_key(name).split("/")
        parent = "".join(parts[-2:-1])
        # The folder of a set or of a species is part of a photo's name, and is never dropped.
        tells_apart = parent in self._parents or SET_NAME.fullmatch(parent)
        for start in range(len(parts) - bool(parent and tells_apart)):
            photos = self._photos.get("/".join(parts[start:]))
            if photos:
                return photos
        return []

    def is_row(self, row: list[str]) -> bool:
        """Return whether these cells start with a photo."""
        return bool(row and self.find(row[0]))


def part_of_name(name: str) -> str:
    """Return the one part that a name such as val_labels.csv or testImages speaks of; or ""."""
    words = re.split(r"[\W_\d]+", re.sub(r"(?i)images?|imgs?|photos?|labels?", " ", name))
    parts = {part_named(word) or "" for word in words} - {""}
    return parts.pop() if len(parts) == 1 else ""


def part_of_folders(folder: Path, file: Path) -> str:
    """Return the part that a set's folder, on the way from `folder` to a file, names; or ""."""
    if not file.is_relative_to(folder):
        return ""
    for name in file.parts[len(folder.parts) : -1]:
        if SET_NAME.fullmatch(name):
            return part_of_name(name)
    return ""


def part_of_table(folder: Path, table: Path) -> str:
    """Return the part that a table's name, or else its folder's, speaks of; or ""."""
    return part_of_name(table.name) or part_of_folders(folder, table)


def is_meant_for_labels(table: Path) -> bool:
    """Return whether a table's name says that it has the labels."""
    return table.stem.lower() in ("train", "labels")


def _lists_photos(table: Path, index: PhotoIndex) -> bool:
    """Return whether a table is about these photos, by its name or by its first rows."""
    if table.name.lower() == OBSERVATIONS or (index.is_flat and is_meant_for_labels(table)):
        return True
    if _ANSWERS_NAME.search(table.name):
        return False
    top = {cell for _, line in top_lines(table) for _, cut in readings(line) for cell in cut}
    titles = {bare(cell) for cell in top}
    telling = {bare(title) for _, title in current_naming().pairs}
    for role in placement.ROLES:
        telling.update(role.usual_titles)
    is_meant = bool(titles & telling) or any(map(part_named, top))
    if titles & _ANSWERS_TITLES and not is_meant:
        return False

    # A bare number may be a photo's name without its ending, or a class's id in a list of classes.
    file_titles = {*_FILE.usual_titles, *_FILE.vague_titles} - {"id", "name"}
    numbers_count = is_meant or titles & file_titles or (index.is_flat and part_of_name(table.name))
    return any(index.find(cell) and (numbers_count or not cell.isdigit()) for cell in top)


def table_paths(folder: Path, depth: int) -> list[Path]:
    """Return the folder's tables; or for a set's folder without any, the set's table beside it."""
    paths = walk(folder, TABLE_ENDINGS, depth=depth)
    if paths or not SET_NAME.fullmatch(folder.name):
        return paths
    beside = walk(folder.absolute().parent, TABLE_ENDINGS, depth=0)
    return [path for path in beside if part_named(path.stem) == part_of_name(folder.name)]


def open_tables(folder: Path, paths: Sequence[Path], index: PhotoIndex) -> list[Table]:
    """Return the tables that describe the photos, with at most one of labels alone for a part."""
    tables = []
    for path in paths:
        if _lists_photos(path, index):
            # Without a header, the second column of this one is not likely to be the species.
            needs_header = path.name.lower() == OBSERVATIONS
            tables.append(Table(path, FORM, None if needs_header else index.is_row))
        elif not _ANSWERS_NAME.search(path.name):
            note(f"Passed over {path}: it is no table of these photos")

    of_labels: dict[str, list[Table]] = {}
    for table in tables:
        splits = any(role.name in table for role in placement.ROLES)
        if "label" in table and table.path.name.lower() != OBSERVATIONS:
            part = part_of_table(folder, table.path)
            if part or not splits:
                of_labels.setdefault(part, []).append(table)
    if TRAINING in of_labels and "" in of_labels:
        # A table that is called train goes before one of all the photos, or of something else.
        others = of_labels.pop("")
        for other in others:
            list(other.rows())  # It refuses a split under another title.
        names = abbreviated((other.path for other in others), 3)
        note(f"Passed over {names}: {of_labels[TRAINING][0].path} has the labels")
        tables = [table for table in tables if table not in others]
    for same_part in of_labels.values():
        rivals = [table.path for table in same_part]
        only_one(folder, rivals, "tables of labels", "keep the one to train on")
    return tables


def observation_tables(folder: Path) -> list[Table]:
    """Return the tables of a folder that `identify` reads."""
    tables = []
    for path in walk(folder, TABLE_ENDINGS):
        if path.name.lower() == OBSERVATIONS:
            tables.append(Table(path, _OBSERVATIONS_FORM))
        elif top_lines(path):
            table = Table(path, _OBSERVATIONS_FORM)
            if "file" in table and len(table.places) > 1:
                tables.append(table)
    return tables
