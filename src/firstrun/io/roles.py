"""The one reader of the tables that users make: labels, concepts, feedback, priors, times, truths.

A `Form` lists a table's roles, each with its usual titles and its type. The rules are the same for
every form:

1. Under a header, a column is found by its title, and never by its place.
2. A cell that is not of its role's type is an error.
3. A column that takes no role is an error if its cells suggest that it could change the result.

`columns.py` holds the titles that the user named with `--columns`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io.columns import UNUSED, current_naming
from firstrun.io.files import MB, checked_size, read_text
from firstrun.io.headers import Header, bare, readings, rows_below, top_lines
from firstrun.io.tables import MISSING
from firstrun.io.terminal import note

REST = "rest"  # The key of a row's further cells, in a form that is `ragged`.
_SAMPLE = 1000  # An unused column is judged by so many of its distinct cells.
_MOST_SHOWN = 30  # Titles, in a message.
_REMARKS = re.compile(r"(note|remark|comment|description)s?")
# What programs call a column that has no name: 0, V1, X1, Column1, Unnamed: 0.
_FILE_NAME = re.compile(r"(?i).+\.(jpe?g|png|heic|tiff?|webp|bmp|pcd|mp4|mov)")
_NOT_THERE = MISSING - {"none", "null"}  # Where a value is required, those two are names.
_NO_TITLE = re.compile(r"(v|x|col|column|field|unnamed)?\d*")

Row = dict[str, Any]


@dataclass(frozen=True)
class Role:
    """What a column means.

    Attributes:
        name: its key in a row, and its word in `--columns`.
        titles: its other usual titles, best first, as `bare` spells them.
        read: its type, as a function of a cell. The ValueError that it raises ends the sentence
            "the weight 'x' ...".
        required: the table must have it, and every row a value.
        complete: the table need not have it; but under its title, every row must have a value.
        vague_titles: those that count only in a table that has none of the usual ones.
        is_name: its values only tell things apart. Two columns may then both have its titles, as an
            id and a name do, if they tell the same things apart.
        several: it may have several columns. Its value is then a dict, by title.
    """

    name: str
    titles: tuple[str, ...] = ()
    read: Callable[[str], Any] = str
    required: bool = False
    complete: bool = False
    vague_titles: tuple[str, ...] = ()
    is_name: bool = False
    several: bool = False

    @property
    def usual_titles(self) -> tuple[str, ...]:
        name = bare(self.name)
        return self.titles if name in self.titles else (name, *self.titles)


@dataclass(frozen=True)
class Suspicion:
    """A kind of column that must not be passed over in silence.

    Attributes:
        role: the role that such a column may have.
        holds: what it holds, for the message.
        test: of the column's distinct cells, in lower case and without the empty ones.
        always: it counts even where another column has that role.
        title: what its title must contain, as `bare` spells it.
        mistaken_for: roles whose columns are tested too, unless the user named them.
    """

    role: str
    holds: str
    test: Callable[[set[str]], bool]
    always: bool = False
    title: str = ""
    mistaken_for: tuple[str, ...] = ()


@dataclass(frozen=True)
class Form:
    """A kind of table.

    Attributes:
        order: the roles of the columns in a file without a header; empty if it must have one.
        ragged: cells after the last column are no fault. A row has them under `REST`.
        limit: the largest file, in bytes.
        last_line: the text of a line after which nothing counts.
    """

    roles: tuple[Role, ...]
    order: tuple[str, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    ragged: bool = False
    limit: int = 64 * MB
    last_line: str | None = None


class Table:
    """A file, with the column that takes each of a form's roles.

    Args:
        is_data: tells whether some cells are a row in the form's `order`, and so no header. It
            should pass a damaged row too, so that its fault is reported.

    Attributes:
        titles: of the columns. Without a header they are the form's `order`.
        places: the columns of each role that the table has.
        has_header: whether a header gave them.
    """

    def __init__(
        self, path: Path, form: Form, is_data: Callable[[list[str]], bool] | None = None
    ) -> None:
        self.path = path
        self.form = form
        self._naming = current_naming()
        self._roles = {role.name: role for role in form.roles}
        self._rivals: dict[int, Role] = {}  # Further columns with the titles of an `is_name` role.
        self._named: set[int] = set()  # The columns that the user named, if only as unused.

        checked_size(path, form.limit)
        self.has_header = True
        self._header = self._find_header(is_data)
        # A column without a title needs one by which the user can name it.
        self.titles = [
            title if bare(title) else f"column {place}"
            for place, title in enumerate(self._header.titles, 1)
        ]
        if self.has_header:
            self.places = self._assign()
        else:
            self.places = {name: [place] for place, name in enumerate(form.order)}

    def __contains__(self, role: str) -> bool:
        return role in self.places

    def error(self, line: int | None, cause: str) -> FileError:
        return FileError(self.path, cause, line)

    def flag_for(self, role: str, places: Sequence[int]) -> str:
        """Return the `--columns` that gives these columns a role, or UNUSED."""
        return self._naming.flag_with([(role, self.titles[place]) for place in places])

    def require(self, *roles: str) -> None:
        """Refuse the table if it lacks one of these roles, and show how to name them."""
        absent = [role for role in roles if role not in self]
        if not absent:
            return
        if any(_FILE_NAME.fullmatch(title) for title in self.titles):
            example = ",".join(dict.fromkeys([*self.form.order[:1], *roles]))
            cause = f"needs a header that names its columns, as in `{example}`"
            raise self.error(self._header.line, cause)
        spare = [self.titles[place] for place in self._unused]
        # Only if there is no choice can the message fill in the title.
        titles = spare if len(spare) == len(absent) == 1 else ["TITLE"] * len(absent)
        flag = self._naming.flag_with(list(zip(absent, titles, strict=True)))
        raise self.error(
            self._header.line,
            f"no column is called {' or '.join(absent)}; "
            f"say which of {abbreviated(self.titles, _MOST_SHOWN)} that is, with {flag}",
        )

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each row's line number, and its value for each role; None where it has none.

        The unused columns are judged after the last row, so take all rows before using any.
        """
        self._tell()
        self.require(*(role.name for role in self.form.roles if role.required))
        judged = set(self._unused)
        for suspicion in self.form.suspicions:
            judged.update(self._places_of(suspicion.mistaken_for))
        samples: dict[int, set[str]] = {place: set() for place in sorted(judged - self._named)}
        partners: dict[int, dict[tuple[int, str], str]] = {place: {} for place in self._rivals}
        width = len(self.titles)

        below = rows_below(self.path, self._header, self.form.limit, ragged=self.form.ragged)
        for line, fields in below:
            cells = [field.strip() for field in fields] + [""] * (width - len(fields))
            if cells[0] == self.form.last_line:
                break
            for place, sample in samples.items():
                if len(sample) < _SAMPLE:
                    sample.add(cells[place].lower())
            for place, seen in partners.items():
                self._compare_rivals(place, cells, seen, line)
            yield line, self._row(cells, line)
        self._refuse_suspects(samples)

    # Finding the header, and each role's column.

    def _find_header(self, is_data: Callable[[list[str]], bool] | None) -> Header:
        """Return the line above the data that names the most roles; or else the form's order."""
        headings = []  # Each line above the data, cut by each separator.
        first_row = None
        for number, line in top_lines(self.path):
            cuts = [Header(number, mark, cells, {}) for mark, cells in readings(line)]
            first_row = next((cut for cut in cuts if is_data and is_data(cut.titles)), None)
            if first_row:
                break
            headings += cuts

        def rank(cut: Header) -> tuple[int, bool]:
            return self._count_roles(cut.titles), cut.separator != " "

        if first_row:
            has_one_column = len(first_row.titles) == 1  # Its header looks like a caption.
            headings = [
                cut
                for cut in headings
                if not _is_caption(cut, first_row)
                or (has_one_column and self._count_roles(cut.titles))
            ]
        best = max(headings, key=rank, default=None)
        if best and self._count_roles(best.titles):
            return best

        read_text(self.path, self.form.limit)  # If the file is not text, this says so.
        if first_row and not best:
            self.has_header = False
            return self._headless(first_row)
        if best is None:
            raise self.error(None, "no line holds data")
        if is_data and any(title[:1].isdigit() for title in best.titles):
            expected = ",".join(self.form.order)
            cause = f"cannot read {quoted(best.separator.join(best.titles))}"
            raise self.error(best.line, f"{cause}; a line should read `{expected}`")
        return best

    def _headless(self, first_row: Header) -> Header:
        """Return a header of the form's order, which stands just above the first row."""
        if any(first_row.titles[len(self.form.order) :]) and not self.form.ragged:
            cause = f"has more columns than `{','.join(self.form.order)}`; name them in a header"
            raise self.error(first_row.line, cause)
        lines = [line for number, line in top_lines(self.path) if number >= first_row.line]
        separator = first_row.separator
        if len(first_row.titles) == 1:
            # One cell fits any separator, so the rows below it have a say.
            separator, _ = next(readings(" ".join(lines)))
        return Header(first_row.line - 1, separator, list(self.form.order), {})

    def _count_roles(self, titles: Sequence[str]) -> int:
        known = {bare(title) for _, title in self._naming.pairs}
        for role in self.form.roles:
            known.update(role.usual_titles, role.vague_titles)
        return len(known & {bare(title) for title in titles})

    def _assign(self) -> dict[str, list[int]]:
        """Give each role the columns that the user named, or else those with its usual titles."""
        bare_titles = [bare(title) for title in self.titles]
        places = self._named_places(bare_titles)
        self._named = {place for found in places.values() for place in found}
        places.pop(UNUSED, None)
        taken = set(self._named)

        for is_vague in (False, True):
            for role in self.form.roles:
                titles = role.vague_titles if is_vague else role.usual_titles
                found = [
                    place
                    for title in titles
                    for place, bare_title in enumerate(bare_titles)
                    if bare_title == title and place not in taken
                ]
                if role.name in places or not found:
                    continue
                if role.is_name and not role.several:
                    if not is_vague:
                        self._rivals |= dict.fromkeys(found[1:], role)
                    found = found[:1]
                places[role.name] = found
                taken.update(found)

        for name, found in places.items():
            if len(found) > 1 and not self._roles[name].several:
                raise self._two_columns(name, found, self._header.line)
        return places

    def _named_places(self, bare_titles: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns that `--columns` names. A role may go by any of its usual titles."""
        names = {title: role.name for role in self.form.roles for title in role.usual_titles}
        names[UNUSED] = UNUSED
        places: dict[str, list[int]] = {}
        for word, title in self._naming.pairs:
            found = [place for place, other in enumerate(bare_titles) if other == bare(title)]
            if found and bare(word) in names:
                known = places.setdefault(names[bare(word)], [])
                known += [place for place in found if place not in known]
                self._naming.found.add((word, title))
        self._naming.offers.setdefault(
            self.path,
            f"{self.path} has the roles {', '.join(self._roles)} "
            f"and the titles {abbreviated(self.titles, _MOST_SHOWN)}",
        )
        return places

    def _two_columns(self, role: str, places: Sequence[int], line: int) -> FileError:
        titles = [self.titles[place] for place in places[:2]]
        way_out = f"choose with {self.flag_for(role, places[:1])}"
        way_out += f" or {self.flag_for(role, places[1:2])}"
        if bare(titles[0]) == bare(titles[1]):
            way_out = "rename one"
        both = " and ".join(quoted(title) for title in titles)
        return self.error(line, f"{both} could each be the {role}; {way_out}")

    def _places_of(self, roles: Iterable[str]) -> set[int]:
        return {place for role in roles for place in self.places.get(role, ())}

    @property
    def _unused(self) -> list[int]:
        taken = self._places_of(self.places)
        return [place for place in range(len(self.titles)) if place not in taken]

    def _tell(self) -> None:
        """Say in one line which column took which role, once in a command that tells."""
        naming = self._naming
        if not naming.tells or self.path in naming.told:
            return
        naming.told.add(self.path)
        if not self.has_header:
            note(f"{self.path}: no header, so its columns are {', '.join(self.form.order)}")
            return
        roles = []
        for role, places in sorted(self.places.items(), key=lambda item: item[1]):
            titles = [self.titles[place] for place in places]
            roles.append(f"{role}={abbreviated(titles, _MOST_SHOWN)}")
        unused = abbreviated([self.titles[place] for place in self._unused], _MOST_SHOWN)
        note(f"{self.path}: {', '.join(roles) or 'no roles'}; not used: {unused or 'none'}")

    # Reading the rows.

    def _row(self, cells: list[str], line: int) -> Row:
        row: Row = dict.fromkeys(self._roles)
        for name, places in self.places.items():
            role = self._roles[name]
            if role.several:
                row[name] = {
                    self.titles[place]: self._value(role, cells[place], line) for place in places
                }
            else:
                row[name] = self._value(role, cells[places[0]], line)
        if self.form.ragged:
            row[REST] = cells[len(self.titles) :]
        return row

    def _value(self, role: Role, text: str, line: int) -> Any:
        if role.required or (role.complete and self.has_header):
            if text.lower() in _NOT_THERE:
                raise self.error(line, f"the {role.name} is empty")
        elif not text or (text.lower() in MISSING and not role.complete and not role.several):
            return None
        if "\0" in text:
            raise self.error(line, f"the {role.name} holds zero bytes")
        try:
            return role.read(text)
        except ValueError as error:
            raise self.error(line, f"the {role.name} {quoted(text)} {error}") from None

    def _compare_rivals(
        self, rival: int, cells: Sequence[str], partners: dict[tuple[int, str], str], line: int
    ) -> None:
        """Refuse two columns for one role, once a cell of either has met two cells of the other."""
        role = self._rivals[rival]
        [chosen] = self.places[role.name]
        for one, other in ((chosen, rival), (rival, chosen)):
            partner = cells[other].casefold()
            if partners.setdefault((one, cells[one].casefold()), partner) != partner:
                raise self._two_columns(role.name, [chosen, rival], line)

    def _refuse_suspects(self, samples: dict[int, set[str]]) -> None:
        """Refuse the unused columns that could change the result."""
        candidates = {}
        for place, sample in samples.items():
            title = bare(self._header.titles[place])
            is_index = place == 0 and _NO_TITLE.fullmatch(title) and "".join(sample).isdigit()
            if sample - MISSING and not is_index and not _REMARKS.fullmatch(title):
                candidates[place] = sample - MISSING

        for suspicion in self.form.suspicions:
            if suspicion.role in self and not suspicion.always:
                continue
            judged = self._places_of(suspicion.mistaken_for).union(self._unused)
            places = [
                place
                for place, cells in candidates.items()
                if place in judged
                and re.search(suspicion.title, bare(self.titles[place]))
                and suspicion.test(cells)
            ]
            if not places:
                continue
            if self._roles[suspicion.role].several:
                used = self.flag_for(suspicion.role, self.places.get(suspicion.role, []) + places)
            else:
                used = self.flag_for(suspicion.role, places[:1])
            titles = abbreviated([quoted(self.titles[place]) for place in places], _MOST_SHOWN)
            raise self.error(
                self._header.line,
                f"the column(s) {titles} hold {suspicion.holds}, but are not the {suspicion.role}; "
                f"to use them add {used} and to pass them over add {self.flag_for(UNUSED, places)}",
            )


def _is_caption(heading: Header, first_row: Header) -> bool:
    """Return whether a line above the data, cut in this way, says nothing of the columns."""
    if heading.separator != first_row.separator:
        return True
    cells = [cell for cell in heading.titles if cell]
    titles = {bare(cell) for cell in cells}
    if len(cells) > 1 and not heading.titles[0]:
        return False  # A data frame's index stands first, so the places are not the form's.
    if len(cells) > 1 and all(_NO_TITLE.fullmatch(title) for title in titles):
        return True
    if any(cell[0].isdigit() for cell in cells):
        return False  # It may be a damaged row.
    is_prose = heading.separator == " " and len(cells) != len(first_row.titles)
    return len(titles) == 1 or is_prose
