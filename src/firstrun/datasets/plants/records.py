"""Plant photos as PlantCLEF 2011 to 2016 have them, N.xml beside N.jpg; or with a folder for each species."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path

from firstrun.cache.memo import memoize_or_fault
from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.plants.folders import read_own_photos
from firstrun.datasets.plants.photo import (
    TYPE_VIEWS,
    TYPES,
    Photo,
    day_of_year,
    refuse_uncarriable,
    view_of,
)
from firstrun.errors import Fault, FileError, abbreviated, quoted, refuse_files
from firstrun.grouping import positions
from firstrun.io import xmlfiles
from firstrun.io.files import MB, children, folded, nothing_here, walk
from firstrun.io.tables import as_number, is_missing
from firstrun.io.terminal import note

_PHOTOS = (".jpg", ".jpeg", ".png")
_USED: tuple[str, ...] = (
    "observationid",
    "individualplantid",
    "content",
    "author",
    "classid",
    "species",
    "vote",
)
_USED += ("type", "genus", "family", "date", "latitude", "longitude")
SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2014"

SOURCE_2011 = "It is the ImageCLEF2011FinalPackage, from imageclef.org/2011/Plants"


def _tags(xml: Path) -> dict[str, str] | None:
    """Return the tags that are used, or None for another tool's XML, such as an annotation."""
    root = xmlfiles.parse(xml, MB)
    tags = xmlfiles.leaves(root)
    own = {
        "observationid",
        "individualplantid",
        "mediaid",
        "classid",
        *["filename"] * (xmlfiles.tag(root) == "image"),
    }
    filled = {name: text for name, text in tags.items() if not is_missing(text)}
    return (
        {name: filled[name] for name in _USED if name in filled}
        if filled and tags.keys() & own
        else None
    )


def _stem(path: Path) -> str:
    """Return a file's path without its ending, as text, which is many times as quick as pathlib."""
    return str(path).rpartition(".")[0].lower()


def _has_xml_layout(xmls: Sequence[Path], pictures: Sequence[Path]) -> bool:
    """Return whether XML files describe the photos. A few, among photos in several folders, have strayed there."""
    photos = set(map(_stem, pictures)) if xmls else set()
    if 2 * len(xmls) < len(photos) and len({path.parent for path in pictures}) > 1:
        return False

    def may_be_record(xml: Path) -> bool:
        try:
            return _tags(xml) is not None
        except FileError:
            return not photos or _stem(xml) in photos

    return any(map(may_be_record, xmls))


def _is_of_2011(tags: Mapping[str, str]) -> bool:
    return tags.get("type", "").lower() in TYPES and "classid" not in tags


def _degrees(text: str, most: float) -> float:
    number = as_number(text)
    return (
        number if number and abs(number) <= most else nan
    )  # The organisers write 0 where they do not know.


def _photo(xml: Path, path: Path | None, tags: Mapping[str, str], of_2011: bool) -> Photo:
    species, name, kind = tags.get("classid", ""), tags.get("species", ""), ""
    if of_2011:
        if (kind := tags.get("type", "").lower()) not in TYPES:
            raise FileError(xml, f"its Type is none of {abbreviated(TYPES)}; restore the file")
        species = name = f"{tags['genus']} {name}" if name and "genus" in tags else ""
    photo = Photo(
        xml=xml,
        path=path or xml.with_suffix(".jpg"),
        name=f"{xml.stem}.jpg",
        observation=tags.get("observationid")
        or tags.get("individualplantid")
        or f"photo-{xml.stem}",
        view=TYPE_VIEWS[kind] if kind else view_of(tags.get("content", "")),
        author=tags.get("author", ""),
        species=species,
        species_name=name,
        vote=as_number(tags.get("vote", "")),
        type=kind,
        genus=tags.get("genus", ""),
        family=tags.get("family", ""),
        day_of_year=day_of_year(tags.get("date", "")),
        latitude=_degrees(tags.get("latitude", ""), 90),
        longitude=_degrees(tags.get("longitude", ""), 180),
    )
    refuse_uncarriable(photo)
    if of_2011 and " " in photo.name:
        raise FileError(
            xml, "a run cannot carry a name with a space; rename the file and its picture"
        )
    return photo


