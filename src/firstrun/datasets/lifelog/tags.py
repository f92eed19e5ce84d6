"""What is said of lifelog pictures, by a machine or by the user: their concepts, and whether they answer a topic."""

import csv
import io
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from firstrun.datasets.lifelog.records import Collection
from firstrun.datasets.lifelog.topics import topic_number
from firstrun.errors import FileError, quoted
from firstrun.grouping import positions
from firstrun.io.files import MB, folded, path_key
from firstrun.io.tables import TRUTH_VALUES, DelimitedFile, as_number, inert
from firstrun.io.terminal import warn

_NAMES = ("image|picture|photo", "concept|label", "conf|score|remark|note|comment")
_ID = re.compile(r"(?=.*_)(?=.*\d)[\w./-]+")


@dataclass(frozen=True)
class Tags:
    """Pictures' concepts, as parallel arrays with a row for each line. `concept` indexes `names`."""

    names: list[str]
    picture: np.ndarray
    concept: np.ndarray
    confidence: np.ndarray

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the pictures that are listed, and their (pictures, concepts) confidences."""
        rows = np.unique(self.picture)
        targets = np.zeros((len(rows), len(self.names)), np.float32)
        targets[np.searchsorted(rows, self.picture), self.concept] = self.confidence
        return rows, targets

    def strongest(self, concepts: Sequence[int], pictures: int) -> np.ndarray:
        """Return each picture's highest confidence in any of these concepts."""
        confidences, rows = np.zeros(pictures, np.float32), np.isin(self.concept, concepts)
        np.maximum.at(confidences, self.picture[rows], self.confidence[rows])
        return confidences


def text(ids: Sequence[str], concept: str, confidences: np.ndarray) -> str:
    """Return one concept's lines."""
    csv.writer(field := io.StringIO(), lineterminator="").writerow([inert(concept)])
    name = field.getvalue()
    return "".join(
        f"{image},{name},{value:.6g}\n"
        for image, value in zip(ids, confidences.tolist(), strict=True)
    )


def _finder(collection: Collection) -> Callable[[str], int | None]:
    """Return a function from a picture's id, or the end of its path, to its row."""
    rows = {identifier.lower(): row for row, identifier in enumerate(collection.ids) if identifier}
    by_name = positions(path.name.casefold() for path in collection.paths)

    def find(name: str) -> int | None:
        if name.lower() in rows:
            return rows[name.lower()]
        parts = path_key(name).split("/")
        same = by_name.get(parts[-1], [])
        for depth in range(
            2, len(parts) + 1
        ):  # Folders are compared only until one picture is left.
            if len(same) > 1:
                tails = {
                    row: "/".join(collection.paths[row].parts[-depth:]).casefold() for row in same
                }
                same = [row for row, tail in tails.items() if tail == "/".join(parts[-depth:])]
        return same[0] if len(same) == 1 else None

    return find


def read_feedback(
    path: Path, collection: Collection, topics: Sequence[int]
) -> dict[int, dict[int, bool]]:
    """Read lines of `topic, image id, yes|no`, into each topic's judgement of some pictures' rows."""
    find = _finder(collection)

    def is_data(row: list[str]) -> bool:
        return len(row) == 3 and (bool(topic_number(row[0])) or find(row[1]) is not None)

    names = ("topic", "image|picture|photo", "yes|relev|judg|verdict|answer")
    table = DelimitedFile(path, "topic,image id,yes|no", ",", is_data, names=names, quiet=True)
    judged: dict[int, dict[int, bool]] = defaultdict(dict)
    for line, (topic, name, verdict) in table.rows(3, 3):
        if (number := topic_number(topic)) is None or number not in topics:
            raise FileError(
                path, f"the topic {quoted(topic)} is not among those that are asked", line
            )
        if (row := find(name)) is None:
            raise FileError(path, f"the image {quoted(name)} is not in the collection", line)
        if verdict.lower() not in TRUTH_VALUES:
            raise table.error(line, f"{quoted(verdict)} is neither yes nor no")
        if (
            judged[number].setdefault(row, TRUTH_VALUES[verdict.lower()])
            != TRUTH_VALUES[verdict.lower()]
        ):
            raise FileError(path, f"{quoted(name)} is judged both ways; keep one line", line)
    return dict(judged)


def read_tags(path: Path, collection: Collection) -> Tags:
    """Read lines of `image id or path, concept[, confidence]`."""
    find = _finder(collection)

    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and (find(row[0]) is not None or bool(_ID.fullmatch(row[0])))

    table = DelimitedFile(
        path, "image id,concept,confidence", ",", is_data, limit=1024 * MB, names=_NAMES
    )
    names: dict[str, int] = defaultdict(count().__next__)
    codes, confidences, strays = array("i"), array("f"), 0
    for line, (identifier, concept, *rest) in table.rows(2):
        # Text after the concept is a remark, unless it starts like a number.
        confidence = (
            as_number(rest[0]) if rest and re.match(r"(?i)[-+.]?\d|nan$|inf$", rest[0]) else 1.0
        )
        if confidence is None or not 0 <= confidence <= 1:
            raise table.error(line, f"the confidence {quoted(rest[0])} is not a number from 0 to 1")
        if not concept:
            raise table.error(line, "the concept is empty")
        if (row := find(identifier)) is None:
            strays += 1
        else:
            codes.extend((row, names[folded(concept.replace("_", " "))]))
            confidences.append(confidence)
    if not codes:
        raise FileError(path, "none of its image ids is in the collection; is it the right file?")
    if strays:
        warn(f"{path}: passed over {strays} line(s) whose image id is not in the collection")
    return Tags(
        list(names),
        *np.frombuffer(codes, np.int32).reshape(-1, 2).T,
        np.frombuffer(confidences, np.float32),
    )  # type: ignore[call-arg]
