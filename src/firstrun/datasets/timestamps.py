"""timestamps.csv: lines of `file,time`, which override what the files say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from firstrun.errors import FileError, quoted
from firstrun.files import path_key, walk
from firstrun.media.capture import parse_stamp
from firstrun.tables import Table, as_number

TIMESTAMPS = "timestamps.csv"
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d{2}(\d\d)?\b")


def _written_out(text: str, day_first: bool) -> datetime | None:
    from dateutil import parser, tz

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise ValueError(name)  # CST and IST each name several zones.
        return None if offset is None else tz.tzoffset(None, -offset if re.search(r"(UTC|GMT)[+-]", text) else offset)

    try:
        # Two defaults show whether the date and the time were both given in full.
        both = {parser.parse(text, default=datetime(n, n, n, n), dayfirst=day_first, tzinfos=zone) for n in (4, 8)}
    except (ValueError, OverflowError):
        return None
    return both.pop() if len(both) == 1 else None


def _time(text: str, day_first: bool) -> datetime | None:
    if (seconds := as_number(text)) is not None:  # A smaller number may be a spreadsheet's count of days.
        return datetime.fromtimestamp(seconds, UTC) if 1e6 <= seconds < 1e10 else None
    return parse_stamp(text) or _written_out(text, day_first and not re.match(r"\d{4}", text))


def read_timestamps(path: Path) -> Iterator[tuple[int, str, datetime | None]]:
    """Each line's number, file and time. An empty time makes the file undated."""

    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and bool(re.search(r"\.\w+$", row[0])) and _time(",".join(row[1:]), True) is not None

    table = Table(
        path, "file,2015-05-16 10:00:26", ",", is_data, lambda line: not re.search(r"\w\.\w{3,4}\W.*\d", line)
    )
    rows = [(line, name, (" " if table.separator == " " else ",").join(rest)) for line, (name, *rest) in table.rows()]
    dates = [(line, match) for line, _, text in rows if (match := _NUMERIC_DATE.match(text))]
    day_first = any(int(m[1]) > 12 or m[2] == "." for _, m in dates)
    month_first = any(int(m[3]) > 12 for _, m in dates)
    if day_first == month_first and (unclear := [(line, m[0]) for line, m in dates if int(m[1]) != int(m[3])]):
        raise FileError(
            path, f"{unclear[0][1]} can be read day first or month first; write dates like 2015-05-16", unclear[0][0]
        )
    for line, name, text in rows:
        if (time := _time(text, day_first) if text else None) is None and text:
            raise table.error(line, f"{quoted(text)} is not a date with a time of day")
        yield line, name, time


def given_times(folder: Path, media: Sequence[Path]) -> dict[int, datetime | None]:
    """By position in `media`, from the timestamps.csv in the folder and those in its subfolders."""
    times: dict[int, datetime | None] = {}
    for path in walk(folder, [TIMESTAMPS], depth=1):
        if path.name.lower() != TIMESTAMPS:
            continue
        rows = defaultdict(list)
        for row, file in enumerate(media):
            if file.is_relative_to(path.parent):
                spellings = file.relative_to(folder).as_posix(), file.relative_to(path.parent).as_posix(), file.name
                for key in set(map(path_key, spellings)):
                    rows[key].append(row)
        for line, name, time in read_timestamps(path):
            if len(matches := rows[path_key(name)]) != 1:
                cause = "is in several galleries" if matches else "is not in the event"
                raise FileError(path, f"{quoted(name)} {cause}; write it as gallery/file", line)
            if times.setdefault(matches[0], time) != time:
                raise FileError(path, f"{quoted(name)} already has another time; keep one", line)
    return times
