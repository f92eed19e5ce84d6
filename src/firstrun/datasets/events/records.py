"""MediaEval SEM 2015, in this project's own layout: an event is a folder with a subfolder for each gallery."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from firstrun.cache.sources import read_captures
from firstrun.datasets.benchmark import Inspection
from firstrun.errors import Fault, FileError, InputError, suggestion
from firstrun.io.files import children, folded, nothing_here, walk
from firstrun.io.terminal import warn
from firstrun.media.capture import NO_DATE, NOT_MEDIA, Capture
from firstrun.media.timestamps import TIMESTAMPS, given_times

MAX_MEDIA = 50_000
SOURCE = "The organisers' events are at mmlab.disi.unitn.it/MediaEvalSEM2015; `firstrun demo` makes a small one"


@dataclass(frozen=True)
class Item:
    name: str  # gallery/file
    gallery: str
    path: Path
    capture: Capture = field(default_factory=Capture)


@dataclass(frozen=True)
class Event:
    folder: Path
    galleries: list[str]  # In natural order.
    items: list[Item]

    def reference(self, name: str | None) -> str:
        matches = [
            gallery for gallery in self.galleries if name is None or folded(gallery) == folded(name)
        ]
        if not matches:
            raise InputError(
                f"--reference {name} is no gallery of {self.folder}; {suggestion(str(name), self.galleries)}"
            )
        return matches[0]


def media_in(folder: Path, depth: int | None = None) -> list[Path]:
    return [path for path in walk(folder, depth=depth) if path.suffix.lower() not in NOT_MEDIA]


def list_event(folder: Path) -> Event:
    """Return the files, without their times.

    A folder around the galleries, as unpacking leaves it, is stepped through.
    """
    galleries = {
        child.name: media
        for child in children(folder)
        if child.is_dir() and (media := media_in(child))
    }
    if len(galleries) == 1 and not media_in(inner := folder / next(iter(galleries)), depth=0):
        return list_event(inner)
    if not galleries:
        raise nothing_here(
            folder,
            "subfolders with media, one for each gallery (for one mixed folder, use `align`)",
            SOURCE,
        )
    items = [
        Item(path.relative_to(folder).as_posix(), name, path)
        for name, media in galleries.items()
        for path in media
    ]
    if len(items) > MAX_MEDIA:
        raise FileError(folder, f"holds more than {MAX_MEDIA:,} media files; split the event")
    for item in items:
        if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in item.name):
            raise FileError(
                item.path,
                "the name holds a tab or another character that a run cannot carry; rename it",
            )
        if any(name != name.strip().strip('"') for name in (item.name, item.gallery)):
            raise FileError(
                item.path, "a run cannot carry a name with a quote or a space at one end; rename it"
            )
    return Event(folder, list(galleries), items)


def with_given_times(folder: Path, items: list[Item], every: Sequence[Item] = ()) -> list[Item]:
    """Apply the folder's timestamps.csv to the items. `every` is all of its files, if `items` are only the first."""
    times = given_times(folder, [item.path for item in every or items])

    def dated(item: Item, time: datetime | None) -> Item:
        written = time.isoformat() if time else ""
        changes = {"source": TIMESTAMPS, "marks_end": False, "dateless": False, "doubt": ""}
        return replace(item, capture=replace(item.capture, time=written, stamp=written, **changes))  # type: ignore[arg-type]

    return [dated(item, times[row]) if row in times else item for row, item in enumerate(items)]


def _with_dates(items: list[Item]) -> list[Item]:
    """Give each file that has only a time of day its gallery's commonest date, or else the event's."""
    days = [
        (item.gallery, item.capture.time[:10])
        for item in items
        if item.capture.time and not item.capture.dateless
    ]

    def dated(item: Item) -> Item:
        own = Counter(day for gallery, day in days if gallery == item.gallery) or Counter(
            day for _, day in days
        )
        if not own:
            return item
        day = own.most_common(1)[0][0]
        time = datetime.fromisoformat(day) + (datetime.fromisoformat(item.capture.time) - NO_DATE)
        doubt = f"its {item.capture.source} has no date, so {day} is taken from the other files"
        return replace(item, capture=replace(item.capture, time=time.isoformat(), doubt=doubt))

    return [dated(item) if item.capture.dateless else item for item in items]


def doubts_of(event: Event) -> list[Fault]:
    """Return what is doubtful about the files' stamps.

    A later chapter's time code runs on from the stamp that it shares, so only the first chapter's counts.
    """
    firsts = {
        (item.gallery, item.capture.stamp or item.name): item for item in reversed(event.items)
    }
    return [
        Fault(item.path, None, item.capture.doubt)
        for item in reversed(firsts.values())
        if item.capture.doubt
    ]


def read_event(folder: Path, limit: int | None = None) -> Event:
    event = list_event(folder)
    captures = read_captures([item.path for item in event.items[:limit]])
    items = [
        replace(item, capture=capture) for item, capture in zip(event.items, captures, strict=False)
    ]
    galleries = list(dict.fromkeys(item.gallery for item in items))
    return Event(
        event.folder, galleries, _with_dates(with_given_times(event.folder, items, event.items))
    )


def faults_of(event: Event) -> list[Fault]:
    undated = f"has no capture time; it is placed by its content if it can be, or give it one in {TIMESTAMPS}"
    return [
        Fault(i.path, None, i.capture.fault or undated)
        for i in event.items
        if i.capture.fault or not i.capture.time
    ]


def picture_rows(event: Event) -> tuple[list[int], list[float]]:
    """Return the file of each photo and then of each video's key frames, and the picture's time within that file."""
    from firstrun.media.video import key_times

    rows = [(row, 0.0) for row, item in enumerate(event.items) if item.capture.photo]
    for row, item in enumerate(event.items):
        rows += (
            [(row, float(time)) for time in key_times(item.capture.seconds)]
            if item.capture.video
            else []
        )
    return [row for row, _ in rows], [time for _, time in rows]


def items(data: Path) -> list[str]:
    """Return the galleries."""
    return list_event(data).galleries


def inspect(data: Path) -> Inspection:
    event = read_event(data)
    for doubt in doubts_of(event):
        warn(doubt)
    files = {
        item.name: {
            "kind": "+".join(
                kind for kind in ("photo", "video", "sound") if getattr(item.capture, kind)
            )
            or None,
            "time": item.capture.time or None,
            "source": item.capture.source or None,
            "marks": ("end" if item.capture.marks_end else "start") if item.capture.time else None,
            "seconds": item.capture.seconds or None,
            "lat": item.capture.lat,
            "lon": item.capture.lon,
        }
        for item in event.items
    }
    return Inspection(
        {"galleries": len(event.galleries), "reference": event.galleries[0], "files": files},
        faults_of(event),
    )
