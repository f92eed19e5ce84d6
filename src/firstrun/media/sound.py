"""Sound as one channel at one rate, with sample 0 at the file's own 0:00."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firstrun.media import containers

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

RATE = 8000  # Speech and music share most of their energy below 4 kHz, and a sample is an eighth of a millisecond.
_BLOCK_SECONDS = 20
_RESAMPLING = {
    "filter_size": "12"
}  # A third of the usual length, and of the time; the top 100 Hz are never used.
_SLIP, _SLIP_AFTER_DAMAGE = (
    0.05,
    0.002,
)  # Seconds by which stamps may run ahead; some recorders' stamps jitter.
# Liveliness is the mean change of log power from one 64 ms to the next: 0.07 for hiss, less for a time code signal.
_FRAME, _LIVELY, _AS_LIVELY = 512, 0.13, 0.4


def _blocks(
    container: "InputContainer", track: "Stream"
) -> Iterator[tuple[float | None, np.ndarray]]:
    """Yield (channels, samples) blocks, with a time for the first and wherever the stamps or the format jump."""
    import av

    fifo: Any = None
    resampler: Any = None
    form, expected, time, slip = None, 0.0, None, _SLIP

    def drained(last: bool) -> Iterator[tuple[float | None, np.ndarray]]:
        nonlocal time
        waiting = [fifo.read()] if fifo.samples else []
        for frame in [*waiting, None] if last else waiting:
            for part in resampler.resample(frame):
                yield time, part.to_ndarray().reshape(part.samples, -1).T
                time = None

    for frame in containers.frames(container, track):
        if frame is None:
            slip = _SLIP_AFTER_DAMAGE
            continue
        stamp, own = frame.time, (frame.format.name, frame.layout.nb_channels, frame.sample_rate)
        if own != form or (stamp is not None and stamp - expected > slip):
            yield from drained(last=True) if form else ()
            form, fifo, resampler = (
                own,
                av.AudioFifo(),
                av.AudioResampler("flt", rate=RATE, options=_RESAMPLING),
            )
            expected = expected if stamp is None else stamp
            time = expected - containers.origin(container)
        slip = _SLIP
        expected += frame.samples / frame.sample_rate
        frame.pts = None
        fifo.write(frame)
        if fifo.samples > _BLOCK_SECONDS * frame.sample_rate:
            yield from drained(last=False)
    yield from drained(last=True) if form else ()


def _changes(block: np.ndarray) -> np.ndarray:
    """Return (2, channels): the summed change of log power, and the number of frames that are not digital silence."""
    count = block.shape[1] // _FRAME
    frames = block[:, : count * _FRAME].reshape(len(block), count, _FRAME)
    power = (np.vecdot(frames, frames) / _FRAME - (frames.sum(2) / _FRAME) ** 2).clip(min=0)
    heard = (power[:, 1:] > 1e-12) & (power[:, :-1] > 1e-12)
    return np.stack(
        [(abs(np.diff(np.log(power + 1e-12))).clip(max=1) * heard).sum(1), heard.sum(1)]
    )


def _mixing_weights(covariance: np.ndarray, liveliness: np.ndarray) -> np.ndarray:
    """Return each channel's weight: 0 for hiss or time code, and negative for one in opposite phase."""
    used = liveliness >= min(_AS_LIVELY * liveliness.max(), _LIVELY)
    loudest = (covariance.diagonal() * used).argmax()
    agreement = covariance[loudest] / (
        np.sqrt(covariance.diagonal() * covariance[loudest, loudest]) + 1e-20
    )
    return (np.where(agreement < -0.2, -1, 1) * used / used.sum()).astype(np.float32)


def _read_track(path: Path, number: int) -> tuple[np.ndarray, float]:
    """Return a track's samples, and the liveliness of its liveliest channel."""
    parts, count = [np.empty(0, np.float16)], 0
    covariance, changes, liveliness = np.zeros((0, 0)), np.zeros((2, 0)), np.zeros(1)
    with containers.opened(path) as container:
        for time, block in _blocks(container, containers.sound_tracks(container)[number]):
            block = np.nan_to_num(np.ascontiguousarray(block), copy=False).clip(-1e4, 1e4)
            if len(covariance) != len(block):
                covariance, changes = np.zeros((len(block), len(block))), np.zeros((2, len(block)))
            covariance += block @ block.T
            changes += _changes(block)
            liveliness = changes[0] / (changes[1] + 1)
            mono = _mixing_weights(covariance, liveliness) @ block
            containers.refuse_long(path, max(time or 0, count / RATE))
            gap = 0 if time is None else round(time * RATE) - count
            parts += [np.zeros(max(gap, 0), np.float16), mono[max(-gap, 0) :].astype(np.float16)]
            count += len(parts[-2]) + len(parts[-1])
    return np.concatenate(parts), float(liveliness.max())


def read_sound(path: Path) -> np.ndarray:
    """Return float16 samples of the first track with lively sound, or else of the liveliest; none without a track."""
    with containers.opened(path) as container:
        tracks = len(containers.sound_tracks(container))
    best, most = np.empty(0, np.float16), -1.0
    for number in range(tracks):
        samples, liveliness = _read_track(path, number)
        if liveliness > most:
            best, most = samples, liveliness
        if most >= _LIVELY:
            break
    return best
