"""What `identify` does alike for both robots: finding the frames, and answering for each."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstrun.datasets.frame_files import paired, split_by_kind
from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.errors import FileError, InputError
from firstrun.io.terminal import warn
from firstrun.media.clouds import DepthSource, is_depth
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.given import Picture
from firstrun.media.photos import PhotoSource, is_photo
from firstrun.models.common.live import Query
from firstrun.models.common.prediction import Answer, Row

# Lists a folder's frames in order, each as its photo and its depth or NO_DEPTH.
ListFrames = Callable[[Path], Sequence[tuple[Path, Path]]]


class Shot(NamedTuple):
    """One frame, as files or in memory."""

    photo: PhotoSource | None
    depth: DepthSource | None = None


def shot_of(pictures: Sequence[Picture]) -> Shot:
    """Return the frame that some pictures make, in whichever order they come."""
    photos: list[Any] = []
    depths: list[Any] = []
    for picture in pictures:
        if isinstance(picture, Path) and picture.is_dir():
            raise FileError(picture, "is a folder; add --each for an answer for each of its frames")
        (depths if is_depth(picture) else photos).append(picture)
    if len(photos) > 1 or len(depths) > 1:
        raise InputError(
            "name one frame: its photo, and its depth (a PCD or a 16-bit PNG) "
            "if the model uses that; or add --each"
        )
    return Shot(next(iter(photos), None), next(iter(depths), None))


def _is_video(path: Path) -> bool:
    return not path.is_dir() and not is_photo(path) and not is_depth(path)


def _shots_of_files(
    frames: Sequence[tuple[Path, Path]], root: Path | None
) -> Iterator[tuple[Row, Shot]]:
    for photo, depth in frames:
        name = photo.relative_to(root) if root and photo.is_relative_to(root) else photo
        yield {"file": name.as_posix()}, Shot(photo, None if depth == NO_DEPTH else depth)


def _shots(
    groups: Sequence[Sequence[Picture]], list_frames: ListFrames
) -> Iterator[tuple[Row, Shot]]:
    """Yield each frame in order, with the cells that say which it is."""
    paths = [group[0] for group in groups if len(group) == 1 and isinstance(group[0], Path)]
    if len(paths) == len(groups) and not any(path.is_dir() or _is_video(path) for path in paths):
        yield from _shots_of_files(paired(*split_by_kind(paths)), root=None)
        return

    for position, group in enumerate(groups):
        first = group[0]
        if len(group) == 1 and isinstance(first, Path) and first.is_dir():
            yield from _shots_of_files(list_frames(first), first if len(groups) == 1 else None)
        elif len(group) == 1 and isinstance(first, Path) and _is_video(first):
            from firstrun.media.video import whole_frames

            for seconds, photo in whole_frames(first):
                yield {"file": first.as_posix(), "seconds": seconds}, Shot(photo)
        else:
            shot = shot_of(group)
            name = shot.photo.as_posix() if isinstance(shot.photo, Path) else str(position)
            yield {"file": name}, shot


def each_frame(
    groups: Sequence[Sequence[Picture]],
    query: Query,
    list_frames: ListFrames,
    answer: Callable[[Shot], Row],
    columns: Sequence[str],
) -> list[Row]:
    """Return a row for each frame. One whose files cannot be read has no answer.

    Args:
        answer: gives a frame's cells, under the `columns`.
    """
    rows = []
    for number, (names, shot) in enumerate(_shots(groups, list_frames), start=1):
        cells: Row = dict.fromkeys(columns)
        try:
            cells = answer(shot)
        except FileError as error:
            if query.is_live:  # Nothing may be printed, so it would go unnoticed.
                raise
            warn(error)
        rows.append({"frame": number, **names, **cells})
    if not any(row["probability"] is not None or row.get("objects") is not None for row in rows):
        raise InputError("none of these holds a frame that can be read")
    return rows


def room_cells(answers: Sequence[Answer]) -> Row:
    """Return the likeliest room's probability, and its name if a run would give that."""
    best = next((answer for answer in answers if answer["kind"] == "room"), None)
    if best is None:
        return {"room": None, "probability": None}
    name = best["name"] if best["probability"] > WORTH_ANSWERING else None
    return {"room": name, "probability": best["probability"]}
