"""Which of someone's photos share a clock. A folder is no clock, and neither is a camera's model.

The files tell: the make, model and serial number, the pattern of their names, and their numbering.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from firstrun.cache.sources import read_captures
from firstrun.datasets.events.records import MAX_MEDIA, Item, media_in, with_given_times
from firstrun.errors import FileError, InputError
from firstrun.grouping import grouped
from firstrun.media.capture import SIDECAR
from firstrun.media.timestamps import TIMESTAMPS

NUMBER_GAP, NUMBERS = (
    500,
    10_000,
)  # Files that may be missing from one camera's count, which starts again after 9999.
_CARD_OR_DAY = re.compile(
    r"\d{3}[A-Z_\d]{5}|(?i:day)[\W_]?\d+.*|\d{4}\D?\d\d\D?\d\d.*"
)  # Folders of one camera.


def read_items(named: Sequence[Path]) -> list[Item]:
    """Return the files, each with its folder for a gallery: the one that was named, or of a lone one, its subfolder."""
    if absent := [path for path in named if not path.exists()]:
        raise FileError(absent[0], "no such file or folder; check the path")
    homes: dict[Path, Path] = {}
    for home in named:
        homes |= dict.fromkeys(media_in(home), home) if home.is_dir() else {home: home.parent}
    if not 0 < len(homes) <= MAX_MEDIA:
        raise FileError(
            named[0], f"holds {len(homes):,} media files; `align` takes from 2 to {MAX_MEDIA:,}"
        )
    by_home = defaultdict(list)
    for (path, home), capture in zip(homes.items(), read_captures(list(homes)), strict=True):
        inner = path.relative_to(home).parts[0] if len(named) == 1 and path.parent != home else ""
        by_home[home].append(Item(str(path), inner or str(home), path, capture))
    items = []
    for home, own in by_home.items():
        if home not in named:
            items += own
        elif (
            home.name not in ("", "..") and (home.parent / TIMESTAMPS).is_file()
        ):  # A gallery of an event.
            others = [
                Item("", "", path)
                for path in media_in(home.parent)
                if not path.is_relative_to(home)
            ]
            items += with_given_times(home.parent, own, [*own, *others])
        else:
            items += with_given_times(home, own)
    return items


def _pattern(item: Item) -> str:
    """Return the name without its digits, and without what editors and file managers add to it."""
    return (
        re.sub(r"\d+", "#", re.match(r"\D*\d*", item.path.stem)[0].replace("IMG_E", "IMG_"))  # type: ignore[index]
        .strip("_-")
        .upper()
    )


def _number(item: Item) -> int | None:
    """Return the camera's count, if the name has one: its only number, of at most five digits."""
    match = re.match(r"\D*(\d{1,5})(?!\d|[-_.]\d\d)", item.path.stem)
    return int(match[1]) if match else None


def _overlap(first: Sequence[Item], second: Sequence[Item]) -> bool:
    one, other = (
        [item.capture.reading for item in own if item.capture.time] for own in (first, second)
    )
    return bool(one and other) and min(one) < max(other) and min(other) < max(one)


def _by_numbering(items: list[Item]) -> list[list[Item]]:
    """Part the files where two counts run side by side, as those of two phones of one model do."""
    if any(_number(item) is None for item in items):
        return [items]
    ordered = sorted(items, key=lambda item: _number(item) or 0)
    runs, parts = [[ordered[0]]], list[list[Item]]()
    for before, item in pairwise(ordered):
        runs += [[]] * ((_number(item) or 0) - (_number(before) or 0) > NUMBER_GAP)
        runs[-1].append(item)
    for run in runs:
        if part := next((own for own in parts if not _overlap(own, run)), None):
            part += run
        else:
            parts.append(run)
    return parts


def _continues(first: Sequence[Item], second: Sequence[Item]) -> bool:
    """Return whether two sets of one model's files come from one camera."""
    if first[0].capture.serial:
        return True
    if _overlap(first, second) or _pattern(first[0]) != _pattern(second[0]):
        return False
    by_time = attrgetter("capture.time")
    earlier, later = sorted((first, second), key=lambda own: min(map(by_time, own)))
    last, then = _number(sorted(earlier, key=by_time)[-1]), _number(min(later, key=by_time))
    if (
        last is None
        or then is None
        or all(_CARD_OR_DAY.fullmatch(own[0].path.parent.name) for own in (first, second))
    ):
        return True
    return 0 < (then - last) % NUMBERS <= NUMBER_GAP


