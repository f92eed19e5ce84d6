"""timestamps.csv: lines of `file,time`, which override what the files say.

A time may be written in any usual way, but one that can be read in two ways is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from pathlib import Path

from firstrun.errors import FileError, quoted
from firstrun.io.files import path_key, walk
from firstrun.io.roles import REST, Form, Role, Row, Suspicion, Table
from firstrun.io.tables import MISSING, as_number
from firstrun.media.capture import parse_stamp

TIMESTAMPS = "timestamps.csv"
# In 1973. A smaller number is a date like 20150516, or a spreadsheet's count of days.
_MIN_UNIX_TIME = 1e8
_MAX_UNIX_TIME = 1e10
_MAX_TIME_CELLS = 6  # A separator may have cut one time into so many.

# 16/05/2015, 5-16-15 or 16.5.2015, with the same mark twice.
_NUMERIC_DATE = re.compile(
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{2}|\d{4})\b"
)
_COMPACT_TIME = re.compile(r"^(\d{8})[_ -]?(\d{6})\b")  # 20150516_100026
_YEAR_FIRST = re.compile(r"\d{4}")
# 10:00-11:00 or 10:00:00 - 11:00:00, which would pass for 10:00 in the zone -11:00.
_TIME_RANGE = re.compile(r"(?<![T:\d])\d\d?:\d\d ?-|\d - \d\d?:")
# What may follow a time in a cell to itself: am, pm, or a zone such as Z, +02:00 or GMT+2.
_TIME_SUFFIX = re.compile(r"[ap]m|z|utc|(utc|gmt)?[+-]\d\d?(:?\d\d)?", re.IGNORECASE)
_MIDNIGHT = re.compile(r"[ T]00:00(:00)?$")  # What a spreadsheet adds to a date.
_NO_TIME = {*MISSING, "nat", "-"}  # pandas writes the first of these two, and exiftool the second.
_ZONE_NAME = re.compile(r"(africa|america|asia|australia|europe|pacific)/\w+", re.IGNORECASE)
_NAMED_OFFSET = re.compile(r"(UTC|GMT)[+-]")
_FILE_NAME = re.compile(r"[^\t;,|:]+\.[^\W_]{2,4}")  # No separator, and an ending.


def _are_suffixes(texts: set[str]) -> bool:
    return all(_TIME_SUFFIX.fullmatch(text) or _ZONE_NAME.fullmatch(text) for text in texts)


_FORM = Form(
    roles=(
        Role(
            "file",
            ("path", "filepath", "filename", "sourcefile"),
            required=True,
            vague_titles=("photo", "image", "name"),
            is_name=True,
        ),
        Role("time", ("timestamp", "datetime", "datetimeoriginal", "capturetime", "taken")),
        Role("date"),
        Role("zone", ("timezone", "tz", "utcoffset", "offsettimeoriginal", "ampm"), several=True),
    ),
    order=("file", "time"),
    suspicions=(Suspicion("zone", "zones, or am and pm", _are_suffixes, always=True),),
    ragged=True,
)


def given_times(folder: Path, media: Sequence[Path]) -> dict[int, datetime | None]:
    """Read the timestamps.csv of a folder, and those of its subfolders.

    Returns:
        The time of each file that they name, by its position in `media`. None makes it undated.
    """
    times: dict[int, datetime | None] = {}
    for path in walk(folder, [TIMESTAMPS], depth=1):
        if path.name.lower() != TIMESTAMPS:
            continue
        positions = _positions_by_name(media, folder, path.parent)
        for line, name, time in read_timestamps(path):
            # A path from elsewhere, as exiftool writes it, has further folders at its start.
            parts = path_key(name).split("/")
            endings = ["/".join(parts[start:]) for start in range(max(len(parts) - 1, 1))]
            matches = next((positions[key] for key in endings if key in positions), [])
            if len(matches) != 1:
                cause = "is in several galleries" if matches else "is not in the event"
                raise FileError(path, f"{quoted(name)} {cause}; write it as gallery/file", line)
            earlier_time = times.setdefault(matches[0], time)
            if earlier_time != time:
                raise FileError(path, f"{quoted(name)} already has another time; keep one", line)
    return times


def _positions_by_name(media: Sequence[Path], root: Path, folder: Path) -> dict[str, list[int]]:
    """Return which files in and below `folder` each name may mean.

    A file may be named by its path from `root`, by its path from `folder`, or by its name alone.
    """
    positions = defaultdict(list)
    for position, file in enumerate(media):
        if not file.is_relative_to(folder):
            continue
        keys = {
            path_key(file.relative_to(root).as_posix()),
            path_key(file.relative_to(folder).as_posix()),
            path_key(file.name),
        }
        for key in keys:
            positions[key].append(position)
    return positions


def read_timestamps(path: Path) -> Iterator[tuple[int, str, datetime | None]]:
    """Yield each line's number, file and time. An empty time makes the file undated."""
    table = Table(path, _FORM, _is_data)
    if "date" not in table:
        table.require("file", "time")
    names = {}
    texts = {}
    for line, row in table.rows():
        names[line] = row["file"]
        texts[line] = _time_of(table, row)
    day_first = _is_day_first(path, texts)

    for line, text in texts.items():
        time = None
        if text:
            time = _parse_time(text, day_first)
            if time is None:
                cause = f"cannot read {quoted(text)} as a date with one time of day"
                raise table.error(line, f"{cause}, such as 2015-05-16 10:00:26")
        yield line, names[line], time


