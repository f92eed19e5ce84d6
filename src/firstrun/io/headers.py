"""Tables whose header names their columns: finding that header, and streaming the rows below it."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

from firstrun.errors import FileError
from firstrun.io.files import MB, checked_size, folded, read_text
from firstrun.io.tables import BLANKS, MAX_HEADER_ROWS, MISSING, SEPARATORS, filled_lines

# The titles that each column may have, best first, as `bare` spells them.
Columns = Mapping[str, Sequence[str]]

_TOP_CHARACTERS = 1 << 16
_MAX_FIELD_CHARACTERS = 16 * MB


def bare(title: str) -> str:
    """Return what counts of a title: its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", folded(title))


class Header(NamedTuple):
    """The line that names a table's columns."""

    line: int
    separator: str
    titles: list[str]
    places: dict[str, int]  # The position of each column that is understood.


def top_lines(path: Path) -> list[tuple[int, str]]:
    """Return the first lines that are not blank, with their numbers. A header is among them."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(_TOP_CHARACTERS)
    return list(islice(filled_lines(1, start), MAX_HEADER_ROWS + 1))


def readings(line: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each separator with the cells into which it cuts a line, the likeliest first."""
    # The separators in the line come first; but a space may be part of a title.
    for separator in sorted(SEPARATORS, key=lambda mark: mark == " " or mark not in line):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        yield separator, [cell.strip() for cell in cells]


def find_header(path: Path, columns: Columns, required: Collection[str] = ()) -> Header | None:
    """Return the first of a file's top lines that names any of `columns`, and all `required`."""
    for number, line in top_lines(path):
        for separator, titles in readings(line):
            places = _find_columns(titles, columns)
            if places and all(key in places for key in required):
                return Header(number, separator, titles, places)
    return None


def _find_columns(titles: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return the position of each column that is there."""
    bare_titles = [bare(title) for title in titles]
    places = {}
    for key, names in columns.items():
        for name in names:
            if name in bare_titles:
                places[key] = bare_titles.index(name)
                break
    return places


def _swallows_rows(fields: Sequence[str], header: Header) -> bool:
    """Return whether a row spans lines because of a stray quote, and not of a long remark."""
    further_lines = [line for field in fields for line in field.split("\n")[1:]]
    width = len(header.titles)
    has_a_row = any(line.count(header.separator) >= width - 1 for line in further_lines)
    return has_a_row or len(fields) != width


def rows_below(
    path: Path, header: Header, limit: int, exported: bool = False, ragged: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Stream the line number and the fields of each row below the header that is not blank.

    Args:
        limit, exported: as for `named_rows`.
        ragged: a row may have more fields than the header.
    """
    usual_field_limit = csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    width = len(header.titles)
    last_line = header.line
    try:
        with path.open(encoding="utf-8-sig") as file:
            below_header = islice(file, header.line, None)
            reader = csv.reader(below_header, delimiter=header.separator, skipinitialspace=True)
            for fields in reader:
                line = last_line + 1
                last_line = header.line + reader.line_num
                # This runs for millions of rows, and `map` is faster than a generator.
                is_blank = not any(map(str.strip, fields, repeat(BLANKS)))
                if is_blank:
                    continue
                is_too_wide = not ragged and any(map(str.strip, fields[width:]))
                if exported:
                    is_broken = len(fields) < width
                else:
                    is_broken = last_line > line and _swallows_rows(fields, header)
                if is_too_wide or is_broken:
                    cause = f"has {len(fields)} fields under a header of {width}"
                    if len(fields) == width or ragged:
                        cause = "spans lines"
                    raise FileError(path, f"{cause}; the file is cut, or a quote is missing", line)
                yield line, fields
    except (UnicodeDecodeError, csv.Error) as error:
        read_text(path, limit)  # If a line is not UTF-8, this raises an error that names it.
        message = f"cannot be read as a table ({error}); is a quote missing?"
        raise FileError(path, message, last_line + 1) from None
    finally:
        csv.field_size_limit(usual_field_limit)


def named_rows(
    path: Path,
    columns: Columns,
    required: Sequence[str],
    limit: int = 64 * MB,
    exported: bool = False,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Stream the rows of a file whose header names its columns.

    Args:
        columns: for each key, the titles that its column may have.
        required: the keys whose columns must be there, and be filled in every row.
        limit: the largest file, in bytes.
        exported: a database wrote the table. It may then have line ends within quotes, and must
            have every field in every row.

    Yields:
        A row's line number, and its cells by key. An optional cell that reads NA is empty.
    """
    checked_size(path, limit)
    header = find_header(path, columns, required)
    if header is None:
        read_text(path, limit)  # If the file is not text, this raises an error that says so.
        message = f"needs a header that names its columns, as in `{','.join(columns)}`"
        raise FileError(path, message, 1)

    wanted = [(key, place, key in required) for key, place in header.places.items()]
    for line, fields in rows_below(path, header, limit, exported):
        row = {}
        for key, place, is_required in wanted:
            text = fields[place].strip() if place < len(fields) else ""
            if "\0" in text:
                raise FileError(path, f"the column {key} holds zero bytes", line)
            if is_required:
                if not text:
                    raise FileError(path, f"the column {key} is empty", line)
            elif text.lower() in MISSING:
                text = ""
            row[key] = text
        yield line, row
