"""PlantCLEF 2014, and the 2013 to 2016 layouts like it: N.xml beside N.jpg. Or a folder for each species."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstrun.cache.memo import memoize_per_file
from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants.folders import read_own_photos
from firstrun.datasets.plants.photo import Photo, refuse_uncarriable, view_of
from firstrun.errors import Fault, FileError, quoted, refuse_files, some
from firstrun.io import xmlfiles
from firstrun.io.files import MB, children, folded, nothing_here, walk
from firstrun.io.tables import as_number, is_missing
from firstrun.io.terminal import note

_PHOTOS = (".jpg", ".jpeg", ".png")
_USED = ("observationid", "individualplantid", "content", "author", "classid", "species", "vote")
SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2014"


def _tags(xml: Path) -> dict[str, str]:
    """Empty for another tool's XML, such as an annotation."""
    root = xmlfiles.parse(xml, MB)
    tags = xmlfiles.leaves(root)
    own = {"observationid", "individualplantid", "mediaid", "classid", *["filename"] * (xmlfiles.tag(root) == "image")}
    return {name: text for name, text in tags.items() if not is_missing(text)} if tags.keys() & own else {}


def _record(xml: Path) -> tuple[dict[str, str] | None, int | None, str | None]:
    """The tags that are used, or None for another tool's XML; or else the line and the cause of its fault."""
    try:
        tags = _tags(xml)
    except FileError as error:
        return None, error.fault.line, error.fault.message
    return {name: tags[name] for name in _USED if name in tags} if tags else None, None, None


def _stem(path: Path) -> str:
    """With its folder. Text is many times as quick as pathlib."""
    return str(path).rpartition(".")[0].lower()


def _has_xml_layout(xmls: Sequence[Path], pictures: Sequence[Path]) -> bool:
    """Whether XML files describe the photos. A few, among photos in several folders, have strayed there."""
    photos = set(map(_stem, pictures)) if xmls else set()
    if 2 * len(xmls) < len(photos) and len({path.parent for path in pictures}) > 1:
        return False

    def may_be_record(xml: Path) -> bool:
        try:
            return bool(_tags(xml))
        except FileError:
            return not photos or _stem(xml) in photos

    return any(map(may_be_record, xmls))


def _photo(xml: Path, path: Path | None, tags: Mapping[str, str]) -> Photo:
    name = f"{xml.stem}.jpg"
    photo = Photo(
        xml=xml,
        path=path or xml.with_suffix(".jpg"),
        name=name,
        observation=tags.get("observationid") or tags.get("individualplantid") or f"photo-{xml.stem}",
        view=view_of(tags.get("content", "")),
        author=tags.get("author", ""),
        species=tags.get("classid", ""),
        species_name=tags.get("species", ""),
        vote=as_number(tags.get("vote", "")),
    )
    refuse_uncarriable(photo)
    return photo


def _refuse_twins(photos: Sequence[Photo]) -> None:
    """Scoring forgives letter case, so two ids that differ in nothing else could not be told apart."""
    for key in ("name", "observation", "species"):
        first: dict[str, Photo] = {}
        for photo in photos:
            own = getattr(photo, key)
            twin = first.setdefault(folded(own), photo)
            if twin is not photo and key == "name":
                raise FileError(photo.xml, f"has the same name as {twin.xml}; name a folder that holds one set only")
            if getattr(twin, key) != own:
                raise FileError(photo.xml, f"spells the {key} {quoted(own)} otherwise than {twin.xml}; make them alike")


def _pass_over(xmls: Sequence[Path]) -> None:
    if xmls:
        note(f"Passed over {some(xmls, 3)}: not PlantCLEF's XML for these photos")


def _with_xml(
    xmls: Sequence[Path], files: Sequence[Path], labelled: bool, limit: int | None
) -> tuple[list[Photo], list[Fault]]:
    pictures, xmls = {_stem(path): path for path in files if str(path).lower().endswith(_PHOTOS)}, xmls[:limit]
    photos, faults, undescribed, foreign = [], [], [], []
    for xml, (tags, line, cause) in zip(
        xmls, memoize_per_file("plant record", xmls, _record, "Reading XML"), strict=True
    ):
        picture = pictures.pop(_stem(xml), None)
        try:
            if cause:
                raise FileError(xml, cause, line)
            if tags is not None:
                photos.append(_photo(xml, picture, tags))
            elif picture:
                raise FileError(xml, "has no ObservationId, MediaId, FileName or ClassId; restore the file")
            else:
                foreign.append(xml)
        except FileError as error:
            faults.append(error.fault)
            undescribed += [picture] if picture else []
    _pass_over(foreign)
    if not limit:
        faults += [Fault(path, None, "has no XML file beside it; restore that file") for path in pictures.values()]
        undescribed += pictures.values()
    if not labelled:  # Such a photo still gets its answer in the image run, but nobody knows its observation.
        named = [path for path in undescribed if re.fullmatch(r"[\w-]+", path.stem)]
        photos += [Photo(path, path, f"{path.stem}.jpg", "", "", "", "", "", None) for path in named]
    return photos, faults


def read_folder(folder: Path, labelled: bool = False, limit: int | None = None) -> tuple[list[Photo], list[Fault]]:
    """The photos that could be read, and the faults of the others. With `labelled`, a species is required."""
    from firstrun.media.photos import ENDINGS

    xmls, files = list[Path](), list[Path]()
    for path in walk(folder, (".xml", *ENDINGS)) if folder.exists() else []:
        (xmls if str(path).lower().endswith(".xml") else files).append(path)
    if _has_xml_layout(xmls, files):
        photos, faults = _with_xml(xmls, files, labelled, limit)
        unnamed = "no XML file here has a ClassId; name the training or ground-truth folder"
    else:
        _pass_over(xmls)
        if not files:
            raise nothing_here(folder, "N.xml beside N.jpg, or a folder of photos for each species", SOURCE)
        photos, faults = read_own_photos(folder, files, labelled)[:limit], []
        unnamed = "has photos, but neither XML files nor a folder for each species to name them"
        for photo in photos:
            refuse_uncarriable(photo)
    _refuse_twins(photos)
    if labelled:
        if photos and not any(photo.species for photo in photos):
            raise FileError(folder, unnamed)
        faults += [Fault(p.xml, None, "has no ClassId; restore the file") for p in photos if not p.species]
    return [photo for photo in photos if photo.species or not labelled], faults


def read_all(folder: Path) -> list[Photo]:
    """The photos, unless any has a fault."""
    photos, faults = read_folder(folder)
    refuse_files(faults, "Restore them.")
    return photos


def training_beside(folder: Path) -> list[Photo]:
    """The photos of a train/ folder next to this one, if there is one. Test XML names no species."""
    beside = [path for path in children(folder.resolve().parent) if path.is_dir() and path.name.lower() == "train"]
    return read_folder(beside[0])[0] if beside else []


def observations(photos: Sequence[Photo]) -> dict[str, list[int]]:
    """The positions of each observation's photos."""
    groups = defaultdict(list)
    for position, photo in enumerate(photos):
        if photo.observation:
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
    return [photo.name for photo in read_all(data)]


def inspect(data: Path) -> Inspection:
    from firstrun.media.photos import PhotoDecoder

    photos, faults = read_folder(data)
    species = Counter(photo.species for photo in photos if photo.species)
    sizes = [len(group) for group in observations(photos).values()]
    truth_only = bool(species) and not any(photo.path.exists() for photo in photos)
    facts = {
        "photos": 0 if truth_only else len(photos),
        "xml_files": sum(photo.xml != photo.path for photo in photos),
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
