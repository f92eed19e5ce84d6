"""SEM runs and truth, in this project's own format: `gallery<TAB>seconds or NA`, and `gallery/file<TAB>cluster`."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path

from firstrun.datasets.events.records import list_event
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import path_key
from firstrun.io.tables import DelimitedFile, as_number, csv_text, inert

OFFSETS, CLUSTERS, NA = "gallery<TAB>seconds", "gallery/file<TAB>cluster", "NA"
_NO_OFFSET = ("na", "n/a", "#n/a", "nan")
MAX_SECONDS = 1e12  # Any two dates are closer.


def offsets_text(offsets: Mapping[str, float | None]) -> str:
    return "".join(
        f"{name}\t{NA if s is None else format(round(s, 6) + 0.0, '.6f')}\n"
        for name, s in offsets.items()
    )


def clusters_text(clusters: Mapping[str, int]) -> str:
    return "".join(f"{name}\t{cluster}\n" for name, cluster in clusters.items())


def times_text(times: Mapping[str, datetime | None]) -> str:
    """Return the text of a timestamps.csv with each file's start by the reference's clock, or nothing if unknown."""
    names = (name if inert(name) == name else f"./{name}" for name in times)
    stamps = (time and time.isoformat(" ", "microseconds") for time in times.values())
    return csv_text(["file", "time"], zip(names, stamps, strict=True))


def clusters_beside(offsets: Path) -> Path:
    wanted = re.sub(r"(?i)offsets(?!.*offsets)", "clusters", offsets.name)
    wanted = wanted if wanted != offsets.name else f"{offsets.stem}_clusters.txt"
    return next(
        (p for p in offsets.parent.iterdir() if p.name.lower() == wanted.lower()),
        offsets.with_name(wanted),
    )


def gallery_key(name: str) -> str:
    """Return the gallery's name without leading zeros, which spreadsheets drop."""
    return (name.lstrip("0") or "0") if name.isdecimal() else path_key(name)


def read_offsets(path: Path, galleries: Collection[str] | None = None) -> dict[str, float | None]:
    """Read each gallery's offset. With `galleries`, names are respelled as there, and any other is an error."""

    def is_data(row: list[str]) -> bool:
        return len(row) == 2 and (row[1].lower() in _NO_OFFSET or as_number(row[1]) is not None)

    table = DelimitedFile(path, OFFSETS, "\t", is_data, names=("galler|name", "second|offset"))
    offsets: dict[str, float | None] = {}
    known = {gallery_key(name): name for name in galleries or ()} | {
        name: name for name in galleries or ()
    }
    for line, (written, seconds) in table.rows(2, 2):
        name = known.get(written) or known.get(gallery_key(written), written)
        table.refuse_key(name, "gallery", line, offsets, None if galleries is None else known)
        offset = None if seconds.lower() in _NO_OFFSET else table.number(seconds, "offset", line)
        if abs(offset or 0) > MAX_SECONDS:
            raise FileError(
                path,
                f"the offset {quoted(seconds)} is over {MAX_SECONDS:g}; is it in seconds?",
                line,
            )
        offsets[name] = offset
    return offsets


def cluster_of(name: str, label: object) -> str:
    """Return a cluster's name in one spelling: 1, 01 and 1.0 are one. A file whose cluster is NA is alone."""
    text = str(label).casefold()
    if text in (*_NO_OFFSET, "none"):
        return f"{NA} {name}"
    number = as_number(text)
    return (
        str(int(number))
        if number is not None and number.is_integer() and abs(number) < 1e15
        else text
    )


def read_clusters(path: Path, files: Collection[str] | None = None) -> dict[str, str]:
    def is_data(row: list[str]) -> bool:
        return len(row) == 2 and bool(re.search(r"[/\\].*\.", row[0]))

    table = DelimitedFile(path, CLUSTERS, "\t", is_data, names=("file|name|path", "cluster|event"))
    clusters: dict[str, str] = {}
    known = {path_key(name): name for name in files or ()} | {name: name for name in files or ()}
    for line, (written, cluster) in table.rows(2, 2):
        name = known.get(written) or known.get(path_key(written), written)
        table.refuse_key(name, "the file", line, clusters, None if files is None else known)
        clusters[name] = cluster_of(name, cluster)
    return clusters


def read(path: Path) -> dict[str, dict]:
    beside = clusters_beside(path) if path.is_file() else path
    return {
        "offsets": read_offsets(path),
        "clusters": read_clusters(beside) if beside.exists() else {},
    }


def _check_names(
    checker: Checker, form: str, what: str, known: Collection[str] | None
) -> dict[str, tuple[int, str]]:
    seen: dict[str, int] = {}
    values = {}
    for line, (name, value) in checker.rows("\t", form, (2,)):
        checker.once(seen, name, what, line)
        if known is not None and name not in known:
            checker.fault(line, f"the {what} {quoted(name)} is not in the event")
        values[name] = line, value
    checker.complete(seen, known or (), what)
    return values


def check(path: Path, data: Path | None = None, reference: str | None = None) -> list[Fault]:
    checker, event = Checker(path), list_event(data) if data else None
    written = _check_names(
        checker, OFFSETS, "gallery", dict.fromkeys(event.galleries) if event else None
    )
    offsets = {
        name: None if text == NA else checker.number(text, "offset", line)
        for name, (line, text) in written.items()
    }
    for name, offset in offsets.items():
        if abs(offset or 0) > MAX_SECONDS:
            checker.fault(
                written[name][0], f"the offset is over {MAX_SECONDS:g}; is it in seconds?"
            )
    if reference and reference in written and offsets[reference] != 0:
        checker.fault(
            written[reference][0], f"the reference gallery {reference} must have an offset of 0"
        )
    elif written and 0 not in offsets.values():
        checker.fault(
            None, "no gallery has an offset of 0; the reference gallery needs a line that says so"
        )
    if not (beside := clusters_beside(path)).is_file():
        return [
            *checker.faults,
            Fault(beside, None, "no such file; the clusters file goes beside the offsets file"),
        ]
    second = Checker(beside)
    files = _check_names(
        second,
        CLUSTERS,
        "file",
        dict.fromkeys(item.name for item in event.items) if event else None,
    )
    homes = {name.partition("/")[0] for name in files}
    if not event and written and files:
        checker.complete(written, sorted(homes), "gallery")
        second.complete(homes, written, "gallery")
    return checker.faults + second.faults
