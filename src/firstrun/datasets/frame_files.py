"""A bare folder of a camera's frames: putting them in order, and pairing photos with depth.

rgb/1305031102.175304.png      depth/1305031102.160407.png
frame-000001.color.png         frame-000001.depth.png
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from firstrun.errors import FileError, InputError
from firstrun.io.files import natural, only_one, walk
from firstrun.media.clouds import is_depth
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.photos import ENDINGS

# Seconds between a photo and its depth: half the period of a sensor that runs at 10 Hz.
MAX_GAP = Decimal("0.05")
PHOTO_FOLDER = re.compile(r"(?i)(rgb|colou?r|visual|images?|photos?|frames|png)")
DEPTH_FOLDER = re.compile(r"(?i)(depths?|clouds?|pcd)")
_KIND_WORD = re.compile(r"(?i)rgb|colou?r|visual|image|photo|depth|cloud|^[rd](?=[-_\d])")
# Seconds with decimals; or a Unix time in whole milli-, micro- or nanoseconds.
_STAMP = re.compile(
    r"(?<!\d)(?:(?P<seconds>\d+\.\d+)|(?P<unix>1\d{9})(?P<fraction>(?:\d{3}){1,3}))(?!\d)"
)


def time_stamp(path: Path) -> Decimal | None:
    """Return the seconds in a file's name, or None. A Decimal keeps every digit."""
    match = _STAMP.search(path.stem)
    if not match:
        return None
    return Decimal(match["seconds"] or f"{match['unix']}.{match['fraction']}")


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Sort frames by their time stamps if all have one, and else with frame2 before frame10."""
    by_name = sorted(paths, key=natural)
    if all(time_stamp(path) is not None for path in paths):
        return sorted(by_name, key=lambda path: time_stamp(path) or 0)
    return by_name


def split_by_kind(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the photos and the depth files. A damaged file counts as a photo, until it is read."""
    photos: list[Path] = []
    depths: list[Path] = []
    for path in paths:
        try:
            (depths if is_depth(path) else photos).append(path)
        except FileError:
            photos.append(path)
    return photos, depths


def _frame_name(path: Path) -> tuple[str | int, ...]:
    """Return what the names of a frame's photo and of its depth have in common."""
    parts = natural(_KIND_WORD.sub("", path.stem))
    return tuple(part.strip("-_. ") if isinstance(part, str) else part for part in parts)


def paired(photos: Sequence[Path], depths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Give each photo the depth of the same name, or else the nearest in time, or else NO_DEPTH."""
    by_name: dict[tuple[str | int, ...], Path] = {}
    by_time = {}
    for depth in depths:
        stamp = time_stamp(depth)
        if stamp is not None:
            by_time[stamp] = depth
        elif by_name.setdefault(_frame_name(depth), depth) != depth:
            other = by_name[_frame_name(depth)]
            raise FileError(depth, f"is the depth of the same frame as {other}; keep one")
    stamps = sorted(by_time)

    frames = []
    for photo in photos:
        depth = by_name.get(_frame_name(photo), NO_DEPTH)
        stamp = time_stamp(photo)
        if stamp is not None and stamps:
            after = bisect_left(stamps, stamp)
            gap, nearest = min(
                (abs(near - stamp), near) for near in stamps[max(after - 1, 0) : after + 1]
            )
            depth = by_time[nearest] if gap <= MAX_GAP else NO_DEPTH
        frames.append((photo, depth))

    if depths and all(depth == NO_DEPTH for _, depth in frames):
        raise InputError(
            f"no photo has the name of a depth file such as {depths[0]}, or a time stamp within "
            f"{MAX_GAP} s of one; list the pairs in a labels.csv"
        )
    return frames


def bare_frames(folder: Path) -> list[tuple[Path, Path]]:
    """Return the frames in a folder itself, or in its rgb/ and depth/. There may be none."""
    paths = walk(folder, (*ENDINGS, ".pcd"), depth=2) if folder.is_dir() else []
    parents = sorted({path.parent for path in paths} - {folder})
    photo_folders = [parent for parent in parents if PHOTO_FOLDER.fullmatch(parent.name)]
    photo_folder = only_one(folder, photo_folders, "folders of photos", "name one recording")
    if photo_folder is None:
        photos, depths = split_by_kind([path for path in paths if path.parent == folder])
    else:
        photos, depths = split_by_kind([path for path in paths if path.parent == photo_folder])

    home = photo_folder.parent if photo_folder else folder
    for path in paths:
        if path.parent.parent == home and DEPTH_FOLDER.fullmatch(path.parent.name):
            depths.append(path)
    return paired(in_order(photos), depths) if photos else []
