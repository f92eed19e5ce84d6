"""Photos in the layout of PlantCLEF 2011 to 2016, where N.xml describes N.jpg beside it."""

import re
from collections.abc import Mapping, Sequence
from math import nan
from pathlib import Path

from firstrun.cache.memo import memoize_or_fault
from firstrun.datasets.plants.photo import (
    TYPE_VIEWS,
    TYPES,
    Photo,
    check_ids_fit_run,
    day_of_year,
    view_of,
)
from firstrun.errors import Fault, FileError, abbreviated
from firstrun.io import xmlfiles
from firstrun.io.files import MB
from firstrun.io.tables import as_number, is_missing
from firstrun.io.terminal import note

_PHOTO_ENDINGS = (".jpg", ".jpeg", ".png")
# Any one of these tells PlantCLEF's XML from another tool's.
_ID_TAGS = frozenset({"observationid", "individualplantid", "mediaid", "classid"})
_USED_TAGS = (
    "observationid",
    "individualplantid",
    "content",
    "author",
    "classid",
    "species",
    "vote",
    "type",
    "genus",
    "family",
    "date",
    "latitude",
    "longitude",
)
_PLAIN_NAME = re.compile(r"[\w-]+")  # Only letters, digits, "_" and "-".


def _read_tags(xml: Path) -> dict[str, str] | None:
    """Return the tags that are used, or None for another tool's XML, such as an annotation."""
    root = xmlfiles.parse(xml, MB)
    tags = xmlfiles.leaves(root)
    filled = {name: text for name, text in tags.items() if not is_missing(text)}

    # Annotations have a file name too, so it counts only under PlantCLEF's root.
    names_its_image = xmlfiles.tag(root) == "image" and "filename" in tags
    is_plantclef = names_its_image or not _ID_TAGS.isdisjoint(tags)
    if not filled or not is_plantclef:
        return None
    return {name: filled[name] for name in _USED_TAGS if name in filled}


def _stem(path: Path) -> str:
    """Return a file's path without its ending, as text, which is many times as quick as pathlib."""
    return str(path).rpartition(".")[0].lower()


def has_xml_layout(xmls: Sequence[Path], pictures: Sequence[Path]) -> bool:
    """Return whether these XML files describe the pictures."""
    if not xmls:
        return False
    picture_stems = {_stem(path) for path in pictures}
    are_few = 2 * len(xmls) < len(picture_stems)
    if are_few and len({path.parent for path in pictures}) > 1:
        return False  # They have strayed into a folder for each species.

    def may_be_record(xml: Path) -> bool:
        try:
            return _read_tags(xml) is not None
        except FileError:
            # A damaged file counts if it lies beside its picture, or in a truth, which has none.
            return not picture_stems or _stem(xml) in picture_stems

    return any(may_be_record(xml) for xml in xmls)


def note_foreign_xml(xmls: Sequence[Path]) -> None:
    """Tell the user of XML files that were not read, if there are any."""
    if xmls:
        note(f"Passed over {abbreviated(xmls, 3)}: not PlantCLEF's XML for these photos")


def _is_of_2011(tags: Mapping[str, str]) -> bool:
    return tags.get("type", "").lower() in TYPES and "classid" not in tags


def _degrees(text: str, maximum: float) -> float:
    """Return a latitude or a longitude, or NaN. The organisers write 0 where they do not know."""
    degrees = as_number(text)
    if not degrees or abs(degrees) > maximum:
        return nan
    return degrees


def _photo_from_tags(xml: Path, path: Path | None, tags: Mapping[str, str], of_2011: bool) -> Photo:
    """Return the photo that an XML file describes. `path` is None if its picture is missing."""
    if of_2011:
        picture_type = tags.get("type", "").lower()
        if picture_type not in TYPES:
            raise FileError(xml, f"its Type is none of {abbreviated(TYPES)}; restore the file")
        view = TYPE_VIEWS[picture_type]
        # 2011 has no ClassId: a species goes by its two names.
        species = ""
        if tags.get("species") and "genus" in tags:
            species = f"{tags['genus']} {tags['species']}"
        species_name = species
    else:
        picture_type = ""
        view = view_of(tags.get("content", ""))
        species = tags.get("classid", "")
        species_name = tags.get("species", "")

    observation = tags.get("observationid") or tags.get("individualplantid")
    photo = Photo(
        xml=xml,
        path=path or xml.with_suffix(".jpg"),
        name=f"{xml.stem}.jpg",
        observation=observation or f"photo-{xml.stem}",
        view=view,
        author=tags.get("author", ""),
        species=species,
        species_name=species_name,
        vote=as_number(tags.get("vote", "")),
        type=picture_type,
        genus=tags.get("genus", ""),
        family=tags.get("family", ""),
        day_of_year=day_of_year(tags.get("date", "")),
        latitude=_degrees(tags.get("latitude", ""), maximum=90),
        longitude=_degrees(tags.get("longitude", ""), maximum=180),
    )
    check_ids_fit_run(photo)
    if of_2011 and " " in photo.name:
        raise FileError(
            xml, "a run cannot carry a name with a space; rename the file and its picture"
        )
    return photo


def _check_edition(folder: Path, of_2011: bool, year: int) -> None:
    """Refuse the XML of another edition than the task's."""
    if of_2011 and year != 2011:
        raise FileError(folder, "holds the XML of ImageCLEF 2011; use the task plant2011")
    if not of_2011 and year == 2011:
        raise FileError(folder, "holds the XML of a later PlantCLEF; use the task plant2014")


def read_xml_photos(
    xmls: Sequence[Path],
    pictures: Sequence[Path],
    labelled: bool,
    limit: int | None,
    year: int | None,
) -> tuple[list[Photo], list[Fault]]:
    """Pair each XML file with its picture. Return the photos, and the faults of those that fail.

    The last three arguments are those of `records.read_folder`.
    """
    unpaired = {
        _stem(path): path for path in pictures if str(path).lower().endswith(_PHOTO_ENDINGS)
    }
    xmls = xmls[:limit]
    records, faults = memoize_or_fault("plant tags", xmls, _read_tags, "Reading XML")
    damaged = {fault.path for fault in faults}
    of_2011 = any(_is_of_2011(tags) for tags in records if tags)
    if year and any(records):
        _check_edition(xmls[0].parent, of_2011, year)

    photos = []
    undescribed = []  # Pictures whose XML is missing or of no use.
    foreign = []
    for xml, tags in zip(xmls, records, strict=True):
        picture = unpaired.pop(_stem(xml), None)
        if tags is not None:
            try:
                photos.append(_photo_from_tags(xml, picture, tags, of_2011))
                continue
            except FileError as error:
                faults.append(error.fault)
        elif xml not in damaged:
            if picture:
                cause = "has no ObservationId, MediaId, FileName or ClassId; restore the file"
                faults.append(Fault(xml, None, cause))
            else:
                foreign.append(xml)
        if picture:
            undescribed.append(picture)
    note_foreign_xml(foreign)

    if not limit:  # With a limit, the XML of the other pictures was only not read.
        for path in unpaired.values():
            faults.append(Fault(path, None, "has no XML file beside it; restore that file"))
            undescribed.append(path)
    if not labelled:
        # Such a picture still gets its answer in the image run, but nobody knows its observation.
        for path in undescribed:
            if _PLAIN_NAME.fullmatch(path.stem):
                photos.append(Photo(xml=path, path=path, name=f"{path.stem}.jpg", observation=""))
    return photos, faults
