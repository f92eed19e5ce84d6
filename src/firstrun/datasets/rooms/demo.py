"""Generated data in the layout of Robot Vision 2014.

Rooms differ in their walls and their depth. Each object is a disc of one colour, nearer than the
wall.
"""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.room_labels import OBJECTS, ROOMS, Answer
from firstrun.datasets.rooms import runs
from firstrun.io.files import replacing

SIZE = (80, 60)  # A frame's width and height.
SHOWN_ROOMS = 4  # Only the first of the ten rooms have frames.
FRAMES = {"training": 96, "test": 32}
_OBJECT_PROBABILITY = 0.2  # That a given object is in a frame.
_OBJECT_DEPTH = 1.2  # In metres.
_OBJECT_COLOURS = [
    (1, 0, 0),
    (0, 1, 0),
    (0, 0, 1),
    (1, 1, 0),
    (1, 0, 1),
    (0, 1, 1),
    (1, 1, 1),
    (0, 0, 0),
]


def write_cloud(path: Path, depth: np.ndarray) -> None:
    """Write (height, width) depth as an organised binary PCD.

    The points are those of a pinhole camera whose focal length is one image width.
    """
    height, width = depth.shape
    rows, columns = np.mgrid[:height, :width]
    x = (columns - width / 2) * depth / width
    y = (rows - height / 2) * depth / width
    points = np.stack([x, y, depth], axis=2)
    header = (
        "VERSION 0.7\n"
        "FIELDS x y z\n"
        "SIZE 4 4 4\n"
        "TYPE F F F\n"
        "COUNT 1 1 1\n"
        f"WIDTH {width}\n"
        f"HEIGHT {height}\n"
        "VIEWPOINT 0 0 0 1 0 0 0\n"
        f"POINTS {depth.size}\n"
        "DATA binary\n"
    )
    with replacing(path) as file:
        file.write(header.encode() + points.astype("<f4").tobytes())


def _write_frame(
    photo: Path, cloud: Path, room: int, is_present: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw a room with the objects that are present, and write its photo and its cloud."""
    pixels = 0.25 + 0.5 * drawing.scene(SIZE, room, SHOWN_ROOMS, rng)
    ripples = drawing.stripes(SIZE, angle=room, count=1 + room, phase=rng.random())
    depth = 2 + room + ripples / 2  # In metres.
    for index in np.flatnonzero(is_present):
        in_object = drawing.disc(SIZE, centre=rng.uniform(0.15, 0.85, 2), radius=0.14)
        pixels = np.where(in_object, _OBJECT_COLOURS[index], pixels)
        depth = np.where(in_object, _OBJECT_DEPTH, depth)
    drawing.save(photo, pixels, rng)

    # A Kinect leaves holes where it could not measure.
    in_hole = drawing.disc(SIZE, centre=rng.random(2), radius=0.2)
    depth = np.where(in_hole, np.nan, depth)
    write_cloud(cloud, depth[..., 0])


def _write_part(folder: Path, part: str, rng: np.random.Generator) -> dict[str, Any]:
    """Write the "training" or the "test" frames, and return their struct for the .mat."""
    count = FRAMES[part]
    rooms = rng.permutation(count) % SHOWN_ROOMS
    is_present = rng.random((len(OBJECTS), count)) < _OBJECT_PROBABILITY
    photo_names = [f"visual_{number}.png" for number in range(1, count + 1)]
    cloud_names = [f"depth_{number}.pcd" for number in range(1, count + 1)]
    for frame in range(count):
        photo = folder / f"{part}Visual" / photo_names[frame]
        cloud = folder / f"{part}Depth" / cloud_names[frame]
        _write_frame(photo, cloud, rooms[frame], is_present[:, frame], rng)
    return {
        "visualPath": np.array(photo_names, object),
        "depthPath": np.array(cloud_names, object),
        "class": rooms + 1,  # MATLAB counts from 1.
        "objectAppearance": is_present.astype(float),
    }


def make(folder: Path) -> Demo:
    """Fill the folder with training and test frames, and the .mat that labels both."""
    rng = np.random.default_rng(0)
    struct: dict[str, Any] = {
        "labelClasses": np.array(ROOMS, object),
        "labelObjects": np.array(OBJECTS, object),
    }
    for part, count in FRAMES.items():
        struct[f"{part}Info"] = _write_part(folder, part, rng)
        struct[f"{part}Files"] = count
    truth = folder / "ConfigurationDemo.mat"
    with replacing(truth) as file:
        savemat(file, {"Configuration": struct})

    # Without looking, it pays to abstain on the room, and to claim every object, since each is
    # there one time in five.
    blind_answer = Answer(room=None, objects=frozenset(OBJECTS))
    blind_run = dict.fromkeys(range(1, FRAMES["test"] + 1), blind_answer)
    chance = {".results": runs.text(blind_run, OBJECTS)}
    return Demo(train=folder, test=folder, truth=truth, chance=chance)
