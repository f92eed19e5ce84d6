"""`firstrun align` on photos: each camera's clock against the first one's, and the corrected times as sidecars."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from firstrun.datasets.events.records import MOST_MEDIA, Event, Item, media_in, with_given_times
from firstrun.engine import devices
from firstrun.errors import FileError, InputError, some
from firstrun.io.terminal import note, warn
from firstrun.media.timestamps import TIMESTAMPS
from firstrun.media.xmp import write_sidecar
from firstrun.models.events.decision import certainties
from firstrun.models.events.media import Media, cached_captures
from firstrun.models.events.model import GallerySynchronizer
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.stamps import by_reference

_UNITS = (("year", 365 * 86400), ("day", 86400), ("h", 3600), ("min", 60), ("s", 1))


def _items(named: Path) -> list[Item]:
    if not named.exists():
        raise FileError(named, "no such file or folder; check the path")
    folder, paths = (named, media_in(named)) if named.is_dir() else (named.parent, [named])
    if len(paths) > MOST_MEDIA:
        raise FileError(named, f"holds more than {MOST_MEDIA:,} media files; split the event")
    captures = cached_captures(paths)
    items = [Item(str(path), str(folder), path, capture) for path, capture in zip(paths, captures, strict=True)]
    if not named.is_dir():
        return items
    if named.name not in ("", "..") and (named.parent / TIMESTAMPS).is_file():  # A gallery of an event.
        others = [Item("", "", path) for path in media_in(named.parent) if not path.is_relative_to(named)]
        return with_given_times(named.parent, items, [*items, *others])
    return with_given_times(folder, items)


def event_of(named: Sequence[Path]) -> Event:
    """A gallery for each folder, or for each camera where a folder mixes them.

    One folder whose subfolders each hold one camera is taken as those subfolders, since two phones of one model cannot
    be told apart otherwise.
    """
    items = list({item.path: item for path in named for item in _items(path)}.values())

    def cameras(own: Sequence[Item]) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        for item in own:
            found[item.gallery] |= {item.capture.camera} - {""}
        return found

    if len(named) == 1 and named[0].is_dir():
        inner = [replace(item, gallery=item.path.relative_to(named[0]).parts[0]) for item in items]
        if all(item.path.parent != named[0] for item in items) and max(map(len, cameras(inner).values())) < 2:
            items = inner
    found = cameras(items)

    def gallery(item: Item) -> str:
        if len(found[item.gallery]) < 2 and len(found) > 1:
            return item.gallery
        return (f"{item.gallery}: " if len(found) > 1 else "") + (item.capture.camera or "unknown camera")

    items = [replace(item, gallery=gallery(item)) for item in items]
    galleries = list(dict.fromkeys(item.gallery for item in sorted(items, key=lambda item: not item.capture.time)))
    if len(galleries) < 2:
        raise InputError("these photos seem to be from one camera; put each camera's photos into a folder of its own")
    return Event(named[0], galleries, items)


def in_words(seconds: float, precision: float) -> str:
    """Such as "1 day 2 min", rounded to the largest unit that is no coarser than `precision`."""
    step = next((size for _, size in _UNITS if size <= precision), 1)
    rest, parts = round(abs(seconds) / step) * step, []
    for name, size in _UNITS:
        count, rest = divmod(rest, size)
        parts += [f"{count} {name}{'s' * (count > 1 and size > 3600)}"] * bool(count)
    return " ".join(parts)


def said(fast: float | None, error: float | None) -> str:
    """A clock's error, as people say it."""
    if fast is None:
        return "unknown"
    amount, bar = in_words(fast, error or 1), in_words(max(error or 0, 1), error or 1)
    verdict = f"{amount} {'fast' if fast > 0 else 'slow'}" if amount else "right"
    return f"{verdict}, give or take {bar}" if error is not None else f"{verdict}, as a guess"


def _fast(own: datetime, corrected: datetime) -> float:
    """A clock without a zone is compared by what it shows."""
    if not (own.tzinfo and corrected.tzinfo):
        own, corrected = own.replace(tzinfo=None), corrected.replace(tzinfo=None)
    return (own - corrected).total_seconds()


def align_cameras(
    named: Sequence[Path], settings: EventSettings, reference: str | None, xmp: bool
) -> list[dict[str, Any]]:
    """For each camera: `offset` as in a run, and `fast`, which is by how many seconds the time it shows is ahead."""
    media = Media(event_of(named), settings.workers)
    media.reference, model = media.event.reference(reference), GallerySynchronizer.restore({}, settings)
    with devices.running(settings) as runtime:
        solution = model.solve(media, model.cached_pictures(runtime, media), runtime.device).solution
    times = by_reference(media.items, media.reference, solution.times)
    dated = [(item, time) for item, time in zip(media.items, times, strict=True) if time and item.capture.time]
    if undated := [item.name for item in media.items if not item.capture.time]:
        warn(f"these cannot be read, or have no capture time, which a {TIMESTAMPS} can give: {some(undated, 3)}")
    if xmp:
        photos = [(item, time) for item, time in dated if item.capture.photo]
        if kept := [item.name for item, time in photos if not write_sidecar(item.path, time)]:
            warn(f"these have another program's sidecar, which is left as it is: {some(kept)}")
        note(f"Wrote {len(photos) - len(kept):,} sidecars.")
    cameras = []
    for name, own in certainties(solution).items():
        leads = [_fast(datetime.fromisoformat(i.capture.time), time) for i, time in dated if i.gallery == name]
        fast = 0.0 if name == media.reference else median(leads) if leads else None
        clock = "the reference" if name == media.reference else said(fast, own["error"])
        files = [item.name for item in media.items if item.gallery == name]
        cameras.append({"camera": name, "clock": clock, "fast": fast, **own, "files": files})
    return cameras
