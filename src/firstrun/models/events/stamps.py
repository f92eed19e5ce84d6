"""What a gallery's time stamps mean: which files are chapters of one take, and what its zone is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from firstrun.datasets.events.records import Item
from firstrun.media.capture import NO_DATE, Capture, time_in_name
from firstrun.sync.matching import Link
from firstrun.sync.method import STAMP_REACH, ZONE_MARGIN

HOUR = 3600
# Time zones are whole quarters of an hour, between these two.
_QUARTER_HOUR = 900
_MIN_ZONE = -12 * HOUR
_MAX_ZONE = 14 * HOUR
_NAME_TOLERANCE = 30  # The seconds that a time in a file's name may be off its stamp, zone apart.

# Guessing a zone. The costs are in the log of seconds.
_MAX_LOCAL_FILES = 500
_MAX_ZONED_FILES = 200
_NEAR_SECONDS = 120  # Added to each distance, so that much shorter ones all count the same.
_ODD_ZONE_COST = 0.7  # Zones of whole hours are the commonest.
_ANY_ZONE_COST = 0.1  # Many cameras write one local clock everywhere, so 0 is likelier still.

# How field recorders end the names of parallel tracks: "_Tr1", "-track_2", "_LR" or "_MIX".
_TRACK = re.compile(r"[\W_](tr(ack)?[\W_]?\d+|lr|mix)$", re.IGNORECASE)


# Chapters. A camera may cut a long take into several files, and give them all the same stamp.


def sharing_a_stamp(items: Sequence[Item]) -> list[list[int]]:
    """Return the rows of each set of recordings that share a gallery, a file type and a stamp.

    The rows are in the order of the files' names. A file that is named as a track is in no set.
    """
    takes = defaultdict(list)
    for row, item in enumerate(items):
        capture = item.capture
        if capture.seconds and capture.time and not _TRACK.search(item.path.stem):
            stamp = capture.stamp or capture.time
            takes[item.gallery, item.path.suffix.lower(), stamp].append(row)
    return [rows for rows in takes.values() if len(rows) > 1]


def with_chapters(items: Sequence[Item], links: Sequence[Link]) -> list[Item]:
    """Return the items, with new stamps that put the chapters of each take one after another.

    Recordings that share a stamp count as chapters, unless a link shows that they ran side by side.
    """
    parallel = {(link.first, link.second) for link in links if abs(link.lag) < STAMP_REACH}
    restamped = list(items)
    for rows in sharing_a_stamp(items):
        if any(first in rows and second in rows for first, second in parallel):
            continue

        first_chapter = items[rows[0]].capture
        stamp = datetime.fromisoformat(first_chapter.time)
        lengths = np.array([items[row].capture.seconds for row in rows])
        ends = np.cumsum(lengths)  # In seconds from the start of the take.
        if first_chapter.marks_end:
            shifts = ends - lengths.sum()  # From the take's end to each chapter's.
        else:
            shifts = ends - lengths  # From the take's start to each chapter's.

        for row, shift in zip(rows, shifts.tolist(), strict=True):
            time = stamp + timedelta(seconds=shift)
            capture = replace(
                items[row].capture, time=time.isoformat(), marks_end=first_chapter.marks_end
            )
            restamped[row] = replace(items[row], capture=capture)
    return restamped


# Zones. A phone may stamp its videos in UTC, and its photos in local time without a zone.


@dataclass(frozen=True)
class Zone:
    """Local time minus UTC. A guess is `clear` if no other zone fits nearly as well."""

    seconds: float
    guessed: bool = False
    clear: bool = True

    def __str__(self) -> str:
        sign = "-" if self.seconds < 0 else "+"
        hours, minutes = divmod(round(abs(self.seconds) / 60), 60)
        return f"{sign}{hours:02}:{minutes:02}"


def zone_of(zoned: Sequence[Item], local: Sequence[Item]) -> Zone:
    """Return a gallery's time zone: as a stamp or a name states it, or else a guess.

    Args:
        zoned: the gallery's files whose stamps have a zone, which may be UTC.
        local: its files whose stamps have none.
    """
    for item in zoned:
        seconds = _stated_zone(item)
        if seconds is not None:
            return Zone(seconds)
    return _guess_zone(zoned, local)


def _stated_zone(item: Item) -> float | None:
    """Return the zone of a stamp that is not in UTC, or that a local time in the name implies."""
    utc_offset = datetime.fromisoformat(item.capture.time).utcoffset()
    if utc_offset:
        return utc_offset.total_seconds()

    named_time = time_in_name(item.path)
    if not named_time:
        return None
    local_start = named_time.replace(tzinfo=UTC).timestamp()
    # The stamp may mark the recording's start, or its end.
    for length in (0, item.capture.seconds):
        difference = local_start + length - item.capture.reading
        nearest_zone = _QUARTER_HOUR * round(difference / _QUARTER_HOUR)
        if abs(difference) <= _MAX_ZONE and abs(difference - nearest_zone) < _NAME_TOLERANCE:
            return float(nearest_zone)
    return None


def _guess_zone(zoned: Sequence[Item], local: Sequence[Item]) -> Zone:
    """Return the zone that puts the zoned files closest in time to the local ones."""
    local_readings = [item.capture.reading for item in local[:_MAX_LOCAL_FILES]]
    zoned_readings = [item.capture.reading for item in zoned[:_MAX_ZONED_FILES]]
    differences = np.subtract.outer(local_readings, zoned_readings)  # (local, zoned)

    zones = np.arange(_MIN_ZONE, _MAX_ZONE + 1, _QUARTER_HOUR)
    costs = np.empty(len(zones))
    for row, zone in enumerate(zones):
        to_nearest_local = abs(differences - zone).min(axis=0)
        costs[row] = np.log(to_nearest_local + _NEAR_SECONDS).mean()
    prior_costs = np.zeros(len(zones))
    prior_costs[zones % HOUR != 0] += _ODD_ZONE_COST
    prior_costs[zones != 0] += _ANY_ZONE_COST
    costs += prior_costs

    best, runner_up = np.argsort(costs, kind="stable")[:2]
    # A cost is a mean over files, so the same lead says more when there are more of them.
    margin = (costs[runner_up] - costs[best]) * np.sqrt(len(zoned_readings))
    return Zone(float(zones[best]), guessed=True, clear=bool(margin > ZONE_MARGIN))


# A gallery's main clock.


def clock_rank(captures: Sequence[Capture]) -> tuple[int, int]:
    """Return the key by which a gallery's main clock is the highest: its photos, then its files."""
    photo_count = sum(capture.photo for capture in captures)
    return photo_count, len(captures)


def by_reference(items: Sequence[Item], reference: str, times: np.ndarray) -> list[datetime | None]:
    """Convert times on the reference's main clock to dates.

    Args:
        items: the event's files.
        reference: the reference gallery.
        times: seconds since 1970, or NaN.

    Returns:
        A date for each time, or None. It is in the zone of that clock's nearest stamp, if that has
        one, since a journey may cross zones.
    """
    dated = [item.capture for item in items if item.gallery == reference and item.capture.time]
    local = [capture for capture in dated if not capture.zoned]
    zoned = [capture for capture in dated if capture.zoned]
    main_clock = max(local, zoned, key=clock_rank)
    readings = np.array([capture.reading for capture in main_clock])

    def as_date(seconds: float) -> datetime | None:
        try:
            nearest = main_clock[abs(readings - seconds).argmin()]
            zone = datetime.fromisoformat(nearest.time).tzinfo
            time = NO_DATE + timedelta(seconds=seconds)
            if zone:
                return time.replace(tzinfo=UTC).astimezone(zone)
            return time
        except (ValueError, OverflowError):
            # The time is NaN or beyond the calendar, or the reference has no stamp at all.
            return None

    return [as_date(seconds) for seconds in times]
