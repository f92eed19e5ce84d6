"""`firstrun align` on photos: each camera's clock against the first one's, and the corrected times as sidecars."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.events.records import Event, Item
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.errors import abbreviated
from firstrun.io.terminal import note, warn
from firstrun.media.timestamps import TIMESTAMPS
from firstrun.media.xmp import update_sidecar
from firstrun.models.events.decision import Solved
from firstrun.models.events.library import clocks_of, on_one_footing, read_items
from firstrun.models.events.media import Media
from firstrun.models.events.model import EventBaseline
from firstrun.models.events.outings import Outing, Recipe
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.stamps import by_reference

# Sidecars are written from this confidence up, where over 99% of the answers in benchmarks/outings.py are right.
XMP_CONFIDENCE = 0.97
_UNITS = (("year", 365 * 86400), ("day", 86400), ("h", 3600), ("min", 60), ("s", 1))


def _event(folder: Path, items: list[Item], reference: str | None) -> Event:
    """Return the event of some clocks, with the reference first."""
    clocks = list(
        dict.fromkeys(
            item.gallery for item in sorted(items, key=lambda item: not item.capture.time)
        )
    )
    first = Event(folder, clocks, items).reference(reference)
    return Event(folder, sorted(clocks, key=first.__ne__), on_one_footing(items, first))


def _solved(runtime: Runtime, model: EventBaseline, event: Event) -> tuple[Media, Solved]:
    media = Media(event, model.settings.workers)
    return media, model.solve(media, model.cached_pictures(runtime, media), runtime.device)


def split_where_set(media: Media, solved: Solved, recipe: Recipe) -> dict[str, str | None]:
    """Return a new clock for each file of a camera whose lag changes through time; None where its side is unknown."""
    files, names, changes = solved.pictures.files, media.event.galleries, {}
    owners, placed = media.galleries[files], solved.solution.times[files]
    for number, name in enumerate(names[1:], 1):
        own = (owners == number) & [media.captures[row].photo for row in files]
        times = np.where(
            own,
            media.readings[files],
            np.where(owners == number, np.nan, placed + solved.pictures.times),
        )
        outing = Outing(solved.pictures, times, own.astype(int), recipe)
        if len(outing.rows) < 2 or len(stretches := outing.stretches(0, 1)) < 2:
            continue
        starts, ends, lags = np.array(stretches).T
        # A clock that was put back showed some times twice.
        back = np.maximum(-np.diff(lags), 0)
        ends[:-1], starts[1:] = (
            np.minimum(ends[:-1], starts[1:] - back),
            np.maximum(starts[1:], ends[:-1] + back),
        )
        starts[0], ends[-1] = -np.inf, np.inf
        for row in np.flatnonzero(media.galleries == number):
            sides = np.flatnonzero((starts <= media.readings[row]) & (media.readings[row] <= ends))
            changes[media.items[row].name] = (
                f"{name}, part {sides[0] + 1}" if len(sides) == 1 else None
            )
    return changes


def in_words(seconds: float, precision: float) -> str:
    """Return a span such as "1 day 2 min", rounded to the largest unit that is no coarser than `precision`."""
    step = next((size for _, size in _UNITS if size <= precision), 1)
    rest, parts = round(abs(seconds) / step) * step, []
    for name, size in _UNITS:
        count, rest = divmod(rest, size)
        parts += [f"{count} {name}{'s' * (count > 1 and size > 3600)}"] * bool(count)
    return " ".join(parts)


def said(fast: float | None, error: float | None) -> str:
    """Return a clock's error, as people say it."""
    if fast is None:
        return "unknown"
    amount, bar = in_words(fast, error or 1), in_words(max(error or 0, 1), error or 1)
    verdict = f"{amount} {'fast' if fast > 0 else 'slow'}" if amount else "right"
    return f"{verdict}, give or take {bar}" if error is not None else f"{verdict}, as a guess"


