"""SEM runs and truth, in this project's own format.

Each is two tab-separated files, side by side:

- The offsets: a gallery, and its clock minus the reference's in seconds, or NA for no answer.
- The clusters: gallery/file, and the sub-event that the file belongs to.
"""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from firstrun.datasets.events.records import list_event
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import path_key
from firstrun.io.tables import DelimitedFile, as_number, csv_text, inert

OFFSETS_FORM = "gallery<TAB>seconds"
CLUSTERS_FORM = "gallery/file<TAB>cluster"
NA = "NA"
MAX_SECONDS = 1e12  # Any two dates are closer.
_NA_SPELLINGS = ("na", "n/a", "#n/a", "nan")
_MAX_EXACT_INTEGER = 1e15  # A float holds every whole number below it.
_LAST_OFFSETS = re.compile(r"(?i)offsets(?!.*offsets)")  # The last "offsets", in any letter case.
_FILE_IN_FOLDER = re.compile(r"[/\\].*\.")  # A slash or a backslash, and later a dot.


def offsets_text(offsets: Mapping[str, float | None]) -> str:
    """Return the text of an offsets file, to the microsecond, from each gallery's seconds."""
    lines = []
    for gallery, seconds in offsets.items():
        if seconds is None:
            lines.append(f"{gallery}\t{NA}\n")
        else:
            rounded = round(seconds, 6) + 0.0  # Adding zero turns -0.0 into 0.0.
            lines.append(f"{gallery}\t{rounded:.6f}\n")
    return "".join(lines)


def clusters_text(clusters: Mapping[str, int]) -> str:
    """Return the text of a clusters file, from the cluster of each gallery/file."""
    return "".join(f"{name}\t{cluster}\n" for name, cluster in clusters.items())


def times_text(times: Mapping[str, datetime | None]) -> str:
    """Return the text of a timestamps.csv, from each file's start by the reference's clock.

    A start of None is unknown, and leaves its cell empty.
    """
    rows = []
    for name, time in times.items():
        if inert(name) != name:
            # A spreadsheet would run this name as a formula. With ./ it is still the file's path.
            name = f"./{name}"
        stamp = time.isoformat(sep=" ", timespec="microseconds") if time else None
        rows.append((name, stamp))
    return csv_text(["file", "time"], rows)


def clusters_beside(offsets: Path) -> Path:
    """Return the clusters file that goes with an offsets file, whether or not it exists.

    For X_offsets.txt that is X_clusters.txt, and for any other X.txt too, in any letter case.
    """
    name = _LAST_OFFSETS.sub("clusters", offsets.name)
    if name == offsets.name:
        name = f"{offsets.stem}_clusters.txt"
    for path in offsets.parent.iterdir():
        if path.name.lower() == name.lower():
            return path
    return offsets.with_name(name)