def _time_of(table: Table, row: Row) -> str:
    """Return the text of a row's time, which may stand in several cells."""
    time, date = (
        "" if (row[role] or "").lower() in _NO_TIME else row[role] for role in ("time", "date")
    )
    text = time or date
    if time and date:
        if not _parse_time(time, day_first=True):
            text = f"{_MIDNIGHT.sub('', date)} {time}"
    elif text:
        # A separator within the time may have cut it, if it stands in the last column.
        [place] = table.places["time" if time else "date"]
        if place == len(table.titles) - 1:
            text = _time_text([text, *row[REST]])
    else:
        return ""

    for zone in (row["zone"] or {}).values():
        if zone and zone.lower() not in _NO_TIME and not text.endswith(zone):
            text += f" {zone}"
    return text


def _is_data(row: list[str]) -> bool:
    """Return whether a row starts with a file's name, or else has a time in its place."""
    name, *cells = row
    if _FILE_NAME.fullmatch(name):
        return True
    return _parse_time(_time_text(cells), day_first=True) is not None


def _time_text(cells: Sequence[str]) -> str:
    """Join the first cells that make a whole time, and any am, pm or zone after them.

    Further cells are remarks. If no time is found, all cells are joined, for an error to quote.
    """
    for count in range(1, min(len(cells), _MAX_TIME_CELLS) + 1):
        text = " ".join(cells[:count])
        if _parse_time(text, day_first=True):
            suffixes = takewhile(_TIME_SUFFIX.fullmatch, cells[count:])
            return " ".join([text, *suffixes])
    if not cells or not cells[0]:
        return ""
    return " ".join(cells)


def _is_day_first(path: Path, texts: Mapping[int, str]) -> bool:
    """Tell from all of a file's dates whether the day comes first. Refuse those that stay open."""
    way_out = "write dates like 2015-05-16"
    dates = {}
    for line, text in texts.items():
        date = _NUMERIC_DATE.match(text)
        if date:
            dates[line] = date

    shows_day_first = False
    shows_month_first = False
    for line, date in dates.items():
        has_dots = date["mark"] == "."  # Those who write dots put the day first.
        ends_are_alike = len(date["first"]) == len(date["year"]) == 2
        if ends_are_alike and not has_dots and int(date["second"]) <= 12:
            raise FileError(path, f"{date[0]} can be read year first or year last; {way_out}", line)
        if has_dots or int(date["first"]) > 12:
            shows_day_first = True
        if int(date["second"]) > 12:
            shows_month_first = True

    if shows_day_first == shows_month_first:  # There is no evidence, or it conflicts.
        for line, date in dates.items():
            if int(date["first"]) != int(date["second"]):
                message = f"{date[0]} can be read day first or month first; {way_out}"
                raise FileError(path, message, line)
    return shows_day_first


def _parse_time(text: str, day_first: bool) -> datetime | None:
    """Parse a Unix time, a camera's stamp, or a date and time written out; or return None."""
    text = _COMPACT_TIME.sub(r"\1T\2", text)
    seconds = as_number(text)
    if seconds is not None:
        if _MIN_UNIX_TIME <= seconds < _MAX_UNIX_TIME:
            return datetime.fromtimestamp(seconds, UTC)
        return None
    if _TIME_RANGE.search(text):
        return None

    if _YEAR_FIRST.match(text):
        day_first = False  # After a year comes the month.
    return parse_stamp(text) or _parse_written_out(text, day_first)


def _parse_written_out(text: str, day_first: bool) -> datetime | None:
    from dateutil import parser, tz

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is None:
            if name:
                raise ValueError(name)  # CST and IST each name several zones.
            return None
        if _NAMED_OFFSET.search(text):
            offset = -offset  # dateutil reads GMT+2 as POSIX does, as two hours behind.
        return tz.tzoffset(None, offset)

    # dateutil fills what is missing from a default. If two defaults give the same result, then the
    # date and the hour were given in full.
    results = set()
    for default in (datetime(4, 4, 4, 4), datetime(8, 8, 8, 8)):
        try:
            results.add(parser.parse(text, default=default, dayfirst=day_first, tzinfos=zone))
        except (ValueError, OverflowError):
            return None
    return results.pop() if len(results) == 1 else None
