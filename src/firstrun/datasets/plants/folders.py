"""A researcher's own photos: a folder for each species, or a table of labels.

An optional table says which photos form an observation. `photo_tables.py` reads both tables.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstrun.datasets.plants.photo import Photo, view_of
from firstrun.datasets.plants.photo_tables import (
    OBSERVATIONS,
    SET_NAME,
    read_labels,
    read_observations,
)
from firstrun.errors import FileError, abbreviated
from firstrun.io.files import natural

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


def _find_root(folder: Path, paths: Sequence[Path], labelled: bool) -> tuple[Path, bool]:
    """Find the folder that holds the species' folders, below any that unpacking added.

    Returns:
        That folder; and whether the photos are loose, so that no folder names their species.
    """
    # Tuples of parts are much quicker to make and to hash than a Path for each photo.
    parent_parts = dict.fromkeys(path.parts[:-1] for path in paths)
    parents = [Path(*parts) for parts in parent_parts]
    root = folder / os.path.commonpath([parent.relative_to(folder) for parent in parents])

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
        if labelled and root != folder:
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


def _are_numbered_per_species(
    folder: Path, rows: Mapping[Path, Mapping[str, str]], depth: int, every: bool
) -> bool:
    """Return whether an observation's id means another plant in each species' folder.

    Args:
        rows: the table of observations.
        depth: the position of the species' folder among the parts of a photo's path.
    """
    pairs = set()
    for path, row in rows.items():
        if row.get("observation"):
            pairs.add((row["observation"], path.parts[depth]))
    observation_count = len({observation for observation, _ in pairs})
    if observation_count == len(pairs):
        return False  # No id is in two folders.
    if not every:
        return True
    if observation_count > 1 and _each_counts_from_one(pairs):
        raise FileError(
            folder,
            f"its {OBSERVATIONS} uses the same numbers in each folder; give each plant its own",
        )
    return False


def _read_labels_if_possible(
    folder: Path, paths: Sequence[Path], labelled: bool
) -> dict[Path, str]:
    try:
        return read_labels(folder, paths)
    except FileError:
        if labelled:
            raise
        return {}  # Photos can be named without their table.


def _choose_set(paths: Sequence[Path], labels: dict[Path, str], labelled: bool) -> Sequence[Path]:
    """Return the listed photos for training; and for prediction a set that is not, if any is."""
    if labelled:
        return list(labels)
    labelled_folders = {path.parent for path in labels}
    unlisted = [path for path in paths if path.parent not in labelled_folders]
    return unlisted or paths


def read_own_photos(
    folder: Path, paths: Sequence[Path], labelled: bool, every: bool = False
) -> list[Photo]:
    """Describe photos that have no XML.

    A species is the name of the first folder, as in torchvision, or else a table's label. A folder
    below the species' may name the view. A photo's query is its file name, or its path if names
    repeat. A photo that no table puts into an observation is one by itself.

    Args:
        paths: the pictures in `folder`, at any depth.
        labelled: whether each photo must have a species.
        every: the folders mean nothing: each photo is wanted, and an observation may span several.
    """
    labels = {} if every else _read_labels_if_possible(folder, paths, labelled)
    if labels:
        paths = _choose_set(paths, labels, labelled)
        root = folder
        are_loose = True
    else:
        root, are_loose = _find_root(folder, paths, labelled)
    depth = len(root.parts)

    rows = read_observations(folder, root, paths)
    names_repeat = len({path.name.casefold() for path in paths}) < len(paths)
    numbered_per_species = not are_loose and _are_numbered_per_species(folder, rows, depth, every)

    photos = []
    for path in paths:
        row = rows.get(path, {}) if rows else {}  # Hashing a path is slow.
        name = "/".join(path.parts[depth:]) if names_repeat else path.name
        if are_loose:
            species = labels.get(path, "")
            subfolders = path.parts[depth:-1]
        else:
            species = path.parts[depth]
            subfolders = path.parts[depth + 1 : -1]

        observation = row.get("observation")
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
                view=view_of(row.get("view", "")) or _view_in_path(subfolders),
                author=row.get("author", ""),
                species=species,
                species_name=species,
            )
        )
    return photos
