"""Reading a folder of Robot Vision 2014, whose Kinect frames each have a photo and a point cloud.

    trainingVisual/visual_1.png ...     trainingDepth/depth_1.pcd ...
    testVisual/visual_1.png ...         testDepth/depth_1.pcd ...
    Configuration*.mat

The frames are listed and labelled in the .mat (`label_struct.py`), or in a CSV (`room_table.py`).
This module finds that file, and then the files that it lists.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache.memo import memoize_or_fault
from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.frame_files import bare_frames
from firstrun.datasets.room_labels import NO_ROOM, Answer, Configuration, Frame, Labels
from firstrun.datasets.room_table import is_table, lists_frames, read_table
from firstrun.datasets.rooms.label_struct import number_in_name, parse_struct
from firstrun.errors import Fault, FileError, abbreviated, first_line
from firstrun.io.files import MB, checked_size, nothing_here, only_one, walk
from firstrun.io.tables import recognised
from firstrun.io.terminal import note, warn
from firstrun.media.clouds import MIN_VALID, DepthDecoder, camera_depth, metres_per_count
from firstrun.media.decoder import NO_DEPTH

SOURCE = "It comes from the ImageCLEF 2014 Robot Vision page at imageclef.org"
_FRAME_ENDINGS = (".png", ".jpg", ".jpeg", ".pcd")
_USUAL_NAMES = ("configuration", "labels")  # How the name of a file of labels usually starts.


def read_mat(path: Path, variable: str) -> Any:
    """Return one variable of a MATLAB file, with its structs as dicts."""
    from scipy.io import loadmat

    checked_size(path, 64 * MB)
    try:
        with path.open("rb") as file:
            variables = loadmat(file, simplify_cells=True, variable_names=[variable])
    except Exception as error:  # SciPy raises a dozen kinds of error for a damaged file.
        raise FileError(
            path,
            f"this is not a whole MATLAB v5 file ({first_line(error)}); "
            "copy it again, or save it in MATLAB with -v7",
        ) from None
    if variable not in variables:
        raise FileError(
            path, f"holds no variable called {variable}; name the organisers' Configuration*.mat"
        )
    return variables[variable]


def read_configuration(path: Path) -> Configuration:
    """Read a .mat or a CSV, with the frames' paths as it gives them. Frames may lack labels."""
    if is_table(path):
        return read_table(path)
    return parse_struct(read_mat(path, "Configuration"), path)


def find_labels(folder: Path) -> Path | None:
    """Return the folder's .mat, or else its CSV. A file with a usual name goes before any other."""
    if not folder.exists():
        return None
    mats = walk(folder, [".mat"], depth=2)
    tables = walk(folder, [".csv"], depth=1)
    candidates = _with_usual_name(mats) or _with_usual_name(tables) or mats
    if not candidates:
        candidates = recognised(tables, lists_frames, "header with `photo` and a room or depth")
    way_out = "name one, with --labels FILE for the data"
    return only_one(folder, candidates, "files of labels", way_out)


def _with_usual_name(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.name.lower().startswith(_USUAL_NAMES)]


def _find_configuration(place: Path, labels: Path | None = None) -> Configuration:
    """Read `labels` if it is given; or else the file `place`, or the one in the folder `place`."""
    if labels:
        return read_configuration(labels)
    if not place.is_dir() and place.suffix:
        return read_configuration(place)
    path = find_labels(place)
    if path is None:
        expected = "a Configuration*.mat or a labels.csv (or add --labels FILE)"
        raise nothing_here(place, expected, SOURCE)
    return read_configuration(path)


def _locate_frames(
    configuration: Configuration, frames: list[Frame], folder: Path, part: str
) -> list[Frame]:
    """Return the frames of a part, with the paths at which their files really lie.

    A .mat is trusted only for the files' names, in any letter case. A table's paths are kept.
    """
    if is_table(configuration.path):
        return frames
    files_by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in walk(folder, _FRAME_ENDINGS, depth=3):
        files_by_folder[path.parent][path.name.lower()] = path

    listed_photos = [frame.photo for frame in frames]
    listed_clouds = [frame.cloud for frame in frames]
    photos = _locate_files(listed_photos, files_by_folder, usual_folder=folder / f"{part}Visual")
    clouds = _locate_files(listed_clouds, files_by_folder, usual_folder=folder / f"{part}Depth")
    if not any(path.exists() for path in photos + clouds):
        example = photos[0].relative_to(folder)
        raise FileError(
            folder,
            f"holds none of the {len(frames)} listed frames, such as {example}; unpack them here",
        )

    located = []
    for frame, photo, cloud in zip(frames, photos, clouds, strict=True):
        located.append(replace(frame, photo=photo, cloud=cloud))
    return located


