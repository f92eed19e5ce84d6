"""PlantCLEF 2025 and 2026: the test photos of vegetation plots, and the tables that go with them.

The layout is as Kaggle unpacks it. A quadrat is one photo of a plot, and its id ends in its date,
as in CBN-Pla-B1-20130724. That the rest of the id names the plot is inferred, not documented.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants import single_plants
from firstrun.datasets.plants.records import photo_facts
from firstrun.errors import FileError, quoted
from firstrun.io import tables
from firstrun.io.files import folded, nothing_here, only_one, walk
from firstrun.io.headers import find_header, named_rows
from firstrun.io.roles import Form, Role, Suspicion, Table
from firstrun.io.tables import (
    DelimitedFile,
    as_number,
    as_whole,
    recognised,
)

SOURCE = (
    "The test set is on Kaggle, and the training set at lab.plantnet.org; "
    "see imageclef.org/PlantCLEF2026"
)
SPECIES_LIST = "species_ids.csv"
_TEST_TABLE_ENDING = "_test.csv"
_MAX_PRIOR_WEIGHT = 1e6

# The columns of each table, with the titles under which a header may have them.
_QUADRAT_COLUMNS = {"quadrat_id": ("quadratid", "plotid")}
_SPECIES_COLUMNS = {"species_id": ("speciesid", "speciesids")}
_NAME_COLUMNS = {**_SPECIES_COLUMNS, "species": ("species", "name")}

# "-" or "_" and a date as YYYYMMDD, at the end of an id that has something before them.
_DATE_SUFFIX = re.compile(r"(?<=.)[-_](19|20)\d{6}$")
_WORD_SEPARATOR = re.compile(r"[-_ ]")
# A place that is neither before a letter nor between two digits.
_WORD_END = r"(?![^\W\d_])(?!(?<=\d)\d)"
# A control character or a lone surrogate anywhere; a space at either end; or a byte order mark at
# the start.
_UNWRITABLE_ID = re.compile(r"[\x00-\x1f\ud800-\udfff]|^[\s\ufeff]|\s$")


@dataclass(frozen=True)
class Quadrat:
    """One photo of a plot. `path` does not exist if the table lists a photo that is missing."""

    name: str
    path: Path

    @property
    def plot(self) -> str:
        """The id without its date, which all visits to one plot share."""
        return _DATE_SUFFIX.sub("", self.name)

    @property
    def site(self) -> str:
        """The id's first word; or its first two, if it starts with CBN."""
        words = _WORD_SEPARATOR.split(self.name)
        word_count = 2 if self.name.upper().startswith("CBN") else 1
        return "-".join(words[:word_count])

    def is_at(self, site: str) -> bool:
        """Return whether the id starts with these whole words."""
        return bool(re.match(re.escape(folded(site)) + _WORD_END, folded(self.name)))


def _find_table(folder: Path, ending: str) -> Path | None:
    """Return the folder's test table or its list of species, if it has one. Two are refused."""

    def lists_quadrats(path: Path) -> bool:
        return "plantclef" in path.name.lower() or bool(find_header(path, _QUADRAT_COLUMNS))

    found = walk(folder, [ending], depth=2) if folder.exists() else []
    if ending == _TEST_TABLE_ENDING:
        found = recognised(found, lists_quadrats, "quadrat_id")
    return only_one(folder, found, "tables", "name a folder that holds one test set")


def _read_quadrat_ids(table: Path) -> list[str]:
    names = []
    first_lines: dict[str, tuple[str, int]] = {}
    for line, row in named_rows(table, _QUADRAT_COLUMNS, required=["quadrat_id"]):
        name = row["quadrat_id"]
        first_name, first_line = first_lines.setdefault(folded(name), (name, line))
        if first_line != line:
            cause = f"the quadrat {quoted(first_name)} is already on line {first_line}; keep one"
            raise FileError(table, cause, line)
        names.append(name)
    if not names:
        raise FileError(table, "lists no quadrat; copy it again")
    return names


def _photos_by_id(paths: Sequence[Path], names: Sequence[str]) -> dict[str, Path]:
    """Return the photo of each quadrat that has one, by its folded id."""
    wanted = {folded(name) for name in names}
    photos: dict[str, Path] = {}
    for path in paths:
        name = folded(path.stem)
        if name not in wanted:
            continue
        twin = photos.setdefault(name, path)
        if twin != path:
            raise FileError(
                path, f"has the same name as {twin}; name a folder that holds one test set"
            )
    return photos


def read_quadrats(folder: Path) -> list[Quadrat]:
    """Return the quadrats in the order of the test table. Without one, every photo is a quadrat."""
    from firstrun.media.photos import ENDINGS

    table = _find_table(folder, _TEST_TABLE_ENDING)
    paths = walk(folder, ENDINGS) if folder.exists() else []
    if not table and not paths:
        expected = "PlantCLEF2025_test.csv, with a photo for each quadrat_id"
        raise nothing_here(folder, expected, SOURCE)

    names = _read_quadrat_ids(table) if table else [path.stem for path in paths]
    photos = _photos_by_id(paths, names)
    # A missing photo is looked for beside the others.
    photo_folder = next(iter(photos.values())).parent if photos else folder

    quadrats = []
    for name in names:
        path = photos.get(folded(name), photo_folder / f"{name}.jpg")
        if _UNWRITABLE_ID.search(name):
            cause = "holds a control character, or has a space at one end"
            raise FileError(
                path, f"a run cannot carry the id {quoted(name)}, which {cause}; change it"
            )
        quadrats.append(Quadrat(name, path))
    return quadrats


