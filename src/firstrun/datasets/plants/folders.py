"""A researcher's own photos: a folder for each species, or a table of labels.

Tables may also say which photos form an observation, and how to split them. `photo_tables.py` reads
the tables.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstrun.datasets.placement import TEST, TRAINING, Placement, WholeGroups
from firstrun.datasets.plants.photo import Photo, view_of
from firstrun.datasets.plants.photo_tables import Entry, Listing, read_tables
from firstrun.datasets.plants.table_finding import SET_NAME, part_of_folders
from firstrun.errors import FileError, abbreviated
from firstrun.io.files import folded, natural
from firstrun.io.terminal import note

_TABLE_DEPTH = 2  # Tables are looked for so many folders down, or down to the species' folders.
_PHOTOS_FOLDER = re.compile(r"(?i)images?|imgs?|photos?|pictures?")
_SINGULARS = {"leaves": "leaf", "branches": "branch"}


def _view_of_folder(name: str) -> str:
    """Return the view that a folder's name means, as `flowers` does; or ""."""
    name = name.lower()
    return view_of(_SINGULARS.get(name, name.removesuffix("s")))


def _view_in_path(subfolders: Sequence[str]) -> str:
    """Return the view that the first of these folders to name one names; or ""."""
    for name in subfolders:
        view = _view_of_folder(name)
        if view:
            return view
    return ""


def _is_no_species(folder: Path) -> bool:
    return bool(SET_NAME.fullmatch(folder.name) or _PHOTOS_FOLDER.fullmatch(folder.name))