def _one_spelling(photos: list[Photo]) -> list[Photo]:
    """Make one species of names that differ only in letter case or Unicode form, as from a Mac."""
    first: dict[str, str] = {}
    names = dict.fromkeys(photo.species for photo in photos)
    usual = {
        name: first.setdefault(folded(name), unicodedata.normalize("NFC", name)) for name in names
    }
    return [
        own if usual[own.species] == own.species else replace(own, species=usual[own.species])
        for own in photos
    ]


def _refuse_twins(photos: Sequence[Photo]) -> None:
    """Refuse ids that differ only in letter case, which scoring could not tell apart."""
    for key in ("name", "observation"):
        first: dict[str, Photo] = {}
        for photo in photos:
            own = getattr(photo, key)
            twin = first.setdefault(folded(own), photo)
            if twin is not photo and key == "name":
                raise FileError(
                    photo.xml,
                    f"has the same name as {twin.xml}; name a folder that holds one set only",
                )
            if getattr(twin, key) != own:
                raise FileError(
                    photo.xml,
                    f"spells the {key} {quoted(own)} otherwise than {twin.xml}; make them alike",
                )


def _pass_over(xmls: Sequence[Path]) -> None:
    if xmls:
        note(f"Passed over {abbreviated(xmls, 3)}: not PlantCLEF's XML for these photos")


def _with_xml(
    xmls: Sequence[Path], files: Sequence[Path], labelled: bool, limit: int | None, year: int | None
) -> tuple[list[Photo], list[Fault]]:
    pictures, xmls = (
        {_stem(path): path for path in files if str(path).lower().endswith(_PHOTOS)},
        xmls[:limit],
    )
    records, faults = memoize_or_fault("plant tags", xmls, _tags, "Reading XML")
    photos, undescribed, foreign, damaged = [], [], [], {fault.path for fault in faults}
    of_2011 = any(map(_is_of_2011, filter(None, records)))
    if year and of_2011 != (year == 2011) and any(records):
        edition, task = (
            ("ImageCLEF 2011", "plant2011") if of_2011 else ("a later PlantCLEF", "plant2014")
        )
        raise FileError(xmls[0].parent, f"holds the XML of {edition}; use the task {task}")
    for xml, tags in zip(xmls, records, strict=True):
        picture = pictures.pop(_stem(xml), None)
        try:
            if tags is not None:
                photos.append(_photo(xml, picture, tags, of_2011))
            elif xml in damaged:
                undescribed += [picture] if picture else []
            elif picture:
                raise FileError(
                    xml, "has no ObservationId, MediaId, FileName or ClassId; restore the file"
                )
            else:
                foreign.append(xml)
        except FileError as error:
            faults.append(error.fault)
            undescribed += [picture] if picture else []
    _pass_over(foreign)
    if not limit:
        faults += [
            Fault(path, None, "has no XML file beside it; restore that file")
            for path in pictures.values()
        ]
        undescribed += pictures.values()
    if (
        not labelled
    ):  # Such a photo still gets its answer in the image run, but nobody knows its observation.
        named = [path for path in undescribed if re.fullmatch(r"[\w-]+", path.stem)]
        photos += [Photo(path, path, f"{path.stem}.jpg", "") for path in named]
    return photos, faults


def package_part(folder: Path, part: str) -> Path:
    """Return Train, Test or TestXmlWithGroundTruth if `folder` is the 2011 package; or else the folder itself."""
    for home in (folder, *folder.glob("*/"), *folder.glob("*/data/")) if folder.is_dir() else ():
        names = {path.name.lower(): path for path in home.iterdir()} if home.is_dir() else {}
        if part.lower() in names and names.keys() & {"speciesidlist", "testxmlwithgroundtruth"}:
            return names[part.lower()]
    return folder


