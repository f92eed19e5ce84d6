"""A table of numbers from another program, with its labels obeyed: an array, a tensor, a data frame, or a file."""

import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, product
from pathlib import Path
from typing import IO, Any

import numpy as np

from firstrun.errors import FileError, InputError, abbreviated, first_line, quoted
from firstrun.io import tables
from firstrun.io.files import MB, checked_size, folded, read_text
from firstrun.io.tables import (
    DelimitedFile,
    as_number,
    as_whole,
    find_header,
    is_missing,
    named_rows,
)

MAX_COLUMNS = 50_000
_CLASS_COLUMN = {"class": ("speciesid", "speciesids", "class", "classes", "classid", "label")}
_ID_TITLE = re.compile(
    r"(?i)|unnamed: ?0|index|item|frame|file(name)?|gallery|quadrat|observation|(\w+_)?id"
)


@dataclass(frozen=True)
class Table:
    """A table of (rows, columns) `values` in float64. `indexes` are the columns that may name its rows."""

    values: np.ndarray
    header: list[str] | None = None
    indexes: Sequence[list[str]] = ()


def name_of(label: object) -> str:
    """Return a label as text. Data frames and spreadsheets turn the id 100 into 100.0."""
    text = str(label).strip()
    if tables.is_rounded(text):
        raise InputError(f"the name {quoted(text)} {tables.ROUNDED}")
    return text if text.isdigit() or as_whole(text) is None else str(as_whole(text))


def _key(name: str) -> str:
    """Return a name without its letter case and its leading zeros, which tell no two names apart."""
    return (name.lstrip("0") or "0") if name.isdigit() else folded(name)


def _is_default(labels: Sequence[str]) -> bool:
    """Return whether the labels only count from 0, perhaps again and again, as after `pandas.concat`."""
    return all(
        label == "0" or (before.isdigit() and label == str(int(before) + 1))
        for before, label in pairwise(["", *labels])
    )


def _refuse_shape(what: object, shape: Sequence[int], counts: Callable[[int], None]) -> None:
    if len(shape) not in (1, 2) or not all(shape) or (len(shape) == 2 and shape[1] > MAX_COLUMNS):
        wanted = f"a row for each item, and at most {MAX_COLUMNS:,} columns"
        raise InputError(f"{what}: expected {wanted}, not an array of shape {tuple(shape)}")
    counts(shape[0])


def _is_value(text: str) -> bool:
    return is_missing(text) or as_number(text) is not None


def _read_csv(path: Path, items: int, counts: Callable[[int], None], offsets: bool) -> Table:
    def is_data(row: list[str]) -> bool:
        texts = [field for field in row if not _is_value(field)]
        return (
            len(texts) < min(2, len(row))
            and not re.search(r"[;\t|]", "".join(texts))
            and any(map(str.strip, {*row} - {*texts}))
        )

    table = DelimitedFile(path, "0.1,0.7,0.2", ",", is_data, limit=2048 * MB, quiet=True)
    header, count = table.header, table.count()
    if count > items + 1:
        counts(count)
    rows = table.rows()
    line, first = next(rows)
    if len(first) > MAX_COLUMNS + 2:  # Two may name the row.
        raise FileError(
            path, f"has {len(first):,} columns, which is over the limit of {MAX_COLUMNS:,}", line
        )
    titles = [
        title for title in (field.lstrip("# ") for field in first) if title and _is_value(title)
    ]
    whole = all(as_whole(title) is not None for title in titles)
    # Species' ids, and pandas' own 0, 1, 2, look like a row of data.
    too_large = (
        not offsets
        and whole
        and any(float(as_whole(title) or 0) > 1 for title in titles[1:] or titles)
    )
    if (
        first[0].startswith("#")
        or (count > 1 and too_large)
        or (count == items + 1 and whole and _is_default(titles))
    ):
        header, (line, first) = first, next(rows, (line, first))
    header = [header[0].lstrip("# "), *header[1:]] if header else []
    if len(header) == len(first) + 1 and not header[0] and not offsets:  # NumPy's "# a b c".
        header = header[1:]
    width = len(header) if offsets and len(header) > len(first) else len(first)
    header = (
        ["", *header] if len(header) == width - 1 > 0 else header
    )  # R leaves out the title of the row names.
    texts = {
        n for n in (0, 1, width - 1) if n < len(first) and width > 1 and not _is_value(first[n])
    }
    texts |= {n for n in (0, 1) if len(header) == width > n + 1 and _ID_TITLE.fullmatch(header[n])}
    names: dict[int, list[str]] = {n: [] for n in sorted(texts)}
    numbers = []
    rows = chain([(line, first)], rows)
    for line, fields in rows:
        fields += [""] * (offsets and len(fields) == width - 1)  # pandas writes NaN as nothing.
        if len(fields) != width:
            raise FileError(
                path, f"has {len(fields)} field(s), where the first row has {width}", line
            )
        for n, column in names.items():
            column.append(name_of(fields[n]))
        cells = (text for n, text in enumerate(fields) if n not in texts)
        numbers.append(
            np.array(
                [
                    np.nan if is_missing(text) else table.number(text, "value", line)
                    for text in cells
                ]
            )
        )
    kept = (
        [name_of(title) for n, title in enumerate(header) if n not in texts]
        if len(header) == width
        else None
    )
    return Table(np.stack(numbers), kept, list(names.values()))


