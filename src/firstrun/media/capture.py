"""When and where a file says that it was recorded."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from firstrun.errors import FileError, unreadable
from firstrun.media import containers, photos, xmp

NOT_MEDIA = {
    ".csv",
    ".tsv",
    ".txt",
    ".md",
    ".json",
    ".xml",
    ".pdf",
    ".log",
    ".m3u",
    ".m3u8",
    ".otio",
}
NOT_MEDIA |= {".xmp", ".aae", ".thm", ".lrv", ".srt"}  # What cameras put beside their files.
_STAMP = re.compile(
    r"\s*(\d{4})[-:/. ]\s*(\d\d?)[-:/. ]\s*(\d\d?)[T ]+(\d\d?)[-:.]\s*(\d\d?)(?:[-:.]\s*(\d\d?(?:[.,]\d+)?))?"
    r"\s*(Z|UTC|[+-]\d\d(?::?\d\d)?)?[\s:]*",
    re.IGNORECASE,
)
_EXIF_TIMES = {
    "DateTimeOriginal": (0x9003, 0x9291, 0x9011),
    "DateTimeDigitized": (0x9004, 0x9292, 0x9012),
}
TIME_REFERENCE, TIME_CODE = "Broadcast WAV time reference", "time code"
SIDECAR = "XMP sidecar"
NO_DATE = datetime(1970, 1, 1)
FAR_APART = 120  # Seconds. A file's two stamps differ by less if they come from clocks that were set to agree.
_DAY, _HALF_HOUR = 86400, 1800
# Newer FFmpeg joins the values of a repeated tag with semicolons. A time code has one too, before its frames.
_REPEAT = re.compile(r";(?!\d{1,3}(?:;|$))")
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")


@dataclass(frozen=True)
class Capture:
    """A file's kind, time and place. `time` is ISO 8601, with a zone if the file gives one; empty if undated."""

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
    stamp: str = ""  # The time that the container's tags give, which chapters of one take share.
    dateless: bool = False  # Only the time of day is known, and `time` is on 1970-01-01.
    doubt: str = ""  # Why the time may be wrong.
    camera: str = ""  # A photo's make, model and serial number.
    serial: str = ""
    uncorrected: str = ""  # The file's own time, where a sidecar has corrected it.
    counter: float = 0.0  # The seconds at which the time code or time reference starts, as an editor counts them.

    @property
    def zoned(self) -> bool:
        return bool(self.time) and datetime.fromisoformat(self.time).tzinfo is not None

    @property
    def reading(self) -> float:
        """Seconds since 1970, reading a time without a zone as UTC; NaN for an undated file."""
        time = datetime.fromisoformat(self.time) if self.time else None
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else math.nan

    @property
    def start(self) -> float:
        """The same for the file's start, which a stamp may not mark."""
        return self.reading - self.seconds * self.marks_end


def parse_stamp(text: str) -> datetime | None:
    """Return a year-first date and time as cameras write it, hour 24 and padding included.

    None for zeros and nonsense.
    """
    if not (match := _STAMP.fullmatch(text.replace("\0", ""))):
        return None
    year, month, day, hour, minute = map(int, match.groups()[:5])
    seconds, digits = (
        float((match[6] or "0").replace(",", ".")),
        re.sub(r"\D", "", match[7] or "").ljust(4, "0"),
    )
    if hour > 24 or minute > 59 or seconds >= 61:
        return None
    shift = timedelta(hours=int(digits[:2]), minutes=int(digits[2:])) * (
        -1 if "-" in (match[7] or "") else 1
    )
    try:
        zone = timezone(shift) if match[7] else None
        # Cameras that count hours from 1 to 24 write 24:15 for a quarter past midnight of the same date.
        return datetime(year, month, day, hour % 24, minute, tzinfo=zone) + timedelta(
            seconds=seconds
        )
    except (ValueError, OverflowError):
        return None


def _exif_position(gps: Mapping[int, Any]) -> dict[str, float]:
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        lat, lon = (sum(float(part) / 60**n for n, part in enumerate(gps[key])) for key in (2, 4))
        if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon):
            return {
                "lat": -lat if gps.get(1) == "S" else lat,
                "lon": -lon if gps.get(3) == "W" else lon,
            }
    return {}


