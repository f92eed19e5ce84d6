"""`identify` for one frame: its room, its objects, and where those objects are."""

from collections.abc import Sequence

import numpy as np

from firstrun.datasets.room_labels import NO_ROOM, Labels
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.io.terminal import note
from firstrun.media.clouds import KINECT, Camera, DepthSource, is_cloud, is_unorganised, read_points
from firstrun.models.common.live import Query
from firstrun.models.common.prediction import Answer
from firstrun.models.rooms import decision


def ranked_answers(probabilities: np.ndarray, labels: Labels) -> list[Answer]:
    """Return an answer for each room and object, the likeliest first, from (R + O,) values."""
    answers = []
    for column, name in enumerate([*labels.rooms, *labels.objects]):
        if name == NO_ROOM:
            continue
        kind = "room" if column < len(labels.rooms) else "object"
        answers.append(Answer(name=name, probability=float(probabilities[column]), kind=kind))
    return sorted(answers, key=lambda answer: -answer["probability"])


def claimed(answers: Sequence[Answer]) -> list[Answer]:
    """Return the answers for the objects that a run would claim."""
    objects = [answer for answer in answers if answer["kind"] == "object"]
    return [answer for answer in objects if answer["probability"] > WORTH_CLAIMING]


def _points(
    depth: DepthSource, unit: str, size: tuple[int, int], query: Query
) -> tuple[np.ndarray | None, bool]:
    """Return each pixel's (H, W, 3) point, or None; and whether its x and y can be believed.

    Args:
        size: the photo's width and height.
    """
    if query.intrinsics:
        return read_points(depth, unit, Camera(*query.intrinsics, *size)), True
    is_kinect = size == (KINECT.width, KINECT.height)
    if is_unorganised(depth) and not is_kinect:
        return None, False  # It is not even known which points belong to a pixel.

    if not is_cloud(depth) and not query.is_live:
        if is_kinect:
            note(f"Positions assume a Kinect's focal length of {KINECT.fx:g}; see intrinsics=.")
        else:
            note("For positions, add intrinsics=fx,fy,cx,cy.")
    return read_points(depth, unit), is_kinect or is_cloud(depth)


def locate_objects(
    claims: Sequence[Answer],
    heat_maps: Sequence[np.ndarray],
    size: tuple[int, int],
    depth: DepthSource | None,
    unit: str,
    query: Query,
) -> None:
    """Add `pixel`, `distance`, `position` and `heat_map` to each claimed object's answer.

    Args:
        heat_maps: (rows, columns) for each claim, as `PatchHead.maps` gives them.
        size: the photo's width and height.
    """
    points, knows_camera = (None, False) if depth is None else _points(depth, unit, size, query)
    for answer, heat in zip(claims, heat_maps, strict=True):
        pixel, position = decision.locate(heat, size, points)
        answer["pixel"] = pixel
        answer["distance"] = position[2] if position else None
        answer["position"] = position if knows_camera else None
        answer["heat_map"] = heat.astype(float).round(4).tolist()
