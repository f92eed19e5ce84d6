"""A plain folder of photos as a lifelog collection."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from urllib.parse import quote

from firstrun.cache.sources import read_captures
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.media.capture import time_in_name
from firstrun.media.timestamps import given_times

UNDATED = date.min  # The day of photos that have no time.
_APART = 30  # Minutes between undated photos, so that none is another's context.


def _identifier(path: Path, folder: Path) -> str:
    """Return the path within the folder, with what a run cannot carry written as %20 and the like."""
    name = path.relative_to(folder).as_posix()
    return re.sub(
        r"""[,;|"'%\s\ud800-\udfff]""",
        lambda match: quote(match[0], errors="surrogateescape"),
        name,
    )


def identifiers(paths: Sequence[Path], folder: Path) -> list[str]:
    """Return each photo's id.

    Where paths differ only in case, which scoring forgives, capitals become %41 and so on.
    """
    names = [_identifier(path, folder) for path in paths]
    alike = Counter(name.lower() for name in names)

    def spelled_out(name: str) -> str:
        return "".join(
            letter if letter == letter.lower() else "%" + letter.encode().hex("%")
            for letter in name
        )

    return [name if alike[name.lower()] == 1 else spelled_out(name) for name in names]


def local_times(folder: Path, photos: Sequence[Path]) -> list[datetime | None]:
    """Return each photo's local time: from timestamps.csv, EXIF, or a name such as IMG_20150516_100026.jpg."""
    given = given_times(folder, photos)
    times = []
    for row, (path, capture) in enumerate(zip(photos, read_captures(photos), strict=True)):
        own = datetime.fromisoformat(capture.time) if capture.time else time_in_name(path)
        time = given.get(row, own)
        times.append(time and time.replace(tzinfo=None))
    return times


def days_and_slots(times: Sequence[datetime | None]) -> tuple[list[date], list[int]]:
    days = sorted({time.date() for time in times if time})
    starts = {day: n * MINUTES for n, day in enumerate(days)}
    slots, spare = [], len(days) * MINUTES
    for time in times:
        slots.append(starts[time.date()] + 60 * time.hour + time.minute if time else spare)
        spare += 0 if time else _APART
    return days + [UNDATED] * (-(-spare // MINUTES) - len(days)), slots
