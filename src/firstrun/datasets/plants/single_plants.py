"""The training set of PlantCLEF 2024 to 2026: a folder for each species_id, and a large table, read as a stream."""

import os
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

from firstrun.datasets.plants.photo import Photo, view_of
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.files import MB, is_litter, nothing_here, only_one, walk
from firstrun.io.tables import as_whole, find_header, named_rows, recognised

SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2024/single_plant_training_data"
_REQUIRED = ("image_name", "species_id")
_COLUMNS = {
    title: [title.replace("_", "")]
    for title in (*_REQUIRED, "obs_id", "organ", "author", "species")
}
_MAX_BYTES, _DEPTH = 8192 * MB, 4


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


def read_table(path: Path, limit: int | None = None) -> list[Row]:
    """Read the columns of the table that training uses."""
    # Repeated texts are converted, and held, once.
    species_of, view, shared = (
        cache(lambda text: str(as_whole(text) or "")),
        cache(view_of),
        cache(str),
    )
    rows = []
    for line, cells in islice(
        named_rows(path, _COLUMNS, _REQUIRED, _MAX_BYTES, exported=True), limit
    ):
        image, species, observation, organ, author, name = map(cells.get, _COLUMNS, repeat(""))
        if not species_of(species):
            raise FileError(
                path, f"the species_id {quoted(species)} is not a whole number above 0", line
            )
        if "/" in image:
            raise FileError(path, f"the image_name {quoted(image)} is not a file's name", line)
        rows.append(
            Row(
                line,
                image,
                species_of(species),
                observation,
                view(organ),
                shared(author),
                shared(name),
            )
        )
    if not rows:
        raise FileError(path, "lists no photo; copy it again")
    return rows


def _species_folders(folder: Path, species: Collection[str]) -> dict[str, list[Path]]:
    """Find each species' folders, without listing their photos. It has several if the photos come in parts."""
    homes = defaultdict(list)
    for parent, folders, _ in os.walk(folder, followlinks=True):
        for name in sorted(name for name in folders if name in species):
            homes[name].append(Path(parent, name))
        deep = len(Path(parent).parts) - len(folder.parts) >= _DEPTH
        folders[:] = (
            []
            if deep
            else sorted(name for name in folders if name not in species and not is_litter(name))
        )
    return homes


def read_single_plants(
    folder: Path, labelled: bool = True, limit: int | None = None, table: Path | None = None
) -> tuple[list[Photo], list[Fault]]:
    """Return the table's photos, and a fault for each species without a folder."""
    if not (
        table := table or only_one(folder, tables_in(folder), "tables", "choose one with --table")
    ):
        table_names = "ending in metadata.csv or trainingdata.csv, or named with --table"
        expected = f"a folder for each species_id, and their table, {table_names}"
        raise nothing_here(folder, expected, SOURCE)
    rows = read_table(table, limit)
    homes = _species_folders(folder, {row.species for row in rows})
    if not homes:
        raise nothing_here(folder, f"a folder for each species_id of {table.name}", SOURCE)
    photos: list[Photo] = []
    homeless: dict[str, int] = {}
    for row in rows:
        if row.species not in homes:
            homeless.setdefault(row.species, row.line)
            continue
        *others, last = (home / row.image for home in homes[row.species])
        path = next(chain(filter(Path.exists, others), [last]))
        observation = row.observation or f"{row.species}/{row.image}"
        photos.append(
            Photo(
                path,
                path,
                row.image,
                observation,
                row.view,
                row.author,
                row.species,
                row.species_name,
            )
        )
    faults = [
        Fault(table, n, f"the species {name} has no folder in {folder}")
        for name, n in homeless.items()
    ]
    return photos, faults