def _locate_files(
    listed: list[Path], files_by_folder: dict[Path, dict[str, Path]], usual_folder: Path
) -> list[Path]:
    """Return the listed files, all in the one folder that suits them best.

    Of the folders that hold any of them, one with the usual name wins, and then the one that holds
    the most. A file that is not there gets the path at which it is missing.

    Args:
        listed: the paths in the .mat.
        files_by_folder: each folder's files, by their names in lower case.
        usual_folder: where the organisers put these files.
    """
    names = {path.name.lower() for path in listed}
    ranks = {}
    for folder, files in files_by_folder.items():
        count = len(files.keys() & names)
        if count:
            has_usual_name = folder.name.lower() == usual_folder.name.lower()
            ranks[folder] = (has_usual_name, count)
    best_folder = max(ranks, key=lambda folder: ranks[folder], default=usual_folder)
    files = files_by_folder.get(best_folder, {})
    return [files.get(path.name.lower(), best_folder / path.name) for path in listed]


def _labelled(configuration: Configuration, frames: list[Frame], field: str) -> list[Frame]:
    """Return those of a part's frames that have labels, and refuse a part that has none."""
    labelled = [frame for frame in frames if frame.truth]
    if not labelled:
        cause = f"{field} has no labelled frames; name a .mat that has"
        if is_table(configuration.path):
            part = field.removesuffix("Info")
            cause = f"no {part} row has a room or objects; --columns room=TITLE names their column"
        raise FileError(configuration.path, cause)
    if len(labelled) < len(frames):
        left_out = len(frames) - len(labelled)
        note(f"{configuration.path}: left out {left_out} of {len(frames)} frames, with no label")
    return labelled


def read_training(folder: Path, labels: Path | None = None) -> tuple[Labels, list[Frame]]:
    """Return the names of the rooms and objects, and the labelled training frames.

    `labels` is the .mat or CSV, which is needed only if the folder has several.
    """
    configuration = _find_configuration(folder, labels)
    frames = _labelled(configuration, configuration.training, "trainingInfo")
    return configuration.labels, _locate_frames(configuration, frames, folder, "training")


def read_marked_validation(folder: Path, table: Path | None, labels: Labels) -> list[Frame]:
    """Return the labelled frames that the training data's own table marks for validation."""
    path = table or find_labels(folder)
    if not path or not is_table(path):
        return []
    frames = [frame for frame in read_table(path).validation if frame.truth]
    _refuse_other_names(path, frames, labels)
    return frames


def _refuse_other_names(path: Path, frames: list[Frame], labels: Labels) -> None:
    """Refuse validation frames with a room or an object that is not among training's `labels`."""
    others = set()
    for truth in (frame.truth for frame in frames if frame.truth):
        others |= {truth.room or NO_ROOM} - set(labels.rooms)
        others |= truth.objects - set(labels.objects)
    if others:
        raise FileError(
            path,
            "has other rooms or objects than the training data "
            f"({abbreviated(sorted(others))}); give a matching validation set",
        )


def read_validation(place: Path, labels: Labels) -> list[Frame]:
    """Return the labelled frames of a folder, or of its .mat or CSV, to validate on.

    They are those marked for validation, or else the test frames. Their rooms and objects must be
    among `labels`, which are those of the training data.
    """
    configuration = _find_configuration(place)
    # A table names only the objects that its frames happen to show.
    lists_all = not is_table(configuration.path)
    if lists_all and set(configuration.labels.objects) != set(labels.objects):
        raise FileError(
            configuration.path,
            "has other rooms or objects than the training data; name a matching set",
        )
    frames = _labelled(configuration, configuration.validation or configuration.test, "testInfo")
    _refuse_other_names(configuration.path, frames, labels)
    folder = place if place.is_dir() else place.parent
    return _locate_frames(configuration, frames, folder, "test")


def read_truth(place: Path) -> tuple[Labels | None, dict[int, Answer], list[int]]:
    """Read the test frames' labels, from a .mat or CSV, or from the folder that holds one.

    Returns:
        The rooms and objects that a run may name, or None for a table, which does not list them
        all; each true answer, by the frame's number; and the numbers of all the test frames.
    """
    configuration = _find_configuration(place)
    frames = _labelled(configuration, configuration.test, "testInfo")
    allowed = None if is_table(configuration.path) else configuration.labels
    answers = {frame.number: frame.truth for frame in frames if frame.truth}
    return allowed, answers, [frame.number for frame in configuration.test]


def read_test(folder: Path, labels: Path | None = None) -> tuple[Labels | None, list[Frame]]:
    """Read the frames to predict: from the .mat or CSV if it lists any, else from the test folders.

    Returns:
        The names of the rooms and objects, or None if the folder cannot tell them all; and the
        frames in the order of their numbers, without their labels.
    """
    path = labels or find_labels(folder)
    if path is None:
        return None, _list_test_folders(folder, may_be_bare=True)
    configuration = read_configuration(path)
    if not configuration.test:
        if configuration.validation and not list(folder.glob("test*")):
            raise FileError(path, "no row is marked test, so there is nothing to predict")
        return configuration.labels, _list_test_folders(folder)

    located = _locate_frames(configuration, configuration.test, folder, "test")
    frames = [replace(frame, truth=None) for frame in located]
    if any(frame.photo.parent.name.lower().startswith("train") for frame in frames):
        warn(
            f"{path}: the frames to predict lie in the training folders, "
            "so their score will be far too high"
        )

    # A table without training frames of its own names only what its test frames happen to show.
    training_photos = [frame.photo for frame in configuration.training]
    test_photos = [frame.photo for frame in frames]
    lists_only_test = not training_photos or training_photos == test_photos
    frames.sort(key=lambda frame: frame.number)
    if is_table(configuration.path) and lists_only_test:
        return None, frames
    return configuration.labels, frames


