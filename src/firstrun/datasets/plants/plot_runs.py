"""The run of PlantCLEF 2025 and 2026: a header, and `"quadrat_id","[species_id, species_id]"` for each photo.

A truth has the same form. Its optional third column, `transect`, is this project's own.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.plants.plots import SPECIES_LIST, items, read_species
from firstrun.errors import Fault, FileError, InputError, abbreviated, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import folded
from firstrun.io.tables import ROUNDED, DelimitedFile, as_whole, is_missing, is_rounded

HEADER, FORM = '"quadrat_id","species_ids"', '"CBN-Pla-B1-20130724","[1395806, 1351284]"'
_LINE = re.compile(r'"((?:[^"]|"")+)","([^"]*)"')


def text(answers: Mapping[str, Sequence[str]]) -> str:
    lines = io.StringIO()
    writer = csv.writer(lines, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows((name, f"[{', '.join(species)}]") for name, species in answers.items())
    return f"{HEADER}\n{lines.getvalue()}"


def species_id(label: object) -> str:
    """Return a species' id as text, from a number of any type or its text."""
    text = str(label)
    if (number := as_whole(text)) is None:
        raise InputError(
            f"the species {quoted(text)} {ROUNDED if is_rounded(text) else 'is not a whole number'}"
        )
    return str(number)


def _cells(table: DelimitedFile, line: int, fields: list[str]) -> tuple[list[str], int]:
    """Return the row with its list in one cell, and where that is. Without quotes, a list falls apart at its commas."""
    start = max(
        (n for n, field in enumerate(fields) if field.startswith("[")), default=len(fields) - 1
    )
    stop = next((n + 1 for n in range(start, len(fields)) if fields[n].endswith("]")), len(fields))
    listed = ",".join(fields[start:stop])
    if not re.fullmatch(r"\[[^][]*\]", listed):
        raise table.error(line, f"the list {quoted(listed)} needs one pair of brackets")
    return [*fields[:start], listed, *fields[stop:]], start


def _column(header: Sequence[str], title: str) -> int | None:
    return next((n for n, name in enumerate(header) if re.match(title, name, re.IGNORECASE)), None)


def read_with_transects(
    path: Path, known: Collection[str] | None = None
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return each quadrat's species, and its transect if the file names any. With `known`, ids must be among those.

    A header tells the columns apart. Without one they are the quadrat, the list and the transect.
    """

    def is_data(row: list[str]) -> bool:
        listed = any(field.startswith("[") for field in row)
        return len(row) > 1 and listed and not re.search(r"[;\t]\W*\[", " ".join(row))

    table = DelimitedFile(
        path, FORM, ",", is_data, lambda line: not re.search(r"\d{5}|[][]", line), quiet=True
    )
    quadrat_at, list_at, transect_at = (
        _column(table.header, own) for own in ("quadrat|plot", "species", "transect")
    )
    spellings = {folded(name): name for name in known or ()}
    answers, transects = {}, {}
    lines: dict[str, int] = {}
    for line, fields in table.rows(2):
        cells, at = _cells(table, line, fields)
        shift = (
            at - list_at if list_at is not None and at > list_at else 0
        )  # R leaves out the title of the row names.
        cells = cells[shift:] + [""] * len(table.header)
        at -= shift
        name = cells[abs(at - 1) if quadrat_at is None else quadrat_at]
        unnamed = "".join(cells[max(at, 1) + 1 :][:1]) if list_at is None else ""
        transect = unnamed if transect_at is None else cells[transect_at]
        name = spellings.setdefault(folded(name), name)
        table.refuse_key(name, "the quadrat", line, lines, known)
        words = re.findall(r"""[^\s,;|'"()[\]]+""", re.sub(r"\b(np|numpy)\.\w+\(", "(", cells[at]))
        species = (str(table.whole(word.removesuffix("."), "species", line)) for word in words)
        answers[name], lines[name] = list(dict.fromkeys(species)), line
        if not is_missing(transect):
            transects[name] = transect
    if transects and (without := [name for name in answers if name not in transects]):
        raise FileError(
            path, "has no transect, as other lines have; give one on every line", lines[without[0]]
        )
    return answers, transects


def read(path: Path) -> dict[str, list[str]]:
    return read_with_transects(path)[0]


def _check_list(checker: Checker, line: int, listed: str, allowed: Collection[str] | None) -> None:
    if re.fullmatch(r"\[ *\]", listed):
        checker.fault(
            line, "an empty list, which the organisers may refuse; name at least one species"
        )
    elif not re.fullmatch(r"\[[1-9][0-9]{0,14}(, ?[1-9][0-9]{0,14})*\]", listed):
        checker.fault(
            line,
            f"a broken list, {quoted(listed)}; write whole numbers in brackets, as in [1395806, 1351284]",
        )
    else:
        species = re.findall(r"\d+", listed)
        if len(set(species)) < len(species):
            checker.fault(line, "the list names a species twice; keep one")
        if allowed is not None and (strays := [name for name in species if name not in allowed]):
            checker.fault(
                line, f"the species {abbreviated(strays, 4)} is not in {SPECIES_LIST}; leave it out"
            )


def check(path: Path, data: Path | None, species: Path | None = None) -> list[Fault]:
    checker = Checker(path)
    quadrats = dict.fromkeys(items(data)) if data else None
    listed = read_species(data, species)
    allowed = None if listed is None else set(listed)
    seen: dict[str, int] = {}
    for line, [row] in checker.rows("\n", FORM, [1]):
        if line == 1 and re.match(r'"?plot_id\b|[^,]*;\s*"?(\[|species_ids)', row):
            checker.fault(
                1,
                f"this is the 2024 form, with plot_id or semicolons; since 2025 a run starts with `{HEADER}`",
            )
            return checker.faults
        if line == 1 and row != HEADER:
            checker.fault(1, f"the first line must be the header `{HEADER}`")
        if line == 1 and "[" not in row:
            continue
        if not (fields := _LINE.fullmatch(row)):
            checker.fault(
                line, f"{quoted(row)} does not have the form `{FORM}`, with both fields in quotes"
            )
            seen.setdefault(row.partition(",")[0].strip('"'), line)
            continue
        name = fields[1].replace('""', '"')
        checker.once(seen, name, "quadrat", line)
        if quadrats is not None and name not in quadrats:
            checker.fault(
                line, f"the quadrat {quoted(name)} is not among the data's {len(quadrats)}"
            )
        _check_list(checker, line, fields[2], allowed)
    if checker.readable and not seen:
        checker.fault(None, "names no quadrat; write a line for each")
    checker.complete(seen, quadrats or (), "quadrat")
    return checker.faults