def _originals(items: Sequence[Item]) -> tuple[list[Item], dict[str, Item | None]]:
    """Return the files that are no copies from another folder; and each copy's original, where that is clear."""
    takes = grouped(
        ((c.camera, c.time) if (c := i.capture).camera and c.time else i.name, i) for i in items
    )
    shared = [own for own in takes.values() if len({item.gallery for item in own}) > 1]
    copies: dict[str, Item | None] = {item.name: None for own in shared for item in own}
    numbers = grouped(
        ((i.gallery, i.capture.camera, _pattern(i)), _number(i))
        for i in items
        if i.name not in copies
    )

    def fits(item: Item) -> bool:
        own, number = (
            numbers.get((item.gallery, item.capture.camera, _pattern(item)), []),
            _number(item),
        )
        return any(
            number is None or other is None or abs(other - number) <= NUMBER_GAP for other in own
        )

    for own in shared:
        homes = {item.gallery: item for item in reversed(own) if item.capture.serial or fits(item)}
        if (
            len(homes) == 1
            or own[0].capture.serial
            or not any(key[1] == own[0].capture.camera for key in numbers)
        ):
            original = own[0] if len(homes) != 1 else homes.popitem()[1]
            copies |= {item.name: original for item in own}
            del copies[original.name]
    return [item for item in items if item.name not in copies], copies


def clocks_of(items: Sequence[Item]) -> tuple[list[Item], dict[str, Item | None]]:
    """Return the files with their clock's name for a gallery; and the copies, which are no evidence about a clock."""
    originals, copies = _originals(items)
    cameras: dict[str, set[str]] = defaultdict(set)
    groups = defaultdict(list)
    for item in originals:
        cameras[item.gallery] |= {item.capture.camera} - {""}
    for item in originals:
        # A recording names no camera. It goes with its folder's photos, if those are from one.
        lone = not item.capture.photo and len(cameras[item.gallery]) == 1
        camera = next(iter(cameras[item.gallery])) if lone else item.capture.camera
        pattern = _pattern(item) if camera and not (item.capture.serial or lone) else ""
        groups[item.gallery, camera, pattern].append(item)
    clocks: list[list[Item]] = []
    photos_first = sorted(
        groups.items(), key=lambda group: not group[1][0].capture.camera and bool(group[0][1])
    )
    for (folder, camera, pattern), own in photos_first:
        for part in _by_numbering(own) if pattern else [own]:
            if part[0].capture.camera:
                alike = (c for c in clocks if c[0].capture.camera == camera)
                fellows = (
                    c
                    for c in alike
                    if _continues([item for item in c if item.capture.camera], part)
                )
            else:
                fellows = (
                    c for c in clocks if camera and any(item.gallery == folder for item in c)
                )
            if clock := next(fellows, None):
                clock += part
            else:
                clocks.append(part)
    if len(clocks) < 2:
        raise InputError(
            "these photos seem to be from one camera, so there is no other clock to compare it with"
        )

    per_folder = Counter(folder for clock in clocks for folder in {item.gallery for item in clock})
    names: dict[str, str] = {}
    for clock in clocks:
        folder, camera = clock[0].gallery, clock[0].capture.camera or "unknown camera"
        name = (
            folder
            if per_folder[folder] == 1
            else camera
            if len(per_folder) == 1
            else f"{folder}: {camera}"
        )
        name = f"{name} ({clock[0].path.name}...)" if name in names.values() else name
        names |= dict.fromkeys((item.name for item in clock), name)
    return [replace(item, gallery=names[item.name]) for item in originals], copies


def on_one_footing(items: Sequence[Item], reference: str) -> list[Item]:
    """Return the files with their camera's own times, wherever only some of a clock's were corrected in sidecars.

    If most of the reference's were, those count, and the others are left undated.
    """
    dated = Counter(item.gallery for item in items if item.capture.time)
    corrected = Counter(
        item.gallery
        for item in items
        if item.capture.source == SIDECAR and item.capture.uncorrected
    )

    def own_time(item: Item) -> str:
        if corrected[item.gallery] in (0, dated[item.gallery]):
            return item.capture.time
        if item.gallery == reference and 2 * corrected[reference] > dated[reference]:
            return item.capture.time if item.capture.source == SIDECAR else ""
        return item.capture.uncorrected or item.capture.time

    return [replace(item, capture=replace(item.capture, time=own_time(item))) for item in items]
