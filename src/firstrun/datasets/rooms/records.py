"""Robot Vision 2014: Kinect frames, listed and labelled in a MATLAB struct called Configuration, or in a CSV."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache.memo import memoize_or_fault
from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.rooms.frame import OBJECTS, Answer, Configuration, Frame, Labels, official
from firstrun.errors import FileError, InputError, first_line, quoted
from firstrun.io.files import MB, checked_size, nothing_here, only_one, walk
from firstrun.io.tables import find_header, named_rows, recognised
from firstrun.io.terminal import warn
from firstrun.media.clouds import MIN_VALID, UNITS, DepthDecoder, camera_depth
from firstrun.media.decoder import NO_DEPTH

_COLUMNS = {
    "photo": ("photo", "image", "file", "filename", "rgb", "visual"),
    "depth": ("depth", "cloud", "pcd"),
    "room": ("room", "label", "class"),
    "objects": ("objects",),
    "split": ("split", "set", "part"),
}
_PARTS = {
    "train": "training",
    "training": "training",
    "test": "test",
    "val": "test",
    "validation": "test",
}
_ENDINGS = (".png", ".jpg", ".jpeg", ".pcd")
SOURCE = "It comes from the ImageCLEF 2014 Robot Vision page at imageclef.org"


def lists_frames(path: Path) -> bool:
    """Return whether a CSV lists frames. A list of photos alone does only if it has nothing else."""
    header = find_header(path, _COLUMNS, ["photo"])
    return header is not None and (len(header.places) > 1 or len(header.titles) == 1)


def read_table(path: Path) -> Configuration:
    """Read the frames of a labels.csv.

    Paths start at the table's folder. Without a `split` column, every row serves both `train` and `predict`.
    """
    parts: dict[str, list[Frame]] = {"training": [], "test": []}
    spellings: dict[str, str] = {}

    def name(word: str, line: int) -> str:
        if official(word).startswith("!") or word.lower() == "unknown" or '"' in word:
            raise FileError(
                path, f"a run cannot carry the name {quoted(word)}; choose another", line
            )
        return spellings.setdefault(official(word).casefold(), official(word))

    for line, row in named_rows(path, _COLUMNS, required=["photo"]):
        if "split" in row and row["split"].lower() not in _PARTS:
            raise FileError(
                path, f"the split {quoted(row['split'])} is neither train nor test", line
            )
        objects = frozenset(
            name(word, line) for word in re.split(r"[\s,;|]+", row.get("objects", "")) if word
        )
        truth = Answer(name(row["room"], line), objects) if row.get("room") else None
        photo, depth = (
            path.parent / row.get(key, "").replace("\\", "/") for key in ("photo", "depth")
        )
        for part in [_PARTS[row["split"].lower()]] if "split" in row else parts:
            if parts[part] and (truth is None) != (parts[part][0].truth is None):
                raise FileError(
                    path,
                    "some of these frames have a room and some have none; label all or none",
                    line,
                )
            parts[part].append(
                Frame(len(parts[part]) + 1, photo, depth if row.get("depth") else NO_DEPTH, truth)
            )
    truths = [frame.truth for frame in parts["training"] or parts["test"] if frame.truth]
    rooms, things = (
        {str(truth.room) for truth in truths},
        {thing for truth in truths for thing in truth.objects},
    )
    return Configuration(
        path, Labels(sorted(rooms), sorted(things)), parts["training"], parts["test"]
    )


def read_mat(path: Path, variable: str) -> Any:
    from scipy.io import loadmat

    checked_size(path, 64 * MB)
    try:
        with path.open("rb") as file:
            variables = loadmat(file, simplify_cells=True, variable_names=[variable])
    except Exception as error:  # SciPy raises a dozen kinds of error for a damaged file.
        way_out = "copy it again, or save it in MATLAB with -v7"
        raise FileError(
            path, f"this is not a whole MATLAB v5 file ({first_line(error)}); {way_out}"
        ) from None
    if variable not in variables:
        raise FileError(
            path, f"holds no variable called {variable}; name the organisers' Configuration*.mat"
        )
    return variables[variable]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def read_configuration(path: Path) -> Configuration:
    """Read a .mat, with the frames' paths as it gives them. Test frames may lack labels."""
    if is_table(path):
        return read_table(path)
    struct = read_mat(path, "Configuration")
    try:
        rooms, objects = (
            [official(n) for n in _texts(struct[key])] for key in ("labelClasses", "labelObjects")
        )
        if not rooms or len(set(rooms)) < len(rooms) or len(set(objects)) < len(objects):
            raise ValueError("labelClasses is empty, or a name is repeated")
        training, test = (
            _frames(struct, part, Labels(rooms, objects)) for part in ("training", "test")
        )
    except KeyError as error:
        raise FileError(
            path, f"Configuration has no field {error}; use the organisers' file"
        ) from None
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise FileError(
            path, f"Configuration is damaged ({first_line(error)}); use the organisers' file"
        ) from None
    return Configuration(
        path, Labels(rooms, OBJECTS if set(objects) == set(OBJECTS) else objects), training, test
    )


