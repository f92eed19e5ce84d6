"""A folder of photos of single plants, as a list of `Photo`s.

The folder has either N.xml beside N.jpg, as in PlantCLEF 2011 to 2016 (`xml_layout.py`), or a
folder for each species (`folders.py`). This module tells which, and checks the photos as a set.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.placement import TEST, TRAINING
from firstrun.datasets.plants.folders import labelled_photos, photos_to_predict, read_own_photos
from firstrun.datasets.plants.photo import Photo, are_of_2011, check_ids_fit_run
from firstrun.datasets.plants.xml_layout import has_xml_layout, note_foreign_xml, read_xml_photos
from firstrun.errors import Fault, FileError, quoted, refuse_files
from firstrun.grouping import positions
from firstrun.io.files import children, folded, nothing_here, walk

SOURCE = "It comes from lab.plantnet.org/LifeCLEF/PlantCLEF2014"
SOURCE_2011 = "It is the ImageCLEF2011FinalPackage, from imageclef.org/2011/Plants"
# A folder that holds one of these is the package of 2011.
_PACKAGE_MARKERS = {"speciesidlist", "testxmlwithgroundtruth"}


def package_part(folder: Path, part: str) -> Path:
    """Return a part of the 2011 package if `folder` holds it, and otherwise the folder itself.

    Args:
        part: Train, Test or TestXmlWithGroundTruth.
    """
    if not folder.is_dir():
        return folder
    for package in (folder, *folder.glob("*/"), *folder.glob("*/data/")):
        if not package.is_dir():
            continue
        contents = {path.name.lower(): path for path in package.iterdir()}
        if part.lower() in contents and contents.keys() & _PACKAGE_MARKERS:
            return contents[part.lower()]
    return folder


def _find_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the XML files and the pictures, at any depth."""
    from firstrun.media.photos import ENDINGS

    if not folder.exists():
        return [], []
    xmls = []
    pictures = []
    for path in walk(folder, (".xml", *ENDINGS)):
        if str(path).lower().endswith(".xml"):
            xmls.append(path)
        else:
            pictures.append(path)
    return xmls, pictures


def _unify_species_spellings(photos: list[Photo]) -> list[Photo]:
    """Make one species of names that differ only in letter case or Unicode form, as from a Mac."""
    first_spellings: dict[str, str] = {}
    unified_names: dict[str, str] = {}
    unified = []
    for photo in photos:
        if photo.species not in unified_names:
            composed = unicodedata.normalize("NFC", photo.species)
            first_spelling = first_spellings.setdefault(folded(photo.species), composed)
            unified_names[photo.species] = first_spelling
        species = unified_names[photo.species]
        unified.append(photo if species == photo.species else replace(photo, species=species))
    return unified


def _check_ids_differ(photos: Sequence[Photo]) -> None:
    """Refuse ids that differ only in letter case, which scoring could not tell apart."""
    by_name: dict[str, Photo] = {}
    for photo in photos:
        twin = by_name.setdefault(folded(photo.name), photo)
        if twin is not photo:
            raise FileError(
                photo.xml, f"has the same name as {twin.xml}; name a folder that holds one set only"
            )

    by_observation: dict[str, Photo] = {}
    for photo in photos:
        twin = by_observation.setdefault(folded(photo.observation), photo)
        if twin.observation != photo.observation:
            raise FileError(
                photo.xml,
                f"spells the observation {quoted(photo.observation)} otherwise than {twin.xml}; "
                "make them alike",
            )


def read_folder(
    folder: Path,
    labelled: bool = False,
    limit: int | None = None,
    year: int | None = 2014,
    part: str | None = None,
) -> tuple[list[Photo], list[Fault]]:
    """Read a folder of photos, in either layout.

    Args:
        labelled: whether each photo must have a species.
        limit: read only the first so many photos.
        year: 2011; or 2014, which also takes a folder for each species. None takes either.
        part: where a table splits the photos, TRAINING or TEST. By default it is the first for
            `labelled` photos, and otherwise the second. "all" is every photo.

    Returns:
        The photos that could be read, and the faults of the others.
    """
    folder = package_part(folder, "Train" if labelled else "Test")
    xmls, pictures = _find_files(folder)
    species_tag = "Genus and Species" if year == 2011 else "ClassId"

    if has_xml_layout(xmls, pictures):
        photos, faults = read_xml_photos(xmls, pictures, labelled, limit, year)
        no_labels = (
            f"no XML file here has a {species_tag}; name the training or ground-truth folder"
        )
    elif year == 2011:
        expected = "N.xml beside N.jpg (for a folder for each species, use plant2014)"
        raise nothing_here(folder, expected, SOURCE_2011)
    else:
        note_foreign_xml(xmls)
        if not pictures:
            expected = "N.xml beside N.jpg, or a folder of photos for each species"
            raise nothing_here(folder, expected, SOURCE)
        photos = read_own_photos(folder, pictures, labelled)
        if labelled or part == TRAINING:
            photos = labelled_photos(folder, photos, part or TRAINING)
        elif part != "all":
            photos = photos_to_predict(photos)
        photos = photos[:limit]
        faults = []
        no_labels = "has photos, but no XML files, table of labels or folder for each species"
        for photo in photos:
            check_ids_fit_run(photo)

    photos = _unify_species_spellings(photos)
    for is_test in (False, True):
        _check_ids_differ([photo for photo in photos if (photo.placement.part == TEST) == is_test])
    if not labelled:
        return photos, faults

    with_species = [photo for photo in photos if photo.species]
    if photos and not with_species:
        raise FileError(folder, no_labels)
    for photo in photos:
        if not photo.species:
            faults.append(Fault(photo.xml, None, f"has no {species_tag}; restore the file"))
    return with_species, faults


