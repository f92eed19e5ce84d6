"""The types of the roles in users' tables. Each reads a cell, or raises a ValueError."""

import ast
import re
from collections.abc import Collection

from firstrun.io.tables import ROUNDED, TRUTH_VALUES, as_number, as_whole, is_rounded

# R writes T and F, pandas 1.0 and 0.0, and people tick a cell with an x.
_FLAGS = TRUTH_VALUES | {"t": True, "f": False, "1.0": True, "0.0": False, "x": True}


def as_flag(text: str) -> bool | None:
    """Parse yes or no in any usual spelling, or return None."""
    return _FLAGS.get(text.lower())


def are_flags(cells: Collection[str]) -> bool:
    """Return whether every cell says yes or no."""
    return all(as_flag(cell) is not None for cell in cells)


def flag(text: str) -> bool:
    """Read yes or no."""
    value = as_flag(text)
    if value is None:
        raise ValueError("is neither yes nor no")
    return value


def name(text: str) -> str:
    """Read a name or an id. Data frames and spreadsheets turn the id 100 into 100.0."""
    if is_rounded(text):
        raise ValueError(ROUNDED)
    if text.isdigit():
        return text  # With any leading zeros.
    number = as_whole(text)
    return text if number is None else str(number)


def whole(text: str) -> int:
    """Read a whole number from 0."""
    number = as_whole(text)
    if number is None:
        raise ValueError(ROUNDED if is_rounded(text) else "is not a whole number of at least 0")
    return number


def as_share(text: str) -> float | None:
    """Parse a number from 0 to 1, or yes or no as 1 or 0; or return None."""
    number = as_number(text)
    if number is None:
        is_yes = as_flag(text)
        return None if is_yes is None else float(is_yes)
    return number if 0 <= number <= 1 else None


def share(text: str) -> float:
    """Read a number from 0 to 1, or yes or no as 1 or 0."""
    number = as_share(text)
    if number is None:
        raise ValueError("is not a number from 0 to 1, nor yes or no")
    return number


def names(text: str) -> list[str] | None:
    """Read a list as Python or NumPy prints it, such as ['a', 'b']; or else return None."""
    if text[0] not in "[{(" or not re.search("['\"]", text):
        return None
    try:
        # NumPy prints a list without its commas, which Python would read as one name.
        words = ast.literal_eval(re.sub(r"(?<=')\s+(?=')", ",", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        words = None
    if not isinstance(words, list | tuple | set) or not all(
        isinstance(word, str) for word in words
    ):
        raise ValueError("is no list of names")
    return list(words)
