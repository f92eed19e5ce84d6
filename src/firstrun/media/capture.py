"""When and where a file says that it was recorded."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from firstrun.errors import FileError
from firstrun.media import containers, photos
from firstrun.terminal import progress

_STAMP = re.compile(
    r"\s*(\d{4})[-:/. ]\s*(\d\d?)[-:/. ]\s*(\d\d?)[T ]+(\d\d?)[-:.]\s*(\d\d?)(?:[-:.]\s*(\d\d?(?:[.,]\d+)?))?"
    r"\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?[\s:]*",
    re.IGNORECASE,
)
_EXIF_TIMES = {"DateTimeOriginal": (0x9003, 0x9291, 0x9011), "DateTimeDigitized": (0x9004, 0x9292, 0x9012)}
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")


@dataclass(frozen=True)
class Capture:
    """`time` is ISO 8601, with a zone only if the file gives one; it is empty for an undated file."""

    photo: bool = False
    sound: bool = False
    video: bool = False
    seconds: float = 0.0
    time: str = ""
    source: str = ""
    marks_end: bool = False
    lat: float | None = None
    lon: float | None = None
    fault: str = ""

    @property
    def zoned(self) -> bool:
        return bool(self.time) and datetime.fromisoformat(self.time).tzinfo is not None

    @property
    def reading(self) -> float:
        """Seconds since 1970, reading a time without a zone as UTC."""
        time = datetime.fromisoformat(self.time)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def parse_stamp(text: str) -> datetime | None:
    """A year-first date and time as cameras write it, hour 24 and padding included. None for zeros and nonsense."""
    if not (match := _STAMP.fullmatch(text.replace("\0", ""))):
        return None
    year, month, day, hour, minute = map(int, match.groups()[:5])
    seconds, digits = float((match[6] or "0").replace(",", ".")), re.sub(r"\D", "", match[7] or "").ljust(4, "0")
    if hour > 24 or minute > 59 or seconds >= 61:
        return None
    shift = timedelta(hours=int(digits[:2]), minutes=int(digits[2:])) * (-1 if "-" in (match[7] or "") else 1)
    try:
        zone = timezone(shift) if match[7] else None
        # Cameras that count hours from 1 to 24 write 24:15 for a quarter past midnight of the same date.
        return datetime(year, month, day, hour % 24, minute, tzinfo=zone) + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        return None


def _exif_position(gps: Mapping[int, Any]) -> dict[str, float]:
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        lat, lon = (sum(float(part) / 60**n for n, part in enumerate(gps[key])) for key in (2, 4))
        if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon):
            return {"lat": -lat if gps.get(1) == "S" else lat, "lon": -lon if gps.get(3) == "W" else lon}
    return {}


def _of_photo(path: Path) -> Capture:
    photos.PhotoDecoder.screen(path)
    tags: Mapping[int, Any] = {}
    position: dict[str, Any] = {}
    with suppress(FileError), photos.opened(path) as image:  # Damaged EXIF makes a photo undated, not unreadable.
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(0x8769)}
        position = _exif_position(exif.get_ifd(0x8825))
    # The plain DateTime tag is passed over: editors overwrite it.
    for name, keys in _EXIF_TIMES.items():
        stamp, fraction, zone = (str(tags.get(key, "")).strip("\0 ") for key in keys)
        fraction = f".{fraction}" if fraction.isdigit() else ""
        if time := parse_stamp(stamp + fraction + zone) or parse_stamp(stamp + fraction) or parse_stamp(stamp):
            return Capture(photo=True, time=time.isoformat(), source=f"EXIF {name}", **position)
    return Capture(photo=True, **position)


def _tagged_time(tags: Mapping[str, str], rate: int) -> tuple[datetime | None, str]:
    if "time_reference" in tags and (midnight := parse_stamp(f"{tags.get('date')} 0:00")):
        samples = int(tags["time_reference"]) if tags["time_reference"].isdecimal() else 0
        if rate and 0 < samples < 2 * 86400 * rate:
            return midnight + timedelta(seconds=samples / rate), "Broadcast WAV time reference"
        return parse_stamp(f"{tags['date']} {tags.get('creation_time')}"), "Broadcast WAV origination time"
    for name in _TIME_TAGS:
        # An unset MP4 clock reads as the first instant of 1904 or 1970.
        if (time := parse_stamp(tags.get(name, ""))) and time.isoformat()[:19] not in (
            "1904-01-01T00:00:00",
            "1970-01-01T00:00:00",
        ):
            return time, name
    return None, ""


def _of_recording(path: Path) -> Capture:
    with containers.opened(path) as container:
        tags = {key.lower(): text for part in (*container.streams, container) for key, text in part.metadata.items()}
        sound, video = container.streams.audio, containers.moving_picture(container) is not None
        time, source = _tagged_time(tags, sound[0].rate if sound else 0)
        seconds = containers.duration(container)
        if not (sound or video):
            raise FileError(path, "holds neither sound nor video")
    written = tags.get("com.apple.quicktime.location.iso6709") or tags.get("location", "")
    position = re.match(r"([+-]\d\d(?:\.\d+)?)([+-]\d{3}(?:\.\d+)?)", written)
    lat, lon = (float(position[1]), float(position[2])) if position else (None, None)
    marks_end = source == "creation_time" and "com.android.version" in tags
    return Capture(
        False,
        bool(sound),
        video,
        seconds,
        time.isoformat() if time else "",
        source if time else "",
        marks_end,
        lat,
        lon,
    )


def read_capture(path: Path) -> Capture:
    """Never raises: a file that cannot be read gets its `fault`."""
    try:
        return _of_photo(path) if path.suffix.lower() in photos.ENDINGS else _of_recording(path)
    except FileError as error:
        return Capture(fault=error.fault.message)
    except OSError as error:
        return Capture(fault=f"cannot be read ({error.strerror})")


def read_captures(paths: Sequence[Path]) -> list[Capture]:
    captures = []
    with progress("Reading capture times", len(paths)) as advance:
        for path in paths:
            captures.append(read_capture(path))
            advance(1)
    return captures


def time_in_name(path: Path) -> datetime | None:
    """As phones name their files: VID_20150516_100026.mp4."""
    digits = re.search(r"(\d{4})(\d\d)(\d\d)[_-](\d\d)(\d\d)(\d\d)", path.stem)
    if digits is None or path.name.startswith("PXL"):  # Pixel phones name their files in UTC.
        return None
    return parse_stamp("{}-{}-{} {}:{}:{}".format(*digits.groups()))
