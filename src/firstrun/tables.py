"""What `write_run` is given, set against a task's items and classes."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.arrays import column_names, in_order_of, read_classes, read_table, refuse_values
from firstrun.io.companions import run_stem
from firstrun.tasks import Task


def files_of(given: Any) -> list[Path]:
    """Return `given` as paths, if it names one file or several; nothing if it holds the values."""
    entries = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(entry, str | os.PathLike) for entry in entries):
        return [Path(entry) for entry in entries]
    return []


def earlier_runs(task: Task, given: object) -> list[Path]:
    """Return what the names of each run's files start with; nothing if `given` is a table."""
    files = files_of(given)
    has_several = len(set(files)) > 1  # One file may be a table; several must all be runs.
    stems = [run_stem(path, task.name, task.benchmark.run_files[0]) for path in files]
    for path, stem in zip(files, stems, strict=True):
        if stem is None and has_several:
            raise FileError(
                path,
                f"is no run of {task.name} with its .json beside it; "
                "make one of it with `write-run`",
            )
    return [stem for stem in stems if stem]


def ordered_table(
    task: Task,
    given: object,
    classes: Sequence[str] | os.PathLike[str] | None,
    data: Path,
    items: Sequence[object],
) -> tuple[np.ndarray, list[str] | None]:
    """Read and check the user's table, and put its rows in the order of the task's items.

    Some tasks also take a row for each group of items, such as each observation of a plant.

    Args:
        task: the task that the run is for.
        given: an array, a tensor, a data frame or a file.
        classes: the columns' names, or a file with one on each line.
        data: the folder of test data.
        items: the names of that folder's items, in order.

    Returns:
        The (items or groups, columns) values; and the columns' names, if they are known.
    """
    benchmark = task.benchmark
    files = files_of(given)
    if len(files) > 1:
        raise InputError(f"`write-run {task.name}` takes one table, not {len(files)}")

    @cache  # The groups are read from the data folder, so only once, and only if they are needed.
    def groups() -> Sequence[str]:
        return benchmark.groups(data) if benchmark.groups else []

    def check_row_count(count: int) -> None:
        if count != len(items) and count != len(groups()):
            raise InputError(
                f"got {count} rows, but {data} has {len(items)} items: {abbreviated(items, 3)}"
            )

    source = files[0] if files else given
    table = read_table(source, len(items), check_row_count, task.writes_offsets)
    row_count = len(table.values)

    # If the table names its rows, those may be the names of items or of groups.
    candidates = [items, groups() if table.indexes else []]
    values = in_order_of(table, [names for names in candidates if len(names) == row_count])
    row_names = items if row_count == len(items) else groups()
    refuse_values(values, row_names, task.writes_offsets)

    header = table.header if values.shape[1] > 1 else None
    given_names = read_classes(classes)
    try:
        names = column_names(given_names, header, benchmark.class_name, benchmark.implied_classes)
    except InputError as error:
        if files:
            raise FileError(files[0], str(error)) from None
        raise
    return values, names
