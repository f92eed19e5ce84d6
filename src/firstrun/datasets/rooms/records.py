"""Robot Vision 2014: Kinect frames, listed and labelled in a MATLAB struct called Configuration."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.benchmark import Inspection
from firstrun.errors import FileError, first_line, some
from firstrun.io.files import MB, checked_size, existing_folder, walk
from firstrun.io.terminal import warn

ROOMS = (
    *("Corridor", "Hall", "ProfessorOffice", "StudentOffice", "TechnicalRoom"),
    *("Toilet", "Secretary", "VisioConference", "Warehouse", "ElevatorArea"),
)
OBJECTS = ("Extinguisher", "Chair", "Printer", "Bookshelf", "Urinal", "Trash", "Phone", "Fridge")
VISIO_SPELLINGS = ("VisioConference", "VisioConferene", "Videoconference")
_SPELLINGS = {
    **{name.lower(): name for name in (*ROOMS, *OBJECTS)},
    **{name.lower(): VISIO_SPELLINGS[0] for name in VISIO_SPELLINGS},
    "hallentrance": "Hall",
    "professorroom": "ProfessorOffice",
    "studentsroom": "StudentOffice",
    "bookself": "Bookshelf",
}
_ENDINGS = (".png", ".jpg", ".jpeg", ".pcd")


@dataclass(frozen=True)
class Answer:
    """What is said of a frame, by a run or by the truth. A room of None abstains."""

    room: str | None
    objects: frozenset[str]


@dataclass(frozen=True)
class Frame:
    number: int
    photo: Path
    cloud: Path
    truth: Answer | None = None


@dataclass(frozen=True)
class Labels:
    rooms: Sequence[str]
    objects: Sequence[str]


@dataclass(frozen=True)
class Configuration:
    path: Path
    labels: Labels
    training: list[Frame]
    test: list[Frame]


def official(name: str) -> str:
    """A name as a run spells it: the task page's word for it, and never with a space."""
    name = "".join(name.split())
    return _SPELLINGS.get(name.lower(), name)


def read_mat(path: Path, variable: str) -> Any:
    from scipy.io import loadmat

    checked_size(path, 64 * MB)
    try:
        with path.open("rb") as file:
            variables = loadmat(file, simplify_cells=True, variable_names=[variable])
    except Exception as error:  # SciPy raises a dozen kinds of error for a damaged file.
        way_out = "copy it again, or save it in MATLAB with -v7"
        raise FileError(path, f"this is not a whole MATLAB v5 file ({first_line(error)}); {way_out}") from None
    if variable not in variables:
        raise FileError(path, f"holds no variable called {variable}; name the organisers' Configuration*.mat")
    return variables[variable]


def read_configuration(path: Path) -> Configuration:
    """Frames have their paths as the file gives them. Test frames may lack labels."""
    struct = read_mat(path, "Configuration")
    try:
        rooms, objects = ([official(n) for n in _texts(struct[key])] for key in ("labelClasses", "labelObjects"))
        if not rooms or len(set(rooms)) < len(rooms) or len(set(objects)) < len(objects):
            raise ValueError("labelClasses is empty, or a name is repeated")
        training, test = (_frames(struct, part, Labels(rooms, objects)) for part in ("training", "test"))
    except KeyError as error:
        raise FileError(path, f"Configuration has no field {error}; use the organisers' file") from None
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise FileError(path, f"Configuration is damaged ({first_line(error)}); use the organisers' file") from None
    return Configuration(path, Labels(rooms, OBJECTS if set(objects) == set(OBJECTS) else objects), training, test)


def _texts(cells: Any) -> list[str]:
    return [str(cell).strip() for cell in np.ravel(cells)]