def _of_photo(path: Path) -> Capture:
    tags: Mapping[int, Any] = {}
    position: dict[str, Any] = {}
    if path.suffix.lower() in photos.ENDINGS:
        photos.PhotoDecoder.check_file(path)
    # Damaged EXIF makes a photo undated, not unreadable.
    with suppress(FileError), photos.exif_of(path) as exif:
        tags = {**exif, **exif.get_ifd(0x8769)}
        position = _exif_position(exif.get_ifd(0x8825))
    camera = [str(tags.get(key, "")).strip("\0 ") for key in (0x010F, 0x0110, 0xA431)]
    camera = (
        camera[1:] if camera[1].lower().startswith(camera[0].lower().partition(" ")[0]) else camera
    )
    capture = Capture(
        photo=True, camera=" ".join(filter(None, camera)), serial=camera[-1].strip("0"), **position
    )
    # The plain DateTime tag is passed over: editors overwrite it.
    for name, keys in _EXIF_TIMES.items():
        stamp, fraction, zone = (str(tags.get(key, "")).strip("\0 ") for key in keys)
        fraction = f".{fraction}" if fraction.isdigit() else ""
        if (
            time := parse_stamp(stamp + fraction + zone)
            or parse_stamp(stamp + fraction)
            or parse_stamp(stamp)
        ):
            return replace(capture, time=time.isoformat(), source=f"EXIF {name}")
    packet = tags.get(photos.XMP, b"")
    time = parse_stamp(xmp.time_in(packet if isinstance(packet, bytes) else str(packet).encode()))
    return replace(capture, time=time.isoformat(), source="XMP") if time else capture


def with_sidecar(path: Path, capture: Capture) -> Capture:
    """Return the capture with the time that a photo manager wrote beside the file, if that corrects its own."""
    if capture.fault or (time := parse_stamp(xmp.sidecar_time(path, shared=capture.photo))) is None:
        return capture
    if capture.time:  # A mere copy may have lost its zone and its fraction, or give the same instant in another zone.
        own = datetime.fromisoformat(capture.time)
        pair = (
            (own, time)
            if own.tzinfo and time.tzinfo
            else (own.replace(tzinfo=None), time.replace(tzinfo=None))
        )
        if abs(pair[0] - pair[1]) < timedelta(seconds=1) and (own.tzinfo or not time.tzinfo):
            return capture
    return replace(
        capture,
        time=time.isoformat(),
        source=SIDECAR,
        marks_end=False,
        dateless=False,
        doubt="",
        uncorrected=capture.time,
    )


def _tagged_time(tags: Mapping[str, str]) -> tuple[datetime | None, str]:
    if "time_reference" in tags and (
        time := parse_stamp(f"{tags.get('date')} {tags.get('creation_time')}")
    ):
        return time, "Broadcast WAV origination time"
    for name in _TIME_TAGS:
        time = parse_stamp(tags.get(name, ""))
        # An unset MP4 clock reads as the first instant of 1904 or 1970.
        if time and time.replace(tzinfo=None) not in (datetime(1904, 1, 1), NO_DATE):
            return time, name
    return None, ""


def _time_of_day(
    tags: Mapping[str, str], sample_rate: int, frame_rate: float
) -> tuple[list[float], str]:
    """Return the seconds since midnight that a counter of samples or frames may mean; none if it is not set."""
    reference = tags.get("time_reference", "")
    if sample_rate and reference.isdecimal() and 0 < int(reference[:18]) < 2 * _DAY * sample_rate:
        return [int(reference) / sample_rate], TIME_REFERENCE
    if code := re.fullmatch(
        r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d)([:;.])(\d{2,3})", tags.get("timecode", "")
    ):
        (hours, minutes, seconds, frames), nominal = (
            map(int, code.group(1, 2, 3, 5)),
            max(1, round(frame_rate)),
        )
        shown = 3600 * hours + 60 * minutes + seconds + frames / max(nominal, frames + 1)
        # At 29.97 frames a second, a count without dropped frames lags the clock; but some cameras set it by the clock.
        lags = code[4] == ":" and abs(nominal / frame_rate - 1.001) < 1e-4
        return ([shown * 1.001, shown] if lags else [shown]) if shown else [], TIME_CODE
    return [], ""