def _texts(cells: Any) -> list[str]:
    return [str(cell).strip() for cell in np.ravel(cells)]


def _frames(struct: dict[str, Any], part: str, labels: Labels) -> list[Frame]:
    if not isinstance(info := struct.get(f"{part}Info"), dict):
        return []
    photos, clouds = (
        [Path(p.replace("\\", "/")) for p in _texts(info[key])]
        for key in ("visualPath", "depthPath")
    )
    count = int(struct.get(f"{part}Files", len(photos)))
    if not 0 <= count <= len(photos) == len(clouds):
        raise ValueError(
            f"{part}Files is {count}, with {len(photos)} photos and {len(clouds)} clouds listed"
        )
    truths: list[Answer | None] = [None] * count
    rooms = np.ravel(info.get("class", [])).astype(float)[:count]
    if (rooms > 0).any():  # Withheld labels are absent, empty, zero or NaN.
        flags = np.asarray(info["objectAppearance"], float)
        flags = flags if flags.ndim == 2 else flags.reshape(len(labels.objects), len(photos))
        if len(rooms) < count or not np.isin(rooms, np.arange(len(labels.rooms)) + 1).all():
            raise ValueError(
                f"{part}Info.class must give each frame a number from 1 to {len(labels.rooms)}"
            )
        if (
            len(flags) != len(labels.objects)
            or flags.shape[1] < count
            or not np.isin(flags, (0, 1)).all()
        ):
            raise ValueError(f"{part}Info.objectAppearance must be objects x frames, of 0 and 1")
        truths = [
            labels.answer(int(room) - 1, seen) for room, seen in zip(rooms, flags.T, strict=False)
        ]
    # Runs count from 1, even where the test is the tail of the training folders.
    in_order, named = list(range(1, count + 1)), [_number(photo) for photo in photos[:count]]
    return list(
        map(Frame, named if sorted(named) == in_order else in_order, photos, clouds, truths)
    )


def _number(path: Path) -> int:
    digits = re.search(r"[0-9]{1,9}$", path.stem)
    return int(digits[0]) if digits else 0


def find_labels(folder: Path) -> Path | None:
    """Return the folder's .mat, or else its CSV."""
    if not folder.exists():
        return None
    mats, tables = walk(folder, [".mat"], depth=2), walk(folder, [".csv"], depth=1)
    for candidates in (mats, tables):
        if files := [
            path for path in candidates if path.name.lower().startswith(("configuration", "labels"))
        ]:
            break
    else:
        files = mats or recognised(tables, lists_frames, "header with `photo` and a room or depth")
    return only_one(folder, files, "files of labels", "name one, with --labels FILE for the data")


def _configuration(place: Path, labels: Path | None = None) -> Configuration:
    """Read the configuration from a .mat, or from the folder that holds one."""
    if (
        path := labels or (find_labels(place) if place.is_dir() or not place.suffix else place)
    ) is None:
        raise nothing_here(
            place, "a Configuration*.mat or a labels.csv (or add --labels FILE)", SOURCE
        )
    return read_configuration(path)


def _located(
    configuration: Configuration, frames: list[Frame], folder: Path, part: str
) -> list[Frame]:
    """Find the files that the .mat names, in any letter case: in the part's own folder, and then in others."""
    if is_table(configuration.path):
        return frames
    homes: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in walk(folder, _ENDINGS, depth=3):
        homes[path.parent][path.name.lower()] = path

    def locate(listed: list[Path], usual: str) -> list[Path]:
        names = [path.name.lower() for path in listed]
        held = {
            home: count for home, files in homes.items() if (count := len(files.keys() & names))
        }
        home = max(
            held, key=lambda h: (h.name.lower() == usual.lower(), held[h]), default=folder / usual
        )
        return [homes[home].get(path.name.lower(), home / path.name) for path in listed]

    photos = locate([frame.photo for frame in frames], f"{part}Visual")
    clouds = locate([frame.cloud for frame in frames], f"{part}Depth")
    if not any(map(Path.exists, photos + clouds)):
        example = photos[0].relative_to(folder)
        raise FileError(
            folder,
            f"holds none of the {len(frames)} listed frames, such as {example}; unpack them here",
        )
    return [
        replace(frame, photo=photo, cloud=cloud)
        for frame, photo, cloud in zip(frames, photos, clouds, strict=True)
    ]


