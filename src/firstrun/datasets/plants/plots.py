"""PlantCLEF 2025 and 2026: the test photos of vegetation plots (quadrats), as Kaggle unpacks them.

A quadrat's id ends in its date. That what comes before names the plot is inferred, not documented.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants import single_plants
from firstrun.datasets.plants.records import photo_facts
from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io import tables
from firstrun.io.files import folded, nothing_here, only_one, walk
from firstrun.io.tables import (
    DelimitedFile,
    as_number,
    as_whole,
    find_header,
    named_rows,
    recognised,
)

SOURCE = "The test set is on Kaggle, and the training set at lab.plantnet.org; see imageclef.org/PlantCLEF2026"
SPECIES_LIST = "species_ids.csv"
_SPECIES_ID = {"species_id": ("speciesid", "speciesids")}
_QUADRAT_ID = {"quadrat_id": ("quadratid", "plotid")}
_NAMED = _SPECIES_ID | {"species": ("species", "name")}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks")
_PRIOR = {"site": ("site",), **_NAMED, "weight": ("weight", "prior", "factor"), "note": _REMARKS}


@dataclass(frozen=True)
class Quadrat:
    """One photo of a plot. `path` does not exist if the table lists a photo that is missing."""

    name: str
    path: Path

    @property
    def plot(self) -> str:
        return re.sub(r"(?<=.)[-_](19|20)\d{6}$", "", self.name)

    @property
    def site(self) -> str:
        """The id's first word; or its first two, after CBN."""
        return "-".join(re.split(r"[-_ ]", self.name)[: 1 + self.name.upper().startswith("CBN")])

    def is_at(self, site: str) -> bool:
        """Return whether the id starts with these whole words."""
        return bool(
            re.match(rf"{re.escape(folded(site))}(?![^\W\d_])(?!(?<=\d)\d)", folded(self.name))
        )


def _only(folder: Path, ending: str) -> Path | None:
    def lists_quadrats(path: Path) -> bool:
        return "plantclef" in path.name.lower() or bool(find_header(path, _QUADRAT_ID))

    found = walk(folder, [ending], depth=2) if folder.exists() else []
    found = found if ending == SPECIES_LIST else recognised(found, lists_quadrats, "quadrat_id")
    return only_one(folder, found, "tables", "name a folder that holds one test set")


def _listed(table: Path) -> list[str]:
    names: dict[str, tuple[str, int]] = {}
    for line, row in named_rows(table, _QUADRAT_ID, required=["quadrat_id"]):
        name, first = names.setdefault(folded(row["quadrat_id"]), (row["quadrat_id"], line))
        if first != line:
            raise FileError(
                table, f"the quadrat {quoted(name)} is already on line {first}; keep one", line
            )
    if not names:
        raise FileError(table, "lists no quadrat; copy it again")
    return [name for name, _ in names.values()]


def read_quadrats(folder: Path) -> list[Quadrat]:
    """Return the quadrats in the order of the test table. Without one, every photo is a quadrat."""
    from firstrun.media.photos import ENDINGS

    table = _only(folder, "_test.csv")
    paths = walk(folder, ENDINGS) if folder.exists() else []
    if not (table or paths):
        raise nothing_here(
            folder, "PlantCLEF2025_test.csv, with a photo for each quadrat_id", SOURCE
        )
    names = _listed(table) if table else [path.stem for path in paths]
    wanted = set(map(folded, names))
    photos: dict[str, Path] = {}
    for path in paths:
        if (
            folded(path.stem) in wanted
            and (twin := photos.setdefault(folded(path.stem), path)) != path
        ):
            raise FileError(
                path, f"has the same name as {twin}; name a folder that holds one test set"
            )
    home = next(iter(photos.values())).parent if photos else folder
    quadrats = [Quadrat(name, photos.get(folded(name), home / f"{name}.jpg")) for name in names]
    for quadrat in quadrats:
        if re.search(r"[\x00-\x1f\ud800-\udfff]|^[\s\ufeff]|\s$", quadrat.name):
            cause = "holds a control character, or has a space at one end"
            raise FileError(
                quadrat.path,
                f"a run cannot carry the id {quoted(quadrat.name)}, which {cause}; change it",
            )
    return quadrats


