"""Rooms differ in their walls and their depth; objects are discs of their own colour, nearer than the wall."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, Answer
from firstrun.io.files import replacing

SIZE, SHOWN_ROOMS, FRAMES = (80, 60), 4, {"training": 96, "test": 32}
_DISCS = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1), (0, 0, 0)]


def write_cloud(path: Path, depth: np.ndarray) -> None:
    """Write an organised binary PCD of this depth, for a camera with a focal length of one image width."""
    height, width = depth.shape
    y, x = np.mgrid[:height, :width]
    points = np.stack([(x - width / 2) * depth / width, (y - height / 2) * depth / width, depth], 2)
    header = (
        f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {width}\nHEIGHT {height}\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {depth.size}\nDATA binary\n"
    )
    with replacing(path) as file:
        file.write(header.encode() + points.astype("<f4").tobytes())


def _part(folder: Path, part: str, generator: np.random.Generator) -> dict[str, Any]:
    count = FRAMES[part]
    rooms, objects = (
        generator.permutation(count) % SHOWN_ROOMS,
        generator.random((len(OBJECTS), count)) < 0.2,
    )
    names = [(f"visual_{n}.png", f"depth_{n}.pcd") for n in range(1, count + 1)]
    for (photo, cloud), room, seen in zip(names, rooms, objects.T, strict=True):
        pixels = 0.25 + 0.5 * drawing.scene(SIZE, room, SHOWN_ROOMS, generator)
        depth = 2 + room + drawing.stripes(SIZE, room, 1 + room, generator.random()) / 2
        for thing in np.flatnonzero(seen):
            inside = drawing.disc(SIZE, generator.uniform(0.15, 0.85, 2), 0.14)
            pixels, depth = np.where(inside, _DISCS[thing], pixels), np.where(inside, 1.2, depth)
        drawing.save(folder / f"{part}Visual" / photo, pixels, generator)
        holes = drawing.disc(SIZE, generator.random(2), 0.2)
        write_cloud(folder / f"{part}Depth" / cloud, np.where(holes, np.nan, depth)[..., 0])
    photos, clouds = (np.array(column, object) for column in zip(*names, strict=True))
    return {
        "visualPath": photos,
        "depthPath": clouds,
        "class": rooms + 1,
        "objectAppearance": objects.astype(float),
    }


def make(folder: Path) -> Demo:
    generator, truth = np.random.default_rng(0), folder / "ConfigurationDemo.mat"
    struct: dict[str, Any] = {
        "labelClasses": np.array(ROOMS, object),
        "labelObjects": np.array(OBJECTS, object),
    }
    for part, count in FRAMES.items():
        struct |= {f"{part}Info": _part(folder, part, generator), f"{part}Files": count}
    with replacing(truth) as file:
        savemat(file, {"Configuration": struct})
    # Without looking, it pays to abstain on the room and to claim every object, since each is there one time in five.
    blind = {n: Answer(None, frozenset(OBJECTS)) for n in range(1, FRAMES["test"] + 1)}
    return Demo(folder, folder, truth, {".results": runs.text(blind, OBJECTS)})
