"""One plant photo, with what its XML file or its folder says of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import nan
from pathlib import Path
from typing import Any

from dateutil import parser

from firstrun.datasets.placement import UNPLACED, Placement
from firstrun.errors import FileError, quoted

# The part of the plant that a photo shows, as PlantCLEF 2014 tags it.
VIEWS = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
VIEW_CODES = {view: code for code, view in enumerate((*VIEWS, ""))}
NO_VIEW = VIEW_CODES[""]
_VIEW_SPELLINGS = {
    **{view.lower(): view for view in VIEWS},
    # Pl@ntNet and the later editions have other words for three of them.
    "habit": "Entire",
    "scan": "LeafScan",
    "bark": "Stem",
}

# The types of picture in 2011, and the view with which the 2014 data tags the same pictures.
TYPES = ("scan", "pseudoscan", "photograph")
TYPE_VIEWS = {"scan": "LeafScan", "pseudoscan": "LeafScan", "photograph": "Leaf"}

# A semicolon, a control character or a lone surrogate anywhere; a space or a quote at either end;
# or a byte order mark at the start.
_UNWRITABLE_ID = re.compile(r"""[;\x00-\x1f\ud800-\udfff]|^[\s"\ufeff]|[\s"]$""")
# Three numbers joined by "-", "/" or ".". The group is the first, which is a day or a year.
_DATE = re.compile(r"(\d{1,4})[-/.]\d\d?[-/.]\d{1,4}\b")
_LAST_IMPOSSIBLE_YEAR = 1800


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo. What is not known is empty, -1 or NaN.

    Attributes:
        xml: the file that describes it. Without XML, this is the photo itself.
        name: its query in an image run.
        observation: the id that all photos of one plant share.
        view: one of `VIEWS`.
        species: the species' id, as a run spells it.
        type: one of `TYPES`. Only the pictures of 2011 have one.
        latitude, longitude: in degrees.
        placement: its part, group and fold, as far as a table gives them.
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
    placement: Placement = UNPLACED


def photos_of(columns: Mapping[str, Sequence[Any]]) -> list[Photo]:
    """Return photos that have no files, for scoring.

    Args:
        columns: a value for each photo, under some of `Photo`'s fields. `observation` is required.
    """
    photos = []
    for values in zip(*columns.values(), strict=True):
        fields = dict(zip(columns, values, strict=True))
        name = fields.pop("name", "")
        photos.append(Photo(xml=Path(), path=Path(), name=name, **fields))
    return photos


def are_of_2011(photos: Sequence[Photo]) -> bool:
    """Return whether these are pictures of ImageCLEF 2011, which alone have a type."""
    return any(photo.type for photo in photos)


def view_of(text: str) -> str:
    """Return the view that a word names, or "" if it names none."""
    return _VIEW_SPELLINGS.get(text.lower().replace(" ", ""), "")


@cache
def day_of_year(text: str) -> int:
    """Return the day, from 1, of a date such as 20/10/11 (day first) or 2015-4-19; or else -1."""
    written = _DATE.match(text)
    if not written:
        return -1
    starts_with_year = len(written[1]) == 4
    try:
        date = parser.parse(written[0], dayfirst=not starts_with_year)
    except (ValueError, OverflowError):
        return -1
    if date.year <= _LAST_IMPOSSIBLE_YEAR:
        return -1
    return date.timetuple().tm_yday


def check_ids_fit_run(photo: Photo) -> None:
    """Refuse ids that a run could not carry: it has no quoting, and splits at ";" and line ends."""
    for name in (photo.name, photo.observation, photo.species):
        if _UNWRITABLE_ID.search(name):
            cause = "holds a semicolon or a control character, or has a quote or a space at one end"
            raise FileError(
                photo.xml, f"a run cannot carry the id {quoted(name)}, which {cause}; change it"
            )
