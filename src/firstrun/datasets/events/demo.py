"""Five galleries with wrong clocks. Sound links three, photos a fourth, and the fifth shares nothing."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import wavfile

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.events import runs
from firstrun.io.files import replacing, write_text

RATE, START = 16000, datetime(2015, 5, 16, 10)
OFFSETS = {"01": 0.0, "02": 7231.25, "03": -86112.5, "04": 3725.0, "05": 31_536_000.0}
_DRIFTS = {"01": 0.0, "02": 80e-6, "03": -120e-6, "05": 0.0}
# For each piece: when it is played, and each gallery's start within it and length, in seconds.
_PIECES = {
    0: {"01": (0, 25), "02": (6, 24)},
    1800: {"02": (9, 20), "03": (0, 22)},
    9000: {"05": (0, 15)},
}


def music(seconds: float, generator: np.random.Generator, rate: int = RATE) -> np.ndarray:
    """Synthesise plucked notes at random times."""
    sound, times = np.zeros(int((seconds + 1) * rate), np.float32), np.arange(rate // 2) / rate
    for start in generator.integers(int(seconds * rate), size=int(6 * seconds)):
        pitch = 110 * 2 ** generator.uniform(0, 3)
        note = sum(np.sin(2 * np.pi * pitch * n * times) / n for n in (1, 2, 3, 4)) * np.exp(
            -8 * times
        )
        sound[start : start + len(times)] += generator.uniform(0.03, 0.15) * (
            note + generator.normal(size=len(times)) * np.exp(-40 * times)
        )
    return sound[: int(seconds * rate)]


def write_wav(path: Path, samples: np.ndarray, rate: int = RATE) -> None:
    """Write a WAV file of one channel, or of (samples, channels)."""
    with replacing(path) as file:
        wavfile.write(file, rate, (samples.clip(-1, 1) * 32767).astype("<i2"))


def make(folder: Path) -> Demo:
    generator, event = np.random.default_rng(0), folder / "galleries"
    clusters: dict[str, int] = {}
    stamps = []
    for cluster, (played, listeners) in enumerate(_PIECES.items(), 1):
        piece = music(31, generator)
        for gallery, (start, length) in listeners.items():
            heard = np.interp(
                start * RATE + np.arange(length * RATE) / (1 + _DRIFTS[gallery]),
                np.arange(len(piece)),
                piece,
            )
            clusters[name := f"{gallery}/take{cluster}.wav"] = cluster
            write_wav(event / name, heard + generator.normal(0, 0.02, len(heard)))
            stamps.append(
                f"{name},{START + timedelta(seconds=played + start + OFFSETS[gallery])}\n"
            )
    write_text(event / "timestamps.csv", "".join(stamps))
    for view in range(6):
        pixels, cluster = drawing.scene((96, 72), view, 6, generator), 4 + view // 3
        for gallery in ("01", "04"):
            time, exif = (
                3600 + 1800 * (view // 3) + 40 * view + int(generator.integers(5)),
                Image.Exif(),
            )
            exif.get_ifd(0x8769)[0x9003] = (
                f"{START + timedelta(seconds=time + OFFSETS[gallery]):%Y:%m:%d %H:%M:%S}"
            )
            clusters[name := f"{gallery}/photo{view + 1}.jpg"] = cluster
            drawing.save(event / name, pixels * generator.uniform(0.95, 1.05), generator, exif=exif)
    write_text(folder / "truth/offsets.txt", runs.offsets_text(OFFSETS))
    write_text(folder / "truth/clusters.txt", runs.clusters_text(clusters))
    blind = {
        "_offsets.txt": runs.offsets_text(dict.fromkeys(OFFSETS, 0.0)),
        "_clusters.txt": runs.clusters_text(dict.fromkeys(clusters, 1)),
    }
    return Demo(event, event, folder / "truth", blind)
