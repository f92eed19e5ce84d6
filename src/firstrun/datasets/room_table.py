"""A labels.csv of a user's own frames, which both robots read.

    photo,depth,room,objects,split
    rgb/1.png,depth/1.png,Kitchen,Fridge;Chair,train

Only `photo` is required. Paths start at the table's folder. Without a `split` column, every row
serves both `train` and `predict`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from firstrun.datasets import placement
from firstrun.datasets.placement import (
    TEST,
    TRAINING,
    VALIDATION,
    Placement,
    WholeGroups,
    placement_of,
    require_split,
)
from firstrun.datasets.room_labels import NO_ROOM, Answer, Configuration, Frame, Labels, official
from firstrun.errors import quoted
from firstrun.io import cells
from firstrun.io.headers import bare, top_lines
from firstrun.io.roles import Form, Role, Row, Suspicion, Table
from firstrun.io.tables import as_whole, is_missing
from firstrun.media.decoder import NO_DEPTH

_PHOTO = Role(
    "photo",
    ("rgb", "rgbpath", "rgbfile", "visual", "image", "imagepath", "photopath", "colorpath"),
    required=True,
    vague_titles=("file", "filepath", "path", "filename", "imagename", "img", "color"),
    is_name=True,
)
_DEPTH = Role("depth", ("depthpath", "depthfile", "depthimage", "cloud", "cloudpath", "pcd"))
_ROOM = Role("room", ("roomname", "scene", "place", "label", "class"), cells.name, is_name=True)
_PRESENT = Role("present", ("visible",), cells.flag, complete=True)  # Of a row's objects.
_OBJECTS = Role("objects", ("object", "objectname", "objectnames"), several=True)
_FILE_ENDING = re.compile(r".*\.(png|pcd|jpe?g|tiff?|pgm|npy|exr)")
_LIST_MARK = re.compile(r"[,;|\n]")
_NOTHING = ("none", "[]", "set()", "{}", "()", "-", "0")  # These say that no object is in view.


def _are_files(texts: set[str]) -> bool:
    return all(_FILE_ENDING.fullmatch(text) for text in texts)


def _is_there(text: str) -> bool | None:
    """Parse yes or no, or how many there are; or return None."""
    count = as_whole(text)
    return cells.as_flag(text) if count is None else count > 0


def _are_flags_or_counts(texts: set[str]) -> bool:
    are_counts = "0" in texts and all(len(text) == 1 and text.isdigit() for text in texts)
    return are_counts or cells.are_flags(texts)


def _are_lists(texts: set[str]) -> bool:
    return all(text.startswith("[") for text in texts) and any("'" in text for text in texts)


FORM = Form(
    roles=(_PHOTO, _DEPTH, _ROOM, _OBJECTS, _PRESENT, *placement.ROLES),
    suspicions=(
        *placement.SUSPICIONS,
        Suspicion("objects", "yes and no, or counts", _are_flags_or_counts, always=True),
        Suspicion(
            "objects", "names", lambda _: True, title=r"^(objects?|tags?|labels?|items?)\d*$"
        ),
        Suspicion("objects", "lists", _are_lists),
        Suspicion("depth", "names of files", _are_files),
    ),
)


def is_table(path: Path) -> bool:
    """Return whether a file of labels is a table, and not a .mat."""
    return path.suffix.lower() in (".csv", ".tsv")


def lists_frames(path: Path) -> bool:
    """Return whether a CSV lists frames.

    It needs `photo` and another known column, unless `photo` is its only column.
    """
    if not top_lines(path):
        return False
    table = Table(path, FORM)
    if "probability" in map(bare, table.titles):  # These are a model's answers, as from `identify`.
        return False
    return "photo" in table and (len(table.places) > 1 or len(table.titles) == 1)


@dataclass
class _Listed:
    """What the rows of one photo say together."""

    line: int
    row: Row
    placement: Placement
    objects: set[str] = field(default_factory=set)
    says_absent: bool = False  # Whether a cell says outright that an object is not in view.


class _Names:
    """Spells rooms and objects as a run does. Names that differ only in letter case are one."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._spellings: dict[str, str] = {}

    def spell(self, word: str, line: int) -> str:
        name = official(word)
        # In a run, ! marks an absent object, and Unknown abstains.
        if name.startswith("!") or name.casefold() == NO_ROOM.casefold() or '"' in word:
            cause = f"a run cannot carry the name {quoted(word)}; choose another"
            raise self._table.error(line, cause)
        return self._spellings.setdefault(name.casefold(), name)


