"""The training set of PlantCLEF 2024 to 2026: a folder for each species_id, and a large table, read as a stream."""

import csv
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TextIO

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants.photo import Photo, view_of
from firstrun.errors import Fault, FileError, quoted, some
from firstrun.io.files import MB, checked_size, is_litter, nothing_here, walk
from firstrun.io.tables import as_whole, has_columns, is_missing, recognised

SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2024/single_plant_training_data"
_COLUMNS = ("image_name", "species_id", "obs_id", "organ", "author", "species")  # The first two are required.
_MOST_BYTES, _LONGEST_FIELD, _MOST_TITLE_ROWS, _DEPTH = 8192 * MB, 16 * MB, 6, 4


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
    columns = {name: [name.replace("_", "")] for name in _COLUMNS[:2]}
    return recognised(
        tables, lambda path: has_columns(path, columns, lambda keys: len(keys) > 0), "image_name or species_id"
    )


def _header(path: Path, file: TextIO) -> tuple[int, str, list[str]]:
    """Return the header's line number, separator and titles."""
    for number in range(1, _MOST_TITLE_ROWS + 2):
        line = file.readline(MB // 16).lower()
        for separator in ";,\t":
            titles = [title.strip(' "\r\n') for title in line.split(separator)]
            if set(_COLUMNS[:2]) <= set(titles):
                return number, separator, titles
    raise FileError(path, "needs a header that names its columns, as in `image_name;organ;species_id;obs_id`", 1)


def _rows(path: Path, file: TextIO) -> Iterator[Row]:
    skipped, separator, titles = _header(path, file)
    # A column that the table lacks is read from an empty field, added to each row.
    wanted = itemgetter(*(titles.index(name) if name in titles else -1 for name in _COLUMNS))
    # Repeated texts are converted, and held, once.
    species_of, view, shared = cache(lambda text: str(as_whole(text) or "")), cache(view_of), cache(str.strip)
    reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), skipped
    try:
        for fields in reader:
            first, line = line + 1, skipped + reader.line_num
            if len(fields) != len(titles) or not fields[0]:
                if not "".join(fields).strip():
                    continue
                if len(fields) < len(titles) or "".join(fields[len(titles) :]).strip():
                    cause = f"has {len(fields)} fields under a header of {len(titles)}"
                    raise FileError(path, f"{cause}; the file is cut, or a quote is missing", first)
            fields.append("")
            image, species, observation, organ, author, name = wanted(fields)
            if not species_of(species):
                raise FileError(path, f"the species_id {quoted(species)} is not a whole number above 0", first)
            if not image.strip() or "/" in image or "\0" in image:
                raise FileError(path, f"the image_name {quoted(image)} is not a file's name", first)
            yield Row(
                first,
                image.strip(),
                species_of(species),
                "" if is_missing(observation) else observation.strip(),
                view(organ),
                shared(author),
                shared(name),
            )
    except csv.Error as error:
        raise FileError(path, f"cannot be read as a table ({error}); is a quote missing?", line + 1) from None


def read_table(path: Path, limit: int | None = None) -> list[Row]:
    """Read the columns of the table that training uses."""
    checked_size(path, _MOST_BYTES)
    usual = csv.field_size_limit(_LONGEST_FIELD)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(islice(_rows(path, file), limit))
    except UnicodeDecodeError:
        raise FileError(path, "this is not UTF-8 text; save the file as UTF-8") from None
    finally:
        csv.field_size_limit(usual)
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
        folders[:] = [] if deep else sorted(name for name in folders if name not in species and not is_litter(name))
    return homes


def read_single_plants(
    folder: Path, labelled: bool = True, limit: int | None = None, table: Path | None = None
) -> tuple[list[Photo], list[Fault]]:
    """Return the table's photos, and a fault for each species without a folder."""
    tables = [table] if table else tables_in(folder)
    if not tables:
        table_names = "ending in metadata.csv or trainingdata.csv, or named with --table"
        expected = f"a folder for each species_id, and their table, {table_names}"
        raise nothing_here(folder, expected, SOURCE)
    if len(tables) > 1:
        raise FileError(folder, f"holds several tables ({some(tables, 4)}); choose one with --table")
    rows = read_table(tables[0], limit)
    homes = _species_folders(folder, {row.species for row in rows})
    if not homes:
        raise nothing_here(folder, f"a folder for each species_id of {tables[0].name}", SOURCE)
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
            Photo(path, path, row.image, observation, row.view, row.author, row.species, row.species_name, None)
        )
    return photos, [
        Fault(tables[0], n, f"the species {name} has no folder in {folder}") for name, n in homeless.items()
    ]


def inspect(data: Path, table: Path | None) -> Inspection:
    from firstrun.media.photos import PhotoDecoder

    photos, faults = read_single_plants(data, table=table)
    species = Counter(photo.species for photo in photos)
    facts = {
        "photos": len(photos),
        "observations": len({photo.observation for photo in photos}),
        "species": len(species),
        "photos_of_rarest_species": min(species.values()),
        "photos_of_commonest_species": max(species.values()),
        "views": dict(sorted(Counter(photo.view or "(empty)" for photo in photos).items())),
    }
    return Inspection(facts, faults, [([photo.path for photo in photos], PhotoDecoder)])
