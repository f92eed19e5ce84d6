"""Reading XML without ever expanding entities or touching the network.

Tags are matched by name, in any letter case and at any depth.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.errors import FileError
from firstrun.io.files import checked_size

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_SAFE_OPTIONS = {
    "resolve_entities": False,
    "no_network": True,
    "load_dtd": False,
    "remove_comments": True,
    "remove_pis": True,
}


@lru_cache(1024)
def _plain_tag(name: str) -> str:
    local_name = name.rpartition("}")[2]  # lxml writes a tag as {namespace}name.
    return local_name.lower().replace("-", "").replace("_", "")


def tag(element: "Element") -> str:
    """Return a tag without namespace, case, hyphens and underscores: `image-id` is `imageId`."""
    return _plain_tag(element.tag)


def spellings(name: str) -> list[str]:
    """Return a tag's usual spellings, in any namespace, for lxml's faster matching."""
    return ["{*}" + spelling for spelling in (name, name.upper(), name.title())]


def text_of(element: "Element") -> str:
    """Return an element's text, with each run of white space as one space."""
    text = element.text or ""
    return " ".join(text.split())


def leaves(element: "Element") -> dict[str, str]:
    """Return an element's attributes, and the first text that each tag has below it."""
    texts = {name.lower(): value.strip() for name, value in element.attrib.items()}
    for child in element.iterdescendants("*"):
        text = text_of(child)
        if text:
            texts.setdefault(tag(child), text)
    return texts


def _refuse_entities(path: Path, element: "Element") -> None:
    declarations = element.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        message = "declares XML entities, which are never expanded; write their text in place"
        raise FileError(path, message, line=1)


def _broken_xml(path: Path, error: Any) -> FileError:
    # lxml's message gives the place, but a FileError names the line already.
    cause = re.sub(r", line \d+, column \d+", "", error.msg).strip()
    return FileError(path, f"broken XML ({cause}); mend it or copy it again", error.lineno)


def parse_bytes(path: Path, data: bytes) -> "Element":
    """Return the root element of the XML in `data`. `path` is the file that errors name."""
    from lxml import etree

    try:
        root = etree.fromstring(data, etree.XMLParser(**_SAFE_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise _broken_xml(path, error) from None
    _refuse_entities(path, root)
    return root


def parse(path: Path, limit: int) -> "Element":
    """Return the root element of an XML file of up to `limit` bytes."""
    checked_size(path, limit)
    return parse_bytes(path, path.read_bytes())


def stream(path: Path, name: str, limit: int) -> Iterator[Any]:
    """Yield each element with this tag, whole. It is emptied once the next one is asked for."""
    from lxml import etree

    checked_size(path, limit)
    try:
        with path.open("rb") as file:
            for _, element in etree.iterparse(file, tag=spellings(name), **_SAFE_OPTIONS):
                _refuse_entities(path, element)
                yield element
                element.clear()
    except etree.XMLSyntaxError as error:
        raise _broken_xml(path, error) from None
