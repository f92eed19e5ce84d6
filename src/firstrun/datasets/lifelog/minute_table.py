"""The table by the minute that later editions of the collection have, in place of the XML."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from firstrun.errors import FileError, quoted
from firstrun.io.files import MB, only_one, walk
from firstrun.io.tables import find_header, named_rows
from firstrun.media.capture import parse_stamp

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
_PICTURES = {f"img{n:02}_id": (f"img{n:02}id",) for n in range(_MAX_PICTURES)}


class Minute(NamedTuple):
    """One row. `cells` has the keys of _COLUMNS that the table has, and `pictures` the ids that it lists."""

    local: datetime
    utc: datetime | None
    user: str
    cells: dict[str, str]
    pictures: list[str]


def find_table(folder: Path) -> Path | None:
    headers = {
        path: find_header(path, _COLUMNS, ["local_time"])
        for path in walk(folder, [".csv"], depth=2)
    }
    tables = [
        path
        for path, header in headers.items()
        if header and header.places.keys() & {"minute_id", "utc_time"}
    ]
    return only_one(folder, tables, "tables by the minute")


def _time(text: str) -> datetime | None:
    """Return the minute in a cell such as UTC_2018-06-01_00:55 or 20180601_0055."""
    parts = re.search(r"(\d{4})-?(\d\d)-?(\d\d)[_ T](\d\d?):?(\d\d)", text)
    return parse_stamp("{}-{}-{} {}:{}".format(*parts.groups())) if parts else None


def read_minutes(path: Path) -> Iterator[Minute]:
    for line, row in named_rows(path, _COLUMNS | _PICTURES, ["local_time"], 1024 * MB):
        if (local := _time(row["local_time"])) is None:
            raise FileError(
                path,
                f"the local time {quoted(row['local_time'])} must read like 2018-06-01_00:55",
                line,
            )
        pictures = [row[key] for key in row if key in _PICTURES and row[key]]
        if strays := [name for name in pictures if re.search(r'[,"\s]', name)]:
            raise FileError(
                path,
                f"the id {quoted(strays[0])} holds a comma, quote or space, which a run cannot carry",
                line,
            )
        user = re.match(r"u\d+(?=_)", row.get("minute_id", "").lower())
        yield Minute(local, _time(row.get("utc_time", "")), user[0] if user else "", row, pictures)
