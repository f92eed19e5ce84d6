"""The table by the minute that later editions of the collection have, in place of the XML."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstrun.datasets.lifelog import photo_folder
from firstrun.datasets.lifelog.collection import (
    MINUTE,
    Collection,
    id_fault,
    sensor_reading,
    slot_of,
)
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.errors import FileError, quoted
from firstrun.io.files import MB, only_one, walk
from firstrun.io.headers import find_header, named_rows
from firstrun.io.terminal import warn
from firstrun.media.capture import parse_stamp, time_in_name

# Our key for each column, and the names that it may have in the header.
_COLUMNS = {
    "local_time": ("localtime",),
    "utc_time": ("utctime",),
    "minute_id": ("minuteid",),
    "name": ("name", "semanticname"),
    "activity": ("activity", "activitytype"),
    "song": ("song",),
    "pulse": ("heart", "heartrate"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude"),
}
_MAX_PICTURES = 60  # In a minute.
_PICTURE_COLUMNS = {f"img{number:02}_id": (f"img{number:02}id",) for number in range(_MAX_PICTURES)}

# Year, month, day, hour and minute, as in UTC_2018-06-01_00:55 or 20180601_0055.
_TIME = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[_ T](\d\d?):?(\d\d)")
_USER = re.compile(r"u\d+(?=_)")  # The start of a minute's id, such as u1_20180601_0055.
_CAMERA_NAME = re.compile(r"\d{8}_\d{6}_\d{3}")  # As in 20160815_050835_000.jpg, which is in UTC.


class Minute(NamedTuple):
    """One row of the table."""

    local: datetime
    utc: datetime | None
    user: str
    cells: dict[str, str]  # By the keys of _COLUMNS, as far as the table has them.
    pictures: list[str]  # The ids that it lists.


def find_table(folder: Path) -> Path | None:
    """Return the CSV file that has a local time, and also a minute's id or a time in UTC."""
    tables = []
    for path in walk(folder, [".csv"], depth=2):
        header = find_header(path, _COLUMNS, ["local_time"])
        if header and header.places.keys() & {"minute_id", "utc_time"}:
            tables.append(path)
    return only_one(folder, tables, "tables by the minute")


def read_table(folder: Path, table: Path, max_days: int) -> Collection:
    """Read the table. If it lists no pictures, the folder's photos are placed by their times."""
    photos = photo_folder.find_photos(folder)
    photos_by_stem = {path.stem.lower(): path for path in photos}
    rows = list(_read_minutes(table))
    user_days = sorted({(row.user, row.local.date()) for row in rows})
    if len(user_days) > max_days:
        raise FileError(table, f"over the limit of {max_days} days; split the collection")

    records = np.zeros((len(user_days), MINUTES), MINUTE)
    collection = Collection(
        table,
        days=[day for _, day in user_days],
        users=[user for user, _ in user_days],
        minutes=list(records),  # Views, which are filled below.
    )
    day_numbers = {user_day: number for number, user_day in enumerate(user_days)}
    local_slots: dict[datetime | None, int] = {}
    utc_slots: dict[datetime | None, int] = {}
    for row in rows:
        slot = slot_of(day_numbers[row.user, row.local.date()], row.local)
        local_slots[row.local] = slot
        utc_slots[row.utc] = slot
        records.flat[slot] = _record(row.cells, collection)
        for identifier in row.pictures:
            named = Path(identifier)
            path = photos_by_stem.get(named.stem.lower(), folder / f"{named.name}.jpg")
            collection.add_picture(identifier, path, slot)

    if not collection.ids:
        _add_photos_by_time(collection, folder, photos, local_slots, utc_slots)
    return collection


def _read_minutes(path: Path) -> Iterator[Minute]:
    for line, cells in named_rows(path, _COLUMNS | _PICTURE_COLUMNS, ["local_time"], 1024 * MB):
        local = _time_in(cells["local_time"])
        if local is None:
            message = (
                f"the local time {quoted(cells['local_time'])} must read like 2018-06-01_00:55"
            )
            raise FileError(path, message, line)

        pictures = [cell for key, cell in cells.items() if key in _PICTURE_COLUMNS and cell]
        for identifier in pictures:
            fault = id_fault(identifier)
            if fault:
                raise FileError(path, fault, line)

        user = _USER.match(cells.get("minute_id", "").lower())
        yield Minute(
            local=local,
            utc=_time_in(cells.get("utc_time", "")),
            user=user[0] if user else "",
            cells=cells,
            pictures=pictures,
        )


def _time_in(cell: str) -> datetime | None:
    match = _TIME.search(cell)
    if not match:
        return None
    year, month, day, hour, minute = match.groups()
    return parse_stamp(f"{year}-{month}-{day} {hour}:{minute}")


def _record(cells: Mapping[str, str], collection: Collection) -> tuple[float, ...]:
    """Return the fields of a row's MINUTE. The collection gives any new name its code."""
    return (
        collection.places[cells.get("name", "")],
        collection.movements[cells.get("activity", "").lower()],
        bool(cells.get("song")),
        sensor_reading(cells.get("pulse", "")),
        sensor_reading(cells.get("lat", "")),
        sensor_reading(cells.get("lon", "")),
    )


def _add_photos_by_time(
    collection: Collection,
    folder: Path,
    photos: Sequence[Path],
    local_slots: Mapping[datetime | None, int],
    utc_slots: Mapping[datetime | None, int],
) -> None:
    """Add each photo to the minute in which it was taken, for a table that lists no pictures."""
    local_times = photo_folder.local_times(folder, photos)
    identifiers = photo_folder.identifiers(photos, folder)
    has_utc = len(utc_slots) > 1  # Without that column, the only key is None.
    for path, identifier, local_time in zip(photos, identifiers, local_times, strict=True):
        utc_time = None
        if has_utc and _CAMERA_NAME.fullmatch(path.stem):
            utc_time = time_in_name(path)
        time = utc_time or local_time
        if time is None:
            continue
        slots = utc_slots if utc_time else local_slots
        minute = time.replace(second=0, microsecond=0)
        if minute in slots:
            collection.add_picture(identifier, path, slots[minute])

    passed_over = len(photos) - len(collection.ids)
    if passed_over:
        warn(
            f"{collection.metadata}: passed over {passed_over} photo(s) "
            "that were taken in none of its minutes"
        )
