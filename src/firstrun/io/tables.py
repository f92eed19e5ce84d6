"""Delimited text as people save it: any common separator, quotes, a header or title, and empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from firstrun.errors import FileError, quoted, some
from firstrun.io.files import MB, read_text
from firstrun.io.terminal import note, plain, warn

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_MOST_HEADER_ROWS = 6
_BLOCK = 1 << 16
_STARTS_AS_NUMBER = re.compile(r"""[\s"']*(T\.|[-+\N{MINUS SIGN}])?\.?\d""")
TWO_READINGS = "may have a decimal comma or a thousands separator; write it with a decimal point, or without a mark"
ROUNDED = "has been rounded, as spreadsheets do; save the ids as text, or with all their digits"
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
            separators = sorted(_SEPARATORS, key=lambda mark: (mark not in below, mark != separator))
            for self.separator in separators:
                if (fields := self._split(line, number)) and is_data(fields):
                    self._refuse_damaged(headings, fields)
                    self.header = self._split(headings[max(headings)], number) if headings else []
                    if headings and not quiet:
                        warn(f"{path}: passed over {len(headings)} header or title line(s) above line {number}")
                    if self.separator != separator and self.separator in line and not quiet:
                        warn(f"{path}: separated by {_SEPARATORS[self.separator]}, not {_SEPARATORS[separator]}")
                    return
            if not is_heading(line) or len(headings) == _MOST_HEADER_ROWS:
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
            regular = len(fields) == length * step - 1 and fields[count::step].count("\n") == length - 1
            if first >= self._first and regular and '"' not in block and mark * 2 not in marked:
                yield range(first, first + length), [fields[column::step] for column in self._order or range(count)]
            elif kept := [(n, line) for n, line in _filled_lines(first, block) if n >= self._first]:
                rows = [self._row(line, number, count, count) for number, line in kept]
                yield [number for number, _ in kept], [list(column) for column in zip(*rows, strict=True)]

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
            raise self.error(line, f"the {what} {quoted(text)} is not a whole number of at least {least}")
        return value

    def _refuse_damaged(self, headings: dict[int, str], data: list[str]) -> None:
        """Refuse a line above the data that may be a damaged row, since dropping it would change a score."""
        for number, line in headings.items():
            fields = self._split(line, number)
            in_columns = len(fields) == len(data) or self.separator != " "
            if len(fields) > 1 and in_columns and (fields[1:] == data[1:] or any(map(_STARTS_AS_NUMBER.match, fields))):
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
            fields = next(csv.reader([line], delimiter=self.separator, skipinitialspace=self.separator != " "))
        except csv.Error as error:
            raise self.error(number, str(error)) from None
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        return [fields[column] for column in self._order] if len(fields) == len(self._order) else fields


def _column_order(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return where each of `names` stands in the header; empty unless it names each once."""
    matches = [[n for n, title in enumerate(header) if re.search(name, title, re.IGNORECASE)] for name in names]
    order = [columns[0] for columns in matches if len(columns) == 1]
    return order if len(order) == len(names) and sorted(order) == list(range(len(header))) else []


def named_rows(
    path: Path,
    columns: Mapping[str, Collection[str]],
    required: Sequence[str],
    limit: int = 64 * MB,
    strict: bool = False,
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the rows of a file whose header names its columns. `columns` has each one's letters and digits.

    If `strict`, a column with any other title is refused.
    """

    def keys(header: Sequence[str]) -> dict[str, int]:
        titles = [re.sub("[^a-z0-9]", "", title.lower()) for title in header]
        spelled = {key: [titles.index(name) for name in names if name in titles] for key, names in columns.items()}
        return {key: places[0] for key, places in spelled.items() if places}

    form = ",".join(columns)
    try:
        table = DelimitedFile(path, form, ",", lambda row: keys(row).keys() >= {*required}, limit=limit, quiet=True)
    except FileError as error:
        if form not in str(error):
            raise
        raise FileError(path, f"needs a header that names its columns, as in `{form}`", 1) from None
    rows = table.rows()
    line, header = next(rows)
    places = keys(header)
    if strict and (strays := [title for n, title in enumerate(header) if title and n not in places.values()]):
        raise FileError(
            path, f"the column {quoted(strays[0])} is not understood; the columns are {some(columns)}", line
        )
    for line, fields in rows:
        row = {key: fields[column] if column < len(fields) else "" for key, column in places.items()}
        row |= {key: "" for key in row if key not in required and is_missing(row[key])}
        if empty := [key for key in required if not row[key]]:
            raise FileError(path, f"the column {empty[0]} is empty", line)
        if len(fields) > len(header):
            raise FileError(path, f"has {len(fields)} fields under a header of {len(header)}; quote the text", line)
        yield line, row


def has_columns(path: Path, columns: Mapping[str, Collection[str]], wanted: Callable[[Collection[str]], bool]) -> bool:
    """Return whether one of a file's first lines is a header whose keys, among `columns`, are as `wanted`."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in file.read(_BLOCK).splitlines() if line.strip(' \t;,|"')][: _MOST_HEADER_ROWS + 1]
    for line, marks in product(lines, (r"[\t;,|]", r"\s")):
        titles = {re.sub("[^a-z0-9]", "", title) for title in re.split(marks, line.lower())}
        if wanted({key for key, names in columns.items() if titles & {*names}}):
            return True
    return False


def recognised(paths: Sequence[Path], test: Callable[[Path], bool], what: str) -> list[Path]:
    """Return the files that hold what a reader looks for. Those of other tools are passed over, with a note."""
    verdicts = list(map(test, paths))
    if others := [path for path, good in zip(paths, verdicts, strict=True) if not good]:
        note(f"Passed over {some(others, 3)}: no {what}")
    return [path for path, good in zip(paths, verdicts, strict=True) if good]


def is_missing(text: str) -> bool:
    """Return whether a cell is empty, or NA as R, pandas, databases and spreadsheets write it."""
    return text.strip().lower() in _MISSING


def _filled_lines(first: int, block: str) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(block.split("\n"), first) if line.strip(' \t;,|"\xa0\x1a'))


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
    if re.fullmatch(r"\s*\+?[0-9]\.[0-9]+e\+(0[0-9]|1[0-4])\s*", text, re.IGNORECASE) and float(text).is_integer():
        return None if is_rounded(text) else int(float(text))
    return None


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a CSV for a spreadsheet. None is an empty field, and a truth value is true or false."""

    def field(value: object) -> object:
        if isinstance(value, float):
            return round(value, 6)
        return str(value).lower() if isinstance(value, bool) else inert(value) if isinstance(value, str) else value

    csv.writer(lines := io.StringIO(), lineterminator="\n").writerows(map(field, row) for row in [header, *rows])
    return lines.getvalue()
