"""Write, read and check the run of PlantCLEF 2025 and 2026.

A run has a header, and then `"quadrat_id","[species_id, species_id]"` for each photo. A truth has
the same form. Its optional third column, `transect`, is this project's own.

Reading forgives what pandas, R and spreadsheets make of a run. Checking holds it to the exact form.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstrun.datasets.plants.plots import SPECIES_LIST, items, read_species
from firstrun.errors import Fault, FileError, InputError, abbreviated, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import folded
from firstrun.io.tables import ROUNDED, DelimitedFile, as_whole, is_missing, is_rounded

HEADER = '"quadrat_id","species_ids"'
FORM = '"CBN-Pla-B1-20130724","[1395806, 1351284]"'

# What reading looks for.
_BRACKETED = re.compile(r"\[[^][]*\]")  # One pair of brackets, with no other inside.
_LIST_AFTER_OTHER_SEPARATOR = re.compile(r"[;\t]\W*\[")  # ";" or a tab, and then a list.
_ID_OR_BRACKET = re.compile(r"\d{5}|[][]")  # Five digits or a bracket, which no header has.
_NUMPY_CALL = re.compile(r"\b(np|numpy)\.\w+\(")  # The start of "np.int64(1395806)".
_LIST_ENTRY = re.compile(r"""[^\s,;|'"()[\]]+""")  # Text between separators, quotes and brackets.

# What checking demands.
_LINE = re.compile(r'"((?:[^"]|"")+)","([^"]*)"')  # Two quoted fields; "" is a quote in the first.
_EMPTY_LIST = re.compile(r"\[ *\]")
# Ids of up to 15 digits and no leading 0, in brackets, with a comma and at most one space between.
_VALID_LIST = re.compile(r"\[[1-9][0-9]{0,14}(, ?[1-9][0-9]{0,14})*\]")
# A first line that starts with plot_id, or has a semicolon before its list or before species_ids.
_FORM_OF_2024 = re.compile(r'"?plot_id\b|[^,]*;\s*"?(\[|species_ids)')


def text(answers: Mapping[str, Sequence[str]]) -> str:
    """Return the text of a run that names these species for each quadrat."""
    lines = io.StringIO()
    writer = csv.writer(lines, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for quadrat, species in answers.items():
        writer.writerow((quadrat, f"[{', '.join(species)}]"))
    return f"{HEADER}\n{lines.getvalue()}"


def species_id(label: object) -> str:
    """Return a species' id as text, from a number of any type or its text."""
    written = str(label)
    number = as_whole(written)
    if number is None:
        cause = ROUNDED if is_rounded(written) else "is not a whole number"
        raise InputError(f"the species {quoted(written)} {cause}")
    return str(number)


@dataclass(frozen=True)
class _Columns:
    """The position that the header gives each column, or None if it does not name it."""

    quadrat: int | None
    species: int | None
    transect: int | None

    @classmethod
    def of(cls, header: Sequence[str]) -> "_Columns":
        def find(*beginnings: str) -> int | None:
            for place, title in enumerate(header):
                if re.match("|".join(beginnings), title, re.IGNORECASE):
                    return place
            return None

        return cls(
            quadrat=find("quadrat", "plot"), species=find("species"), transect=find("transect")
        )


def _is_data(row: list[str]) -> bool:
    if len(row) < 2 or not any(field.startswith("[") for field in row):
        return False
    if _BRACKETED.fullmatch(row[-1]):  # The list is whole, whatever the quadrat's id holds.
        return True
    # A row that was split at the wrong separator may still have a field that starts with "[".
    return not _LIST_AFTER_OTHER_SEPARATOR.search(" ".join(row))


def _is_heading(line: str) -> bool:
    return not _ID_OR_BRACKET.search(line)


def _rejoin_list(table: DelimitedFile, line: int, fields: list[str]) -> tuple[list[str], int]:
    """Return the row with its list in one cell, and that cell's position.

    Without quotes, a list falls apart at its commas.
    """
    openings = [place for place, field in enumerate(fields) if field.startswith("[")]
    start = openings[-1] if openings else len(fields) - 1
    stop = start + 1
    while stop < len(fields) and not fields[stop - 1].endswith("]"):
        stop += 1

    listed = ",".join(fields[start:stop])
    if not _BRACKETED.fullmatch(listed):
        raise table.error(line, f"the list {quoted(listed)} needs one pair of brackets")
    return [*fields[:start], listed, *fields[stop:]], start


def _split_row(
    table: DelimitedFile, columns: _Columns, line: int, fields: list[str]
) -> tuple[str, str, str]:
    """Return a row's quadrat, its list of species as text, and its transect or ""."""
    cells, list_place = _rejoin_list(table, line, fields)
    if columns.species is not None and list_place > columns.species:
        # R writes row names, and leaves out their title.
        cells = cells[list_place - columns.species :]
        list_place = columns.species
    cells += [""] * len(table.header)  # A row may leave out its last cells.

    if columns.quadrat is not None:
        quadrat = cells[columns.quadrat]
    elif list_place == 0:
        quadrat = cells[1]
    else:
        quadrat = cells[list_place - 1]

    after_both = max(list_place, 1) + 1  # The cell after the quadrat and the list.
    if columns.transect is not None:
        transect = cells[columns.transect]
    elif columns.species is None and after_both < len(cells):
        transect = cells[after_both]
    else:
        transect = ""
    return quadrat, cells[list_place], transect


def _parse_list(table: DelimitedFile, line: int, listed: str) -> list[str]:
    """Return the ids in a list such as `[1395806, 1351284]`, each once and in their order."""
    species = []
    for entry in _LIST_ENTRY.findall(_NUMPY_CALL.sub("(", listed)):
        # NumPy prints a whole float as "1395806.".
        species.append(str(table.whole(entry.removesuffix("."), "species", line)))
    return list(dict.fromkeys(species))


def read_with_transects(
    path: Path, known: Collection[str] | None = None
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Read a run or a truth.

    A header tells the columns apart. Without one, they are the quadrat, the list and the transect.

    Args:
        known: the quadrats that the file may name. It gets their spelling.

    Returns:
        Each quadrat's species; and each quadrat's transect, if the file names any.
    """
    table = DelimitedFile(path, FORM, ",", is_data=_is_data, is_heading=_is_heading, quiet=True)
    columns = _Columns.of(table.header)
    spellings = {folded(name): name for name in known or ()}

    answers = {}
    transects = {}
    lines: dict[str, int] = {}
    for line, fields in table.rows(2):
        quadrat, listed, transect = _split_row(table, columns, line, fields)
        quadrat = spellings.setdefault(folded(quadrat), quadrat)
        table.refuse_key(quadrat, "the quadrat", line, lines, known)
        answers[quadrat] = _parse_list(table, line, listed)
        lines[quadrat] = line
        if not is_missing(transect):
            transects[quadrat] = transect

    without_transect = [quadrat for quadrat in answers if quadrat not in transects]
    if transects and without_transect:
        cause = "has no transect, as other lines have; give one on every line"
        raise FileError(path, cause, lines[without_transect[0]])
    return answers, transects


def read(path: Path) -> dict[str, list[str]]:
    """Return each quadrat's species."""
    answers, _ = read_with_transects(path)
    return answers


def _check_list(checker: Checker, line: int, listed: str, allowed: Collection[str] | None) -> None:
    if _EMPTY_LIST.fullmatch(listed):
        checker.fault(
            line, "an empty list, which the organisers may refuse; name at least one species"
        )
        return
    if not _VALID_LIST.fullmatch(listed):
        checker.fault(
            line,
            f"a broken list, {quoted(listed)}; "
            "write whole numbers in brackets, as in [1395806, 1351284]",
        )
        return

    species = _LIST_ENTRY.findall(listed)
    if len(set(species)) < len(species):
        checker.fault(line, "the list names a species twice; keep one")
    if allowed is None:
        return
    unknown = [name for name in species if name not in allowed]
    if unknown:
        checker.fault(
            line, f"the species {abbreviated(unknown, 4)} is not in {SPECIES_LIST}; leave it out"
        )


def check(path: Path, data: Path | None, species: Path | None = None) -> list[Fault]:
    """Return a run's faults.

    Args:
        data: the test folder. With it, the quadrats and the species are checked too.
        species: a list of the ids that a run may name, in place of the folder's.
    """
    checker = Checker(path)
    quadrats = dict.fromkeys(items(data)) if data else None  # A set that keeps its order.
    listed = read_species(data, species)
    allowed = None if listed is None else set(listed)

    first_lines: dict[str, int] = {}
    for line, [row] in checker.rows("\n", FORM, [1]):  # Each line whole, with its quotes.
        if line == 1:
            if _FORM_OF_2024.match(row):
                checker.fault(
                    1,
                    "this is the 2024 form, with plot_id or semicolons; "
                    f"since 2025 a run starts with `{HEADER}`",
                )
                return checker.faults
            if row != HEADER:
                checker.fault(1, f"the first line must be the header `{HEADER}`")
            if "[" not in row:
                continue

        fields = _LINE.fullmatch(row)
        if not fields:
            checker.fault(
                line, f"{quoted(row)} does not have the form `{FORM}`, with both fields in quotes"
            )
            # Its quadrat should not be reported again, as missing.
            first_lines.setdefault(row.partition(",")[0].strip('"'), line)
            continue

        quadrat = fields[1].replace('""', '"')
        checker.once(first_lines, quadrat, "quadrat", line)
        if quadrats is not None and quadrat not in quadrats:
            checker.fault(
                line, f"the quadrat {quoted(quadrat)} is not among the data's {len(quadrats)}"
            )
        _check_list(checker, line, fields[2], allowed)

    if checker.readable and not first_lines:
        checker.fault(None, "names no quadrat; write a line for each")
    checker.complete(first_lines, quadrats or (), "quadrat")
    return checker.faults
