"""One plant photo, with what its XML file or its folder says of it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from math import nan
from pathlib import Path
from typing import Any

from dateutil import parser

from firstrun.errors import FileError, quoted

VIEWS = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
VIEW_CODES = {view: code for code, view in enumerate((*VIEWS, ""))}
NO_VIEW = VIEW_CODES[""]
# Pl@ntNet and the later editions have other words for three of them.
_VIEW_SPELLINGS = {view.lower(): view for view in VIEWS} | {
    "habit": "Entire",
    "scan": "LeafScan",
    "bark": "Stem",
}

TYPES = ("scan", "pseudoscan", "photograph")  # Of a picture in 2011.
TYPE_VIEWS = dict(
    zip(TYPES, ("LeafScan", "LeafScan", "Leaf"), strict=True)
)  # As the 2014 data tags the same pictures.
_UNCARRIABLE = re.compile(r"""[;\x00-\x1f\ud800-\udfff]|^[\s"\ufeff]|[\s"]$""")


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo. `name` is its query in an image run. Without XML, `xml` is the photo itself.

    What is not known is empty, -1 or NaN.
    """

    xml: Path
    path: Path
    name: str
    observation: str
    view: str = ""
    author: str = ""
    species: str = ""
    species_name: str = ""
    vote: float | None = None
    type: str = ""
    genus: str = ""
    family: str = ""
    day_of_year: int = -1
    latitude: float = nan
    longitude: float = nan


def photos_of(columns: Mapping[str, Sequence[Any]]) -> list[Photo]:
    """Return photos that have no files, for scoring. `columns` has some of Photo's fields, with `observation`."""
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [Photo(Path(), Path(), row.pop("name", ""), **row) for row in rows]


def are_of_2011(photos: Sequence[Photo]) -> bool:
    return any(photo.type for photo in photos)


def view_of(text: str) -> str:
    """Return the view that a word names, or ""."""
    return _VIEW_SPELLINGS.get(text.lower().replace(" ", ""), "")


@cache
def day_of_year(text: str) -> int:
    """Return the day, from 1, of a date such as 20/10/11 (day first) or 2015-4-19; or -1 if it has none."""
    with suppress(ValueError, OverflowError):
        if written := re.match(r"(\d{1,4})[-/.]\d\d?[-/.]\d{1,4}\b", text):
            day = parser.parse(written[0], dayfirst=len(written[1]) < 4)
            return day.timetuple().tm_yday if day.year > 1800 else -1
    return -1


def refuse_uncarriable(photo: Photo) -> None:
    """Refuse ids that would not survive a run, which has no quoting and is split at semicolons and line ends."""
    for name in (photo.name, photo.observation, photo.species):
        if _UNCARRIABLE.search(name):
            cause = "holds a semicolon or a control character, or has a quote or a space at one end"
            raise FileError(
                photo.xml, f"a run cannot carry the id {quoted(name)}, which {cause}; change it"
            )
