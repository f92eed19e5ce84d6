"""A table of numbers from another program: an array, a tensor, a .npy file or a CSV."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError, InputError, first_line
from firstrun.io.files import MB, checked_size
from firstrun.io.tables import DelimitedFile, as_number

_MISSING = ("na", "nan", "n/a")


def _read_csv(path: Path) -> np.ndarray:
    def is_data(row: list[str]) -> bool:
        return all(field.lower() in _MISSING or as_number(field) is not None for field in row)

    table = DelimitedFile(path, "0.1,0.7,0.2", ",", is_data, limit=2048 * MB)
    rows: list[np.ndarray] = []
    for line, fields in table.rows():
        if rows and len(fields) != len(rows[0]):
            raise FileError(path, f"has {len(fields)} field(s), where the first row has {len(rows[0])}", line)
        rows.append(
            np.array([np.nan if text.lower() in _MISSING else table.number(text, "value", line) for text in fields])
        )
    return np.stack(rows)


def as_table(given: Any) -> np.ndarray:
    """Two axes of float64. A single axis becomes one column."""
    try:
        if isinstance(given, str | os.PathLike):
            checked_size(Path(given), 16384 * MB)
            given = (
                np.load(given, allow_pickle=False) if Path(given).suffix.lower() == ".npy" else _read_csv(Path(given))
            )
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
    return values.reshape(len(values), -1)