def _labelled(configuration: Configuration, frames: list[Frame], field: str) -> list[Frame]:
    if not frames or frames[0].truth is None:
        raise FileError(configuration.path, f"{field} has no labelled frames; name a .mat that has")
    return frames


def read_training(folder: Path, labels: Path | None = None) -> tuple[Labels, list[Frame]]:
    configuration = _configuration(folder, labels)
    frames = _labelled(configuration, configuration.training, "trainingInfo")
    return configuration.labels, _located(configuration, frames, folder, "training")


def read_validation(place: Path, labels: Labels) -> list[Frame]:
    configuration = _configuration(place)
    objects = {*configuration.labels.objects} | (
        {*labels.objects} if is_table(configuration.path) else set()
    )
    if {*configuration.labels.rooms} - {*labels.rooms} or objects != {*labels.objects}:
        raise FileError(
            configuration.path,
            "has other rooms or objects than the training data; name a matching set",
        )
    frames = _labelled(configuration, configuration.test, "testInfo")
    return _located(configuration, frames, place if place.is_dir() else place.parent, "test")


def read_truth(place: Path) -> tuple[Labels | None, dict[int, Answer]]:
    """Read the true answers; and the allowed rooms and objects, if it is a .mat and no table."""
    configuration = _configuration(place)
    frames = _labelled(configuration, configuration.test, "testInfo")
    allowed = None if is_table(configuration.path) else configuration.labels
    return allowed, {frame.number: frame.truth for frame in frames if frame.truth}


def read_test(folder: Path, labels: Path | None = None) -> tuple[Labels | None, list[Frame]]:
    """Return the frames to predict, without their labels: from the .mat if there is one, else from the test folders."""
    path = labels or find_labels(folder)
    configuration = read_configuration(path) if path else None
    if configuration is None or not configuration.test:
        return configuration.labels if configuration else None, _listed(folder)
    frames = [
        replace(frame, truth=None)
        for frame in _located(configuration, configuration.test, folder, "test")
    ]
    if any(frame.photo.parent.name.lower().startswith("train") for frame in frames):
        warn(
            f"{path}: the frames to predict lie in the training folders, so their score will be far too high"
        )
    trained = [frame.photo for frame in configuration.training]
    partial = is_table(configuration.path) and trained in ([], [frame.photo for frame in frames])
    return None if partial else configuration.labels, sorted(frames, key=lambda frame: frame.number)


def _listed(folder: Path) -> list[Frame]:
    photos: dict[int, Path] = {}
    clouds: dict[int, Path] = {}
    for path in walk(folder, _ENDINGS, depth=3) if folder.exists() else ():
        if (
            kind := {"testvisual": photos, "testdepth": clouds}.get(path.parent.name.lower())
        ) is None:
            continue
        if (number := _number(path)) == 0 or number in kind:
            raise FileError(
                path,
                "each frame's name must end in a number of its own, from 1; rename or move the file",
            )
        kind[number] = path
    if not photos and not clouds:
        raise nothing_here(
            folder,
            "testVisual/ and testDepth/, or a .mat or labels.csv that lists test frames",
            SOURCE,
        )
    for number in {*photos, *clouds}:
        photos.setdefault(number, folder / f"testVisual/visual_{number}.png")
        clouds.setdefault(number, folder / f"testDepth/depth_{number}.pcd")
    return [Frame(number, photos[number], clouds[number]) for number in sorted(photos)]


def items(data: Path, labels: Path | None = None) -> list[int]:
    """Return each test frame's number."""
    return [frame.number for frame in read_test(data, labels)[1]]


def inspect(data: Path, labels: Path | None = None, depth_unit: str = "auto") -> Inspection:
    if depth_unit not in ("auto", *UNITS):
        raise InputError(f"--depth-unit must be auto, {' or '.join(UNITS)}")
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
    frames = list({frame.photo: frame for frame in parts["training"] + parts["test"]}.values())
    inspection.facts |= {
        "training_frames": len(parts["training"]),
        "test_frames": len(parts["test"]),
        "rooms": dict(sorted(Counter(str(truth.room) for truth in truths).items())),
        "objects": dict(
            sorted(Counter(name for truth in truths for name in truth.objects).items())
        ),
    }

    def is_usable(cloud: Path) -> bool:
        return bool(np.isfinite(camera_depth(cloud, depth_unit)).mean() > MIN_VALID)

    clouds = [frame.cloud for frame in frames if frame.cloud != NO_DEPTH]
    usable, faults = memoize_or_fault(
        f"depth {DepthDecoder.version} {depth_unit}", clouds, is_usable, "Reading depth"
    )
    inspection.facts["frames_without_usable_depth"] = len(frames) - usable.count(True)
    inspection.faults += faults
    inspection.photos = [frame.photo for frame in frames]
    return inspection
