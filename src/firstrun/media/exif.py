"""The EXIF tags of a photo, also of a raw one: its camera, its place and its times."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from firstrun.errors import FileError, first_line
from firstrun.io.files import MB
from firstrun.media import photos

Tags = Mapping[int, Any]


class TimeTags(NamedTuple):
    """The numbers of the three tags that together give one time."""

    stamp: int
    fraction: int  # Of a second.
    zone: int


# Best first. The plain DateTime tag is not among them, since editors overwrite it.
TIME_TAGS = {
    "DateTimeOriginal": TimeTags(0x9003, 0x9291, 0x9011),
    "DateTimeDigitized": TimeTags(0x9004, 0x9292, 0x9012),
}
PHOTO_DIRECTORY = 0x8769
GPS_DIRECTORY = 0x8825
XMP = 700
_MAKE = 0x010F
_MODEL = 0x0110
_SERIAL_NUMBER = 0xA431

# The tags of the GPS directory.
_NORTH_OR_SOUTH = 1
_LATITUDE = 2
_EAST_OR_WEST = 3
_LONGITUDE = 4

# A TIFF starts with its byte order, and then a magic number.
_TIFF_STARTS = {b"II": b"II*\0", b"MM": b"MM\0*"}
_RAW_MAGIC_NUMBERS = (b"U\0", b"RO", b"RS", b"OR")  # RW2 and ORF are TIFF but for these.
# Canon's CR3 keeps the camera's, the photo's and the GPS tags in a box each.
_CR3_BOXES = {b"CMT1": None, b"CMT2": PHOTO_DIRECTORY, b"CMT4": GPS_DIRECTORY}


@contextmanager
def opened(path: Path) -> Iterator[Image.Exif]:
    """Give a photo's EXIF; also that of a raw photo, whose pixels Pillow may not know.

    Tags are read only when they are asked for, so damage found in the `with` block also becomes a
    FileError.
    """
    with path.open("rb") as file:
        start = file.read(12)
        file.seek(0)
        byte_order = start[:2]
        try:
            if start[4:] == b"ftypcrx ":
                yield _cr3_exif(file.read(MB))
            elif byte_order not in _TIFF_STARTS:
                with photos.opened(path) as image:
                    exif = image.getexif()
                    exif.setdefault(XMP, image.info.get("xmp", b""))
                    yield exif
            elif start[2:4] in _RAW_MAGIC_NUMBERS:
                exif = Image.Exif()
                exif.load(_TIFF_STARTS[byte_order] + file.read(4 * MB)[4:])
                yield exif
            else:
                exif = Image.Exif()
                exif.load_from_fp(file)
                yield exif
        except photos.DAMAGE_ERRORS as error:
            raise FileError(path, f"its EXIF is damaged ({first_line(error)})") from None


def _cr3_exif(data: bytes) -> Image.Exif:
    """Gather the EXIF from the first bytes of a CR3 file."""
    exif = Image.Exif()
    for name, directory in _CR3_BOXES.items():
        name_start = data.find(name)
        if name_start <= 0:
            continue
        # A box is four bytes that give its whole length, four of its name, and its content.
        box_start = name_start - 4
        box_length = int.from_bytes(data[box_start:name_start])
        tags = Image.Exif()
        tags.load(data[box_start + 8 : box_start + box_length])
        if directory is None:
            exif.update(tags)
        else:
            exif.get_ifd(directory).update(tags)
    return exif


def text(tags: Tags, number: int) -> str:
    """Return a tag's text without its padding; empty if the tag is absent."""
    return str(tags.get(number, "")).strip("\0 ")


def camera(tags: Tags) -> str:
    """Return the camera's make, model and serial number, as far as they are given."""
    make = text(tags, _MAKE)
    model = text(tags, _MODEL)
    brand = make.lower().partition(" ")[0]
    if model.lower().startswith(brand):  # As with NIKON CORPORATION and NIKON D70.
        make = ""
    parts = (make, model, text(tags, _SERIAL_NUMBER))
    return " ".join(part for part in parts if part)


def serial_number(tags: Tags) -> str:
    """Return the camera's serial number without zeros at its ends, so that 0000 counts as none."""
    return text(tags, _SERIAL_NUMBER).strip("0")


def position(gps: Tags) -> tuple[float, float] | tuple[None, None]:
    """Return the latitude and longitude in degrees, with north and east positive; or two Nones."""
    try:
        latitude = _degrees(gps[_LATITUDE])
        longitude = _degrees(gps[_LONGITUDE])
        is_south = gps.get(_NORTH_OR_SOUTH) == "S"
        is_west = gps.get(_EAST_OR_WEST) == "W"
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None, None

    is_on_earth = abs(latitude) <= 90 and abs(longitude) <= 180
    is_unset = latitude == 0 and longitude == 0
    if is_unset or not is_on_earth:
        return None, None
    if is_south:
        latitude = -latitude
    if is_west:
        longitude = -longitude
    return latitude, longitude


def _degrees(parts: Any) -> float:
    """Add up degrees, minutes and seconds."""
    return sum(float(part) / 60**power for power, part in enumerate(parts))


def xmp_packet(tags: Tags) -> bytes:
    """Return the XMP that is embedded in the photo; empty if there is none."""
    packet = tags.get(XMP, b"")
    return packet if isinstance(packet, bytes) else str(packet).encode()