def read_table(path: Path) -> Configuration:
    """Read the frames of a labels.csv. Each part's frames are numbered from 1, in order."""
    table = Table(path, FORM)
    rows = list(table.rows())
    if "present" in table:
        table.require("objects")
    names = _Names(table)
    listed = _merge_rows(table, rows, names)

    has_rooms = any(frame.row["room"] for frame in listed)
    has_objects = any(frame.objects for frame in listed)
    # Where some rows say that nothing is in view, an empty row is one that nobody has labelled.
    empty_is_unlabelled = any(frame.says_absent for frame in listed)

    parts: dict[str, list[Frame]] = {TRAINING: [], VALIDATION: [], TEST: []}
    groups = WholeGroups()
    for frame in listed:
        truth = None
        if frame.row["room"]:
            truth = Answer(names.spell(frame.row["room"], frame.line), frozenset(frame.objects))
        elif has_objects and not has_rooms:
            is_labelled = frame.objects or frame.says_absent or not empty_is_unlabelled
            truth = Answer(None, frozenset(frame.objects)) if is_labelled else None

        if truth:
            require_split(table, frame.row, frame.line)
        if truth and frame.placement.group:
            groups.check("group", frame.placement.group, frame.placement, path, frame.line)

        photo = _file_beside(path, frame.row["photo"])
        cloud = _file_beside(path, frame.row["depth"]) if frame.row["depth"] else NO_DEPTH
        for part in [frame.placement.part or TRAINING] if "split" in table else [TRAINING, TEST]:
            parts[part].append(Frame(len(parts[part]) + 1, photo, cloud, truth, frame.placement))

    frames = parts[TRAINING] or parts[VALIDATION] or parts[TEST]
    labels = Labels.named_in(frame.truth for frame in frames if frame.truth)
    if has_objects and not has_rooms:
        labels = Labels([NO_ROOM], labels.objects)
    return Configuration(path, labels, parts[TRAINING], parts[TEST], parts[VALIDATION])


def _file_beside(table: Path, cell: str) -> Path:
    return table.parent / cell.replace("\\", "/")


def _merge_rows(table: Table, rows: Sequence[tuple[int, Row]], names: _Names) -> list[_Listed]:
    """Join the rows of each photo and part, as a table with a row for each object needs."""
    columns = _ObjectColumns(table, rows)
    by_photo: dict[tuple[Path, str], _Listed] = {}
    for line, row in rows:
        place = placement_of(table, row, line)
        photo = _file_beside(table.path, row["photo"])
        frame = by_photo.setdefault((photo, place.part or TRAINING), _Listed(line, row, place))
        for role in ("room", "depth", "group", "fold"):
            known = frame.row[role]
            if known is None:
                frame.row[role] = row[role]
            elif row[role] is not None and str(row[role]).casefold() != str(known).casefold():
                cause = f"{quoted(row['photo'])} has another {role} on line {frame.line}; keep one"
                raise table.error(line, cause)
        frame.placement = placement_of(table, frame.row, line)

        words, says_absent = columns.objects_in(row, line)
        frame.objects.update(names.spell(word, line) for word in words)
        frame.says_absent |= says_absent

    for (photo, part), frame in by_photo.items():
        if part != TRAINING and (photo, TRAINING) in by_photo:
            cause = f"{quoted(frame.row['photo'])} is in both the training and the {part} set"
            raise table.error(frame.line, f"{cause}; keep one line")
    return list(by_photo.values())


class _ObjectColumns:
    """Reads the objects: from lists of names, or from a column of yes and no for each object."""

    def __init__(self, table: Table, rows: Sequence[tuple[int, Row]]) -> None:
        self._table = table
        self._flag_titles = set()
        texts: list[str] = []
        for place in table.places.get("objects", ()):
            title = table.titles[place]
            column = [row["objects"][title] for _, row in rows]
            filled = [text for text in column if text and not is_missing(text)]
            has_flags = any(cells.as_flag(text) is not None for text in filled)
            if has_flags and bare(title) not in _OBJECTS.usual_titles:
                self._flag_titles.add(title)
            else:
                texts += filled

        # Spaces separate names only in a table that has no other way to list several.
        photos = [row["photo"] for _, row in rows]
        has_row_for_each = len(set(photos)) < len(photos)
        has_marks = any(_LIST_MARK.search(text) or text.startswith("[") for text in texts)
        has_one_for_each = len(table.places.get("objects", ())) > 1
        self._spaces_separate = not (has_marks or has_row_for_each or has_one_for_each)
        self._names = {name.strip().casefold() for text in texts for name in _LIST_MARK.split(text)}

    def objects_in(self, row: Row, line: int) -> tuple[list[str], bool]:
        """Return the objects that a row names; and whether it says outright that any is absent."""
        words: list[str] = []
        says_absent = False
        for title, text in (row["objects"] or {}).items():
            if text is None:
                continue
            if title in self._flag_titles and not is_missing(text):
                is_there = _is_there(text)
                if is_there is None:
                    raise self._table.error(line, f"{quoted(text)} under {title} is not yes or no")
                words += [title] if is_there else []
                says_absent |= not is_there
            elif text.lower() in _NOTHING:
                says_absent = True
            elif not is_missing(text):
                words += self._split(text, line)
        if row["present"] is False:
            return [], True
        return words, says_absent

    def _split(self, text: str, line: int) -> list[str]:
        try:
            words = cells.names(text)
        except ValueError as error:
            raise self._table.error(line, f"the cell {quoted(text)} {error}") from None
        if words is None and self._spaces_separate:
            words = text.split()
        elif words is None:
            words = _LIST_MARK.split(text.strip("[]{}"))
            for name in words:
                parts = name.casefold().split()
                if len(parts) > 1 and self._names.issuperset(parts):
                    cause = f"{quoted(name)} may be one object or several"
                    raise self._table.error(line, f"{cause}; put _ or ; between its words")
        return [word.strip() for word in words if word.strip()]
