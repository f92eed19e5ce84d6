"""Sound as one channel at one rate, with sample 0 at the file's 0:00.

Two things make that more than resampling. Where packets are lost, the stamps jump ahead, and the
gap is filled with silence so that later sound stays in its place. And a track or a channel may hold
only hiss or a time code signal, which must not be mixed in. Those are told by their low
*liveliness*: the mean change of log power from one window of 64 ms to the next.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from firstrun.media import containers

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.stream import Stream

# Samples a second. Speech and music share most of their energy below 4 kHz, and a sample is an
# eighth of a millisecond.
RATE = 8000
_BLOCK_SECONDS = 20
# A third of the usual filter's length, and of its time; the top 100 Hz are never used.
_RESAMPLING = {"filter_size": "12"}
# Seconds by which stamps may run ahead before that counts as a gap. Some recorders' stamps jitter.
_MAX_SLIP = 0.05
_MAX_SLIP_AFTER_DAMAGE = 0.002

_WINDOW = 512  # Samples: 64 ms.
_SILENT_POWER = 1e-12
_LIVELY = 0.13  # Hiss has a liveliness of 0.07, and a time code signal has less.
_SHARE_OF_LIVELIEST = 0.4  # A channel that has so much of the highest liveliness is used too.
_OPPOSITE_PHASE = -0.2  # A channel whose correlation with the loudest is lower is inverted.
_MAX_AMPLITUDE = 1e4  # Damaged floats may be anything, and must still fit float16.


class _Block(NamedTuple):
    time: float | None  # In seconds; None if it follows straight on from the block before.
    samples: np.ndarray  # (channels, samples), at RATE.


class _Stretch:
    """Resamples a stretch of frames that has one format and no gap.

    Frames are gathered first, since resampling them one by one is slow.
    """

    def __init__(self, start_time: float) -> None:
        import av

        self.fifo: Any = av.AudioFifo()
        self._resampler: Any = av.AudioResampler("flt", rate=RATE, options=_RESAMPLING)
        self._time: float | None = start_time

    def drain(self) -> Iterator[_Block]:
        """Yield the frames that have been gathered."""
        if self.fifo.samples:
            yield from self._resample(self.fifo.read())

    def finish(self) -> Iterator[_Block]:
        """Yield all that is left, also in the resampler."""
        yield from self.drain()
        yield from self._resample(None)

    def _resample(self, frame: Any) -> Iterator[_Block]:
        for part in self._resampler.resample(frame):
            interleaved = part.to_ndarray().reshape(part.samples, -1)  # (samples, channels)
            yield _Block(self._time, interleaved.T)
            self._time = None


def _blocks(container: "InputContainer", track: "Stream") -> Iterator[_Block]:
    """Yield a track's sound. A block has a time if it is the first, or follows a jump."""
    stretch = None
    stretch_format = None
    expected_stamp = 0.0
    max_slip = _MAX_SLIP
    for frame in containers.frames(container, track):
        if frame is None:
            max_slip = _MAX_SLIP_AFTER_DAMAGE
            continue

        stamp = frame.time
        frame_format = (frame.format.name, frame.layout.nb_channels, frame.sample_rate)
        follows_gap = stamp is not None and stamp - expected_stamp > max_slip
        if stretch is None or frame_format != stretch_format or follows_gap:
            if stretch is not None:
                yield from stretch.finish()
            if stamp is not None:
                expected_stamp = stamp
            stretch = _Stretch(expected_stamp - containers.origin(container))
            stretch_format = frame_format

        max_slip = _MAX_SLIP
        expected_stamp += frame.samples / frame.sample_rate
        frame.pts = None  # The FIFO would refuse stamps that jitter.
        stretch.fifo.write(frame)
        if stretch.fifo.samples > _BLOCK_SECONDS * frame.sample_rate:
            yield from stretch.drain()
    if stretch is not None:
        yield from stretch.finish()


