"""A table of numbers from another program: an array, a tensor, a data frame, or a file.

Its labels are obeyed or refused, and never ignored. `read_table` gives the values with their
labels, `in_order_of` sorts the rows by theirs, and `column_names` matches the header to classes.
"""

import os
import re
import zipfile
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import IO, Any

import numpy as np

from firstrun.errors import FileError, InputError, abbreviated, first_line, quoted
from firstrun.io import cells
from firstrun.io.files import MB, checked_size, folded, read_text
from firstrun.io.headers import find_header, named_rows
from firstrun.io.layout import (
    guess_layout,
    holds_a_class,
    is_header_of_numbers,
    is_id_title,
    is_row_of_values,
    is_value,
    only_counts,
)
from firstrun.io.tables import (
    DelimitedFile,
    as_number,
    is_missing,
)

CountCheck = Callable[[int], None]  # Raises an error for a wrong number of rows.
MAX_COLUMNS = 50_000
_MAX_CSV_BYTES = 2048 * MB
_MAX_ARRAY_BYTES = 16384 * MB
_MAX_PROBABILITY = 1.01  # It leaves room for rounding.
_CLASS_COLUMN = {"class": ("speciesid", "speciesids", "class", "classes", "classid", "label")}
_LABEL_ARRAYS = ("items", "item", "index", "ids", "classes", "columns")  # Of a .npz.
# The folders before a photo's name, and the ending after it.
_FOLDERS_OR_ENDING = re.compile(r"^.*[/\\]|\.(jpe?g|png)$", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Numbers with their labels.

    Attributes:
        values: (rows, columns), in float64.
        header: each column's title, if there are titles.
        indexes: lists of a label for each row. Any of them may hold the rows' names.
    """

    values: np.ndarray
    header: list[str] | None = None
    indexes: Sequence[list[str]] = ()


def name_of(label: object) -> str:
    """Return a label as text. Data frames and spreadsheets turn the id 100 into 100.0."""
    text = str(label).strip()
    try:
        return cells.name(text)
    except ValueError as error:
        raise InputError(f"the name {quoted(text)} {error}") from None


def _names_of(labels: Iterable[object]) -> list[str]:
    return [name_of(label) for label in labels]


def read_table(given: object, items: int, counts: CountCheck, offsets: bool = False) -> Table:
    """Read the numbers and their labels.

    Args:
        given: an array, a tensor or a data frame; or the path of a .npy, a .npz or a CSV.
        items: the expected number of rows, which helps to tell a header of numbers from values.
        counts: refuses a wrong number of rows. It is first called before they are loaded.
        offsets: the values are seconds, which may be missing, and not probabilities.
    """
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    try:
        if path is None:
            table = _read_object(given, counts, offsets)
        else:
            table = _read_file(path, items, counts, offsets)
        values = np.array(table.values, float)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        source = path or "the values"
        raise InputError(f"{source}: not an array of numbers ({first_line(error)})") from None

    values = values.reshape(len(values), -1)
    row_count, column_count = values.shape
    counts(row_count)
    indexes_fit = all(len(index) == row_count for index in table.indexes)
    header_fits = not table.header or len(table.header) == column_count
    if not (indexes_fit and header_fits):
        raise InputError(
            f"{path}: its names are not as many as its rows and columns, which are {values.shape}"
        )
    return replace(table, values=values)


def _check_shape(source: object, shape: Sequence[int], counts: CountCheck) -> None:
    is_too_wide = len(shape) == 2 and shape[1] > MAX_COLUMNS
    if len(shape) not in (1, 2) or 0 in shape or is_too_wide:
        wanted = f"a row for each item, and at most {MAX_COLUMNS:,} columns"
        raise InputError(f"{source}: expected {wanted}, not an array of shape {tuple(shape)}")
    counts(shape[0])


def _read_object(given: Any, counts: CountCheck, offsets: bool) -> Table:
    # Tensors and data frames are told by their methods, so that neither library is imported.
    is_tensor = hasattr(given, "detach")
    if is_tensor:
        given = _in_item_order(given).detach().cpu()
    _check_shape("the values", np.shape(given), counts)

    if hasattr(given, "iloc"):
        return _read_data_frame(given, offsets)
    if is_tensor:
        given = given.double()  # NumPy has no bfloat16.
    return Table(np.asarray(given))


def _in_item_order(tensor: Any) -> Any:
    """Sort a module's outputs by the index of their items, which they carry as `identity`."""
    if not hasattr(tensor, "identity"):
        return tensor
    return tensor[tensor.identity[:, 0].argsort(stable=True)]


def _read_data_frame(frame: Any, offsets: bool) -> Table:
    """Read a pandas DataFrame or Series. Its index may name the rows, and so may any column."""
    levels = range(frame.index.nlevels)
    indexes = [_names_of(frame.index.get_level_values(level)) for level in levels]
    if frame.ndim == 1:
        return Table(frame.to_numpy(float), header=None, indexes=indexes)

    titles = _names_of(frame.columns)
    label_columns = []
    value_columns = []
    for position, title in enumerate(titles):
        column = frame.iloc[:, position]
        has_ids = is_id_title(title) and (
            offsets or not holds_a_class(title, list(map(str, column)))
        )
        if len(titles) > 1 and (has_ids or not is_value(str(column.iloc[0]))):
            label_columns.append(_names_of(column))
        else:
            value_columns.append(position)
    return Table(
        values=frame.iloc[:, value_columns].to_numpy(float),
        header=[titles[position] for position in value_columns],
        indexes=[*label_columns, *indexes],
    )


def _read_file(path: Path, items: int, counts: CountCheck, offsets: bool) -> Table:
    checked_size(path, _MAX_ARRAY_BYTES)
    ending = path.suffix.lower()
    if ending == ".npy":
        with path.open("rb") as file:
            _check_shape(path, _shape_in(file), counts)
        return Table(np.load(path))
    if ending == ".npz":
        return _read_npz(path, counts)
    return _read_csv(path, items, counts, offsets)


def _shape_in(file: IO[bytes]) -> tuple[int, ...]:
    """Return an array's shape from the header of a .npy."""
    major_version, _ = np.lib.format.read_magic(file)
    if major_version == 1:
        shape, _, _ = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, _ = np.lib.format.read_array_header_2_0(file)
    return shape


def _read_npz(path: Path, counts: CountCheck) -> Table:
    """Read the only array of numbers, or else `probabilities`, with any `items` and `classes`."""
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        label_keys = [key for key in arrays.files if key in _LABEL_ARRAYS]
        other_keys = [key for key in arrays.files if key not in _LABEL_ARRAYS]
        values_key = other_keys[0] if len(other_keys) == 1 else "probabilities"
        if values_key not in other_keys:
            cause = f"holds the arrays {abbreviated(arrays.files)}"
            raise FileError(path, f"{cause}; call the one to use `probabilities`")
        with archive.open(f"{values_key}.npy") as file:
            _check_shape(path, _shape_in(file), counts)

        labels = {key: _names_of(arrays[key].tolist()) for key in label_keys}
        header = labels.pop("classes", None) or labels.pop("columns", None)
        indexes = list(labels.values())
        values = arrays[values_key]

        # An array as long as an axis that has no labels may be those labels, under another name.
        label_shapes = []
        if not indexes:
            label_shapes.append((len(values),))
        if not header and values.ndim == 2:
            label_shapes.append((values.shape[1],))
        for key in other_keys:
            if key != values_key and arrays[key].shape in label_shapes:
                way_out = "name rows by `items`, and columns by `classes`"
                raise FileError(path, f"its array {key} is not understood; {way_out}")
        return Table(values, header, indexes)


def _read_csv(path: Path, items: int, counts: CountCheck, offsets: bool) -> Table:
    file = DelimitedFile(
        path,
        form="0.1,0.7,0.2",
        separator=",",
        is_data=is_row_of_values,
        limit=_MAX_CSV_BYTES,
        quiet=True,
    )
    row_count = file.count()
    if row_count > items + 1:  # One more may be a header of numbers.
        counts(row_count)

    rows = file.rows()
    line, first_row = next(rows)
    if len(first_row) > MAX_COLUMNS + 2:  # Two may name the row.
        message = f"has {len(first_row):,} columns, which is over the limit of {MAX_COLUMNS:,}"
        raise FileError(path, message, line)

    header = file.header
    if is_header_of_numbers(first_row, row_count, items, offsets):
        header = first_row
        line, first_row = next(rows, (line, first_row))
    layout = guess_layout(header, first_row, offsets)
    value_columns = [column for column in range(layout.width) if column not in layout.label_columns]

    label_cells: dict[int, list[str]] = {column: [] for column in sorted(layout.label_columns)}
    values = []
    all_rows = chain([(line, first_row)], rows)
    for line, fields in all_rows:
        if offsets and len(fields) == layout.width - 1:
            fields.append("")  # pandas writes NaN as nothing.
        if len(fields) != layout.width:
            message = f"has {len(fields)} field(s), where the first row has {layout.width}"
            raise FileError(path, message, line)

        for column, labels in label_cells.items():
            labels.append(fields[column])
        cells = [fields[column] for column in value_columns]
        row = [np.nan if is_missing(cell) else file.number(cell, "value", line) for cell in cells]
        values.append(np.array(row))

    table = np.stack(values)
    indexes = []
    for column, labels in label_cells.items():
        # Only the whole column tells a class that is called Gallery from a column of ids.
        if layout.titles and not offsets and holds_a_class(layout.titles[column], labels):
            position = bisect(value_columns, column)
            value_columns.insert(position, column)
            numbers = np.array([as_number(label) for label in labels], float)
            table = np.insert(table, position, numbers, axis=1)
        else:
            indexes.append(_names_of(labels))

    titles = None
    if layout.titles is not None:
        titles = [name_of(layout.titles[column]) for column in value_columns]
    return Table(table, titles, indexes)


def _name_key(name: str) -> str:
    """Return a name without its letter case or its leading zeros."""
    if name.isdigit():
        return name.lstrip("0") or "0"
    return folded(name)


def _stem_key(name: str) -> str:
    """Return the key of a photo's name, without its folders and its ending."""
    return _name_key(_FOLDERS_OR_ENDING.sub("", name))


def _match_names(
    labels: Sequence[str], wanted: Sequence[str], claim: str, key: Callable[[str], str]
) -> list[int] | None:
    """Return where each of `wanted` stands among the labels, or None if they share no name.

    Args:
        claim: begins the error, if they share only a part of their names.
        key: gives the form in which names are compared, if they do not match as they are.
    """
    # The exact spelling comes first, since two names may differ in nothing but their case.
    for spelling in (str, key):
        places = {spelling(label): place for place, label in enumerate(labels)}
        order = [places.get(spelling(name), -1) for name in wanted]
        if sorted(order) == list(range(len(labels))):
            return order
    if max(order) < 0:
        return None

    matched = set(order)
    absent = [name for name, place in zip(wanted, order, strict=True) if place < 0]
    extra = [label for place, label in enumerate(labels) if place not in matched]
    faults = []
    if absent:
        faults.append(f"lacks {abbreviated(absent, 3)}")
    if extra:
        faults.append(f"also names {abbreviated(extra, 3)}")
    cause = " and ".join(faults) or "repeats a name"
    raise InputError(f"{claim} only in part: it {cause}")


def in_order_of(table: Table, choices: Iterable[Sequence[object]]) -> np.ndarray:
    """Return the values, with their rows in the order of the items that an index names.

    Args:
        choices: lists of items. The first that an index names is used. Without an index, the rows
            stay as they are.
    """
    indexes = [index for index in table.indexes if not only_counts(index)]
    if not indexes:
        return table.values

    for items in choices:
        names = [str(item) for item in items]
        keys = [_name_key]
        # Photos are often named by their path, or without their ending.
        if len({_stem_key(name) for name in names}) == len(names):
            keys.append(_stem_key)
        for index, key in product(indexes, keys):
            order = _match_names(index, names, "the table's index names the items", key)
            if order:
                return table.values[order]

    raise InputError(
        f"the table's index ({abbreviated(indexes[0], 3)}) names none of the items; "
        "name them as `inspect --items` does, or drop the index to go by position"
    )


def read_classes(classes: Iterable[object] | os.PathLike[str] | None) -> list[str] | None:
    """Read class names from a list, from text with commas, or from a file.

    The file has one name to a line, or a column with a title such as species_id or class.
    """
    if classes is None:
        return None

    labels: Iterable[object]
    if isinstance(classes, os.PathLike):
        labels = _read_class_file(Path(classes))
    elif not isinstance(classes, str):
        labels = classes
    elif os.path.isfile(classes):  # noqa: PTH113 - pathlib raises an error for a long text.
        labels = _read_class_file(Path(classes))
    else:
        labels = classes.split(",")
    return [name for name in _names_of(labels) if name]


def _read_class_file(path: Path) -> list[str]:
    text = read_text(path, 16 * MB)
    if find_header(path, _CLASS_COLUMN):
        return [row["class"] for _, row in named_rows(path, _CLASS_COLUMN, required=["class"])]
    return [line.strip(' \t",;') for line in text.splitlines()]


def column_names(
    classes: Sequence[str] | None,
    header: Sequence[str] | None,
    spelling: Callable[[str], str],
    implied: Collection[str],
) -> list[str] | None:
    """Return each column's class, or None if neither `classes` nor the header tells.

    Args:
        classes: the names that the user gave. A header that names them tells their order.
        spelling: gives the benchmark's one spelling of a class.
        implied: classes that the header may name although `classes` does not.
    """
    if header is not None and only_counts(header):
        header = None
    for source, names in (("classes", classes), ("the header", header)):
        if names and len({spelling(name) for name in names}) < len(names):
            raise InputError(f"{source} names a column twice")
    if classes is None or header is None:
        known_names = classes or header
        return list(known_names) if known_names else None

    def key(name: str) -> str:
        return _name_key(spelling(name))

    only_in_header = {spelling(name) for name in header} - {spelling(name) for name in classes}
    wanted = list(classes)
    wanted += [name for name in implied if name in only_in_header]
    columns = _match_names(header, wanted, "the header names the classes", key)
    if columns is None:
        raise InputError(
            f"the header ({abbreviated(header, 3)}) names none of the classes "
            f"({abbreviated(classes, 3)}); correct it, or drop it"
        )
    return [wanted[position] for position in np.argsort(columns)]


def refuse_values(values: np.ndarray, rows: Sequence[object], offsets: bool = False) -> None:
    """Refuse values that are no probabilities; or with `offsets`, neither seconds nor NaN.

    Args:
        rows: each row's name, for the error.
    """
    values = values.reshape(len(values), -1)
    if offsets:
        is_wrong = np.isinf(values)
        wanted = "an offset"
    else:
        is_wrong = ~((values >= 0) & (values <= _MAX_PROBABILITY))  # So NaN is wrong too.
        wanted = "a probability; apply a softmax or a sigmoid to logits"
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        value = values[row, column]
        raise InputError(f"row {row + 1} ({rows[row]}) holds {value:g}, which is not {wanted}")
