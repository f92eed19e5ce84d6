"""`identify` for one frame: its room, its objects, and where those objects are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.rooms.frame import NO_ROOM, Frame, Labels
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.errors import InputError
from firstrun.media.clouds import is_depth, read_points
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.photos import read_photo
from firstrun.models.common.prediction import Answer
from firstrun.models.rooms import decision


def frame_of(files: Sequence[Path], inputs: Sequence[str]) -> Frame:
    """Return the frame that some loose files make, for a model that looks at these inputs."""
    depths = [path for path in files if is_depth(path)]
    photos = [path for path in files if path not in depths]
    lacks_only_input = "photo" not in inputs and not depths
    if len(photos) != 1 or len(depths) > 1 or lacks_only_input:
        raise InputError(
            "name one frame: its photo, and its depth (a PCD or a 16-bit PNG) "
            "if the model uses that"
        )
    return Frame(1, photos[0], depths[0] if depths else NO_DEPTH)


def ranked_answers(probabilities: np.ndarray, labels: Labels) -> list[Answer]:
    """Return an answer for each room and object, the likeliest first, from (R + O,) values."""
    answers = []
    for column, name in enumerate([*labels.rooms, *labels.objects]):
        if name == NO_ROOM:
            continue
        kind = "room" if column < len(labels.rooms) else "object"
        answers.append(Answer(name=name, probability=float(probabilities[column]), kind=kind))
    return sorted(answers, key=lambda answer: -answer["probability"])


def locate_objects(
    answers: Sequence[Answer],
    frame: Frame,
    objects: Sequence[str],
    heat_maps: np.ndarray,
    depth_unit: str,
) -> None:
    """Add `pixel`, `position` and `heat_map` to the answer of each object that is claimed.

    Args:
        heat_maps: (objects, rows, columns), as `PatchHead.maps` gives them for this frame.
    """
    for answer in answers:
        is_claimed = answer["kind"] == "object" and answer["probability"] > WORTH_CLAIMING
        if not is_claimed:
            continue
        heat = heat_maps[objects.index(answer["name"])].astype(float)
        points = None if frame.cloud == NO_DEPTH else read_points(frame.cloud, depth_unit)
        pixel, position = decision.locate(heat, read_photo(frame.photo).size, points)
        answer["pixel"] = pixel
        answer["position"] = position
        answer["heat_map"] = heat.round(4).tolist()
