"""Delimited text as people save it: any common separator, quotes, a header or title, empty rows.

`DelimitedFile` reads files whose columns are known by position, such as runs. Below it are the
functions that parse one cell, and those that write a CSV. The organisers' tables with a header are
read in `headers.py`, and the tables that users make in `roles.py`.
"""

import csv
import io
import math
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path

from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io.files import MB, read_text
from firstrun.io.terminal import note, plain, warn

TWO_READINGS = (
    "may have a decimal comma or a thousands separator; "
    "write it with a decimal point, or without a mark"
)
ROUNDED = "has been rounded, as spreadsheets do; save the ids as text, or with all their digits"
TRUTH_VALUES = {
    "true": True,
    "yes": True,
    "y": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "n": False,
    "off": False,
    "0": False,
}

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
# A line of only these is empty. The last two are the no-break space and DOS's end of file.
BLANKS = ' \t;,|"\xa0\x1a'
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
MAX_HEADER_ROWS = 6
_BLOCK_CHARACTERS = 1 << 16

# A digit, which may follow spaces or quotes, a sign or "T.", and a decimal point.
_STARTS_AS_NUMBER = re.compile(r"""[\s"']*(T\.|[-+\N{MINUS SIGN}])?\.?\d""")
# One to three digits, a comma, and exactly three more: 7,231.
_COMMA_BEFORE_THREE = re.compile(r"\s*[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2},[0-9]{3}\s*")
# A spreadsheet's 1.36E+06. The groups are the decimals and the exponent.
_SCIENTIFIC = re.compile(r"\s*\+?[0-9](?:[.,]([0-9]*))?e\+([0-9]+)\s*", re.IGNORECASE)
# Up to 15 digits, then perhaps zeros as decimals; but not three, which may be thousands.
_PLAIN_WHOLE = re.compile(r"\s*\+?([0-9]{1,15})([.,]0{1,2}|\.0{4,})?\s*")
# NumPy's 7.000000e+00, up to the same 15 digits.
_SCIENTIFIC_WHOLE = re.compile(r"\s*\+?[0-9]\.[0-9]+e\+(0[0-9]|1[0-4])\s*", re.IGNORECASE)
_ALL_IN_QUOTES = re.compile(r'^"([^"]*)"$')
_FORMULA_START = re.compile(r"\s*[=+\-@]")


def _does_not_start_as_number(line: str) -> bool:
    return not _STARTS_AS_NUMBER.match(line)