def _species_id(table: Path, text: str, line: int) -> str:
    if not (number := as_whole(text)):
        cause = tables.ROUNDED if tables.is_rounded(text) else "is not a whole number above 0"
        raise FileError(table, f"the species_id {quoted(text)} {cause}", line)
    return str(number)


def read_species_names(table: Path) -> dict[str, str]:
    """Read the species' names from the organisers' species_id_to_name.txt."""
    rows = named_rows(table, _NAMED, required=["species_id"])
    return {
        _species_id(table, row["species_id"], line): row.get("species", "") for line, row in rows
    }


def read_prior(table: Path) -> dict[str, dict[str, float]]:
    """Return each site's weight for each species. Those without a site are under ""."""
    prior: dict[str, dict[str, float]] = {}
    if table.is_file() and (header := find_header(table, _PRIOR, ["species_id", "weight"])):
        strays = [
            title
            for n, title in enumerate(header.titles)
            if title.strip() and n not in header.places.values()
        ]
        if strays:
            cause = f"the column {quoted(strays[0])} is not understood; the columns are {abbreviated(_PRIOR)}"
            raise FileError(table, cause, header.line)
    for line, row in named_rows(table, _PRIOR, ["species_id", "weight"]):
        weight, own = as_number(row["weight"]), prior.setdefault(folded(row.get("site", "")), {})
        if tables.has_two_readings(row["weight"]):
            raise FileError(
                table, f"the weight {quoted(row['weight'])} {tables.TWO_READINGS}", line
            )
        if weight is None or not 0 <= weight <= 1e6:
            raise FileError(
                table,
                f"the weight {quoted(row['weight'])} is not a number from 0 to a million",
                line,
            )
        if own.setdefault(species := _species_id(table, row["species_id"], line), weight) != weight:
            raise FileError(
                table, f"the species {species} already has another weight there; keep one", line
            )
    if not prior:
        raise FileError(table, "lists no weight; write lines of `site,species_id,weight`")
    return prior


def read_species(folder: Path | None, species: Path | None = None) -> list[str] | None:
    """Return the ids that a run may name, in the file's order: from `species`, or the folder's list if it has one."""
    table = species or (folder and _only(folder, SPECIES_LIST))
    if not table:
        return None
    lines: dict[str, int] = {}
    if find_header(table, _SPECIES_ID):
        cells = [
            (line, row["species_id"])
            for line, row in named_rows(table, _SPECIES_ID, required=["species_id"])
        ]
    else:  # The organisers' class_mapping.txt has an id on each line, and no header.
        bare = DelimitedFile(
            table,
            "1355868",
            ",",
            lambda row: len(row) == 1 and as_number(row[0]) is not None,
            quiet=True,
        )
        cells = [(line, text) for line, [text] in bare.rows(1, 1)]
    for line, text in cells:
        number = _species_id(table, text, line)
        if (first := lines.setdefault(number, line)) != line:
            raise FileError(
                table, f"the species {number} is already on line {first}; keep one", line
            )
    if not lines:
        raise FileError(table, "lists no species; copy it again")
    return list(lines)


def items(data: Path) -> list[str]:
    """Return each quadrat's id; or in a training folder, each photo's name."""
    if is_training_folder(data):
        return [photo.name for photo in single_plants.read_single_plants(data)[0]]
    return [quadrat.name for quadrat in read_quadrats(data)]


def is_test_folder(data: Path) -> bool:
    """Return whether it has Kaggle's table of quadrats."""
    return bool(_only(data, "_test.csv"))


def is_training_folder(data: Path) -> bool:
    return not is_test_folder(data) and bool(single_plants.tables_in(data))


def inspect(data: Path, table: Path | None = None) -> Inspection:
    """Inspect a test folder, or else a training folder."""
    if table or is_training_folder(data):
        photos, faults = single_plants.read_single_plants(data, table=table)
        return Inspection(photo_facts(photos), faults, [photo.path for photo in photos])
    quadrats = read_quadrats(data)
    visits = Counter(quadrat.plot for quadrat in quadrats)
    facts: dict[str, object] = {
        "quadrats": len(quadrats),
        "plots": len(visits),
        "most_visits_to_a_plot": max(visits.values()),
        "listed_species": len(read_species(data) or ()),
    }
    return Inspection(facts, photos=[quadrat.path for quadrat in quadrats])
