"""Capture times in XMP, and the sidecars that `align --xmp` writes.

A sidecar of ours says which time we wrote, and has a digest of itself. So a later run knows whether anyone has changed
the time, or anything else.
"""

import hashlib
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from firstrun.errors import FileError
from firstrun.io import xmlfiles
from firstrun.io.files import MB, replacing
from firstrun.media import photos

_RDF, _OWN = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "urn:firstrun:xmp:1/"
# digiKam takes its date from several tags, and ignores the first alone.
_DATES = {
    "exif": ("http://ns.adobe.com/exif/1.0/", "DateTimeOriginal"),
    "photoshop": ("http://ns.adobe.com/photoshop/1.0/", "DateCreated"),
    "xmp": ("http://ns.adobe.com/xap/1.0/", "CreateDate"),
}
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()
# A sidecar of format 3 had one date, and no digest.
_ONE_DATE = re.compile(
    rb'<\?xml[^>]*>\s*<x:xmpmeta [^>]*x:xmptk="firstrun">\s*<rdf:RDF[^>]*>\s*'
    rb'<rdf:Description rdf:about="" xmlns:exif="[^"]*">'
    rb"\s*<exif:DateTimeOriginal>[^<]*</exif:DateTimeOriginal>\s*</rdf:Description>\s*</rdf:RDF>\s*</x:xmpmeta>\s*"
)


def _values(packet: bytes, name: str) -> list[str]:
    """Return a property's values, as they are written in an attribute or an element."""
    found = re.findall(name.encode() + rb"""\s*(?:=\s*["']|>)\s*([^"'<\s][^"'<]*)""", packet)
    return [value.decode(errors="replace").strip() for value in found]


def _dates(packet: bytes) -> list[str]:
    return [
        value
        for prefix, (_, name) in _DATES.items()
        for value in _values(packet, f"{prefix}:{name}")
    ]


def time_in(packet: bytes) -> str:
    """Return a packet's capture time as it is written, or ""."""
    return next(iter(_dates(packet)), "")


def _read(sidecar: Path) -> bytes | None:
    if not sidecar.is_file():
        return None
    with sidecar.open("rb") as file:
        return file.read(16 * MB)


def _digest(packet: bytes) -> str:
    return hashlib.sha256(
        b"\n".join(re.sub(rb":Digest>\w*<", b"", packet).splitlines())
    ).hexdigest()[:32]


def _is_untouched(packet: bytes) -> bool:
    return _values(packet, "firstrun:Digest") == [_digest(packet)] or bool(
        _ONE_DATE.fullmatch(packet)
    )


def sidecars_of(photo: Path) -> list[Path]:
    """Return the sidecar's names: as darktable, digiKam and Immich have it, and then as Lightroom does."""
    return [
        photo.with_name(stem + ending)
        for stem in (photo.name, photo.stem)
        for ending in (".xmp", ".XMP")
    ]


def sidecar_time(path: Path, shared: bool = True) -> str:
    """Return the time that someone else wrote beside a file. Ours are passed over, so a second run starts alike.

    PHOTO.xmp may belong to a photo of the same stem; a video takes it only if there is none, or if `shared`.
    """
    names = sidecars_of(path)
    if not shared and any(map(Path.is_file, names[2:])):
        twins = (
            path.with_suffix(case(ending))
            for ending in photos.ENDINGS + photos.RAW_ENDINGS
            for case in (str.lower, str.upper)
        )
        names = names[:2] if any(map(Path.exists, twins)) else names
    for packet in filter(None, map(_read, names)):
        written = [time[:19] for time in _values(packet, "firstrun:Written")]
        if not _is_untouched(packet) and (
            others := [time for time in _dates(packet) if time[:19] not in written]
        ):
            return others[0]
    return ""


def _packet(photo: Path, time: datetime) -> bytes:
    """Return the photo's own XMP with the new time: some managers read a sidecar in place of it."""
    from lxml import etree

    embedded = b""
    with suppress(FileError), photos.exif_of(photo) as exif:
        own = exif.get(photos.XMP) or b""
        embedded = own.encode() if isinstance(own, str) else bytes(own)
    root = xmlfiles.parse_bytes(photo, embedded.strip(b"\0 \r\n\t") or _EMPTY)
    if (rdf := next(root.iter(f"{{{_RDF}}}RDF"), None)) is None:
        raise FileError(photo, "its own XMP is damaged")
    tags = {
        f"{{{space}}}{name}": time.isoformat(timespec="seconds") for space, name in _DATES.values()
    }
    etree.strip_elements(root, *tags)
    etree.strip_attributes(root, *tags)
    spaces = {prefix: space for prefix, (space, _) in _DATES.items()} | {"firstrun": _OWN}
    about = next((own.get(f"{{{_RDF}}}about", "") for own in rdf), "")
    description = etree.SubElement(
        rdf, f"{{{_RDF}}}Description", {f"{{{_RDF}}}about": about}, spaces
    )
    for tag, text in (
        tags | {f"{{{_OWN}}}Written": time.isoformat(timespec="seconds"), f"{{{_OWN}}}Digest": "0"}
    ).items():
        etree.SubElement(description, tag).text = text
    etree.indent(root, " ")
    packet = etree.tostring(root, xml_declaration=True, encoding="UTF-8") + b"\n"
    return packet.replace(b":Digest>0<", f":Digest>{_digest(packet)}<".encode())


def update_sidecar(photo: Path, time: datetime | None) -> bool:
    """Write the photo's sidecar; or, with no time, remove ours. Returns False if another's is in the way.

    Only a sidecar that we wrote, and that nobody has changed since, is ever replaced or removed.
    """
    packets = {
        sidecar: packet for sidecar in sidecars_of(photo) if (packet := _read(sidecar)) is not None
    }
    ours = [sidecar for sidecar, packet in packets.items() if _is_untouched(packet)]
    free = len(ours) == len(packets)
    if time and free:
        try:
            packet = _packet(photo, time)
        except FileError:
            return False
        if packets.get(own := sidecars_of(photo)[0]) != packet:
            with replacing(own) as file:
                file.write(packet)
    elif time is None:
        for sidecar in ours:
            sidecar.unlink(missing_ok=True)
    return free
