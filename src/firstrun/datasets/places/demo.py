"""Generated data in the layout of IDOL2.

A robot drives from a corridor into each room in turn. The test is at night, and enters a room that
training never saw.
"""

from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.places import runs
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN
from firstrun.io.files import write_text

SIZE = (80, 60)  # A frame's width and height.
_TRAIN_ROUTE = "PA CR EO CR BO CR KT CR"
_TEST_ROUTE = "PA CR KT CR UK CR BO CR EO"
_CORRIDOR = "CR"
_FRAMES_IN_CORRIDOR = 7
_FRAMES_IN_ROOM = 12
_START_TIME = 1138915484  # In Unix seconds.
_FRAMES_PER_SECOND = 5
# What red, green and blue are multiplied by.
_DAYLIGHT = (1, 1, 1)
_NIGHT_LIGHT = (0.7, 0.6, 0.45)


def _rooms_along(route: str) -> list[str]:
    """Return the room of each frame."""
    rooms = []
    for room in route.split():
        count = _FRAMES_IN_CORRIDOR if room == _CORRIDOR else _FRAMES_IN_ROOM
        rooms += [room] * count
    return rooms


def _write_sequence(
    folder: Path,
    rooms: list[str],
    light: tuple[float, float, float],
    labelled: bool,
    rng: np.random.Generator,
) -> None:
    """Write a frame for each of `rooms`. A labelled frame's name has its room and a pose."""
    all_rooms = [*IDOL2_ROOMS, UNKNOWN]
    for index, room in enumerate(rooms):
        pixels = drawing.scene(SIZE, all_rooms.index(room), len(all_rooms), rng)
        name = f"t{_START_TIME + index / _FRAMES_PER_SECOND:.6f}"
        if labelled:
            name += f"_r{room}_x{index / 10:.2f}_y0.5_a-1.57"
        drawing.save(folder / "png" / f"{name}.png", pixels * light, rng)


def make(folder: Path) -> Demo:
    """Fill the folder with a training sequence, a test sequence and the test's truth."""
    rng = np.random.default_rng(0)
    train = folder / "train"
    test = folder / "test"
    test_rooms = _rooms_along(_TEST_ROUTE)
    _write_sequence(train, _rooms_along(_TRAIN_ROUTE), _DAYLIGHT, labelled=True, rng=rng)
    _write_sequence(test, test_rooms, _NIGHT_LIGHT, labelled=False, rng=rng)

    truth = folder / "test_truth.txt"
    write_text(truth, runs.text(test_rooms))
    always_corridor = runs.text([_CORRIDOR] * len(test_rooms))
    return Demo(train, test, truth, chance={".results": always_corridor})
