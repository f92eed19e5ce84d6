"""XML that never expands entities or touches the network, with tags matched by name in any case, at any depth."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.errors import FileError
from firstrun.io.files import checked_size

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_SAFE = {
    "resolve_entities": False,
    "no_network": True,
    "load_dtd": False,
    "remove_comments": True,
    "remove_pis": True,
}


@lru_cache(1024)
def _plain(name: str) -> str:
    return name.rpartition("}")[2].lower().replace("-", "").replace("_", "")


def tag(element: "Element") -> str:
    """Return a tag without namespace, case, hyphens and underscores: `image-id` and `imageId` are one."""
    return _plain(element.tag)


def spellings(name: str) -> list[str]:
    """Return the usual spellings of a tag, for lxml's own, faster, matching."""
    return [f"{{*}}{spelling}" for spelling in (name, name.upper(), name.title())]


def text_of(element: "Element") -> str:
    return " ".join((element.text or "").split())


def leaves(element: "Element") -> dict[str, str]:
    """Return the first text that each tag has below an element, and the element's own attributes."""
    texts = {name.lower(): value.strip() for name, value in element.attrib.items()}
    for child in element.iterdescendants("*"):
        if text := text_of(child):
            texts.setdefault(tag(child), text)
    return texts


def _refuse_entities(path: Path, element: "Element") -> None:
    declared = element.getroottree().docinfo.internalDTD
    if declared is not None and declared.entities():
        raise FileError(
            path, "declares XML entities, which are never expanded; write their text in place", 1
        )


def _broken(path: Path, error: Any) -> FileError:
    cause = re.sub(r", line \d+, column \d+", "", error.msg).strip()
    return FileError(path, f"broken XML ({cause}); mend it or copy it again", error.lineno)


def parse_bytes(path: Path, data: bytes) -> "Element":
    """Return the root element of the XML that a file holds."""
    from lxml import etree

    try:
        root = etree.fromstring(data, etree.XMLParser(**_SAFE))
    except etree.XMLSyntaxError as error:
        raise _broken(path, error) from None
    _refuse_entities(path, root)
    return root


def parse(path: Path, limit: int) -> "Element":
    checked_size(path, limit)
    return parse_bytes(path, path.read_bytes())


def stream(path: Path, name: str, limit: int) -> Iterator[Any]:
    """Yield each element with this tag, whole; it is emptied once the next one is asked for."""
    from lxml import etree

    checked_size(path, limit)
    try:
        with path.open("rb") as file:
            for _, element in etree.iterparse(file, tag=spellings(name), **_SAFE):
                _refuse_entities(path, element)
                yield element
                element.clear()
    except etree.XMLSyntaxError as error:
        raise _broken(path, error) from None