def gallery_key(name: str) -> str:
    """Return what all spellings of a gallery's name share. Spreadsheets drop leading zeros."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return path_key(name)


def _spellings(names: Collection[str], key: Callable[[str], str]) -> dict[str, str]:
    """Return each name by its key, and also by itself, so that an exact spelling always wins."""
    spellings = {key(name): name for name in names}
    for name in names:
        spellings[name] = name
    return spellings


def read_offsets(path: Path, galleries: Collection[str] | None = None) -> dict[str, float | None]:
    """Return each gallery's offset in seconds, or None for NA.

    With `galleries`, names are respelled as they are there, and any other name is an error.
    """

    def is_data(row: list[str]) -> bool:
        if len(row) != 2:
            return False
        return row[1].lower() in _NA_SPELLINGS or as_number(row[1]) is not None

    table = DelimitedFile(path, OFFSETS_FORM, "\t", is_data, names=("galler|name", "second|offset"))
    spellings = _spellings(galleries or (), gallery_key)
    allowed = None if galleries is None else spellings
    offsets: dict[str, float | None] = {}
    for line, (written, seconds) in table.rows(2, 2):
        gallery = spellings.get(written) or spellings.get(gallery_key(written), written)
        table.refuse_key(gallery, "gallery", line, offsets, allowed)
        if seconds.lower() in _NA_SPELLINGS:
            offsets[gallery] = None
            continue
        offset = table.number(seconds, "offset", line)
        if abs(offset) > MAX_SECONDS:
            raise FileError(
                path,
                f"the offset {quoted(seconds)} is over {MAX_SECONDS:g}; is it in seconds?",
                line,
            )
        offsets[gallery] = offset
    return offsets


def cluster_of(name: str, label: object) -> str:
    """Return the cluster of the file `name` in one spelling, so that 1, 01 and 1.0 are the same.

    A file whose label is NA gets a cluster that no other file has.
    """
    text = str(label).casefold()
    if text in (*_NA_SPELLINGS, "none"):
        return f"{NA} {name}"
    number = as_number(text)
    if number is not None and number.is_integer() and abs(number) < _MAX_EXACT_INTEGER:
        return str(int(number))
    return text


def read_clusters(path: Path, files: Collection[str] | None = None) -> dict[str, str]:
    """Return the cluster of each gallery/file.

    With `files`, names are respelled as they are there, and any other name is an error.
    """

    def is_data(row: list[str]) -> bool:
        return len(row) == 2 and bool(_FILE_IN_FOLDER.search(row[0]))

    titles = ("file|name|path", "cluster|event")
    table = DelimitedFile(path, CLUSTERS_FORM, "\t", is_data, names=titles)
    spellings = _spellings(files or (), path_key)
    allowed = None if files is None else spellings
    clusters: dict[str, str] = {}
    for line, (written, label) in table.rows(2, 2):
        name = spellings.get(written) or spellings.get(path_key(written), written)
        table.refuse_key(name, "the file", line, clusters, allowed)
        clusters[name] = cluster_of(name, label)
    return clusters


def read(path: Path) -> dict[str, dict]:
    """Return the `offsets` in a file, and the `clusters` beside it, which may be empty."""
    # If there is no such file, `read_offsets` says so better than a search of its folder would.
    clusters_path = clusters_beside(path) if path.is_file() else path
    offsets = read_offsets(path)
    clusters = read_clusters(clusters_path) if clusters_path.exists() else {}
    return {"offsets": offsets, "clusters": clusters}


class _Entry(NamedTuple):
    """What a line says of a gallery or of a file."""

    line: int
    text: str


def check(path: Path, data: Path | None = None, reference: str | None = None) -> list[Fault]:
    """Return every way in which a run's two files depart from the format.

    Args:
        path: the offsets file. The clusters must lie beside it.
        data: the event, each of whose galleries and files must then have a line.
        reference: the gallery that must be at 0. Without it, any one must.
    """
    offsets_checker = Checker(path)
    event_galleries = None
    event_files = None
    if data:
        event = list_event(data)
        # These are ordered sets.
        event_galleries = dict.fromkeys(event.galleries)
        event_files = dict.fromkeys(item.name for item in event.items)

    galleries = _check_names(offsets_checker, OFFSETS_FORM, "gallery", event_galleries)
    _check_offsets(offsets_checker, galleries, reference)

    clusters_path = clusters_beside(path)
    if not clusters_path.is_file():
        message = "no such file; the clusters file goes beside the offsets file"
        return [*offsets_checker.faults, Fault(clusters_path, None, message)]
    clusters_checker = Checker(clusters_path)
    files = _check_names(clusters_checker, CLUSTERS_FORM, "file", event_files)

    if not data and galleries and files:
        # Without the event, the two files must at least name the same galleries.
        galleries_of_files = {name.partition("/")[0] for name in files}
        offsets_checker.complete(galleries, sorted(galleries_of_files), "gallery")
        clusters_checker.complete(galleries_of_files, galleries, "gallery")
    return offsets_checker.faults + clusters_checker.faults


def _check_names(
    checker: Checker, form: str, what: str, known: Collection[str] | None
) -> dict[str, _Entry]:
    """Check that a file has each `known` name once, and no other. Return each name's entry."""
    first_lines: dict[str, int] = {}
    entries = {}
    for line, (name, text) in checker.rows("\t", form, (2,)):
        checker.once(first_lines, name, what, line)
        if known is not None and name not in known:
            checker.fault(line, f"the {what} {quoted(name)} is not in the event")
        entries[name] = _Entry(line, text)
    checker.complete(first_lines, known or (), what)
    return entries


def _check_offsets(
    checker: Checker, galleries: Mapping[str, _Entry], reference: str | None
) -> None:
    """Check that each offset is NA or a likely number of seconds, and that the reference's is 0."""
    offsets: dict[str, float | None] = {}
    for gallery, entry in galleries.items():
        if entry.text == NA:
            offsets[gallery] = None
        else:
            offsets[gallery] = checker.number(entry.text, "offset", entry.line)

    for gallery, offset in offsets.items():
        if offset is not None and abs(offset) > MAX_SECONDS:
            message = f"the offset is over {MAX_SECONDS:g}; is it in seconds?"
            checker.fault(galleries[gallery].line, message)

    if reference and reference in galleries and offsets[reference] != 0:
        message = f"the reference gallery {reference} must have an offset of 0"
        checker.fault(galleries[reference].line, message)
    elif galleries and 0 not in offsets.values():
        message = "no gallery has an offset of 0; the reference gallery needs a line that says so"
        checker.fault(None, message)