def _frames(struct: dict[str, Any], part: str, labels: Labels) -> list[Frame]:
    if not isinstance(info := struct.get(f"{part}Info"), dict):
        return []
    photos, clouds = ([Path(p.replace("\\", "/")) for p in _texts(info[key])] for key in ("visualPath", "depthPath"))
    count = int(struct.get(f"{part}Files", len(photos)))
    if not 0 <= count <= len(photos) == len(clouds):
        raise ValueError(f"{part}Files is {count}, with {len(photos)} photos and {len(clouds)} clouds listed")
    truths: list[Answer | None] = [None] * count
    rooms = np.ravel(info.get("class", [])).astype(float)[:count]
    if (rooms > 0).any():  # Withheld labels are absent, empty, zero or NaN.
        flags = np.asarray(info["objectAppearance"], float)
        flags = flags if flags.ndim == 2 else flags.reshape(len(labels.objects), len(photos))
        if len(rooms) < count or not np.isin(rooms, np.arange(len(labels.rooms)) + 1).all():
            raise ValueError(f"{part}Info.class must give each frame a number from 1 to {len(labels.rooms)}")
        if len(flags) != len(labels.objects) or flags.shape[1] < count or not np.isin(flags, (0, 1)).all():
            raise ValueError(f"{part}Info.objectAppearance must be objects x frames, of 0 and 1")
        truths = [
            Answer(labels.rooms[int(room) - 1], frozenset(labels.objects[n] for n in np.flatnonzero(seen).tolist()))
            for room, seen in zip(rooms, flags.T, strict=False)
        ]
    # Runs count from 1, even where the test is the tail of the training folders.
    in_order, named = list(range(1, count + 1)), [_number(photo) for photo in photos[:count]]
    return list(map(Frame, named if sorted(named) == in_order else in_order, photos, clouds, truths))


def _number(path: Path) -> int:
    digits = re.search(r"[0-9]{1,9}$", path.stem)
    return int(digits[0]) if digits else 0


def find_labels(folder: Path) -> Path | None:
    found = walk(folder, [".mat"], depth=2)
    found = [path for path in found if path.name.lower().startswith("configuration")] or found
    if len(found) > 1:
        listed = some(path.relative_to(folder) for path in found)
        raise FileError(folder, f"holds several .mat files ({listed}); name one, with --labels FILE for the data")
    return found[0] if found else None


def _configuration(place: Path, labels: Path | None = None) -> Configuration:
    """From a .mat, or from the folder that holds one."""
    if (path := labels or (find_labels(place) if place.is_dir() else place)) is None:
        raise FileError(place, "holds no Configuration*.mat; name the folder that has it, or add --labels FILE")
    return read_configuration(path)


def _located(frames: list[Frame], folder: Path, part: str) -> list[Frame]:
    """The .mat gives bare names. They are sought, in any letter case, in the part's own folder and then in others."""
    homes: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in walk(folder, _ENDINGS, depth=3):
        homes[path.parent][path.name.lower()] = path

    def locate(listed: list[Path], usual: str) -> list[Path]:
        names = [path.name.lower() for path in listed]
        held = {home: count for home, files in homes.items() if (count := len(files.keys() & names))}
        home = max(held, key=lambda h: (h.name.lower() == usual.lower(), held[h]), default=folder / usual)
        return [homes[home].get(path.name.lower(), home / path.name) for path in listed]

    photos = locate([frame.photo for frame in frames], f"{part}Visual")
    clouds = locate([frame.cloud for frame in frames], f"{part}Depth")
    if not any(map(Path.exists, photos + clouds)):
        example = photos[0].relative_to(folder)
        raise FileError(folder, f"holds none of the {len(frames)} listed frames, such as {example}; unpack them here")
    return [
        replace(frame, photo=photo, cloud=cloud) for frame, photo, cloud in zip(frames, photos, clouds, strict=True)
    ]


def _labelled(configuration: Configuration, frames: list[Frame], field: str) -> list[Frame]:
    if not frames or frames[0].truth is None:
        raise FileError(configuration.path, f"{field} has no labelled frames; name a .mat that has")
    return frames


