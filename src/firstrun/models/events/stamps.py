"""What a gallery's stamps mean: which files are chapters of one take, and in which zone its local times are."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from firstrun.datasets.events.records import Item
from firstrun.grouping import grouped
from firstrun.media.capture import NO_DATE, Capture, time_in_name
from firstrun.sync.matching import Link
from firstrun.sync.method import STAMP_REACH, ZONE_MARGIN

_QUARTER_HOUR = 900
_TRACK = re.compile(
    r"[\W_](tr(ack)?[\W_]?\d+|lr|mix)$", re.IGNORECASE
)  # As field recorders name parallel files.


def sharing_a_stamp(items: Sequence[Item]) -> list[list[int]]:
    """Return the sets of recordings that share a stamp, each of one gallery and kind, in the order of their names."""
    rows = grouped(
        ((item.gallery, item.path.suffix.lower(), item.capture.stamp or item.capture.time), row)
        for row, item in enumerate(items)
        if item.capture.seconds and item.capture.time and not _TRACK.search(item.path.stem)
    )
    return [some for some in rows.values() if len(some) > 1]


def with_chapters(items: Sequence[Item], links: Sequence[Link]) -> list[Item]:
    """Put recordings that share a stamp one after another, unless a link shows that they ran side by side."""
    parallel = {(link.first, link.second) for link in links if abs(link.lag) < STAMP_REACH}
    restamped = list(items)
    for rows in sharing_a_stamp(items):
        if any(first in rows and second in rows for first, second in parallel):
            continue
        first = items[rows[0]].capture
        lengths = np.array([items[row].capture.seconds for row in rows])
        after = np.cumsum(lengths) - (lengths.sum() if first.marks_end else lengths)
        for row, seconds in zip(rows, after.tolist(), strict=True):
            time = datetime.fromisoformat(first.time) + timedelta(seconds=seconds)
            capture = replace(items[row].capture, time=time.isoformat(), marks_end=first.marks_end)
            restamped[row] = replace(items[row], capture=capture)
    return restamped


@dataclass(frozen=True)
class Zone:
    """Local time minus UTC. A guess is `clear` if no other zone fits nearly as well."""

    seconds: float
    guessed: bool = False
    clear: bool = True

    def __str__(self) -> str:
        minutes = round(abs(self.seconds) / 60)
        return f"{'-' if self.seconds < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def _stated_zone(item: Item) -> float | None:
    if shift := datetime.fromisoformat(item.capture.time).utcoffset():
        return shift.total_seconds()
    if named := time_in_name(item.path):
        for length in (0, item.capture.seconds):
            gap = named.replace(tzinfo=UTC).timestamp() + length - item.capture.reading
            nearest = _QUARTER_HOUR * round(gap / _QUARTER_HOUR)
            if abs(gap) <= 14 * 3600 and abs(gap - nearest) < 30:
                return float(nearest)
    return None


def zone_of(zoned: Sequence[Item], local: Sequence[Item]) -> Zone:
    """Return a gallery's time zone: from a stamp or a name, or else the one that puts its kinds of file closest."""
    for item in zoned:
        if (stated := _stated_zone(item)) is not None:
            return Zone(stated)
    gaps = np.subtract.outer(
        [i.capture.reading for i in local[:500]], [i.capture.reading for i in zoned[:200]]
    )
    shifts = np.arange(-12 * 3600, 14 * 3600 + 1, _QUARTER_HOUR)
    costs = np.array([np.log(abs(gaps - shift).min(0) + 120).mean() for shift in shifts])
    # Zones of whole hours are the commonest, and many cameras write one local clock everywhere.
    costs += 0.7 * (shifts % 3600 != 0) + 0.1 * (shifts != 0)
    best, second = np.argsort(costs, kind="stable")[:2]
    return Zone(
        float(shifts[best]),
        True,
        bool((costs[second] - costs[best]) * np.sqrt(gaps.shape[1]) > ZONE_MARGIN),
    )


def by_reference(items: Sequence[Item], reference: str, times: np.ndarray) -> list[datetime | None]:
    """Convert seconds by the reference's clock to dates, in the zone of its nearest stamp if that has one."""
    own = [item.capture for item in items if item.gallery == reference and item.capture.time]
    clocks = [[capture for capture in own if capture.zoned == zoned] for zoned in (False, True)]
    main = max(clocks, key=claim_of)
    readings = np.array([capture.reading for capture in main])

    def dated(seconds: float) -> datetime | None:
        with suppress(ValueError, OverflowError):
            zone = datetime.fromisoformat(main[abs(readings - seconds).argmin()].time).tzinfo
            time = NO_DATE + timedelta(seconds=seconds)
            return time.replace(tzinfo=UTC).astimezone(zone) if zone else time
        return None

    return [dated(seconds) for seconds in times]


def claim_of(captures: Sequence[Capture]) -> tuple[int, int]:
    """Return a clock's claim to be its gallery's main one: how many photos it stamps, and then how many files."""
    return sum(capture.photo for capture in captures), len(captures)
