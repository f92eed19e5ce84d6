"""librosa's view of a sound. It takes seconds to load, so it is asked only when the answer matters."""

import warnings

import numpy as np

from firstrun.media.sound import RATE
from firstrun.sync.bands import fluctuations
from firstrun.sync.matching import Link
from firstrun.vectors import unit

_HOP, _MOST_SECONDS, _MOST_SAY = 128, 60, 4.0


def _features(samples: np.ndarray) -> list[np.ndarray]:
    """Return mel bands, chroma and onset strength, each as (frames, values)."""
    import librosa

    with warnings.catch_warnings(action="ignore"):
        power = abs(librosa.stft(np.asarray(samples, np.float32), n_fft=1024, hop_length=_HOP)) ** 2
        mel = librosa.power_to_db(librosa.feature.melspectrogram(S=power, sr=RATE, n_mels=40))
        chroma = librosa.feature.chroma_stft(S=power, sr=RATE, tuning=0.0)
        return [mel.T, chroma.T, librosa.onset.onset_strength(S=mel, sr=RATE, center=False)[:, None]]


def second_opinion(link: Link, first: np.ndarray, second: np.ndarray) -> float:
    """Return log-odds to add: whether the overlap agrees better as the link has it than when rolled against itself."""
    lag, middle, half = round(link.lag * RATE), round(link.middle * RATE), _MOST_SECONDS * RATE // 2
    start, stop = max(lag, 0, middle - half), min(len(first), lag + len(second), middle + half)
    if stop - start < RATE:
        return 0.0
    scores = []
    for pair in zip(_features(first[start:stop]), _features(second[start - lag : stop - lag]), strict=True):
        a, b = (np.fft.rfft(fluctuations(values, 30, 120, 1e-3), axis=0) for values in pair)
        rolled = np.fft.irfft((a * b.conj()).sum(1))
        scores.append(rolled[0] / (rolled[8:-8].std() + 1e-9))
    # The link was chosen as the best of thousands of lags, so even a wrong one scores about 3 here.
    return float(np.clip(1.5 * (np.mean(scores) - 3.5), -_MOST_SAY, _MOST_SAY))


def describe(samples: np.ndarray) -> np.ndarray:
    """Return a unit vector for the sound of a recording's middle: its spectrum, which bands are busy, and its key."""
    start = max(0, len(samples) - _MOST_SECONDS * RATE) // 2
    mel, chroma, _ = _features(samples[start : start + _MOST_SECONDS * RATE])
    return unit(np.concatenate([unit(part - part.mean()) for part in (mel.mean(0), mel.std(0), chroma.mean(0))]))
