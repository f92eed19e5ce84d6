"""A labels.csv, which takes the place of the organisers' .mat for a user's own frames.

    photo,depth,room,objects,split
    rgb/1.png,depth/1.png,Kitchen,Fridge Chair,train

Only `photo` is required. Paths start at the table's folder. Without a `split` column, every row
serves both `train` and `predict`.
"""

import re
from pathlib import Path

from firstrun.datasets.rooms.frame import Answer, Configuration, Frame, Labels, official
from firstrun.errors import FileError, quoted
from firstrun.io.tables import find_header, named_rows
from firstrun.media.decoder import NO_DEPTH

# The titles that each column may have.
_COLUMNS = {
    "photo": ("photo", "image", "file", "filename", "rgb", "visual"),
    "depth": ("depth", "cloud", "pcd"),
    "room": ("room", "label", "class"),
    "objects": ("objects",),
    "split": ("split", "set", "part"),
}
# The part of the data that each word in the `split` column stands for.
_PARTS = {
    "train": "training",
    "training": "training",
    "test": "test",
    "val": "test",
    "validation": "test",
}
_BETWEEN_OBJECTS = re.compile(r"[\s,;|]+")  # Any run of spaces, commas, semicolons and bars.


def is_table(path: Path) -> bool:
    """Return whether a file of labels is a table, and not a .mat."""
    return path.suffix.lower() in (".csv", ".tsv")


def lists_frames(path: Path) -> bool:
    """Return whether a CSV lists frames.

    It needs `photo` and another known column, unless `photo` is its only column.
    """
    header = find_header(path, _COLUMNS, ["photo"])
    if header is None:
        return False
    return len(header.places) > 1 or len(header.titles) == 1


def read_table(path: Path) -> Configuration:
    """Read the frames of a labels.csv. Each part's frames are numbered from 1, in order."""
    parts: dict[str, list[Frame]] = {"training": [], "test": []}
    spellings: dict[str, str] = {}
    for line, row in named_rows(path, _COLUMNS, required=["photo"]):
        row_parts = _parts_of(row, path, line)
        truth = _truth_of(row, spellings, path, line)
        photo = _file_beside(path, row["photo"])
        cloud = _file_beside(path, row["depth"]) if row.get("depth") else NO_DEPTH
        for part in row_parts:
            frames = parts[part]
            if frames and (truth is None) != (frames[0].truth is None):
                raise FileError(
                    path,
                    "some of these frames have a room and some have none; label all or none",
                    line,
                )
            frames.append(Frame(len(frames) + 1, photo, cloud, truth))

    frames = parts["training"] or parts["test"]
    labels = Labels.named_in(frame.truth for frame in frames if frame.truth)
    return Configuration(path, labels, parts["training"], parts["test"])


def _file_beside(table: Path, cell: str) -> Path:
    return table.parent / cell.replace("\\", "/")


def _parts_of(row: dict[str, str], path: Path, line: int) -> list[str]:
    """Return which of "training" and "test" a row belongs to."""
    if "split" not in row:
        return ["training", "test"]
    part = _PARTS.get(row["split"].lower())
    if part is None:
        raise FileError(path, f"the split {quoted(row['split'])} is neither train nor test", line)
    return [part]


def _truth_of(
    row: dict[str, str], spellings: dict[str, str], path: Path, line: int
) -> Answer | None:
    """Return a row's room and objects, or None if it has no room.

    Names that differ only in letter case are one. `spellings` collects the first spelling of each.
    """

    def spell(word: str) -> str:
        name = official(word)
        # In a run, ! marks an absent object, and Unknown abstains.
        if name.startswith("!") or word.lower() == "unknown" or '"' in word:
            raise FileError(
                path, f"a run cannot carry the name {quoted(word)}; choose another", line
            )
        return spellings.setdefault(name.casefold(), name)

    words = _BETWEEN_OBJECTS.split(row.get("objects", ""))
    objects = frozenset(spell(word) for word in words if word)
    if not row.get("room"):
        return None
    return Answer(spell(row["room"]), objects)
