"""Concepts given for lifelog pictures, by a machine or by the user: `image id, concept[, confidence]`."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from firstrun.errors import FileError, quoted
from firstrun.io.files import MB, folded
from firstrun.io.tables import DelimitedFile, as_number, inert
from firstrun.io.terminal import warn

_NAMES = ("image|picture|photo", "concept|label", "conf|score|remark|note|comment")
_ID = re.compile(r"(?=.*_)(?=.*\d)[\w./-]+")


@dataclass(frozen=True)
class Tags:
    """Parallel arrays, a row for each line. `concept` indexes `names`."""

    names: list[str]
    picture: np.ndarray
    concept: np.ndarray
    confidence: np.ndarray

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The pictures that are listed, and their (pictures, concepts) confidences."""
        rows = np.unique(self.picture)
        targets = np.zeros((len(rows), len(self.names)), np.float32)
        targets[np.searchsorted(rows, self.picture), self.concept] = self.confidence
        return rows, targets

    def strongest(self, concepts: Sequence[int], pictures: int) -> np.ndarray:
        """For each picture, its highest confidence in any of these concepts."""
        confidences, rows = np.zeros(pictures, np.float32), np.isin(self.concept, concepts)
        np.maximum.at(confidences, self.picture[rows], self.confidence[rows])
        return confidences


def text(ids: Sequence[str], concept: str, confidences: np.ndarray) -> str:
    """One concept's lines."""
    csv.writer(field := io.StringIO(), lineterminator="").writerow([inert(concept)])
    name = field.getvalue()
    return "".join(f"{image},{name},{value:.6g}\n" for image, value in zip(ids, confidences.tolist(), strict=True))


def read_tags(path: Path, ids: Sequence[str]) -> Tags:
    from array import array

    rows = {identifier.lower(): row for row, identifier in enumerate(ids) if identifier}

    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and (row[0].lower() in rows or bool(_ID.fullmatch(row[0])))

    table = DelimitedFile(path, "image id,concept,confidence", ",", is_data, limit=1024 * MB, names=_NAMES)
    names: dict[str, int] = defaultdict(count().__next__)
    codes, confidences, strays = array("i"), array("f"), 0
    for line, (identifier, concept, *rest) in table.rows(2):
        # Text after the concept is a remark, unless it starts like a number.
        confidence = as_number(rest[0]) if rest and re.match(r"(?i)[-+.]?\d|nan$|inf$", rest[0]) else 1.0
        if confidence is None or not 0 <= confidence <= 1:
            raise table.error(line, f"the confidence {quoted(rest[0])} is not a number from 0 to 1")
        if not concept:
            raise table.error(line, "the concept is empty")
        if (row := rows.get(identifier.lower())) is None:
            strays += 1
        else:
            codes.extend((row, names[folded(concept.replace("_", " "))]))
            confidences.append(confidence)
    if not codes:
        raise FileError(path, "none of its image ids is in the collection; is it the right file?")
    if strays:
        warn(f"{path}: passed over {strays} line(s) whose image id is not in the collection")
    return Tags(list(names), *np.frombuffer(codes, np.int32).reshape(-1, 2).T, np.frombuffer(confidences, np.float32))  # type: ignore[call-arg]
