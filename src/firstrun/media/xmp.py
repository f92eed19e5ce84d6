"""Capture times in XMP, and the sidecars that `align --xmp` writes."""

import re
from datetime import datetime
from pathlib import Path

from firstrun.io.files import MB, write_text

_SIDECAR = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="firstrun">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:exif="http://ns.adobe.com/exif/1.0/">
   <exif:DateTimeOriginal>{}</exif:DateTimeOriginal>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""
_PROPERTIES = (b"exif:DateTimeOriginal", b"photoshop:DateCreated", b"xmp:CreateDate")


def time_in(packet: bytes) -> str:
    """As it is written, in an attribute or an element; or empty."""
    found = (re.search(name + rb"""\s*(?:=\s*["']|>)([^"'<]+)""", packet) for name in _PROPERTIES)
    return next((match[1].decode(errors="replace") for match in found if match), "")


def _foreign(sidecar: Path) -> bytes | None:
    """The content of a sidecar that another program wrote, or has added to."""
    if not sidecar.is_file():
        return None
    with sidecar.open("rb") as file:
        packet = file.read(16 * MB)
    own = _SIDECAR.format(time_in(packet)).encode()
    return None if packet.splitlines() == own.splitlines() else packet


def sidecars_of(photo: Path) -> list[Path]:
    """As darktable, digiKam and Immich name it; then as Lightroom does."""
    return [photo.with_name(stem + ending) for stem in (photo.name, photo.stem) for ending in (".xmp", ".XMP")]


def sidecar_time(photo: Path) -> str:
    """Our own sidecars are passed over, so that a second run starts from the same clocks."""
    return next(filter(None, (time_in(_foreign(sidecar) or b"") for sidecar in sidecars_of(photo))), "")


def write_sidecar(photo: Path, time: datetime) -> bool:
    """False, with nothing written, if another program's sidecar is in the way."""
    sidecars = sidecars_of(photo)[:2]
    if any(_foreign(sidecar) is not None for sidecar in sidecars):
        return False
    write_text(sidecars[0], _SIDECAR.format(time.isoformat(timespec="milliseconds" if time.microsecond else "seconds")))
    return True
