"""Video as upright frames: a few large ones for a backbone, or all of them, whole or tiny."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from firstrun.errors import FileError
from firstrun.media import containers
from firstrun.media.decoder import Decoder

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

KEY_FRAMES = 8  # The frames that stand for one video.
TINY = 48  # The side of a tiny frame, in pixels.


def _upright(frame: Any, size: int, pixel_format: str) -> np.ndarray:
    """Squeeze a frame to a square, and turn it. PyAV reports a rotation, but does not apply it."""
    pixels = frame.to_ndarray(width=size, height=size, format=pixel_format, interpolation="AREA")
    quarter_turns = round(frame.rotation / 90)
    return np.rot90(pixels, quarter_turns)


def _good_frames(container: "InputContainer", stream: "Stream") -> Iterator[Any]:
    return (frame for frame in containers.frames(container, stream) if frame is not None)


def whole_frames(path: Path) -> Iterator[tuple[float, Image.Image]]:
    """Yield each frame's time in seconds, and its picture."""
    for time, frame in _timed_frames(path):
        pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        yield time, Image.fromarray(pixels)


def tiny_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each frame's time in seconds, and its (TINY, TINY) grey pixels."""
    for time, frame in _timed_frames(path):
        yield time, _upright(frame, TINY, "gray")


def _timed_frames(path: Path) -> Iterator[tuple[float, Any]]:
    """Yield each frame's time in seconds, and the frame as PyAV decodes it.

    Each frame has a time, since the rate may vary within a file. The times only ever rise.
    """
    with containers.opened(path) as container:
        stream = containers.moving_picture(container)
        if stream is None:
            return
        stream.codec_context.thread_type = "AUTO"

        last_time = -np.inf
        for number, frame in enumerate(_good_frames(container, stream)):
            if frame.time is None:
                time = number / (stream.guessed_rate or containers.DEFAULT_FRAME_RATE)
            else:
                time = frame.time - containers.origin(container)
            containers.refuse_long(path, time)
            if time > last_time:
                last_time = float(time)
                yield last_time, frame


def key_times(seconds: float) -> np.ndarray:
    """Return the middles of KEY_FRAMES equal parts of a video of this length, in seconds."""
    return (np.arange(KEY_FRAMES) + 0.5) * seconds / KEY_FRAMES


def _frame_at(container: "InputContainer", stream: "Stream", stamp: float) -> Any:
    """Return the first frame from this stamp on, or else the last; None if none can be decoded."""
    container.seek(int(stamp * containers.TICKS_PER_SECOND))  # This lands at or before the stamp.
    frame = None
    for frame in _good_frames(container, stream):
        if frame.time is None or frame.time >= stamp:
            break
    return frame


@dataclass(frozen=True)
class KeyFrameDecoder(Decoder):
    """Decodes a video into (KEY_FRAMES, size, size, 3) RGB, at its `key_times`."""

    noun = "videos"

    @property
    def shape(self) -> tuple[int, ...]:
        return (KEY_FRAMES, self.size, self.size, 3)

    @staticmethod
    def check_file(path: Path) -> None:
        with containers.opened(path):
            pass

    def decode(self, path: Path) -> np.ndarray:
        pictures = []
        with containers.opened(path) as container:
            stream = containers.moving_picture(container)
            if stream is not None:
                stamps = key_times(containers.duration(container)) + containers.origin(container)
                for stamp in stamps:
                    frame = _frame_at(container, stream, stamp)
                    if frame is not None:
                        pictures.append(_upright(frame, self.size, "rgb24"))
        if not pictures:
            raise FileError(path, "holds no frame that can be decoded; copy it again")

        while len(pictures) < KEY_FRAMES:
            pictures.append(pictures[-1])
        return np.stack(pictures)