def _shape_in(file: IO[bytes]) -> tuple[int, ...]:
    """Return an array's shape from the header of a .npy."""
    major = np.lib.format.read_magic(file)[0]
    return (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )(file)[0]


def _read_npz(path: Path, counts: Callable[[int], None]) -> Table:
    """Return its only array of numbers, or `probabilities`; labelled by `items` and `classes` if it has them."""
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        labels = [
            name
            for name in arrays.files
            if name in ("items", "item", "index", "ids", "classes", "columns")
        ]
        others = [name for name in arrays.files if name not in labels]
        if len(others) != 1 and "probabilities" not in others:
            raise FileError(
                path,
                f"holds the arrays {abbreviated(arrays.files)}; call the one to use `probabilities`",
            )
        name = others[0] if len(others) == 1 else "probabilities"
        with archive.open(f"{name}.npy") as file:
            _refuse_shape(path, _shape_in(file), counts)
        named = {key: list(map(name_of, arrays[key].tolist())) for key in labels}
        header = named.pop("classes", None) or named.pop("columns", None)
        values = arrays[name]
        for other in set(others) - {name}:
            unread = {len(values)} if not named else set()
            if arrays[other].shape in [
                (size,) for size in unread | (set() if header else {*values.shape[1:]})
            ]:
                raise FileError(
                    path,
                    f"its array {other} is not understood; name rows by `items`, and columns by `classes`",
                )
        return Table(values, header, list(named.values()))


def _of_object(given: Any, counts: Callable[[int], None]) -> Table:
    given = given.detach().cpu() if hasattr(given, "detach") else given
    _refuse_shape("the values", np.shape(given), counts)
    if not hasattr(given, "iloc"):
        return Table(np.asarray(given.double() if hasattr(given, "detach") else given))
    index = [
        list(map(name_of, given.index.get_level_values(level)))
        for level in range(given.index.nlevels)
    ]
    if given.ndim == 1:
        return Table(given.to_numpy(float), None, index)
    titles = list(map(name_of, given.columns))
    columns = [given.iloc[:, n] for n in range(len(titles))]
    texts = [
        n
        for n, column in enumerate(columns)
        if len(titles) > 1
        and (_ID_TITLE.fullmatch(titles[n]) or not _is_value(str(column.iloc[0])))
    ]
    kept = [n for n in range(len(titles)) if n not in texts]
    named = [list(map(name_of, columns[n])) for n in texts]
    return Table(given.iloc[:, kept].to_numpy(float), [titles[n] for n in kept], [*named, *index])


def read_table(
    given: object, items: int, counts: Callable[[int], None], offsets: bool = False
) -> Table:
    """Read the numbers and their labels. `counts` refuses a wrong number of rows before they are loaded."""
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    try:
        if path is None:
            table = _of_object(given, counts)
        elif checked_size(path, 16384 * MB) and path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                _refuse_shape(path, _shape_in(file), counts)
            table = Table(np.load(path))
        elif path.suffix.lower() == ".npz":
            table = _read_npz(path, counts)
        else:
            table = _read_csv(path, items, counts, offsets)
        values = np.array(table.values, float)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path or 'the values'}: not an array of numbers ({first_line(error)})"
        ) from None
    values = values.reshape(len(values), -1)
    counts(len(values))
    if (
        any(len(index) != len(values) for index in table.indexes)
        or len(table.header or values.T) != values.shape[1]
    ):
        raise InputError(
            f"{path}: its names are not as many as its rows and columns, which are {values.shape}"
        )
    return replace(table, values=values)