def read_folder(
    folder: Path, labelled: bool = False, limit: int | None = None, year: int | None = 2014
) -> tuple[list[Photo], list[Fault]]:
    """Return the photos that could be read, and the faults of the others.

    With `labelled`, a species is required. `year` is 2011 or 2014, which also takes class folders; None takes either.
    """
    from firstrun.media.photos import ENDINGS

    folder = package_part(folder, "Train" if labelled else "Test")
    xmls, files = list[Path](), list[Path]()
    for path in walk(folder, (".xml", *ENDINGS)) if folder.exists() else []:
        (xmls if str(path).lower().endswith(".xml") else files).append(path)
    label = "Genus and Species" if year == 2011 else "ClassId"
    if _has_xml_layout(xmls, files):
        photos, faults = _with_xml(xmls, files, labelled, limit, year)
        unnamed = f"no XML file here has a {label}; name the training or ground-truth folder"
    elif year == 2011:
        raise nothing_here(
            folder, "N.xml beside N.jpg (for a folder for each species, use plant2014)", SOURCE_2011
        )
    else:
        _pass_over(xmls)
        if not files:
            raise nothing_here(
                folder, "N.xml beside N.jpg, or a folder of photos for each species", SOURCE
            )
        photos, faults = read_own_photos(folder, files, labelled)[:limit], []
        unnamed = "has photos, but neither XML files nor a folder for each species to name them"
        for photo in photos:
            refuse_uncarriable(photo)
    _refuse_twins(photos := _one_spelling(photos))
    if labelled:
        if photos and not any(photo.species for photo in photos):
            raise FileError(folder, unnamed)
        faults += [
            Fault(p.xml, None, f"has no {label}; restore the file") for p in photos if not p.species
        ]
    return [photo for photo in photos if photo.species or not labelled], faults


def read_all(folder: Path, year: int | None = 2014) -> list[Photo]:
    """Return the photos, unless any has a fault."""
    photos, faults = read_folder(folder, year=year)
    refuse_files(faults, "Restore them.")
    return photos


def training_beside(folder: Path) -> list[Photo]:
    """Return the photos of a train/ folder next to this one, if there is one. Test XML names no species."""
    siblings = children(package_part(folder, "Test").resolve().parent)
    beside = [path for path in siblings if path.is_dir() and path.name.lower() == "train"]
    return read_folder(beside[0], year=None)[0] if beside else []


def observations(photos: Sequence[Photo]) -> dict[str, list[int]]:
    """Return the positions of each observation's photos."""
    return {
        name: rows
        for name, rows in positions(photo.observation for photo in photos).items()
        if name
    }


def _disagreements(photos: Sequence[Photo]) -> list[Fault]:
    first: dict[str, Photo] = {}
    label = "Species" if any(photo.type for photo in photos) else "ClassId"
    return [
        Fault(
            photo.xml,
            None,
            f"{label} differs from that in {twin.xml.name}, of the same observation; mend one",
        )
        for photo in photos
        if photo.species
        and (twin := first.setdefault(photo.observation, photo)).species != photo.species
    ]


def read_truth(folder: Path, year: int = 2014) -> list[Photo]:
    photos, faults = read_folder(
        package_part(folder, "TestXmlWithGroundTruth"), labelled=True, year=year
    )
    refuse_files(faults + _disagreements(photos), "A score needs the whole truth.")
    return photos


def items(data: Path, year: int = 2014) -> list[str]:
    """Return each photo's file name."""
    return [photo.name for photo in read_all(data, year)]


def photo_facts(photos: Sequence[Photo]) -> dict[str, object]:
    """Return what `inspect` tells of the photos of any edition."""
    species = Counter(photo.species for photo in photos if photo.species)
    sizes = [len(group) for group in observations(photos).values()]
    return {
        "photos": len(photos),
        "xml_files": sum(photo.xml != photo.path for photo in photos),
        "observations": len(sizes),
        "largest_observation": max(sizes, default=0),
        "authors": len({photo.author for photo in photos}),
        "species": len(species),
        "photos_of_rarest_species": min(species.values(), default=0),
        "photos_of_commonest_species": max(species.values(), default=0),
        "views": dict(sorted(Counter(photo.view or "(empty)" for photo in photos).items())),
    }


def inspect(data: Path, year: int = 2014) -> Inspection:
    photos, faults = read_folder(data, year=year)
    if (train := package_part(data, "Train")) != data:
        training, more = read_folder(train, year=year)
        photos, faults = training + photos, more + faults
    facts, labelled = photo_facts(photos), sum(bool(photo.species) for photo in photos)
    if year == 2011:
        facts["labelled_photos"], facts["types"] = (
            labelled,
            dict(Counter(photo.type for photo in photos)),
        )
        del facts["views"]
    if labelled and not any(
        photo.path.exists() for photo in photos
    ):  # A truth has only the XML files.
        return Inspection(facts | {"photos": 0}, faults + _disagreements(photos))
    return Inspection(facts, faults + _disagreements(photos), [photo.path for photo in photos])
