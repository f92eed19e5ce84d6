"""timestamps.csv: lines of `file,time`, which override what the files say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from pathlib import Path

from firstrun.errors import FileError, quoted
from firstrun.io.files import path_key, walk
from firstrun.io.tables import DelimitedFile, as_number
from firstrun.media.capture import parse_stamp

TIMESTAMPS = "timestamps.csv"
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{2}|\d{4})\b")
_RANGE = re.compile(
    r"(?<![T:\d])\d\d?:\d\d ?-|\d - \d\d?:"
)  # 10:00-11:00 would pass for 10:00 in the zone -11:00.
_ADDITION = re.compile(r"[ap]m|z|utc|(utc|gmt)?[+-]\d\d?(:?\d\d)?", re.IGNORECASE)
_UNIX_TIMES = (
    1e8,
    1e10,
)  # From 1973 on. A smaller number is a date like 20150516, or a spreadsheet's count of days.


def _written_out(text: str, day_first: bool) -> datetime | None:
    from dateutil import parser, tz

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise ValueError(name)  # CST and IST each name several zones.
        return (
            None
            if offset is None
            else tz.tzoffset(None, -offset if re.search(r"(UTC|GMT)[+-]", text) else offset)
        )

    try:
        # Two defaults show whether the date and the time were both given in full.
        both = {
            parser.parse(text, default=datetime(n, n, n, n), dayfirst=day_first, tzinfos=zone)
            for n in (4, 8)
        }
    except (ValueError, OverflowError):
        return None
    return both.pop() if len(both) == 1 else None


def _time(text: str, day_first: bool) -> datetime | None:
    text = re.sub(r"^(\d{8})[_ -]?(\d{6})\b", r"\1T\2", text)
    if (seconds := as_number(text)) is not None:
        return (
            datetime.fromtimestamp(seconds, UTC)
            if _UNIX_TIMES[0] <= seconds < _UNIX_TIMES[1]
            else None
        )
    if _RANGE.search(text):
        return None
    return parse_stamp(text) or _written_out(text, day_first and not re.match(r"\d{4}", text))


def _time_text(cells: Sequence[str]) -> str:
    """Return the first cells that make a whole time, and any am, pm or zone after them. Further cells are remarks."""
    for count in range(1, min(len(cells), 6) + 1):
        if _time(" ".join(cells[:count]), True):
            return " ".join([*cells[:count], *takewhile(_ADDITION.fullmatch, cells[count:])])
    return " ".join(cells) if any(cells[:1]) else ""


def _day_first(path: Path, texts: Mapping[int, str]) -> bool:
    dates = {line: match for line, text in texts.items() if (match := _NUMERIC_DATE.match(text))}
    for line, date in dates.items():
        if date[2] != "." and len(date[1]) == len(date[4]) == 2 and int(date[3]) <= 12:
            raise FileError(
                path,
                f"{date[0]} can be read year first or year last; write dates like 2015-05-16",
                line,
            )
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates.values())
    month_first = any(int(date[3]) > 12 for date in dates.values())
    for line, date in dates.items():
        if day_first == month_first and int(date[1]) != int(date[3]):
            raise FileError(
                path,
                f"{date[0]} can be read day first or month first; write dates like 2015-05-16",
                line,
            )
    return day_first


def read_timestamps(path: Path) -> Iterator[tuple[int, str, datetime | None]]:
    """Yield each line's number, file and time. An empty time makes the file undated."""

    def is_data(row: list[str]) -> bool:
        undated = not any(row[1:2]) and bool(re.fullmatch(r"[^\t;,|:]+\.[^\W_]{2,4}", row[0]))
        return undated or _time(_time_text(row[1:]), True) is not None

    def is_heading(line: str) -> bool:
        return not re.search(r"\w\.\w{3,4}\W.*\d", line)

    table = DelimitedFile(
        path, "file,2015-05-16 10:00:26", ",", is_data, is_heading, names=("file|path", "time|date")
    )
    rows = dict(table.rows())
    texts = {line: _time_text(cells[1:]) for line, cells in rows.items()}
    day_first = _day_first(path, texts)
    for line, text in texts.items():
        time = _time(text, day_first) if text else None
        if text and time is None:
            raise table.error(line, f"{quoted(text)} is not a date with one time of day")
        yield line, rows[line][0], time


def given_times(folder: Path, media: Sequence[Path]) -> dict[int, datetime | None]:
    """Return the times in a folder's timestamps.csv and those of its subfolders, by position in `media`."""
    times: dict[int, datetime | None] = {}
    for path in walk(folder, [TIMESTAMPS], depth=1):
        if path.name.lower() != TIMESTAMPS:
            continue
        rows = defaultdict(list)
        for row, file in enumerate(media):
            if file.is_relative_to(path.parent):
                spellings = (
                    file.relative_to(folder).as_posix(),
                    file.relative_to(path.parent).as_posix(),
                    file.name,
                )
                for key in set(map(path_key, spellings)):
                    rows[key].append(row)
        for line, name, time in read_timestamps(path):
            if len(matches := rows[path_key(name)]) != 1:
                cause = "is in several galleries" if matches else "is not in the event"
                raise FileError(path, f"{quoted(name)} {cause}; write it as gallery/file", line)
            if times.setdefault(matches[0], time) != time:
                raise FileError(path, f"{quoted(name)} already has another time; keep one", line)
    return times
