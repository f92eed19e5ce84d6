"""Sound as one channel at one rate, with sample 0 at the file's own 0:00."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.media import containers

RATE = 8000  # Speech and music share most of their energy below 4 kHz, and a sample is an eighth of a millisecond.
_BLOCK_SECONDS, _SLIP = 20, 0.05


def _blocks(container: Any) -> Iterator[tuple[float | None, np.ndarray]]:
    """(channels, samples), with a time for the first block and wherever the stamps or the format jump."""
    import av

    fifo: Any = None
    resampler: Any = None
    form, expected, time = None, 0.0, None

    def drained(last: bool) -> Iterator[tuple[float | None, np.ndarray]]:
        nonlocal time
        waiting = [fifo.read()] if fifo.samples else []
        for frame in [*waiting, None] if last else waiting:
            for part in resampler.resample(frame):
                yield time, part.to_ndarray().reshape(part.samples, -1).T
                time = None

    for frame in containers.frames(container, container.streams.audio[0]):
        stamp, own = frame.time, (frame.format.name, frame.layout.name, frame.sample_rate)
        if own != form or (stamp is not None and stamp - expected > _SLIP):
            yield from drained(last=True) if form else ()
            form, fifo, resampler = own, av.AudioFifo(), av.AudioResampler("flt", rate=RATE)
            expected = expected if stamp is None else stamp
            time = expected - containers.origin(container)
        expected += frame.samples / frame.sample_rate
        frame.pts = None
        fifo.write(frame)
        if fifo.samples > _BLOCK_SECONDS * frame.sample_rate:
            yield from drained(last=False)
    yield from drained(last=True) if form else ()


def read_sound(path: Path) -> np.ndarray:
    """float16 samples; none for a file without sound."""
    parts, count = [np.empty(0, np.float16)], 0
    covariance = np.zeros((0, 0))
    with containers.opened(path) as container:
        for time, block in _blocks(container) if container.streams.audio else ():
            block = np.nan_to_num(block).clip(-1e4, 1e4)
            covariance = block @ block.T + (covariance if len(covariance) == len(block) else 0)
            # Channels in opposite phase would cancel, so each is mixed in with the sign that agrees with the loudest.
            loudest = covariance.diagonal().argmax()
            agreement = covariance[loudest] / (np.sqrt(covariance.diagonal() * covariance[loudest, loudest]) + 1e-20)
            mono = (np.where(agreement < -0.2, -1, 1) / len(block)).astype(np.float32) @ block
            containers.refuse_long(path, max(time or 0, count / RATE))
            gap = 0 if time is None else round(time * RATE) - count
            parts += [np.zeros(max(gap, 0), np.float16), mono[max(-gap, 0) :].astype(np.float16)]
            count += len(parts[-2]) + len(parts[-1])
    return np.concatenate(parts)
