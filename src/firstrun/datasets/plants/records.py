"""PlantCLEF 2014, and the 2013 to 2016 layouts like it: N.xml beside N.jpg."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.errors import Fault, FileError, refuse_files
from firstrun.io import xmlfiles
from firstrun.io.files import MB, walk
from firstrun.io.tables import as_number
from firstrun.io.terminal import progress

VIEWS = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
_VIEW_SPELLINGS = {view.lower(): view for view in VIEWS}
_PHOTOS = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True, slots=True)
class Photo:
    """One XML file. `name` is the query in an image run. Text that the file lacks is empty."""

    xml: Path
    path: Path
    name: str
    observation: str
    view: str
    author: str
    species: str
    species_name: str
    vote: float | None


def _photo(xml: Path, path: Path | None) -> Photo:
    tags = xmlfiles.leaves(xmlfiles.parse(xml, MB))
    if not tags.keys() & {"observationid", "individualplantid", "mediaid", "filename", "classid"}:
        raise FileError(xml, "has no ObservationId, MediaId, FileName or ClassId; move it out of the data folder")
    name = f"{xml.stem}.jpg"
    photo = Photo(
        xml=xml,
        path=path or xml.with_suffix(".jpg"),
        name=name,
        observation=tags.get("observationid") or tags.get("individualplantid") or f"photo-{xml.stem}",
        view=_VIEW_SPELLINGS.get(tags.get("content", "").lower().replace(" ", ""), ""),
        author=tags.get("author", ""),
        species=tags.get("classid", ""),
        species_name=tags.get("species", ""),
        vote=as_number(tags.get("vote", "")),
    )
    if ";" in photo.name + photo.observation + photo.species:
        raise FileError(xml, "an id holds a semicolon, which a run cannot carry; take it out")
    return photo


def read_folder(folder: Path, labelled: bool = False, limit: int | None = None) -> tuple[list[Photo], list[Fault]]:
    """The photos that could be read, and the faults of the others. With `labelled`, a ClassId is required."""
    files = walk(folder, (".xml", *_PHOTOS), depth=4)
    pictures = {str(p).rpartition(".")[0].lower(): p for p in files if p.suffix.lower() != ".xml"}
    xmls = [path for path in files if path.suffix.lower() == ".xml"]
    if not xmls:
        raise FileError(folder, "holds no XML files; name the folder where N.xml lies beside N.jpg")
    photos: dict[str, Photo] = {}
    faults = []
    with progress("Reading XML", len(xmls[:limit])) as advance:
        for xml in xmls[:limit]:
            try:
                photo = _photo(xml, pictures.pop(str(xml).rpartition(".")[0].lower(), None))
            except FileError as error:
                faults.append(error.fault)
            else:
                if (twin := photos.setdefault(photo.name, photo)) is not photo:
                    raise FileError(xml, f"has the same name as {twin.xml}; name a folder that holds one set only")
            advance(1)
    if not limit:
        faults += [Fault(path, None, "has no XML file beside it; restore that file") for path in pictures.values()]
    if labelled:
        if photos and not any(photo.species for photo in photos.values()):
            raise FileError(folder, "no XML file here has a ClassId; name the training or ground-truth folder")
        faults += [Fault(p.xml, None, "has no ClassId; restore the file") for p in photos.values() if not p.species]
    return [photo for photo in photos.values() if photo.species or not labelled], faults


def observations(photos: Sequence[Photo]) -> dict[str, list[int]]:
    """The positions of each observation's photos."""
    groups = defaultdict(list)
    for position, photo in enumerate(photos):
        groups[photo.observation].append(position)
    return dict(groups)


def _disagreements(photos: Sequence[Photo]) -> list[Fault]:
    first: dict[str, Photo] = {}
    return [
        Fault(photo.xml, None, f"ClassId differs from that in {twin.xml.name}, of the same observation; mend one")
        for photo in photos
        if photo.species and (twin := first.setdefault(photo.observation, photo)).species != photo.species
    ]


def read_truth(folder: Path) -> list[Photo]:
    photos, faults = read_folder(folder, labelled=True)
    refuse_files(faults + _disagreements(photos), "A score needs the whole truth.")
    return photos


def items(data: Path) -> list[str]:
    """Each photo's file name."""
    photos, faults = read_folder(data)
    refuse_files(faults, "Restore them.")
    return [photo.name for photo in photos]


def inspect(data: Path) -> Inspection:
    from firstrun.media.photos import PhotoDecoder

    photos, faults = read_folder(data)
    species = Counter(photo.species for photo in photos if photo.species)
    sizes = [len(group) for group in observations(photos).values()]
    truth_only = bool(species) and not any(photo.path.exists() for photo in photos)
    facts = {
        "photos": 0 if truth_only else len(photos),
        "xml_files": len(photos),
        "observations": len(sizes),
        "largest_observation": max(sizes, default=0),
        "authors": len({photo.author for photo in photos}),
        "species": len(species),
        "photos_of_rarest_species": min(species.values(), default=0),
        "photos_of_commonest_species": max(species.values(), default=0),
        "views": dict(sorted(Counter(photo.view or "(empty)" for photo in photos).items())),
    }
    media = [] if truth_only else [([photo.path for photo in photos], PhotoDecoder)]
    return Inspection(facts, faults + _disagreements(photos), media)
