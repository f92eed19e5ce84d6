"""The training set of PlantCLEF 2024 to 2026: a folder for each species_id, and a table.

The table has 1.4 million rows, so it is read as a stream, and the photos are never listed.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from firstrun.datasets.plants.photo import Photo, view_of
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.files import MB, is_litter, nothing_here, only_one, walk
from firstrun.io.headers import find_header, named_rows
from firstrun.io.tables import as_whole, recognised

SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2024/single_plant_training_data"
# The columns that are used, with the title by which each is found in the header.
_COLUMNS = {
    "image_name": ["imagename"],
    "species_id": ["speciesid"],
    "obs_id": ["obsid"],
    "organ": ["organ"],
    "author": ["author"],
    "species": ["species"],
}
_REQUIRED = ("image_name", "species_id")
_MAX_BYTES = 8192 * MB
_MAX_DEPTH = 4  # Folders that may lie between the data folder and a species' folder.


class Row(NamedTuple):
    """A photo in the table. What the table leaves out is empty."""

    line: int
    image: str
    species: str
    observation: str
    view: str
    author: str
    species_name: str


def tables_in(folder: Path) -> list[Path]:
    """Find the training tables in a folder, under Kaggle's name or the organisers'."""
    tables = walk(folder, ["metadata.csv", "trainingdata.csv"], depth=1) if folder.exists() else []
    columns = {key: _COLUMNS[key] for key in _REQUIRED}
    return recognised(tables, lambda path: find_header(path, columns), "image_name or species_id")


def _species_id(text: str) -> str:
    """Return the id in its usual spelling, or "" if it is not a whole number above 0."""
    return str(as_whole(text) or "")


def read_table(path: Path, limit: int | None = None) -> list[Row]:
    """Read the columns of the table that training uses, from its first `limit` rows or all."""
    # With these caches, a text that repeats is converted once, and held in memory once.
    cached_species_id = cache(_species_id)
    cached_view = cache(view_of)
    cached_text = cache(str)

    table = named_rows(path, _COLUMNS, _REQUIRED, limit=_MAX_BYTES, exported=True)
    rows = []
    for line, cells in islice(table, limit):
        written_id = cells.get("species_id", "")
        species = cached_species_id(written_id)
        if not species:
            cause = f"the species_id {quoted(written_id)} is not a whole number above 0"
            raise FileError(path, cause, line)
        image = cells.get("image_name", "")
        if "/" in image:
            raise FileError(path, f"the image_name {quoted(image)} is not a file's name", line)

        observation = cells.get("obs_id", "")
        view = cached_view(cells.get("organ", ""))
        author = cached_text(cells.get("author", ""))
        species_name = cached_text(cells.get("species", ""))
        rows.append(Row(line, image, species, observation, view, author, species_name))
    if not rows:
        raise FileError(path, "lists no photo; copy it again")
    return rows


def _find_species_folders(folder: Path, species: Collection[str]) -> dict[str, list[Path]]:
    """Find each species' folders. It has several if the photos were unpacked in parts."""
    species_folders = defaultdict(list)
    for parent, subfolders, _ in os.walk(folder, followlinks=True):
        others = []
        for name in sorted(subfolders):
            if name in species:
                species_folders[name].append(Path(parent, name))
            elif not is_litter(name):
                others.append(name)
        # os.walk enters only what is left in `subfolders`, so it never lists a species' photos.
        depth = len(Path(parent).parts) - len(folder.parts)
        subfolders[:] = others if depth < _MAX_DEPTH else []
    return species_folders


def _photo_path(folders: Sequence[Path], image: str) -> Path:
    """Return a photo's path. With one folder for its species, the disk is not asked."""
    for folder in folders[:-1]:
        path = folder / image
        if path.exists():
            return path
    return folders[-1] / image


def read_single_plants(
    folder: Path, labelled: bool = True, limit: int | None = None, table: Path | None = None
) -> tuple[list[Photo], list[Fault]]:
    """Return the table's photos, and a fault for each species without a folder.

    Args:
        labelled: not used, as every row has a species. It lets this stand in for `read_folder`.
        limit: read only the first so many rows.
        table: the training table, if it is not in the folder.
    """
    table = table or only_one(folder, tables_in(folder), "tables", "choose one with --table")
    if not table:
        expected = (
            "a folder for each species_id, and their table, "
            "ending in metadata.csv or trainingdata.csv, or named with --table"
        )
        raise nothing_here(folder, expected, SOURCE)
    rows = read_table(table, limit)
    species_folders = _find_species_folders(folder, {row.species for row in rows})
    if not species_folders:
        raise nothing_here(folder, f"a folder for each species_id of {table.name}", SOURCE)

    photos = []
    missing_species: dict[str, int] = {}  # With the first line of each.
    for row in rows:
        if row.species not in species_folders:
            missing_species.setdefault(row.species, row.line)
            continue
        path = _photo_path(species_folders[row.species], row.image)
        photos.append(
            Photo(
                xml=path,
                path=path,
                name=row.image,
                observation=row.observation or f"{row.species}/{row.image}",
                view=row.view,
                author=row.author,
                species=row.species,
                species_name=row.species_name,
            )
        )

    faults = []
    for species, line in missing_species.items():
        faults.append(Fault(table, line, f"the species {species} has no folder in {folder}"))
    return photos, faults