def read_all(folder: Path, year: int | None = 2014) -> list[Photo]:
    """Return the photos, and raise an error if any has a fault."""
    photos, faults = read_folder(folder, year=year)
    refuse_files(faults, "Restore them.")
    return photos


def training_beside(folder: Path) -> list[Photo]:
    """Return the photos of a train/ folder next to this one, if there is one.

    Test XML names no species, so this is where their ids and names can be found.
    """
    parent = package_part(folder, "Test").resolve().parent
    for sibling in children(parent):
        if sibling.is_dir() and sibling.name.lower() == "train":
            photos, _ = read_folder(sibling, year=None)
            return photos
    return []


def observations(photos: Sequence[Photo]) -> dict[str, list[int]]:
    """Return the positions of each observation's photos. A photo without one is left out."""
    rows = positions(photo.observation for photo in photos)
    rows.pop("", None)
    return rows


def _species_conflicts(photos: Sequence[Photo]) -> list[Fault]:
    """Return a fault for each photo whose species differs from its observation's first photo's."""
    species_tag = "Species" if are_of_2011(photos) else "ClassId"
    first_photos: dict[str, Photo] = {}
    faults = []
    for photo in photos:
        if not photo.species:
            continue
        first = first_photos.setdefault(photo.observation, photo)
        if first.species != photo.species:
            cause = f"{species_tag} differs from that in {first.xml.name}, of the same observation"
            faults.append(Fault(photo.xml, None, f"{cause}; mend one"))
    return faults


def read_truth(folder: Path, year: int = 2014) -> list[Photo]:
    """Return the labelled test photos, and raise an error if any has a fault."""
    folder = package_part(folder, "TestXmlWithGroundTruth")
    photos, faults = read_folder(folder, labelled=True, year=year, part=TEST)
    refuse_files(faults + _species_conflicts(photos), "A score needs the whole truth.")
    return photos


def items(data: Path, year: int = 2014) -> list[str]:
    """Return each photo's file name."""
    return [photo.name for photo in read_all(data, year)]


def photo_facts(photos: Sequence[Photo]) -> dict[str, object]:
    """Return what `inspect` tells of the photos of any edition."""
    species_counts = Counter(photo.species for photo in photos if photo.species)
    view_counts = Counter(photo.view or "(empty)" for photo in photos)
    observation_sizes = [len(rows) for rows in observations(photos).values()]
    return {
        "photos": len(photos),
        "xml_files": sum(photo.xml != photo.path for photo in photos),
        "observations": len(observation_sizes),
        "largest_observation": max(observation_sizes, default=0),
        "authors": len({photo.author for photo in photos}),
        "species": len(species_counts),
        "photos_of_rarest_species": min(species_counts.values(), default=0),
        "photos_of_commonest_species": max(species_counts.values(), default=0),
        "views": dict(sorted(view_counts.items())),
    }


def inspect(data: Path, year: int = 2014) -> Inspection:
    """Count what a folder holds, and list its faults. Of the 2011 package, read Train and Test."""
    photos, faults = read_folder(data, year=year, part="all")
    train = package_part(data, "Train")
    if train != data:
        training_photos, training_faults = read_folder(train, year=year)
        photos = training_photos + photos
        faults = training_faults + faults
    faults = faults + _species_conflicts(photos)

    facts = photo_facts(photos)
    labelled_count = sum(bool(photo.species) for photo in photos)
    if 0 < labelled_count < len(photos):
        facts["photos_without_label"] = len(photos) - labelled_count
    parts = Counter(photo.placement.part for photo in photos if photo.placement.part)
    if parts:
        facts["sets"] = dict(parts)
    if year == 2011:
        facts["labelled_photos"] = labelled_count
        facts["types"] = dict(Counter(photo.type for photo in photos))
        del facts["views"]

    if labelled_count and not any(photo.path.exists() for photo in photos):
        # A truth has only the XML files.
        facts["photos"] = 0
        return Inspection(facts, faults)
    return Inspection(facts, faults, photos=[photo.path for photo in photos])