def _counted(
    capture: Capture, readings: Sequence[float], source: str, midnight: datetime | None
) -> Capture:
    """Return the capture with the counter's finer time, unless it is a time code that counts something else."""
    capture = replace(capture, counter=readings[0])
    if not capture.time:
        time = (midnight or NO_DATE) + timedelta(seconds=readings[0])
        return replace(capture, time=time.isoformat(), source=source, dateless=midnight is None)
    stamp = datetime.fromisoformat(capture.time)
    since_midnight = (
        stamp - stamp.replace(hour=0, minute=0, second=0, microsecond=0)
    ).total_seconds()
    leads = [(seconds - since_midnight + _DAY / 2) % _DAY - _DAY / 2 for seconds in readings]
    # The reading that agrees with the stamp, at the recording's start or its end, and in whatever zone.
    ahead = min(
        leads,
        key=lambda lead: min(
            abs(math.remainder(lead + end, _HALF_HOUR))
            for end in (0, capture.seconds * capture.marks_end)
        ),
    )
    time = stamp + timedelta(seconds=ahead)
    counted = replace(capture, time=time.isoformat(), source=source, marks_end=False)
    if min(abs(ahead), abs(ahead + capture.seconds)) <= FAR_APART:
        return counted
    shift = _HALF_HOUR * round(ahead / _HALF_HOUR)
    if (
        stamp.utcoffset() == timedelta(0) and abs(ahead - shift) <= 3
    ):  # A code in local time, beside a stamp in UTC.
        return replace(
            counted, time=time.replace(tzinfo=timezone(timedelta(seconds=shift))).isoformat()
        )
    chosen = counted if source == TIME_REFERENCE else capture
    apart = f"its {source}, {time:%H:%M:%S}, is {abs(ahead):.0f} s from its {capture.source}, {stamp:%H:%M:%S}"
    return replace(
        chosen,
        doubt=f"{apart}; the {chosen.source} is used, unless timestamps.csv gives another time",
    )


def _of_recording(path: Path) -> Capture:
    with containers.opened(path) as container:
        parts = (*container.streams, container)
        tags = {
            key.lower(): _REPEAT.split(text)[-1]
            for part in parts
            for key, text in part.metadata.items()
        }
        tracks, video = containers.sound_tracks(container), containers.moving_picture(container)
        if not tracks and video is None:
            raise FileError(path, "holds neither sound nor video that can be decoded")
        frame_rate = float(video.guessed_rate or 25) if video is not None else 25
        counter, counter_name = _time_of_day(
            tags, tracks[0].codec_context.rate if tracks else 0, frame_rate
        )
        seconds = containers.duration(container)
    time, source = _tagged_time(tags)
    written = tags.get("com.apple.quicktime.location.iso6709") or tags.get("location", "")
    position = re.match(r"([+-]\d\d(?:\.\d+)?)([+-]\d{3}(?:\.\d+)?)", written)
    capture = Capture(
        sound=bool(tracks),
        video=video is not None,
        seconds=seconds,
        time=time.isoformat() if time else "",
        stamp=time.isoformat() if time else "",
        source=source,
        marks_end=source == "creation_time" and "com.android.version" in tags,
        lat=float(position[1]) if position else None,
        lon=float(position[2]) if position else None,
    )
    return (
        _counted(capture, counter, counter_name, parse_stamp(f"{tags.get('date')} 0:00"))
        if counter
        else capture
    )


def read_capture(path: Path) -> Capture:
    """Read a file's capture time and kind. This never raises: a file that cannot be read gets its `fault`."""
    try:
        return _of_photo(path) if photos.is_photo(path) else _of_recording(path)
    except FileError as error:
        return Capture(fault=error.fault.message)
    except OSError as error:
        return Capture(fault=unreadable(error))


def time_in_name(path: Path) -> datetime | None:
    """Return the time in a name such as VID_20150516_100026.mp4, or None."""
    digits = re.search(r"(\d{4})(\d\d)(\d\d)[_-](\d\d)(\d\d)(\d\d)", path.stem)
    if digits is None or path.name.startswith("PXL"):  # Pixel phones name their files in UTC.
        return None
    return parse_stamp("{}-{}-{} {}:{}:{}".format(*digits.groups()))