def _order(
    labels: Sequence[str], wanted: Sequence[str], what: str, key: Callable[[str], str]
) -> list[int] | None:
    """Return where each of `wanted` stands among the labels; None if they share no name."""
    for spelled in (str, key):  # Two names may differ in nothing but their case.
        places = {spelled(label): place for place, label in enumerate(labels)}
        order = [places.get(spelled(name), -1) for name in wanted]
        if sorted(order) == list(range(len(labels))):
            return order
    if max(order) < 0:
        return None
    absent = [name for name, place in zip(wanted, order, strict=True) if place < 0]
    others = [labels[place] for place in sorted({*range(len(labels))} - {*order})]
    faults = [f"lacks {abbreviated(absent, 3)}"] * bool(absent) + [
        f"also names {abbreviated(others, 3)}"
    ] * bool(others)
    raise InputError(f"{what} only in part: it {' and '.join(faults) or 'repeats a name'}")


def _stem(name: str) -> str:
    return _key(re.sub(r"(?i)^.*[/\\]|\.(jpe?g|png)$", "", name))


def in_order_of(table: Table, choices: Iterable[Sequence[object]]) -> np.ndarray:
    """Return the values, with their rows in the order of the first of `choices` that an index names."""
    indexes = [index for index in table.indexes if not _is_default(index)]
    for items in choices if indexes else ():
        names = list(map(str, items))
        # Photos are often named by their path, or without their ending.
        for index, key in product(
            indexes, [_key, _stem] if len({*map(_stem, names)}) == len(names) else [_key]
        ):
            if order := _order(index, names, "the table's index names the items", key):
                return table.values[order]
    if indexes:
        cause = f"the table's index ({abbreviated(indexes[0], 3)}) names none of the items"
        raise InputError(
            f"{cause}; name them as `inspect --items` does, or drop the index to go by position"
        )
    return table.values


def read_classes(classes: Iterable[object] | os.PathLike[str] | None) -> list[str] | None:
    """Read class names from a list, text with commas, or a file: one a line, or a column species_id or class."""
    if isinstance(classes, os.PathLike) or (isinstance(classes, str) and os.path.isfile(classes)):  # noqa: PTH113
        path = Path(classes)
        classes = [line.strip(' \t",;') for line in read_text(path, 16 * MB).splitlines()]
        if find_header(path, _CLASS_COLUMN):
            classes = [
                row["class"] for _, row in named_rows(path, _CLASS_COLUMN, required=["class"])
            ]
    if classes is None:
        return None
    return list(
        filter(None, map(name_of, classes.split(",") if isinstance(classes, str) else classes))
    )


def column_names(
    classes: Sequence[str] | None,
    header: Sequence[str] | None,
    spelling: Callable[[str], str],
    implied: Collection[str],
) -> list[str] | None:
    """Return the name of each column.

    A header that names `classes` tells their order. `implied` classes may join them.
    """
    header = None if header is None or _is_default(header) else header
    for what, names in {"classes": classes, "the header": header}.items():
        if names and len({*map(spelling, names)}) < len(names):
            raise InputError(f"{what} names a column twice")
    if classes is None or header is None:
        return list(classes or header or ()) or None
    extra = {*map(spelling, header)} - {*map(spelling, classes)}
    wanted = [*classes, *(name for name in implied if name in extra)]
    order = _order(
        header, wanted, "the header names the classes", lambda name: _key(spelling(name))
    )
    if order is None:
        raise InputError(
            f"the header ({abbreviated(header, 3)}) names none of the classes ({abbreviated(classes, 3)}); correct it, or drop it"
        )
    return [wanted[n] for n in np.argsort(order)]


def refuse_values(values: np.ndarray, rows: Sequence[object], offsets: bool = False) -> None:
    """Refuse values that are no probabilities; or with `offsets`, those that are neither seconds nor NaN."""
    wrong = (np.isinf(values) if offsets else ~((values >= 0) & (values <= 1.01))).reshape(
        len(values), -1
    )
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        value = values.reshape(len(values), -1)[row, column]
        wanted = "an offset" if offsets else "a probability; apply a softmax or a sigmoid to logits"
        raise InputError(f"row {row + 1} ({rows[row]}) holds {value:g}, which is not {wanted}")