def _common_folder(folder: Path, paths: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Return the deepest folder that holds all the photos; and the folders that hold any."""
    # Tuples of parts are much quicker to make and to hash than a Path for each photo.
    parent_parts = dict.fromkeys(path.parts[:-1] for path in paths)
    parents = [Path(*parts) for parts in parent_parts]
    common = folder / os.path.commonpath([parent.relative_to(folder) for parent in parents])
    return common, parents


def _find_root(folder: Path, paths: Sequence[Path], labelled: bool) -> tuple[Path, bool]:
    """Find the folder that holds the species' folders, below any that unpacking added.

    Returns:
        That folder; and whether the photos are loose, so that no folder names their species.
    """
    root, parents = _common_folder(folder, paths)
    branches = [parent.relative_to(root).parts for parent in parents if parent != root]
    top_names = list(dict.fromkeys(branch[0] for branch in branches))
    set_names = [name for name in top_names if SET_NAME.fullmatch(name)]
    a_set_has_subfolders = any(branch[0] in set_names and len(branch) > 1 for branch in branches)
    if len(set_names) > 1 or a_set_has_subfolders:
        sets = abbreviated((root / name for name in top_names), 4)
        raise FileError(
            folder, f"holds several sets ({sets}); name the one with a folder for each species"
        )

    if all(_view_of_folder(name) for name in top_names):
        # These are the photos of one species, or of none that is known.
        if labelled and root != folder and not _is_no_species(root):
            return root.parent, False
        return root, True

    has_loose_photos = root in parents
    if has_loose_photos and labelled:
        stray = next(path for path in paths if path.parent == root)
        raise FileError(stray, "lies beside the species' folders; move it into one")
    return root, has_loose_photos


def _each_counts_from_one(pairs: set[tuple[str, str]]) -> bool:
    """Return whether each folder has the same first observation, and on average two or more.

    That is the mark of numbering within each species. A pair is an observation and its folder.
    """
    first_observations: dict[str, str] = {}
    for observation, subfolder in sorted(pairs, key=natural):
        first_observations.setdefault(subfolder, observation)
    all_start_alike = len(set(first_observations.values())) == 1
    return all_start_alike and len(pairs) >= 2 * len(first_observations)


def _are_numbered_per_species(folder: Path, pairs: set[tuple[str, str]], every: bool) -> bool:
    """Return whether an observation's id means another plant in each species.

    Args:
        pairs: each observation with each species that it has.
    """
    observation_count = len({observation for observation, _ in pairs})
    if observation_count == len(pairs):
        return False  # No id is in two species.
    if not every:
        return True
    if observation_count > 1 and _each_counts_from_one(pairs):
        raise FileError(
            folder,
            "its observations have the same numbers in each folder; give each plant its own",
        )
    return False


def _folders_agree(labels: Mapping[Path, str], root: Path) -> bool:
    """Return whether each labelled photo lies in a folder of its label's name, just below root."""
    depth = len(root.parts)
    return all(folded(path.parts[depth]) == folded(label) for path, label in labels.items())


def _placements(folder: Path, paths: Sequence[Path], listing: Listing) -> list[Placement]:
    """Return each photo's placement. Where the tables name no part, the sets' folders may."""
    placements = [listing.entries.get(path, Entry()).placement for path in paths]
    parts = [part_of_folders(folder, path) for path in paths]
    if len(set(parts)) == 1:
        return placements
    pairs = zip(placements, parts, strict=True)
    return [placement._replace(part=placement.part or part) for placement, part in pairs]


def _refuse_cut_groups(photos: Sequence[Photo], listing: Listing) -> None:
    """Refuse a group or an observation whose labelled photos lie in two parts, or two folds."""
    groups = WholeGroups()
    for photo in photos:
        source = listing.entries.get(photo.path, Entry()).source
        if not source or not photo.species:
            continue
        if listing.entries[photo.path].observation:
            groups.check("observation", photo.observation, photo.placement, *source)
        if photo.placement.group:
            groups.check("group", photo.placement.group, photo.placement, *source)


def read_own_photos(
    folder: Path, paths: Sequence[Path], labelled: bool, every: bool = False
) -> list[Photo]:
    """Describe photos that have no XML.

    A species is a table's label, or else the name of the first folder, as in torchvision. A folder
    below the species' may name the view. A photo's query is its file name, or its path if names
    repeat. A photo that no table puts into an observation is one by itself.

    Args:
        paths: the pictures in `folder`, at any depth.
        labelled: whether the photos are expected to have species.
        every: the folders mean nothing: each photo is wanted, and an observation may span several.
    """
    common, parents = _common_folder(folder, paths)
    table_depth = max(_TABLE_DEPTH, len(common.parts) - len(folder.parts))
    listing = read_tables(folder, paths, table_depth, every)
    labels = {path: entry.label for path, entry in listing.entries.items() if entry.label}
    has_no_species_folders = parents == [folder] or all(map(_is_no_species, parents))
    if labelled and has_no_species_folders and not labels:
        for table in listing.tables:
            table.require("label")
    if labels and not _folders_agree(labels, common):
        root = folder
        are_loose = True
    else:
        root, are_loose = _find_root(folder, paths, labelled)

    depth = len(root.parts)
    no_entry = Entry()
    if listing.entries:
        entries = [listing.entries.get(path, no_entry) for path in paths]
        placements = _placements(folder, paths, listing)
    else:  # Hashing a path is slow.
        entries = [no_entry] * len(paths)
        placements = [no_entry.placement] * len(paths)

    all_species = []
    numbered = set()
    for path, entry in zip(paths, entries, strict=True):
        awaits_label = entry is not no_entry and path in listing.awaiting_label
        species = (
            entry.label if are_loose or (awaits_label and not entry.label) else path.parts[depth]
        )
        all_species.append(species)
        if entry.observation and species:
            numbered.add((entry.observation, species))
    numbered_per_species = _are_numbered_per_species(folder, numbered, every)

    # A name need differ only from the others of its set, since a run is about one set.
    set_names = set()
    for path, placement in zip(paths, placements, strict=True):
        set_names.add((placement.part == TEST, path.name.casefold()))
    names_repeat = len(set_names) < len(paths)

    photos = []
    for path, entry, species, placement in zip(
        paths, entries, all_species, placements, strict=True
    ):
        name = "/".join(path.parts[depth:]) if names_repeat else path.name
        subfolders = path.parts[depth if are_loose else depth + 1 : -1]
        observation = entry.observation
        if not observation:
            observation = f"{name}#"
        elif numbered_per_species:
            observation = f"{species}/{observation}"

        photos.append(
            Photo(
                xml=path,
                path=path,
                name=name,
                observation=observation,
                view=view_of(entry.view) or _view_in_path(subfolders),
                author=entry.author,
                species=species,
                species_name=species,
                placement=placement,
            )
        )
    if listing.entries:
        _refuse_cut_groups(photos, listing)
    return photos


def photos_to_predict(photos: list[Photo]) -> list[Photo]:
    """Return the test set; or else the folders in which no photo is labelled; or else all."""
    test_set = [photo for photo in photos if photo.placement.part == TEST]
    if test_set:
        return test_set
    labelled_folders = {photo.path.parts[:-1] for photo in photos if photo.species}
    unlabelled = [photo for photo in photos if photo.path.parts[:-1] not in labelled_folders]
    return unlabelled or photos


def labelled_photos(folder: Path, photos: list[Photo], part: str) -> list[Photo]:
    """Return the labelled photos of a part, and say how many are left out.

    Args:
        part: TRAINING, which takes the validation set along; or TEST, which is all the photos if
            none is marked as such.
    """
    test_set = [photo for photo in photos if photo.placement.part == TEST]
    if part == TRAINING:
        chosen = [photo for photo in photos if photo.placement.part != TEST]
        if not chosen:
            raise FileError(folder, "all its photos are marked as test, so none can be learned")
    else:
        chosen = test_set or photos

    labelled = [photo for photo in chosen if photo.species]
    if labelled and len(labelled) < len(photos):
        note(
            f"{folder}: {len(labelled):,} of {len(photos):,} photos are taken; "
            f"{len(chosen) - len(labelled):,} have no label, "
            f"and {len(photos) - len(chosen):,} are of another set"
        )
    return labelled or chosen
