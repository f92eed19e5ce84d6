"""The MATLAB struct called Configuration, in which the organisers list and label the frames.

labelClasses, labelObjects    the names of the rooms and of the objects
trainingFiles, testFiles      how many of each part's listed frames count
trainingInfo, testInfo        a struct for each part, with these fields:
    visualPath, depthPath     each frame's two files
    class                     each frame's room, from 1
    objectAppearance          (objects, frames), of 0 and 1
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.room_labels import OBJECTS, Answer, Configuration, Frame, Labels, official
from firstrun.errors import FileError, first_line

_LAST_DIGITS = re.compile(r"[0-9]{1,9}$")  # The 12 of visual_12.


def number_in_name(path: Path) -> int:
    """Return the number that a file's name ends in, or 0 if there is none."""
    digits = _LAST_DIGITS.search(path.stem)
    return int(digits[0]) if digits else 0


def parse_struct(struct: Any, path: Path) -> Configuration:
    """Turn the struct, as SciPy has read it from `path`, into names and frames."""
    try:
        labels = _parse_labels(struct)
        training = _parse_frames(struct, "training", labels)
        test = _parse_frames(struct, "test", labels)
    except KeyError as error:
        raise FileError(
            path, f"Configuration has no field {error}; use the organisers' file"
        ) from None
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise FileError(
            path, f"Configuration is damaged ({first_line(error)}); use the organisers' file"
        ) from None

    if set(labels.objects) == set(OBJECTS):
        # A run must list the organisers' objects in their official order.
        labels = Labels(labels.rooms, OBJECTS)
    return Configuration(path, labels, training, test)


def _strings(cells: Any) -> list[str]:
    """Return the strings of a cell array, which SciPy unwraps if it has only one."""
    return [str(cell).strip() for cell in np.ravel(cells)]


def _paths(cells: Any) -> list[Path]:
    return [Path(text.replace("\\", "/")) for text in _strings(cells)]


def _parse_labels(struct: dict[str, Any]) -> Labels:
    rooms = [official(name) for name in _strings(struct["labelClasses"])]
    objects = [official(name) for name in _strings(struct["labelObjects"])]
    if not rooms or len(set(rooms)) < len(rooms) or len(set(objects)) < len(objects):
        raise ValueError("labelClasses is empty, or a name is repeated")
    return Labels(rooms, objects)


def _parse_frames(struct: dict[str, Any], part: str, labels: Labels) -> list[Frame]:
    """Return the "training" or the "test" frames, with their paths as the struct gives them."""
    info = struct.get(f"{part}Info")
    if not isinstance(info, dict):
        return []
    photos = _paths(info["visualPath"])
    clouds = _paths(info["depthPath"])
    count = int(struct.get(f"{part}Files", len(photos)))
    if not 0 <= count <= len(photos) == len(clouds):
        raise ValueError(
            f"{part}Files is {count}, with {len(photos)} photos and {len(clouds)} clouds listed"
        )
    truths = _parse_truths(info, part, labels, count=count, listed=len(photos))

    # Runs count from 1, even where the test is the tail of the training folders. So the numbers in
    # the files' names are used only if they are 1 to `count`, in some order.
    numbers = [number_in_name(photo) for photo in photos[:count]]
    positions = list(range(1, count + 1))
    if sorted(numbers) != positions:
        numbers = positions
    return [Frame(numbers[row], photos[row], clouds[row], truths[row]) for row in range(count)]


def _parse_truths(
    info: dict[str, Any], part: str, labels: Labels, count: int, listed: int
) -> list[Answer | None]:
    """Return the true answer, or None, for the first `count` of a part's `listed` frames."""
    rooms = np.ravel(info.get("class", [])).astype(float)[:count]
    if not (rooms > 0).any():  # Withheld labels are absent, empty, zero or NaN.
        return [None] * count

    is_present = np.asarray(info["objectAppearance"], float)
    if is_present.ndim != 2:  # SciPy drops an axis of length 1.
        is_present = is_present.reshape(len(labels.objects), listed)

    room_numbers = np.arange(len(labels.rooms)) + 1
    if len(rooms) < count or not np.isin(rooms, room_numbers).all():
        raise ValueError(
            f"{part}Info.class must give each frame a number from 1 to {len(labels.rooms)}"
        )
    has_right_shape = len(is_present) == len(labels.objects) and is_present.shape[1] >= count
    if not has_right_shape or not np.isin(is_present, (0, 1)).all():
        raise ValueError(f"{part}Info.objectAppearance must be objects x frames, of 0 and 1")
    return [labels.answer(int(rooms[row]) - 1, is_present[:, row]) for row in range(count)]
