"""Opening sound and video files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from firstrun.errors import FileError, first_line
from firstrun.files import MB, checked_size

MOST_BYTES, MOST_HOURS = 512 * 1024 * MB, 24


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    import av

    checked_size(path, MOST_BYTES)
    try:
        # A playlist must not make FFmpeg fetch anything.
        with av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace") as container:
            refuse_long(path, duration(container))
            yield container
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise FileError(path, f"cannot be read as sound or video ({cause}); copy it again") from None


def refuse_long(path: Path, seconds: float) -> None:
    if seconds > MOST_HOURS * 3600:
        raise FileError(path, f"is over the limit of {MOST_HOURS} hours; cut it into parts")


def duration(container: Any) -> float:
    return (container.duration or 0) / 1e6


def origin(container: Any) -> float:
    """The time stamp that a player shows as 0:00. Edit lists and priming are already taken out of the stamps."""
    return (container.start_time or 0) / 1e6


def moving_picture(container: Any) -> Any:
    """The first video stream that is not an album cover, or None."""
    from av.stream import Disposition

    return next((s for s in container.streams.video if Disposition.attached_pic not in s.disposition), None)


def frames(container: Any, stream: Any) -> Iterator[Any]:
    """Passes over damaged packets, as a player does."""
    import av

    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            continue
