"""Opening sound and video files, with FFmpeg through PyAV."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.errors import FileError, first_line, unreadable
from firstrun.io.files import MB, checked_size
from firstrun.io.terminal import warn

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

MAX_BYTES = 512 * 1024 * MB
MAX_HOURS = 24
DEFAULT_FRAME_RATE = 25  # For a file that gives none.
TICKS_PER_SECOND = 1e6  # FFmpeg gives a container's times in microseconds.
_MAX_FAILURES = 10_000  # Packets in a row.
_SYSTEM_ERRORS = (errno.EIO, errno.EACCES, errno.ESTALE)  # These are no fault of the file.


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a recording. Damage found while it is open becomes a FileError."""
    import av

    checked_size(path, MAX_BYTES)
    # PyAV 18 refuses tags that are not UTF-8 unless it is told otherwise. From 19 on, it escapes
    # them by itself.
    leniency = {}
    if av.__version__.startswith("18."):
        leniency["metadata_errors"] = "surrogateescape"
    only_files = {"protocol_whitelist": "file"}  # A playlist must not make FFmpeg fetch anything.

    try:
        with av.open(f"file:{path}", options=only_files, **leniency) as container:
            refuse_long(path, (container.duration or 0) / TICKS_PER_SECOND)
            yield container
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
            raise FileError(path, unreadable(error)) from None
        cause = getattr(error, "strerror", None) or first_line(error)
        message = f"cannot be read as sound or video ({cause}); copy it again"
        raise FileError(path, message) from None


def refuse_long(path: Path, seconds: float) -> None:
    """Refuse a recording that is longer than MAX_HOURS."""
    if seconds > MAX_HOURS * 3600:
        raise FileError(path, f"is over the limit of {MAX_HOURS} hours; cut it into parts")


def duration(container: "InputContainer") -> float:
    """Return the length in seconds.

    Where the header cannot tell, the packets are read, and the file is rewound. A browser's
    recording has no length in its header. That of an MPEG stream is a guess from the first and last
    stamps, which start again wherever two streams were joined.
    """
    may_be_joined = container.format.name in ("mpegts", "mpeg")
    if container.duration and not may_be_joined:
        return container.duration / TICKS_PER_SECOND

    end = 0.0
    shift = -origin(container)  # From a packet's stamp to the time at which it is played.
    with suppress(OSError, ValueError):
        streams = []  # Naming none reads them all.
        if may_be_joined:
            streams = list(sound_tracks(container) or container.streams.video)[:1]
        for packet in container.demux(*streams):
            if packet.pts is None:
                continue
            stamp = float(packet.pts * packet.time_base)
            if may_be_joined and stamp + shift < end - 1:
                shift = end - stamp  # The stamps went back by over a second, so this is a joint.
            length = float((packet.duration or 0) * packet.time_base)
            end = max(end, stamp + shift + length)
    with suppress(OSError, ValueError):
        container.seek(0)
    return end


def origin(container: "InputContainer") -> float:
    """Return the stamp, in seconds, that a player shows as 0:00.

    Edit lists and an encoder's priming samples are already taken out of the stamps.
    """
    return (container.start_time or 0) / TICKS_PER_SECOND


def moving_picture(container: "InputContainer") -> "Stream | None":
    """Return the first video stream that can be decoded and is not an album cover, or None."""
    from av.stream import Disposition

    for stream in container.streams.video:
        if stream.codec_context is not None and Disposition.attached_pic not in stream.disposition:
            return stream
    return None


def sound_tracks(container: "InputContainer") -> list["Stream"]:
    """Return the sound tracks that can be decoded, with the default one first."""
    from av.stream import Disposition

    tracks = [track for track in container.streams.audio if track.codec_context is not None]
    return sorted(tracks, key=lambda track: Disposition.default not in track.disposition)


def frames(container: "InputContainer", stream: "Stream") -> Iterator[Any]:
    """Yield a stream's frames, and None for each packet that is damaged or gives no frame."""
    import av

    failures = 0
    while failures < _MAX_FAILURES:
        try:
            # After an error, a new `demux` carries on with the next packet.
            for packet in container.demux(stream):
                decoded = packet.decode()
                failures = 0
                if decoded:
                    yield from decoded
                else:
                    yield None
            return
        except av.EOFError:
            return
        except av.FFmpegError:
            failures += 1
            yield None
    name = container.name.removeprefix("file:")
    warn(f"{name}: the rest of the file is damaged, and is left out")