def filled_lines(first: int, block: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers. `first` is the first line's."""
    for number, line in enumerate(block.split("\n"), first):
        if line.strip(BLANKS):
            yield number, line


class DelimitedFile:
    """The rows of a file whose columns are known by position.

    The first line that `is_data` accepts settles the separator, and where the data begins. A line
    above it is passed over only if it cannot be a damaged row.

    Args:
        form: what a line should look like, for error messages.
        separator: the expected one. Any other gives a warning.
        is_data: tells whether a line's fields are a row of data.
        is_heading: tells whether a line that is no data may be a header or a title.
        limit: the largest file, in bytes.
        names: a regular expression for each column's title. A header that names them all sets
            the columns' order.
        quiet: give no warnings.

    Attributes:
        separator: the one that the file uses.
        header: the fields of the last line above the data; empty if there is none.
    """

    def __init__(
        self,
        path: Path,
        form: str,
        separator: str,
        is_data: Callable[[list[str]], bool],
        is_heading: Callable[[str], bool] = _does_not_start_as_number,
        limit: int = 64 * MB,
        names: Sequence[str] = (),
        quiet: bool = False,
    ) -> None:
        self.path = path
        self.form = form
        self.separator = separator
        self.header: list[str] = []
        self._text = read_text(path, limit)
        self._order: list[int] = []  # Where each column stands in the file, if a header says.

        headings: dict[int, str] = {}  # The lines above the data, by number.
        for number, line in self._lines():
            candidates = self._likely_separators(number, expected=separator)
            fields = self._try_as_data(line, number, candidates, is_data)
            if fields:
                break
            if not is_heading(line) or len(headings) == MAX_HEADER_ROWS:
                raise self.error(number, f"cannot read {quoted(line)}")
            headings[number] = line
            self._try_as_header(line, number, candidates, names)
        else:
            raise self.error(None, "no line holds data")

        self._first_data_line = number
        self._refuse_damaged(headings, fields)
        if headings:
            self.header = self._split(headings[max(headings)], number)
            self._refuse_other_order(names, max(headings))
        if quiet:
            return
        if headings:
            warn(f"{path}: passed over {len(headings)} header or title line(s) above line {number}")
        if self.separator != separator and self.separator in line:
            found = SEPARATORS[self.separator]
            warn(f"{path}: separated by {found}, not {SEPARATORS[separator]}")

    def error(self, line: int | None, cause: str) -> FileError:
        """Return an error that also shows what a line should look like."""
        return FileError(self.path, f"{cause}; a line should read `{self.form}`", line)

    def rows(self, minimum: int = 1, maximum: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and fields, of which it must have `least` to `most`."""
        for number, line in self._lines():
            if number >= self._first_data_line:
                yield number, self._row(line, number, minimum, maximum)

    def count(self) -> int:
        """Return how many rows there are."""
        return sum(number >= self._first_data_line for number, _ in self._lines())

    def columns(self, count: int) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
        """Yield the same rows a block at a time, which is fast enough for millions of lines.

        Args:
            count: the number of fields that each row must have.

        Yields:
            The rows' line numbers, and `count` lists of fields. Fields may keep spaces around them.
        """
        for first, length, block in self._blocks():
            if first >= self._first_data_line:
                columns = self._regular_columns(block, length, count)
                if columns is not None:
                    yield range(first, first + length), columns
                    continue

            numbers = []
            rows = []
            for number, line in filled_lines(first, block):
                if number >= self._first_data_line:
                    numbers.append(number)
                    rows.append(self._row(line, number, count, count))
            if rows:
                yield numbers, [list(column) for column in zip(*rows, strict=True)]

    def number(self, text: str, what: str, line: int) -> float:
        """Parse a field as a finite number. `what` is its name in an error."""
        value = as_number(text)
        if value is None:
            raise self.error(line, f"the {what} {quoted(text)} is not a number")
        if has_two_readings(text):
            raise FileError(self.path, f"the {what} {quoted(text)} {TWO_READINGS}", line)
        return value

    def whole(self, text: str, what: str, line: int, minimum: int = 0) -> int:
        """Parse a field as a whole number of at least `least`. `what` is its name in an error."""
        if is_rounded(text):
            raise FileError(self.path, f"the {what} {quoted(text)} {ROUNDED}", line)
        value = as_whole(text)
        if value is None or value < minimum:
            cause = f"the {what} {quoted(text)} is not a whole number of at least {minimum}"
            raise self.error(line, cause)
        return value

    def refuse_key(
        self, key: object, what: str, line: int, seen: Container, known: Container | None = None
    ) -> None:
        """Refuse a frame, topic or gallery that is already `seen`, or not `known` to the truth."""
        if key in seen:
            raise FileError(self.path, f"{what} {quoted(key)} is there twice; keep one line", line)
        if known is not None and key not in known:
            message = f"{what} {quoted(key)} is not in the truth; is it the right truth?"
            raise FileError(self.path, message, line)

    def _likely_separators(self, number: int, expected: str) -> list[str]:
        """Return all separators: first those that occur from this line on, led by `expected`."""
        # A row of one field fits any separator, so the rows below it have a say.
        start_of_file = self._text[: _BLOCK_CHARACTERS * 4]
        from_here = start_of_file.split("\n", number - 1)[-1]
        return sorted(SEPARATORS, key=lambda mark: (mark not in from_here, mark != expected))

    def _try_as_data(
        self, line: str, number: int, separators: list[str], is_data: Callable[[list[str]], bool]
    ) -> list[str]:
        """Take the first separator that makes the line data. Returns its fields, or none."""
        for separator in separators:
            self.separator = separator
            fields = self._split(line, number)
            if fields and is_data(fields):
                return fields
        return []

    def _try_as_header(
        self, line: str, number: int, separators: list[str], names: Sequence[str]
    ) -> None:
        """Take the columns' order from the line, if it is the first to name them all."""
        for separator in separators:
            if self._order:
                return
            self.separator = separator
            self._order = _column_order(self._split(line, number), names)

    def _refuse_damaged(self, headings: dict[int, str], first_row: list[str]) -> None:
        """Refuse a line above the data that may be a damaged row: dropping it changes a score."""
        for number, line in headings.items():
            fields = self._split(line, number)
            if len(fields) <= 1:
                continue
            if self.separator == " " and len(fields) != len(first_row):
                continue  # These are the words of a title, and no columns.
            has_number = any(_STARTS_AS_NUMBER.match(field) for field in fields)
            if has_number or fields[1:] == first_row[1:]:
                raise self.error(number, f"cannot read {quoted(line)}")

    def _refuse_other_order(self, names: Sequence[str], line: int) -> None:
        """Refuse a header that names only some columns, and one of them out of its place."""
        for place, name in enumerate(names):
            pattern = re.compile(name, re.IGNORECASE)
            places = [column for column, title in enumerate(self.header) if pattern.search(title)]
            if places and place not in places:
                title = quoted(self.header[places[0]])
                raise self.error(line, f"the column {title} is out of its place")

    def _blocks(self) -> Iterator[tuple[int, int, str]]:
        """Yield blocks of whole lines: the first one's number, how many there are, and the text."""
        start = 0
        first = 1
        while start < len(self._text):
            line_end = self._text.find("\n", start + _BLOCK_CHARACTERS)
            end = len(self._text) if line_end < 0 else line_end + 1
            block = self._text[start:end].removesuffix("\n")
            length = block.count("\n") + 1
            yield first, length, block
            start = end
            first += length

    def _lines(self) -> Iterator[tuple[int, str]]:
        for first, _, block in self._blocks():
            yield from filled_lines(first, block)

    def _regular_columns(self, block: str, length: int, count: int) -> list[list[str]] | None:
        """Cut `length` lines into columns at once. Returns None if they must be read one by one."""
        # Each line end becomes a field, as in ["a", "b", "\n", "c", "d"]. So one split both cuts
        # the block and shows whether every line has `count` fields.
        separator = self.separator
        marked = block.replace("\n", f"{separator}\n{separator}")
        if '"' in block or separator * 2 in marked:  # Quotes, or an empty field.
            return None
        fields = marked.split(separator)
        step = count + 1
        if len(fields) != length * step - 1 or fields[count::step].count("\n") != length - 1:
            return None
        return [fields[column::step] for column in self._order or range(count)]

    def _row(self, line: str, number: int, minimum: int, maximum: int | None) -> list[str]:
        fields = self._split(line, number)
        if len(fields) < minimum or (maximum is not None and len(fields) > maximum):
            raise self.error(number, f"{quoted(line)} has {len(fields)} field(s)")
        return fields

    def _split(self, line: str, number: int) -> list[str]:
        """Return a line's stripped fields, in the expected order, without empty ones at the end."""
        by_spaces = self.separator == " "
        if by_spaces:
            line = " ".join(line.split())
            if " " in line:
                # A spreadsheet holds such a line in one cell, and may save it in quotes or with
                # empty cells after it.
                line = _ALL_IN_QUOTES.sub(r"\1", line.rstrip(",;"))

        try:
            reader = csv.reader([line], delimiter=self.separator, skipinitialspace=not by_spaces)
            fields = [field.strip() for field in next(reader)]
        except csv.Error as error:
            raise self.error(number, str(error)) from None
        while fields and not fields[-1]:
            fields.pop()

        if len(fields) == len(self._order):
            return [fields[column] for column in self._order]
        return fields


def _column_order(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return where each of `names` stands in the header; empty unless they match one to one."""
    order = []
    for name in names:
        pattern = re.compile(name, re.IGNORECASE)
        matches = [column for column, title in enumerate(header) if pattern.search(title)]
        if len(matches) != 1:
            return []
        order.append(matches[0])
    if sorted(order) != list(range(len(header))):
        return []
    return order


def recognised(paths: Sequence[Path], test: Callable[[Path], object], what: str) -> list[Path]:
    """Return the files that pass a reader's `test`, and note which others have no `what`."""
    passed = []
    others = []
    for path in paths:
        if test(path):
            passed.append(path)
        else:
            others.append(path)
    if others:
        note(f"Passed over {abbreviated(others, 3)}: no {what}")
    return passed


def is_missing(text: str) -> bool:
    """Return whether a cell is empty, or NA as R, pandas, databases and spreadsheets write it."""
    return text.strip().lower() in MISSING


def as_number(text: str) -> float | None:
    """Parse a finite number, with a decimal point or a decimal comma; or return None."""
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    if not math.isfinite(value) or "_" in text:  # Python alone reads 1_000 as a number.
        return None
    return value


def has_two_readings(text: str) -> bool:
    """Return whether a number is ambiguous, as 7,231 is: about seven, or about seven thousand."""
    return bool(_COMMA_BEFORE_THREE.fullmatch(text))


def is_rounded(text: str) -> bool:
    """Return whether a number has lost digits, as 1.36E+06 has."""
    match = _SCIENTIFIC.fullmatch(text)
    if not match:
        return False
    decimals = match[1] or ""
    exponent = int(match[2])
    return len(decimals) < exponent


def as_whole(text: str) -> int | None:
    """Parse 7, 007, 7.0 or NumPy's 7.000000e+00.

    Returns None for all else, also for the ambiguous 7,000 and 7.000.
    """
    match = _PLAIN_WHOLE.fullmatch(text)
    if match:
        return int(match[1])
    if not _SCIENTIFIC_WHOLE.fullmatch(text):
        return None
    value = float(text)
    if not value.is_integer() or is_rounded(text):
        return None
    return int(value)


def inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula, with control characters escaped."""
    if _FORMULA_START.match(text):
        return f"'{plain(text)}"
    return plain(text)


def csv_text(
    header: Sequence[str], rows: Iterable[Iterable[object]], digits: int | None = 6
) -> str:
    """Return a CSV for a spreadsheet. None is an empty field, and a truth value is true or false.

    Args:
        digits: the decimals to which floats are rounded, or None to keep all.
    """

    def field(value: object) -> object:
        if isinstance(value, float) and digits:
            return round(value, digits)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, str):
            return inert(value)
        return value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in [header, *rows]:
        writer.writerow([field(value) for value in row])
    return text.getvalue()
