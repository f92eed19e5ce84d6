"""Video as upright frames: a few large ones for a backbone, or all of them, tiny, for their motion."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.errors import FileError
from firstrun.media import containers
from firstrun.media.decoder import Decoder

KEY_FRAMES, TINY = 8, 48


def _upright(frame: Any, size: int, colours: str) -> np.ndarray:
    pixels = frame.to_ndarray(width=size, height=size, format=colours, interpolation="AREA")
    return np.rot90(pixels, round(frame.rotation / 90))


def tiny_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each frame's own time, since frame rates vary within a file, and its grey pixels."""
    with containers.opened(path) as container:
        if (stream := containers.moving_picture(container)) is not None:
            stream.codec_context.thread_type, last = "AUTO", -np.inf
            for count, frame in enumerate(filter(None, containers.frames(container, stream))):
                time = (
                    count / (stream.guessed_rate or 25)
                    if frame.time is None
                    else frame.time - containers.origin(container)
                )
                containers.refuse_long(path, time)
                if time > last:
                    yield (last := float(time)), _upright(frame, TINY, "gray")


def key_times(seconds: float) -> np.ndarray:
    return (np.arange(KEY_FRAMES) + 0.5) * seconds / KEY_FRAMES


@dataclass(frozen=True)
class KeyFrameDecoder(Decoder):
    noun = "videos"

    @property
    def shape(self) -> tuple[int, ...]:
        return (KEY_FRAMES, self.size, self.size, 3)

    @staticmethod
    def check_file(path: Path) -> None:
        with containers.opened(path):
            pass

    def decode(self, path: Path) -> np.ndarray:
        frames = []
        with containers.opened(path) as container:
            stream = containers.moving_picture(container)
            for time in (
                key_times(containers.duration(container)) + containers.origin(container)
                if stream
                else ()
            ):
                container.seek(int(time * 1e6))
                frame = None
                for frame in filter(None, containers.frames(container, stream)):
                    if frame.time is None or frame.time >= time:
                        break
                if frame is not None:
                    frames.append(_upright(frame, self.size, "rgb24"))
        if not frames:
            raise FileError(path, "holds no frame that can be decoded; copy it again")
        return np.stack(frames + frames[-1:] * (KEY_FRAMES - len(frames)))