def read_training(folder: Path, labels: Path | None = None) -> tuple[Labels, list[Frame]]:
    configuration = _configuration(existing_folder(folder), labels)
    frames = _labelled(configuration, configuration.training, "trainingInfo")
    return configuration.labels, _located(frames, folder, "training")


def read_validation(place: Path, labels: Labels) -> list[Frame]:
    configuration = _configuration(place)
    if {*configuration.labels.rooms} - {*labels.rooms} or {*configuration.labels.objects} != {*labels.objects}:
        raise FileError(configuration.path, "has other rooms or objects than the training data; name a matching set")
    frames = _labelled(configuration, configuration.test, "testInfo")
    return _located(frames, place if place.is_dir() else place.parent, "test")


def read_truth(place: Path) -> tuple[Labels, dict[int, Answer]]:
    configuration = _configuration(place)
    frames = _labelled(configuration, configuration.test, "testInfo")
    return configuration.labels, {frame.number: frame.truth for frame in frames if frame.truth}


def read_test(folder: Path, labels: Path | None = None) -> tuple[Labels | None, list[Frame]]:
    """The frames to predict, without their labels: from the .mat if there is one, else from the test folders."""
    path = labels or find_labels(folder)
    configuration = read_configuration(path) if path else None
    if configuration is None or not configuration.test:
        return configuration.labels if configuration else None, _listed(folder)
    frames = [replace(frame, truth=None) for frame in _located(configuration.test, folder, "test")]
    if any(frame.photo.parent.name.lower().startswith("train") for frame in frames):
        warn(f"{path}: the frames to predict lie in the training folders, so their score will be far too high")
    return configuration.labels, sorted(frames, key=lambda frame: frame.number)


def _listed(folder: Path) -> list[Frame]:
    photos: dict[int, Path] = {}
    clouds: dict[int, Path] = {}
    for path in walk(folder, _ENDINGS, depth=3):
        if (kind := {"testvisual": photos, "testdepth": clouds}.get(path.parent.name.lower())) is None:
            continue
        if (number := _number(path)) == 0 or number in kind:
            raise FileError(path, "each frame's name must end in a number of its own, from 1; rename or move the file")
        kind[number] = path
    if not photos and not clouds:
        raise FileError(folder, "has neither testVisual/ and testDepth/ nor a .mat that lists test frames")
    return [
        Frame(
            n, photos.get(n, folder / f"testVisual/visual_{n}.png"), clouds.get(n, folder / f"testDepth/depth_{n}.pcd")
        )
        for n in sorted({*photos, *clouds})
    ]


def items(data: Path, labels: Path | None = None) -> list[int]:
    """Each test frame's number."""
    return [frame.number for frame in read_test(data, labels)[1]]


def inspect(data: Path, labels: Path | None = None) -> Inspection:
    from firstrun.media.clouds import DepthDecoder
    from firstrun.media.photos import PhotoDecoder

    path = labels or find_labels(data)
    parts: dict[str, list[Frame]] = {"training": [], "test": []}
    inspection = Inspection({"labels": str(path) if path else None})
    for part in parts if path else ["test"]:
        try:
            parts[part] = (read_training if part == "training" else read_test)(data, labels)[1]
        except FileError as error:
            if not path:
                raise
            inspection.faults += [] if error.fault in inspection.faults else [error.fault]
    truths = [frame.truth for frame in parts["training"] if frame.truth]
    frames = parts["training"] + parts["test"]
    inspection.facts |= {
        "training_frames": len(parts["training"]),
        "test_frames": len(parts["test"]),
        "rooms": dict(sorted(Counter(str(truth.room) for truth in truths).items())),
        "objects": dict(sorted(Counter(name for truth in truths for name in truth.objects).items())),
    }
    inspection.media = [([f.photo for f in frames], PhotoDecoder), ([f.cloud for f in frames], DepthDecoder)]
    return inspection
