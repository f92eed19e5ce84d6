"""One plant photo, with what its XML file or its folder says of it."""

import re
from dataclasses import dataclass
from pathlib import Path

from firstrun.errors import FileError, quoted

VIEWS = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
VIEW_CODES = {view: code for code, view in enumerate((*VIEWS, ""))}
NO_VIEW = VIEW_CODES[""]
# Pl@ntNet and the later editions have other words for three of them.
_VIEW_SPELLINGS = {view.lower(): view for view in VIEWS} | {"habit": "Entire", "scan": "LeafScan", "bark": "Stem"}

_UNCARRIABLE = re.compile(r"""[;\x00-\x1f\ud800-\udfff]|^[\s"\ufeff]|[\s"]$""")


@dataclass(frozen=True, slots=True)
class Photo:
    """`name` is the query in an image run. Text that is not known is empty. Without XML, `xml` is the photo itself."""

    xml: Path
    path: Path
    name: str
    observation: str
    view: str
    author: str
    species: str
    species_name: str
    vote: float | None


def view_of(text: str) -> str:
    """Empty for a word that names no view."""
    return _VIEW_SPELLINGS.get(text.lower().replace(" ", ""), "")


def refuse_uncarriable(photo: Photo) -> None:
    """A run has no quoting, so its ids must survive being split at semicolons and line ends, and trimmed."""
    for name in (photo.name, photo.observation, photo.species):
        if _UNCARRIABLE.search(name):
            cause = "holds a semicolon or a control character, or has a quote or a space at one end"
            raise FileError(photo.xml, f"a run cannot carry the id {quoted(name)}, which {cause}; change it")