def _species_id(text: str) -> str:
    number = as_whole(text)
    if not number:
        raise ValueError(
            tables.ROUNDED if tables.is_rounded(text) else "is not a whole number above 0"
        )
    return str(number)


def _parse_species_id(table: Path, text: str, line: int) -> str:
    try:
        return _species_id(text)
    except ValueError as error:
        raise FileError(table, f"the species_id {quoted(text)} {error}", line) from None


def read_species_names(table: Path) -> dict[str, str]:
    """Read the species' names from the organisers' species_id_to_name.txt."""
    names = {}
    for line, row in named_rows(table, _NAME_COLUMNS, required=["species_id"]):
        species = _parse_species_id(table, row["species_id"], line)
        names[species] = row.get("species", "")
    return names


def _weight(text: str) -> float:
    if tables.has_two_readings(text):
        raise ValueError(tables.TWO_READINGS)
    weight = as_number(text)
    if weight is None or not 0 <= weight <= _MAX_PRIOR_WEIGHT:
        raise ValueError("is not a number from 0 to a million")
    return weight


_PRIOR = Form(
    roles=(
        Role("site", ("siteid", "sitename")),
        Role("species_id", ("speciesids",), _species_id, required=True),
        Role("species", ("name", "speciesname", "scientificname"), several=True),  # For people.
        Role("weight", ("prior", "factor"), _weight, required=True),
    ),
    # Without their sites, the weights would hold everywhere.
    suspicions=(Suspicion("site", "what may be sites", lambda _: True),),
)


def read_prior(table: Path) -> dict[str, dict[str, float]]:
    """Return each site's weight for each species. Weights without a site are under ""."""
    prior: dict[str, dict[str, float]] = {}
    for line, row in Table(table, _PRIOR).rows():
        species = row["species_id"]
        weight = row["weight"]
        site_weights = prior.setdefault(folded(row["site"] or ""), {})
        if site_weights.setdefault(species, weight) != weight:
            cause = f"the species {species} already has another weight there; keep one"
            raise FileError(table, cause, line)
    if not prior:
        raise FileError(table, "lists no weight; write lines of `site,species_id,weight`")
    return prior


def _species_cells(table: Path) -> list[tuple[int, str]]:
    """Return the line number and the text of each id in a list of species."""
    if find_header(table, _SPECIES_COLUMNS):
        rows = named_rows(table, _SPECIES_COLUMNS, required=["species_id"])
        return [(line, row["species_id"]) for line, row in rows]

    # The organisers' class_mapping.txt has an id on each line, and no header.
    def is_id(row: list[str]) -> bool:
        return len(row) == 1 and as_number(row[0]) is not None

    bare_list = DelimitedFile(table, form="1355868", separator=",", is_data=is_id, quiet=True)
    return [(line, text) for line, [text] in bare_list.rows(1, 1)]


def read_species(folder: Path | None, species: Path | None = None) -> list[str] | None:
    """Return the ids that a run may name, in the file's order; or None if there is no list.

    Args:
        folder: a test folder, which may hold species_ids.csv.
        species: a list to read in place of the folder's.
    """
    table = species
    if not table and folder:
        table = _find_table(folder, SPECIES_LIST)
    if not table:
        return None

    first_lines: dict[str, int] = {}
    for line, text in _species_cells(table):
        species_id = _parse_species_id(table, text, line)
        first_line = first_lines.setdefault(species_id, line)
        if first_line != line:
            cause = f"the species {species_id} is already on line {first_line}; keep one"
            raise FileError(table, cause, line)
    if not first_lines:
        raise FileError(table, "lists no species; copy it again")
    return list(first_lines)


def items(data: Path) -> list[str]:
    """Return each quadrat's id; or in a training folder, each photo's name."""
    if is_training_folder(data):
        photos, _ = single_plants.read_single_plants(data)
        return [photo.name for photo in photos]
    return [quadrat.name for quadrat in read_quadrats(data)]


def is_test_folder(data: Path) -> bool:
    """Return whether the folder has Kaggle's table of quadrats."""
    return bool(_find_table(data, _TEST_TABLE_ENDING))


def is_training_folder(data: Path) -> bool:
    """Return whether the folder has a training table, and no table of quadrats."""
    return not is_test_folder(data) and bool(single_plants.tables_in(data))


def inspect(data: Path, table: Path | None = None) -> Inspection:
    """Count what a test folder or a training folder holds. `table` names the training table."""
    if table or is_training_folder(data):
        photos, faults = single_plants.read_single_plants(data, table=table)
        return Inspection(photo_facts(photos), faults, photos=[photo.path for photo in photos])

    quadrats = read_quadrats(data)
    visit_counts = Counter(quadrat.plot for quadrat in quadrats)
    facts: dict[str, object] = {
        "quadrats": len(quadrats),
        "plots": len(visit_counts),
        "most_visits_to_a_plot": max(visit_counts.values()),
        "listed_species": len(read_species(data) or ()),
    }
    return Inspection(facts, photos=[quadrat.path for quadrat in quadrats])
