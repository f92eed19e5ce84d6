"""A bare folder of a camera's frames: putting them in order, and pairing photos with depth.

rgb/1305031102.175304.png      depth/1305031102.160407.png
frame-000001.color.png         frame-000001.depth.png
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from itertools import zip_longest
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
# A Unix time in milli-, micro- or nanoseconds; or seconds with decimals. 12.30.45 is neither.
_STAMP = re.compile(
    r"(?<!\d)(?<!\d\.)"
    r"(?:(?P<unix>1\d{9})(?P<fraction>(?:\d{3}){1,3})(?:\.(?P<decimals>\d+))?|(?P<seconds>\d+\.\d+))"
    r"(?!\.?\d)"
)


def time_stamp(path: Path) -> Decimal | None:
    """Return the seconds in a file's name, or None. A Decimal keeps every digit."""
    match = _STAMP.search(path.stem)
    if not match:
        return None
    if match["unix"]:
        return Decimal(f"{match['unix']}.{match['fraction']}{match['decimals'] or ''}")
    return Decimal(match["seconds"])


def time_stamps(paths: Sequence[Path]) -> list[Decimal] | None:
    """Return each file's seconds; or None, unless each has a stamp of its own."""
    stamps = [stamp for stamp in map(time_stamp, paths) if stamp is not None]
    return stamps if len(set(stamps)) == len(paths) else None


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Sort frames by their time stamps if all have one, and else with frame2 before frame10."""
    stamps = time_stamps(paths)
    if stamps is None:
        return sorted(paths, key=natural)
    return [path for _, path in sorted(zip(stamps, paths, strict=True))]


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


def _other_numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", _STAMP.sub("", path.stem))]


def _frame_name(path: Path) -> tuple[str | int, ...]:
    """Return what the names of a frame's photo and of its depth have in common."""
    stamp = time_stamp(path)
    if stamp is not None:  # As whole numbers, the decimals of 1.5 and of 1.05 would be alike.
        return (str(stamp.normalize()), *_other_numbers(path))
    parts = natural(_KIND_WORD.sub("", path.stem))
    return tuple(part.strip("-_. ") if isinstance(part, str) else part for part in parts)


def paired(photos: Sequence[Path], depths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Give each photo the depth of the same name, or else the nearest in time, or else NO_DEPTH."""
    by_name: dict[tuple[str | int, ...], Path] = {}
    for depth in depths:
        other = by_name.setdefault(_frame_name(depth), depth)
        if other != depth:
            raise FileError(depth, f"is the depth of the same frame as {other}; keep one")
    by_time = dict(zip(time_stamps(depths) or (), depths, strict=False))
    stamps = sorted(by_time)

    frames = []
    for photo, stamp in zip_longest(photos, time_stamps(photos) or ()):
        depth = by_name.get(_frame_name(photo), NO_DEPTH)
        if depth == NO_DEPTH and stamp is not None and stamps:
            after = bisect_left(stamps, stamp)
            neighbours = stamps[max(after - 1, 0) : after + 1]
            gap, nearest = min((abs(near - stamp), near) for near in neighbours)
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
