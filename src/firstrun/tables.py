"""What `write_run` is given, set against a task's items and classes."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.arrays import column_names, in_order_of, read_classes, read_table, refuse_values
from firstrun.io.companions import own_stem
from firstrun.tasks import Task


def files_of(given: Any) -> list[Path]:
    several = given if isinstance(given, list | tuple) else [given]
    return (
        [Path(path) for path in several]
        if all(isinstance(path, str | os.PathLike) for path in several)
        else []
    )


def earlier_runs(task: Task, given: object) -> list[Path]:
    """Return what the names of each run's files start with; nothing if `given` is a table."""
    stems = {
        path: own_stem(path, task.name, task.benchmark.run_files[0]) for path in files_of(given)
    }
    if len(stems) > 1 and (others := [path for path, stem in stems.items() if stem is None]):
        raise FileError(
            others[0],
            f"is no run of {task.name} with its .json beside it; make one of it with `write-run`",
        )
    return [stem for path in files_of(given) if (stem := stems[path])]


def ordered_table(
    task: Task,
    given: object,
    classes: Sequence[str] | os.PathLike[str] | None,
    data: Path,
    items: Sequence[object],
) -> tuple[np.ndarray, list[str] | None]:
    """Return the values, with a row for each item (or each group of items) in their order; and the columns' names."""
    benchmark, files = task.benchmark, files_of(given)
    if len(files) > 1:
        raise InputError(f"`write-run {task.name}` takes one table, not {len(files)}")
    groups = cache(lambda: benchmark.groups(data) if benchmark.groups else [])

    def refuse_count(rows: int) -> None:
        if rows != len(items) and rows != len(groups()):
            raise InputError(
                f"got {rows} rows, but {data} has {len(items)} items: {abbreviated(items, 3)}"
            )

    table = read_table(files[0] if files else given, len(items), refuse_count, task.writes_offsets)
    choices = [
        rows
        for rows in (items, groups() if table.indexes else [])
        if len(rows) == len(table.values)
    ]
    values, rows = (
        in_order_of(table, choices),
        items if len(table.values) == len(items) else groups(),
    )
    refuse_values(values, rows, task.writes_offsets)
    header = table.header if values.shape[1] > 1 else None
    names = read_classes(classes)
    try:
        return values, column_names(names, header, benchmark.class_name, benchmark.implied_classes)
    except InputError as error:
        raise FileError(files[0], str(error)) if files else error from None