def _list_test_folders(folder: Path, may_be_bare: bool = False) -> list[Frame]:
    """Return the frames in testVisual/ and testDepth/, paired by the numbers in their names.

    Args:
        may_be_bare: without those folders, take the frames of rgb/ and depth/. That is not for a
            folder with labels, whose photos may be the training frames.
    """
    photos: dict[int, Path] = {}
    clouds: dict[int, Path] = {}
    files_by_folder = {"testvisual": photos, "testdepth": clouds}
    paths = walk(folder, _FRAME_ENDINGS, depth=3) if folder.exists() else []
    for path in paths:
        files = files_by_folder.get(path.parent.name.lower())
        if files is None:
            continue
        number = number_in_name(path)
        if number == 0 or number in files:
            raise FileError(
                path,
                "each frame's name must end in a number of its own, from 1; "
                "rename or move the file",
            )
        files[number] = path
    if not photos and not clouds:
        bare = bare_frames(folder) if may_be_bare else []
        if bare:
            return [Frame(number, *files) for number, files in enumerate(bare, start=1)]
        expected = (
            "testVisual/ and testDepth/, rgb/ and depth/, "
            "or a .mat or labels.csv that lists test frames"
        )
        raise nothing_here(folder, expected, SOURCE)

    frames = []
    for number in sorted(photos.keys() | clouds.keys()):
        # A file that is missing gets its usual name, under which it is reported later.
        photo = photos.get(number, folder / f"testVisual/visual_{number}.png")
        cloud = clouds.get(number, folder / f"testDepth/depth_{number}.pcd")
        frames.append(Frame(number, photo, cloud))
    return frames


def items(data: Path, labels: Path | None = None) -> list[int]:
    """Return each test frame's number."""
    _, frames = read_test(data, labels)
    return [frame.number for frame in frames]


def inspect(data: Path, labels: Path | None = None, depth_unit: str = "auto") -> Inspection:
    """Count the frames, rooms and objects, and read every depth file."""
    metres_per_count(depth_unit)  # It refuses what is no unit.
    path = labels or find_labels(data)

    parts: dict[str, list[Frame]] = {"training": [], "test": []}
    faults: list[Fault] = []
    if path is not None and is_table(path):
        configuration = read_table(path)
        parts = {"training": configuration.training, "test": configuration.test}
        if configuration.validation:
            parts["validation"] = configuration.validation
    elif path is None:
        _, parts["test"] = read_test(data, labels)
    else:
        for part, read in (("training", read_training), ("test", read_test)):
            try:
                _, parts[part] = read(data, labels)
            except FileError as error:
                if error.fault not in faults:  # A damaged .mat fails both parts alike.
                    faults.append(error.fault)

    rooms: Counter[str] = Counter()
    objects: Counter[str] = Counter()
    for frame in parts["training"]:
        if frame.truth:
            rooms.update([frame.truth.room] if frame.truth.room else [])
            objects.update(frame.truth.objects)

    # A frame may be in both parts.
    frames_by_photo = {frame.photo: frame for frames in parts.values() for frame in frames}
    frames = list(frames_by_photo.values())
    usable_count, depth_faults = _count_usable_depth(frames, depth_unit)
    facts: dict[str, object] = {
        "labels": str(path) if path else None,
        **{f"{part}_frames": len(part_frames) for part, part_frames in parts.items()},
        "training_frames_without_label": sum(not frame.truth for frame in parts["training"]),
        "rooms": dict(sorted(rooms.items())),
        "objects": dict(sorted(objects.items())),
        "frames_without_usable_depth": len(frames) - usable_count,
    }
    return Inspection(facts, faults + depth_faults, photos=[frame.photo for frame in frames])


def _count_usable_depth(frames: list[Frame], depth_unit: str) -> tuple[int, list[Fault]]:
    """Return how many frames have enough pixels with a depth; and the faults of damaged files."""

    def is_usable(cloud: Path) -> bool:
        is_measured = np.isfinite(camera_depth(cloud, depth_unit))
        return bool(is_measured.mean() > MIN_VALID)

    clouds = [frame.cloud for frame in frames if frame.cloud != NO_DEPTH]
    cache_key = f"depth {DepthDecoder.version} {depth_unit}"
    verdicts, faults = memoize_or_fault(cache_key, clouds, is_usable, "Reading depth")
    return verdicts.count(True), faults