def _fast(own: datetime, corrected: datetime) -> float:
    """Return the seconds by which a time is ahead. A clock without a zone is compared by what it shows."""
    if not (own.tzinfo and corrected.tzinfo):
        own, corrected = own.replace(tzinfo=None), corrected.replace(tzinfo=None)
    return (own - corrected).total_seconds()


def _write_sidecars(photos: Sequence[Path], times: Mapping[Path, datetime]) -> None:
    """Write the corrected times, and take back those of an earlier run that this one does not stand by."""
    blocked = [path for path in photos if not update_sidecar(path, times.get(path))]
    if kept := [path for path in blocked if path in times]:
        warn(
            f"these have a sidecar that someone else wrote or changed, which is left as it is: {abbreviated(kept)}"
        )
    note(f"{len(times) - len(kept):,} photo(s) have a sidecar with the corrected time.")


def _why_left(camera: Mapping[str, Any]) -> str:
    """Return why a camera's photos get no sidecars, or "" if they do."""
    if camera["fast"] is None:
        return "it shares too little with the others"
    if camera["confidence"] < XMP_CONFIDENCE or camera["error"] is None:
        return f"a confidence of {camera['confidence']:.2f} is below {XMP_CONFIDENCE}"
    return (
        "its clock is right, as far as the photos tell"
        if abs(camera["fast"]) < min(camera["error"], 60)
        else ""
    )


def align_cameras(
    named: Sequence[Path], settings: EventSettings, reference: str | None, xmp: bool
) -> list[dict[str, Any]]:
    """Return each clock: its `offset` as in a run, and `fast`, the seconds by which the time that it shows is ahead."""
    every = read_items(named)
    items, copies = clocks_of(every)
    model = EventBaseline(settings)
    model.recipe = Recipe(real_errors=True)
    with devices.running(settings) as runtime:
        media, solved = _solved(runtime, model, _event(named[0], items, reference))
        changes = split_where_set(media, solved, model.recipe) if settings.method != "plain" else {}
        if changes:
            items = [
                replace(item, gallery=own)
                for item in items
                if (own := changes.get(item.name, item.gallery))
            ]
            media, solved = _solved(runtime, model, _event(named[0], items, media.reference))
        exit_unless_rank_zero()
    if unclear := [name for name, own in (copies | changes).items() if own is None]:
        warn(
            f"left alone, since it is unclear which clock, or side of its change, they are on: {abbreviated(unclear, 3)}"
        )
    if undated := [item.name for item in every if not item.capture.time]:
        warn(
            f"these cannot be read, or have no capture time, which a {TIMESTAMPS} can give: {abbreviated(undated, 3)}"
        )

    times = by_reference(media.items, media.reference, solved.solution.times)
    dated = [
        (item, time)
        for item, time in zip(media.items, times, strict=True)
        if time and item.capture.time
    ]
    cameras: list[dict[str, Any]] = []
    corrected: dict[Path, datetime] = {}
    for name, certainty in solved.solution.galleries.items():
        leads = [
            _fast(datetime.fromisoformat(i.capture.time), time)
            for i, time in dated
            if i.gallery == name
        ]
        fast = 0.0 if name == media.reference else median(leads) if leads else None
        clock = "the reference" if name == media.reference else said(fast, certainty["error"])
        files = [item.name for item in media.items if item.gallery == name]
        cameras.append({"camera": name, "clock": clock, "fast": fast, **certainty, "files": files})
        if xmp and name != media.reference and (reason := _why_left(cameras[-1])):
            note(f"{name} gets no sidecars: {reason}.")
        elif name != media.reference:
            corrected |= {
                item.path: time
                for item, time in dated
                if item.gallery == name and item.capture.photo
            }
    if xmp:
        corrected |= {
            Path(name): corrected[own.path]
            for name, own in copies.items()
            if own and own.path in corrected
        }
        _write_sidecars([item.path for item in every if item.capture.photo], corrected)
    return cameras
