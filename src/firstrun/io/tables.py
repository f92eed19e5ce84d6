"""Delimited text as people save it: any common separator, quotes, a header or title, and empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io.files import MB, checked_size, read_text
from firstrun.io.terminal import note, plain, warn

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_BLANKS = ' \t;,|"\xa0\x1a'
_MAX_HEADER_ROWS = 6
_BLOCK, _LONGEST_FIELD = 1 << 16, 16 * MB
Columns = Mapping[
    str, Sequence[str]
]  # The titles that each column may have, as lower-case letters and digits.
_STARTS_AS_NUMBER = re.compile(r"""[\s"']*(T\.|[-+\N{MINUS SIGN}])?\.?\d""")
TWO_READINGS = "may have a decimal comma or a thousands separator; write it with a decimal point, or without a mark"
ROUNDED = "has been rounded, as spreadsheets do; save the ids as text, or with all their digits"
TRUTH_VALUES = dict.fromkeys(["true", "yes", "y", "on", "1"], True)
TRUTH_VALUES |= dict.fromkeys(["false", "no", "n", "off", "0"], False)
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}


class DelimitedFile:
    """The rows of a file. `is_data` recognises a row of data, which settles the separator and where data begins.

    `form` shows what a line should look like. `names` has a pattern for each column's name: a header that names them
    all sets their order. Any other line above the data is passed over only if it cannot be a damaged row.
    """

    def __init__(
        self,
        path: Path,
        form: str,
        separator: str,
        is_data: Callable[[list[str]], bool],
        is_heading: Callable[[str], bool] = lambda line: not _STARTS_AS_NUMBER.match(line),
        limit: int = 64 * MB,
        names: Sequence[str] = (),
        quiet: bool = False,
    ) -> None:
        self.path, self.form = path, form
        self._text = read_text(path, limit)
        self._order: list[int] = []
        headings: dict[int, str] = {}
        for number, line in self._lines():
            self._first = number
            # A row of one field fits any separator, so the rows below it have a say.
            below = self._text[: _BLOCK * 4].split("\n", number - 1)[-1]
            separators = sorted(
                _SEPARATORS, key=lambda mark: (mark not in below, mark != separator)
            )
            for self.separator in separators:
                if (fields := self._split(line, number)) and is_data(fields):
                    self._refuse_damaged(headings, fields)
                    self.header = self._split(headings[max(headings)], number) if headings else []
                    if headings and not quiet:
                        warn(
                            f"{path}: passed over {len(headings)} header or title line(s) above line {number}"
                        )
                    if self.separator != separator and self.separator in line and not quiet:
                        warn(
                            f"{path}: separated by {_SEPARATORS[self.separator]}, not {_SEPARATORS[separator]}"
                        )
                    return
            if not is_heading(line) or len(headings) == _MAX_HEADER_ROWS:
                raise self.error(number, f"cannot read {quoted(line)}")
            headings[number] = line
            for self.separator in separators:
                self._order = self._order or _column_order(self._split(line, number), names)
        raise self.error(None, "no line holds data")

    def error(self, line: int | None, cause: str) -> FileError:
        return FileError(self.path, f"{cause}; a line should read `{self.form}`", line)

    def rows(self, least: int = 1, most: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and fields, of which it must have from `least` to `most`."""
        for number, line in self._lines():
            if number >= self._first:
                yield number, self._row(line, number, least, most)

    def count(self) -> int:
        """Return how many rows there are."""
        return sum(number >= self._first for number, _ in self._lines())

    def columns(self, count: int) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Yield the same rows a block at a time, for files of millions of lines. Fields may keep spaces around them."""
        mark, step = self.separator, count + 1
        for first, length, block in self._blocks():
            # Line ends become fields of their own, so one split both cuts the block and shows whether it is regular.
            marked = block.replace("\n", f"{mark}\n{mark}")
            fields = marked.split(mark)
            regular = (
                len(fields) == length * step - 1 and fields[count::step].count("\n") == length - 1
            )
            if first >= self._first and regular and '"' not in block and mark * 2 not in marked:
                yield (
                    range(first, first + length),
                    [fields[column::step] for column in self._order or range(count)],
                )
            elif kept := [(n, line) for n, line in _filled_lines(first, block) if n >= self._first]:
                rows = [self._row(line, number, count, count) for number, line in kept]
                yield (
                    [number for number, _ in kept],
                    [list(column) for column in zip(*rows, strict=True)],
                )

    def number(self, text: str, what: str, line: int) -> float:
        if (value := as_number(text)) is None:
            raise self.error(line, f"the {what} {quoted(text)} is not a number")
        if has_two_readings(text):
            raise FileError(self.path, f"the {what} {quoted(text)} {TWO_READINGS}", line)
        return value

    def whole(self, text: str, what: str, line: int, least: int = 0) -> int:
        if is_rounded(text):
            raise FileError(self.path, f"the {what} {quoted(text)} {ROUNDED}", line)
        if (value := as_whole(text)) is None or value < least:
            raise self.error(
                line, f"the {what} {quoted(text)} is not a whole number of at least {least}"
            )
        return value

    def refuse_key(
        self, key: object, what: str, line: int, seen: Container, known: Container | None = None
    ) -> None:
        """Refuse a run's frame, topic or gallery that is already `seen`, or that the truth does not know."""
        if key in seen:
            raise FileError(self.path, f"{what} {quoted(key)} is there twice; keep one line", line)
        if known is not None and key not in known:
            raise FileError(
                self.path, f"{what} {quoted(key)} is not in the truth; is it the right truth?", line
            )

    def _refuse_damaged(self, headings: dict[int, str], data: list[str]) -> None:
        """Refuse a line above the data that may be a damaged row, since dropping it would change a score."""
        for number, line in headings.items():
            fields = self._split(line, number)
            in_columns = len(fields) == len(data) or self.separator != " "
            if (
                len(fields) > 1
                and in_columns
                and (fields[1:] == data[1:] or any(map(_STARTS_AS_NUMBER.match, fields)))
            ):
                raise self.error(number, f"cannot read {quoted(line)}")

    def _blocks(self) -> Iterator[tuple[int, int, str]]:
        """Yield blocks of lines: the first one's number, how many there are, and the text."""
        start, first = 0, 1
        while start < len(self._text):
            end = self._text.find("\n", start + _BLOCK) + 1 or len(self._text)
            block = self._text[start:end].removesuffix("\n")
            yield first, (length := block.count("\n") + 1), block
            start, first = end, first + length

    def _lines(self) -> Iterator[tuple[int, str]]:
        for first, _, block in self._blocks():
            yield from _filled_lines(first, block)

    def _row(self, line: str, number: int, least: int, most: int | None) -> list[str]:
        fields = self._split(line, number)
        if len(fields) < least or (most is not None and len(fields) > most):
            raise self.error(number, f"{quoted(line)} has {len(fields)} field(s)")
        return fields

    def _split(self, line: str, number: int) -> list[str]:
        if self.separator == " " and " " in (line := " ".join(line.split())):
            # A spreadsheet holds such a line in one cell, and may save it in quotes or with empty cells after it.
            line = re.sub(r'^"([^"]*)"$', r"\1", line.rstrip(",;"))
        try:
            fields = next(
                csv.reader([line], delimiter=self.separator, skipinitialspace=self.separator != " ")
            )
        except csv.Error as error:
            raise self.error(number, str(error)) from None
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        return (
            [fields[column] for column in self._order]
            if len(fields) == len(self._order)
            else fields
        )


def _column_order(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return where each of `names` stands in the header; empty unless it names each once."""
    matches = [
        [n for n, title in enumerate(header) if re.search(name, title, re.IGNORECASE)]
        for name in names
    ]
    order = [columns[0] for columns in matches if len(columns) == 1]
    return order if len(order) == len(names) and sorted(order) == list(range(len(header))) else []


class Header(NamedTuple):
    """The line that names a table's columns. `places` has the position of each column that is understood."""

    line: int
    separator: str
    titles: list[str]
    places: dict[str, int]


def find_header(path: Path, columns: Columns, required: Collection[str] = ()) -> Header | None:
    """Return the first of a file's top lines that names the `required` columns, or else any of `columns`."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(_BLOCK)
    for number, line in islice(_filled_lines(1, start), _MAX_HEADER_ROWS + 1):
        for separator in sorted(_SEPARATORS, key=lambda mark: mark == " " or mark not in line):
            titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            bare = [re.sub("[^a-z0-9]", "", title.lower()) for title in titles]
            places = {
                key: bare.index(name)
                for key, names in columns.items()
                for name in names[::-1]
                if name in bare
            }
            if places and places.keys() >= {*required}:
                return Header(number, separator, titles, places)
    return None


def _csv_rows(path: Path, header: Header, limit: int) -> Iterator[tuple[int, int, list[str]]]:
    """Stream the rows below the header, each after its first and last line number."""
    usual_limit, last = csv.field_size_limit(_LONGEST_FIELD), header.line
    try:
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(
                islice(file, header.line, None), delimiter=header.separator, skipinitialspace=True
            )
            for fields in reader:
                yield last + 1, (last := header.line + reader.line_num), fields
    except (UnicodeDecodeError, csv.Error) as error:
        read_text(path, limit)  # It names the line that is not UTF-8.
        raise FileError(
            path, f"cannot be read as a table ({error}); is a quote missing?", last + 1
        ) from None
    finally:
        csv.field_size_limit(usual_limit)


def named_rows(
    path: Path,
    columns: Columns,
    required: Sequence[str],
    limit: int = 64 * MB,
    exported: bool = False,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Stream the line number and the cells of each row of a file whose header names its columns.

    A table that a database has `exported` may have line ends within quotes, and must have every field in every row.
    """
    checked_size(path, limit)
    if (header := find_header(path, columns, required)) is None:
        read_text(path, limit)  # It names a file that is not text.
        raise FileError(
            path, f"needs a header that names its columns, as in `{','.join(columns)}`", 1
        )
    width, wanted = (
        len(header.titles),
        [(key, place, key in required) for key, place in header.places.items()],
    )
    for line, last, fields in _csv_rows(path, header, limit):
        if not any(map(str.strip, fields, repeat(_BLANKS))):
            continue
        if any(map(str.strip, fields[width:])) or (
            len(fields) < width if exported else last > line
        ):
            cause = (
                f"has {len(fields)} fields under a header of {width}"
                if len(fields) != width
                else "spans lines"
            )
            raise FileError(path, f"{cause}; the file is cut, or a quote is missing", line)
        row = {}
        for key, place, needed in wanted:
            text = fields[place].strip() if place < len(fields) else ""
            if "\0" in text or (needed and not text):
                raise FileError(
                    path, f"the column {key} {'holds zero bytes' if text else 'is empty'}", line
                )
            row[key] = text if needed or text.lower() not in _MISSING else ""
        yield line, row


def recognised(paths: Sequence[Path], test: Callable[[Path], object], what: str) -> list[Path]:
    """Return the files that hold what a reader looks for. Those of other tools are passed over, with a note."""
    verdicts = list(map(test, paths))
    if others := [path for path, good in zip(paths, verdicts, strict=True) if not good]:
        note(f"Passed over {abbreviated(others, 3)}: no {what}")
    return [path for path, good in zip(paths, verdicts, strict=True) if good]


def is_missing(text: str) -> bool:
    """Return whether a cell is empty, or NA as R, pandas, databases and spreadsheets write it."""
    return text.strip().lower() in _MISSING


def _filled_lines(first: int, block: str) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(block.split("\n"), first) if line.strip(_BLANKS))


def inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula, with its control characters escaped."""
    return f"'{plain(text)}" if re.match(r"\s*[=+\-@]", text) else plain(text)


def as_number(text: str) -> float | None:
    """Parse a finite number, with a decimal point or a decimal comma; or return None."""
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def has_two_readings(text: str) -> bool:
    """Return whether a number is ambiguous, as 7,231 is: about seven, or about seven thousand."""
    return bool(re.fullmatch(r"\s*[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2},[0-9]{3}\s*", text))


def is_rounded(text: str) -> bool:
    """Return whether a number has lost digits, as 1.36E+06 has."""
    match = re.fullmatch(r"\s*\+?[0-9](?:[.,]([0-9]*))?e\+([0-9]+)\s*", text, re.IGNORECASE)
    return bool(match and len(match[1] or "") < int(match[2]))


def as_whole(text: str) -> int | None:
    """Parse 7, 007, 7.0 or NumPy's 7.000000e+00. Return None for all else, also for the ambiguous 7,000 and 7.000."""
    if match := re.fullmatch(r"\s*\+?([0-9]{1,15})([.,]0{1,2}|\.0{4,})?\s*", text):
        return int(match[1])
    if (
        re.fullmatch(r"\s*\+?[0-9]\.[0-9]+e\+(0[0-9]|1[0-4])\s*", text, re.IGNORECASE)
        and float(text).is_integer()
    ):
        return None if is_rounded(text) else int(float(text))
    return None


def csv_text(
    header: Sequence[str], rows: Iterable[Iterable[object]], digits: int | None = 6
) -> str:
    """Return a CSV for a spreadsheet. None is an empty field, and a truth value is true or false."""

    def field(value: object) -> object:
        if isinstance(value, float) and digits:
            return round(value, digits)
        return (
            str(value).lower()
            if isinstance(value, bool)
            else inert(value)
            if isinstance(value, str)
            else value
        )

    csv.writer(lines := io.StringIO(), lineterminator="\n").writerows(
        map(field, row) for row in [header, *rows]
    )
    return lines.getvalue()
