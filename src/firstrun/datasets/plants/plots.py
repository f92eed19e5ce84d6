"""PlantCLEF 2025 and 2026: the test photos of vegetation plots (quadrats), as Kaggle unpacks them.

A quadrat's id ends in its date. That what comes before names the plot is inferred, not documented.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants import single_plants
from firstrun.errors import FileError, quoted, some
from firstrun.io.files import folded, nothing_here, walk
from firstrun.io.tables import as_whole, named_rows

SOURCE = "The test set is on Kaggle, and the training set at lab.plantnet.org; see imageclef.org/PlantCLEF2026"
SPECIES_LIST = "species_ids.csv"


@dataclass(frozen=True)
class Quadrat:
    """One photo of a plot. `path` does not exist if the table lists a photo that is missing."""

    name: str
    path: Path

    @property
    def plot(self) -> str:
        return re.sub(r"(?<=.)[-_](19|20)\d{6}$", "", self.name)


def _only(folder: Path, ending: str) -> Path | None:
    tables = walk(folder, [ending], depth=2) if folder.exists() else []
    if len(tables) > 1:
        raise FileError(folder, f"holds several tables ({some(tables, 4)}); name a folder that holds one test set")
    return tables[0] if tables else None


def _listed(table: Path) -> list[str]:
    names: dict[str, tuple[str, int]] = {}
    for line, row in named_rows(table, {"quadrat_id": ("quadratid", "plotid")}, required=["quadrat_id"]):
        name, first = names.setdefault(folded(row["quadrat_id"]), (row["quadrat_id"], line))
        if first != line:
            raise FileError(table, f"the quadrat {quoted(name)} is already on line {first}; keep one", line)
    if not names:
        raise FileError(table, "lists no quadrat; copy it again")
    return [name for name, _ in names.values()]


def read_quadrats(folder: Path) -> list[Quadrat]:
    """In the order of the test table. Without one, every photo is a quadrat."""
    from firstrun.media.photos import ENDINGS

    table = _only(folder, "_test.csv")
    paths = walk(folder, ENDINGS, depth=4) if folder.exists() else []
    if not (table or paths):
        raise nothing_here(folder, "PlantCLEF2025_test.csv, with a photo for each quadrat_id", SOURCE)
    names = _listed(table) if table else [path.stem for path in paths]
    wanted = set(map(folded, names))
    photos: dict[str, Path] = {}
    for path in paths:
        if folded(path.stem) in wanted and (twin := photos.setdefault(folded(path.stem), path)) != path:
            raise FileError(path, f"has the same name as {twin}; name a folder that holds one test set")
    home = next(iter(photos.values())).parent if photos else folder
    quadrats = [Quadrat(name, photos.get(folded(name), home / f"{name}.jpg")) for name in names]
    for quadrat in quadrats:
        if re.search(r"[\x00-\x1f\ud800-\udfff]|^[\s\ufeff]|\s$", quadrat.name):
            cause = "holds a control character, or has a space at one end"
            raise FileError(quadrat.path, f"a run cannot carry the id {quoted(quadrat.name)}, which {cause}; change it")
    return quadrats


def read_species(folder: Path | None, species: Path | None = None) -> list[str] | None:
    """The ids that a run may name, in the file's order: from `species`, or the folder's list if it has one."""
    table = species or (folder and _only(folder, SPECIES_LIST))
    if not table:
        return None
    lines: dict[str, int] = {}
    for line, row in named_rows(table, {"species_id": ("speciesid", "speciesids")}, required=["species_id"]):
        if not (number := as_whole(row["species_id"])):
            raise FileError(table, f"the species_id {quoted(row['species_id'])} is not a whole number above 0", line)
        if (first := lines.setdefault(str(number), line)) != line:
            raise FileError(table, f"the species {number} is already on line {first}; keep one", line)
    if not lines:
        raise FileError(table, "lists no species; copy it again")
    return list(lines)


def items(data: Path) -> list[str]:
    """Each quadrat's id."""
    return [quadrat.name for quadrat in read_quadrats(data)]


def is_training_folder(data: Path) -> bool:
    return not _only(data, "_test.csv") and bool(single_plants.tables_in(data))


def inspect(data: Path, table: Path | None = None) -> Inspection:
    """A test folder, or else a training folder."""
    from firstrun.media.photos import PhotoDecoder

    if table or is_training_folder(data):
        return single_plants.inspect(data, table)
    quadrats = read_quadrats(data)
    visits = Counter(quadrat.plot for quadrat in quadrats)
    facts = {
        "quadrats": len(quadrats),
        "plots": len(visits),
        "most_visits_to_a_plot": max(visits.values()),
        "listed_species": len(read_species(data) or ()),
    }
    return Inspection(facts, media=[([quadrat.path for quadrat in quadrats], PhotoDecoder)])
