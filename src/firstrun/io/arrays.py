"""A table of numbers from another program: an array, a tensor, a .npy file or a CSV."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError, InputError, first_line
from firstrun.io.files import MB, checked_size
from firstrun.io.tables import DelimitedFile, as_number

_MISSING = ("na", "nan", "n/a")


def _read_csv(path: Path) -> tuple[np.ndarray, list[str]]:
    def is_data(row: list[str]) -> bool:
        return all(field.lower() in _MISSING or as_number(field) is not None for field in row)

    table = DelimitedFile(path, "0.1,0.7,0.2", ",", is_data, limit=2048 * MB, quiet=True)
    rows: list[np.ndarray] = []
    for line, fields in table.rows():
        if rows and len(fields) != len(rows[0]):
            raise FileError(path, f"has {len(fields)} field(s), where the first row has {len(rows[0])}", line)
        rows.append(
            np.array([np.nan if text.lower() in _MISSING else table.number(text, "value", line) for text in fields])
        )
    first = rows[0]
    if len(rows) > 1 and len(first) > 1 and (first > 1).all() and (first % 1 == 0).all():  # Species' ids.
        return np.stack(rows[1:]), [f"{number:.0f}" for number in first]
    return np.stack(rows), table.header


def as_table(given: Any) -> tuple[np.ndarray, list[str] | None]:
    """Two axes of float64, and the columns' names if a header gives them. A single axis becomes one column."""
    header = [name for name in getattr(given, "columns", ()) if isinstance(name, str)]  # A data frame's.
    try:
        if isinstance(given, str | os.PathLike):
            checked_size(Path(given), 16384 * MB)
            if Path(given).suffix.lower() == ".npy":
                given = np.load(given, allow_pickle=False)
            else:
                given, header = _read_csv(Path(given))
        if hasattr(given, "detach"):
            given = given.detach().cpu().double()
        values = np.array(np.asarray(given), float)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError) as error:
        what = given if isinstance(given, str | os.PathLike) else "the values"
        raise InputError(f"{what}: not an array of numbers ({first_line(error)})") from None
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"expected a row for each item, not an array of shape {values.shape}")
    values = values.reshape(len(values), -1)
    return values, header if len(header) == values.shape[1] > 1 else None


def column_names(classes: Sequence[object] | None, header: list[str] | None) -> list[str] | None:
    """`classes`, or else the header. Where both name the same things, the header knows their order."""
    names = header if classes is None else [str(name) for name in classes]
    if names and len({*names}) < len(names):
        raise InputError(f"{'the header' if classes is None else 'classes'} names a column twice")
    spelled = {name.casefold(): name for name in names or ()}
    if header and sorted(title.casefold() for title in header) == sorted(spelled):
        return [spelled[title.casefold()] for title in header]
    return names
