"""Which line and which columns of a table of numbers are labels, and not values.

pandas, R, NumPy and spreadsheets each write labels in their own way, and a label may itself be a
number, as a species' id is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from firstrun.io.tables import as_number, as_whole, is_missing

# The title of a column that names the rows: none at all, pandas' "Unnamed: 0", or a usual word.
_ID_TITLE = re.compile(
    r"|unnamed: ?0|index|item|frame|file(name)?|gallery|quadrat|observation|(\w+_)?id",
    re.IGNORECASE,
)
_COUNT_TITLE = re.compile(r"|unnamed: ?0|index", re.IGNORECASE)
_OTHER_SEPARATOR = re.compile(r"[;\t|]")


@dataclass(frozen=True)
class Layout:
    """How the fields of a CSV's rows are to be read."""

    width: int  # The fields in each row.
    titles: list[str] | None  # One for each field, if there is a header that fits.
    label_columns: set[int]  # The fields that name the row.


def is_id_title(title: str) -> bool:
    """Return whether a column of this title holds the rows' names."""
    return bool(_ID_TITLE.fullmatch(title))


def holds_a_class(title: str, cells: Sequence[str]) -> bool:
    """Return whether a column with an id's title, such as Gallery, has a class's probabilities."""
    numbers = [as_number(cell) for cell in cells]
    if not is_id_title(title) or None in numbers:
        return False
    if any(as_whole(cell) is None for cell in cells):
        return True
    # Ids do not repeat, but pandas' own count does after `concat`.
    is_hard_answer = set(numbers) <= {0, 1} and len(set(numbers)) < len(numbers)
    return is_hard_answer and not _COUNT_TITLE.fullmatch(title)


def is_value(text: str) -> bool:
    """Return whether a cell is a number, or stands for a missing one."""
    return is_missing(text) or as_number(text) is not None


def only_counts(labels: Sequence[str]) -> bool:
    """Return whether labels only count from 0; perhaps repeatedly, as after `pandas.concat`."""
    for previous, label in pairwise(["", *labels]):
        counts_on = label == "0" or (previous.isdigit() and label == str(int(previous) + 1))
        if not counts_on:
            return False
    return True


def is_row_of_values(fields: list[str]) -> bool:
    """Return whether fields are values, not all empty, beside at most one name."""
    names = [field for field in fields if not is_value(field)]
    if len(names) > 1:
        return False
    if any(_OTHER_SEPARATOR.search(name) for name in names):
        return False  # The line was cut at the wrong separator.
    return any(field.strip() for field in fields if field not in names)


def is_header_of_numbers(fields: list[str], row_count: int, items: int, offsets: bool) -> bool:
    """Return whether the first row of numbers is really a header.

    Args:
        row_count: the rows in the file, this one included.
        items: the rows of values that are expected.
        offsets: the values are seconds, and not probabilities.
    """
    if fields[0].startswith("#"):  # NumPy writes its header as a comment.
        return True

    bare_fields = [field.lstrip("# ") for field in fields]
    titles = [field for field in bare_fields if field and is_value(field)]
    numbers = [as_whole(title) for title in titles]
    if None in numbers:
        return False

    # Species' ids are too large for probabilities. The first number may be the row's name.
    has_ids = any(number and number > 1 for number in numbers[1:] or numbers)
    if has_ids and not offsets and row_count > 1:
        return True
    # pandas' default titles, 0, 1, 2, are told by there being one row too many.
    return row_count == items + 1 and only_counts(titles)


def guess_layout(header: list[str], first_row: list[str], offsets: bool) -> Layout:
    """Line the header up with the first row of values, and find the columns that name rows."""
    titles = list(header)
    if titles:
        titles[0] = titles[0].lstrip("# ")

    width = len(first_row)
    if offsets:
        width = max(width, len(titles))  # The first row may end in a missing offset.
    elif len(titles) == width + 1 and not titles[0]:
        titles = titles[1:]  # The "#" of NumPy's "# a b c" is no title.
    if titles and len(titles) == width - 1:
        titles = ["", *titles]  # R leaves out the title of the row names.
    header_fits = len(titles) == width

    label_columns = set()
    if width > 1:
        for column in (0, 1, width - 1):
            if column < len(first_row) and not is_value(first_row[column]):
                label_columns.add(column)
    if header_fits:
        for column in (0, 1):
            if column < width - 1 and is_id_title(titles[column]):
                label_columns.add(column)
    return Layout(width, titles if header_fits else None, label_columns)
