"""MediaEval SEM 2015, in this project's own layout: an event is a folder with a subfolder for each gallery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from firstrun.datasets import Inspection
from firstrun.datasets.timestamps import TIMESTAMPS, given_times
from firstrun.errors import Fault, FileError, InputError, suggestion
from firstrun.files import children, folded, walk
from firstrun.media.capture import Capture, read_captures

MOST_MEDIA = 50_000
_NOT_MEDIA = {".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".pdf", ".log", ".m3u", ".m3u8"}
_NOT_MEDIA |= {".xmp", ".aae", ".thm", ".lrv", ".srt"}  # What cameras put beside their files.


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
        found = [gallery for gallery in self.galleries if name is None or folded(gallery) == folded(name)]
        if not found:
            raise InputError(
                f"--reference {name} is no gallery of {self.folder}; {suggestion(str(name), self.galleries)}"
            )
        return found[0]


def _media(folder: Path, depth: int = 4) -> list[Path]:
    return [path for path in walk(folder, depth=depth) if path.suffix.lower() not in _NOT_MEDIA]


def list_event(folder: Path) -> Event:
    """The files, without their times. A folder around the galleries, as unpacking leaves it, is stepped through."""
    galleries = {child.name: media for child in children(folder) if child.is_dir() and (media := _media(child))}
    if len(galleries) == 1 and not _media(inner := folder / next(iter(galleries)), depth=0):
        return list_event(inner)
    if not galleries:
        raise FileError(
            folder, "has no subfolders with media; an event has one for each gallery (for loose files, use `align`)"
        )
    items = [
        Item(path.relative_to(folder).as_posix(), name, path) for name, media in galleries.items() for path in media
    ]
    if len(items) > MOST_MEDIA:
        raise FileError(folder, f"holds more than {MOST_MEDIA:,} media files; split the event")
    for item in items:
        if not item.name.replace("\xa0", " ").replace("\u202f", " ").isprintable():
            raise FileError(item.path, "the name holds a tab or another character that a run cannot carry; rename it")
    return Event(folder, list(galleries), items)


def _overridden(event: Event, items: list[Item]) -> list[Item]:
    times = given_times(event.folder, [item.path for item in event.items])

    def dated(item: Item, time: datetime | None) -> Item:
        written = time.isoformat() if time else ""
        return replace(item, capture=replace(item.capture, time=written, source=TIMESTAMPS, marks_end=False))

    return [dated(item, times[row]) if row in times else item for row, item in enumerate(items)]


def read_event(
    folder: Path, limit: int | None = None, captures: Callable[[Sequence[Path]], list[Capture]] = read_captures
) -> Event:
    event = list_event(folder)
    items = event.items[:limit]
    items = [replace(item, capture=found) for item, found in zip(items, captures([i.path for i in items]), strict=True)]
    return Event(event.folder, list(dict.fromkeys(item.gallery for item in items)), _overridden(event, items))


def faults_of(event: Event) -> list[Fault]:
    undated = f"has no capture time; it is placed by its content if it can be, or give it one in {TIMESTAMPS}"
    return [
        Fault(i.path, None, i.capture.fault or undated) for i in event.items if i.capture.fault or not i.capture.time
    ]


def inspect(data: Path) -> Inspection:
    event = read_event(data)
    files = {
        item.name: {
            "kind": "+".join(kind for kind in ("photo", "video", "sound") if getattr(item.capture, kind)) or None,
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
        {"galleries": len(event.galleries), "reference": event.galleries[0], "files": files}, faults_of(event)
    )
