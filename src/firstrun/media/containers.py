"""Opening sound and video files."""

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

MAX_BYTES, MAX_HOURS = 512 * 1024 * MB, 24
_MAX_FAILURES = 10_000  # Packets in a row.


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    import av

    checked_size(path, MAX_BYTES)
    # PyAV 18 refuses tags that are not UTF-8 unless it is told otherwise. From 19 on, it escapes them by itself.
    lenient = {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}
    try:
        # A playlist must not make FFmpeg fetch anything.
        with av.open(
            f"file:{path}", options={"protocol_whitelist": "file"}, **lenient
        ) as container:
            refuse_long(path, (container.duration or 0) / 1e6)
            yield container
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EACCES, errno.ESTALE):
            raise FileError(path, unreadable(error)) from None
        cause = getattr(error, "strerror", None) or first_line(error)
        raise FileError(
            path, f"cannot be read as sound or video ({cause}); copy it again"
        ) from None


def refuse_long(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise FileError(path, f"is over the limit of {MAX_HOURS} hours; cut it into parts")


def duration(container: "InputContainer") -> float:
    """Return the length in seconds. Where the header cannot tell, the packets are read, and the file is rewound.

    A browser's recording has no length in its header. That of MPEG streams is a guess from the first and last stamps,
    and the stamps start again wherever two were joined.
    """
    joinable = container.format.name in ("mpegts", "mpeg")
    if container.duration and not joinable:
        return container.duration / 1e6
    last, shift = 0.0, -origin(container)
    with suppress(OSError, ValueError):
        for packet in container.demux(
            *(sound_tracks(container) or container.streams.video)[:1] if joinable else ()
        ):
            if packet.pts is not None:
                start = float(packet.pts * packet.time_base)
                shift = last - start if joinable and start + shift < last - 1 else shift
                last = max(last, start + shift + float((packet.duration or 0) * packet.time_base))
    with suppress(OSError, ValueError):
        container.seek(0)
    return last


def origin(container: "InputContainer") -> float:
    """Return the time stamp that a player shows as 0:00. Edit lists and priming are already taken out of the stamps."""
    return (container.start_time or 0) / 1e6


def moving_picture(container: "InputContainer") -> "Stream | None":
    """Return the first video stream that is not an album cover, or None."""
    from av.stream import Disposition

    streams = [stream for stream in container.streams.video if stream.codec_context is not None]
    return next((s for s in streams if Disposition.attached_pic not in s.disposition), None)


def sound_tracks(container: "InputContainer") -> list["Stream"]:
    """Return the sound tracks that can be decoded, with the default one first."""
    from av.stream import Disposition

    tracks = [track for track in container.streams.audio if track.codec_context is not None]
    return sorted(tracks, key=lambda track: Disposition.default not in track.disposition)


def frames(container: "InputContainer", stream: "Stream") -> Iterator[Any]:
    """Yield a stream's frames, and None in place of a damaged packet."""
    import av

    failures = 0
    while failures < _MAX_FAILURES:
        try:
            for packet in container.demux(stream):
                decoded = packet.decode()
                failures = 0
                yield from decoded or [None]
            return
        except av.EOFError:
            return
        except av.FFmpegError:
            failures += 1
            yield None
    warn(
        f"{container.name.removeprefix('file:')}: the rest of the file is damaged, and is left out"
    )