class _Mixer:
    """Mixes channels into one, with weights that it learns from all the blocks so far."""

    def __init__(self, channels: int) -> None:
        self.channels = channels
        self._covariance = np.zeros((channels, channels))
        self._total_change = np.zeros(channels)  # Of log power, between neighbouring windows.
        self._change_count = np.zeros(channels)

    @property
    def liveliness(self) -> np.ndarray:
        """(channels,): the mean change of log power."""
        return self._total_change / (self._change_count + 1)

    def mix(self, samples: np.ndarray) -> np.ndarray:
        """Turn (channels, samples) into (samples,)."""
        self._covariance += samples @ samples.T
        self._add_changes(samples)
        return self._weights() @ samples

    def _add_changes(self, samples: np.ndarray) -> None:
        count = samples.shape[1] // _WINDOW
        windows = samples[:, : count * _WINDOW].reshape(self.channels, count, _WINDOW)
        mean_square = np.vecdot(windows, windows) / _WINDOW
        mean = windows.sum(axis=2) / _WINDOW
        power = (mean_square - mean**2).clip(min=0)  # (channels, windows)

        # A step into or out of digital silence does not count, and no step counts for more than 1.
        is_heard = (power[:, 1:] > _SILENT_POWER) & (power[:, :-1] > _SILENT_POWER)
        changes = abs(np.diff(np.log(power + _SILENT_POWER))).clip(max=1)
        self._total_change += (changes * is_heard).sum(axis=1)
        self._change_count += is_heard.sum(axis=1)

    def _weights(self) -> np.ndarray:
        """Return (channels,): 0 for hiss or time code, and negative for one in opposite phase."""
        liveliness = self.liveliness
        is_used = liveliness >= min(_SHARE_OF_LIVELIEST * liveliness.max(), _LIVELY)

        energies = self._covariance.diagonal()
        loudest = (energies * is_used).argmax()
        correlations = self._covariance[loudest] / (np.sqrt(energies * energies[loudest]) + 1e-20)
        signs = np.where(correlations < _OPPOSITE_PHASE, -1, 1)
        return (signs * is_used / is_used.sum()).astype(np.float32)


def _read_track(path: Path, number: int) -> tuple[np.ndarray, float]:
    """Return a track's samples, and the liveliness of its liveliest channel."""
    parts = [np.empty(0, np.float16)]
    length = 0
    mixer = None
    with containers.opened(path) as container:
        track = containers.sound_tracks(container)[number]
        for time, samples in _blocks(container, track):
            samples = np.nan_to_num(np.ascontiguousarray(samples), copy=False)
            samples = samples.clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
            if mixer is None or mixer.channels != len(samples):
                mixer = _Mixer(len(samples))
            mono = mixer.mix(samples)

            containers.refuse_long(path, max(time or 0, length / RATE))
            gap = 0 if time is None else round(time * RATE) - length
            if gap > 0:
                parts.append(np.zeros(gap, np.float16))
                length += gap
            elif gap < 0:
                mono = mono[-gap:]  # This much overlaps what is there, or lies before 0:00.
            parts.append(mono.astype(np.float16))
            length += len(mono)

    liveliness = 0.0 if mixer is None else float(mixer.liveliness.max())
    return np.concatenate(parts), liveliness


def read_sound(path: Path) -> np.ndarray:
    """Read the first track that has lively sound, or else the liveliest.

    Returns:
        (samples,) at RATE, in float16; empty if the file has no sound track.
    """
    with containers.opened(path) as container:
        track_count = len(containers.sound_tracks(container))

    best_samples = np.empty(0, np.float16)
    best_liveliness = -1.0
    for number in range(track_count):
        samples, liveliness = _read_track(path, number)
        if liveliness > best_liveliness:
            best_samples = samples
            best_liveliness = liveliness
        if best_liveliness >= _LIVELY:
            break
    return best_samples
