"""A researcher's own frames: a CSV of photos, depth files, rooms and objects, in place of the .mat."""

import re
from pathlib import Path

from firstrun.datasets.rooms.frame import Answer, Configuration, Frame, Labels, official
from firstrun.errors import FileError, quoted
from firstrun.io.tables import find_header, named_rows
from firstrun.media.decoder import NO_DEPTH

_COLUMNS = {
    "photo": ("photo", "image", "file", "filename", "rgb", "visual"),
    "depth": ("depth", "cloud", "pcd"),
    "room": ("room", "label", "class"),
    "objects": ("objects",),
    "split": ("split", "set", "part"),
}
_PARTS = {"train": "training", "training": "training", "test": "test", "val": "test", "validation": "test"}


def lists_frames(path: Path) -> bool:
    """Return whether a CSV lists frames. A list of photos alone does only if it has nothing else."""
    header = find_header(path, _COLUMNS, ["photo"])
    return header is not None and (len(header.places) > 1 or len(header.titles) == 1)


def read_table(path: Path) -> Configuration:
    """Read the frames of a labels.csv.

    Paths start at the table's folder. Without a `split` column, every row serves both `train` and `predict`.
    """
    parts: dict[str, list[Frame]] = {"training": [], "test": []}
    spellings: dict[str, str] = {}

    def name(word: str, line: int) -> str:
        if official(word).startswith("!") or word.lower() == "unknown" or '"' in word:
            raise FileError(path, f"a run cannot carry the name {quoted(word)}; choose another", line)
        return spellings.setdefault(official(word).casefold(), official(word))

    for line, row in named_rows(path, _COLUMNS, required=["photo"]):
        if "split" in row and row["split"].lower() not in _PARTS:
            raise FileError(path, f"the split {quoted(row['split'])} is neither train nor test", line)
        objects = frozenset(name(word, line) for word in re.split(r"[\s,;|]+", row.get("objects", "")) if word)
        truth = Answer(name(row["room"], line), objects) if row.get("room") else None
        photo, depth = (path.parent / row.get(key, "").replace("\\", "/") for key in ("photo", "depth"))
        for part in [_PARTS[row["split"].lower()]] if "split" in row else parts:
            if parts[part] and (truth is None) != (parts[part][0].truth is None):
                raise FileError(path, "some of these frames have a room and some have none; label all or none", line)
            parts[part].append(Frame(len(parts[part]) + 1, photo, depth if row.get("depth") else NO_DEPTH, truth))
    truths = [frame.truth for frame in parts["training"] or parts["test"] if frame.truth]
    rooms, things = {str(truth.room) for truth in truths}, {thing for truth in truths for thing in truth.objects}
    return Configuration(path, Labels(sorted(rooms), sorted(things)), parts["training"], parts["test"])
