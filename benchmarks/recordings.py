"""Synchronising sound, whole process and empty cache:

    python benchmarks/recordings.py [PART ...]

`--audalign PYTHON` names the interpreter of an environment that has audalign 1.3.1, and
`--files FOLDER` some recordings to give to both. audalign, and the AAC file of the pair, need the
ffmpeg command.
"""

import argparse
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Row, cost, empty_cache, firstrun, run
from scipy.signal import resample_poly

from firstrun.datasets.events.demo import RATE, music, write_wav
from firstrun.datasets.events.records import Item
from firstrun.datasets.events.runs import read_offsets
from firstrun.io.files import walk
from firstrun.media.capture import Capture
from firstrun.models.events.clocks import solve
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.vectors import unit

_AUDALIGN = (
    "import sys, audalign; "
    "audalign.align_files(*sys.argv[1:], recognizer=audalign.CorrelationRecognizer())"
)
_DAY = datetime(2015, 5, 16)  # Of the made-up events.
_MAX_OFFSET = 9000  # Seconds by which their clocks may be wrong.
_MICROPHONES = 23
_PHOTOS_PER_GALLERY = 30
_VIEWS = 150
_FEATURES = 256


def _heard(
    piece: np.ndarray, start: float, seconds: float, ppm: float, rng: np.random.Generator
) -> np.ndarray:
    """Record so many seconds of the piece, with noise and with a clock that is `ppm` fast."""
    length = int(seconds * RATE)
    minutes = []  # One at a time, since hours of float64 would take gigabytes.
    for first in range(0, length, 60 * RATE):
        samples = np.arange(first, min(first + 60 * RATE, length))
        positions = start * RATE + samples / (1 + ppm * 1e-6)
        before = positions.astype(int)
        fraction = (positions % 1).astype(np.float32)
        interpolated = piece[before] * (1 - fraction) + piece[before + 1] * fraction
        noise = 0.05 * rng.standard_normal(len(samples), np.float32)
        minutes.append(interpolated + noise)
    return np.concatenate(minutes)


def _beside_audalign(
    what: str, paths: list[Path], audalign: Path | None, folder: Path
) -> Iterator[Row]:
    """Time `firstrun align`, as the median of three runs; and audalign once, if it is given."""
    runs = []
    for _ in range(3):
        empty_cache(folder)
        runs.append(firstrun("align", *paths))
    ours = sorted(runs)[1]
    yield what, "firstrun align", ours.seconds, f"s, {ours.megabytes:.0f} MB"

    if not audalign:
        yield what, "audalign", None, "s"
        return
    theirs = cost(audalign, "-c", _AUDALIGN, *paths)
    ratio = theirs.seconds / ours.seconds
    remark = f"s, {theirs.megabytes:.0f} MB, {ratio:.1f} times as long"
    yield what, "audalign", theirs.seconds, remark


def files(source: Path | None, audalign: Path | None, folder: Path) -> Iterator[Row]:
    """Align the recordings in `source`."""
    if not source:
        return
    # audalign tells files by their names alone, so each copy gets a number.
    copies = []
    for number, path in enumerate(walk(source)):
        copy = folder / f"{number}{path.suffix}"
        shutil.copy(path, copy)
        copies.append(copy)
    yield from _beside_audalign(f"{len(copies)} given files", copies, audalign, folder)


def pair(audalign: Path | None, folder: Path) -> Iterator[Row]:
    """Align two recordings of ten minutes, in the formats of a recorder and of a phone."""
    rng = np.random.default_rng(0)
    piece = music(640, rng)
    for name, start, ppm in (("a.wav", 0, 0), ("b.wav", 31.5, 31.5)):
        sound = _heard(piece, start, seconds=600, ppm=ppm, rng=rng)
        resampled = resample_poly(sound, 441, 160)  # From 16 to 44.1 kHz.
        write_wav(folder / name, np.stack([resampled, resampled], axis=1), 44100)
    subprocess.run(["ffmpeg", "-v", "error", "-i", folder / "b.wav", folder / "b.m4a"], check=True)

    what = "10 minutes of 44.1 kHz stereo, WAV and AAC"
    yield from _beside_audalign(what, [folder / "a.wav", folder / "b.m4a"], audalign, folder)


def hours(folder: Path) -> Iterator[Row]:
    """Align two recordings of three hours, with drift."""
    seconds = 3 * 3600
    true_start = 321.5
    true_ppm = -120
    rng = np.random.default_rng(0)
    piece = music(seconds + 400, rng)
    write_wav(folder / "a.wav", _heard(piece, start=0, seconds=seconds, ppm=0, rng=rng))
    write_wav(folder / "b.wav", _heard(piece, true_start, seconds, true_ppm, rng))

    spent = firstrun("align", folder / "a.wav", folder / "b.wav", "--json")
    answer = json.loads(spent.output)["files"][1]
    error_ms = abs(answer["start"] - true_start) * 1000
    error_ppm = abs(answer["drift_ppm"] - true_ppm)
    remark = f"s, {spent.megabytes:.0f} MB, off by {error_ms:.2f} ms and {error_ppm:.2f} ppm"
    yield "a pair of 3 hours, 16 kHz WAV", "firstrun align", spent.seconds, remark


def event(folder: Path) -> Iterator[Row]:
    """Predict a growing event, in which 23 microphones record takes of 3 minutes each."""
    rng = np.random.default_rng(0)
    offsets = rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, _MICROPHONES)
    drifts_ppm = rng.uniform(-100, 100, _MICROPHONES)
    stamp_lines = []
    for take in range(20):
        piece = music(245, rng)
        for gallery, start in enumerate(rng.uniform(0, 60, _MICROPHONES)):
            name = f"{gallery}/{take}.wav"
            sound = _heard(piece, start, seconds=180, ppm=drifts_ppm[gallery], rng=rng)
            write_wav(folder / "event" / name, sound)
            stamp = _DAY + timedelta(seconds=900 * take + start + offsets[gallery])
            stamp_lines.append(f"{name},{stamp}\n")
        if take + 1 not in (2, 5, 10, 20):
            continue

        (folder / "event/timestamps.csv").write_text("".join(stamp_lines))
        empty_cache(folder)
        spent = firstrun("predict", "sem2015", "--data", folder / "event", "--out", folder / "runs")
        by_gallery = read_offsets(folder / "runs/firstrun_run1_offsets.txt")
        predicted = np.array(list(by_gallery.values()), float)
        error_ms = abs(predicted - (offsets - offsets[0])).max() * 1000
        what = f"{len(stamp_lines)} recordings of 3 minutes"
        remark = f"s, {spent.megabytes:.0f} MB, worst offset off by {error_ms:.2f} ms"
        yield what, "predict sem2015", spent.seconds, remark


def solver(folder: Path) -> Iterator[Row]:
    """Solve galleries of photos along one route. Features are made up, so no network is timed."""
    for count in (10, 100):
        rng = np.random.default_rng(0)
        offsets = np.append(0, rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, count - 1))
        galleries = np.repeat(np.arange(count), _PHOTOS_PER_GALLERY)
        items, pictures = _photos_along_a_route(galleries, offsets, rng)

        start = time.perf_counter()
        links = picture_links(pictures, galleries)
        solution = solve(items, "0", [], pictures, links, MATCH_WEIGHTS, 20)
        seconds = time.perf_counter() - start

        error = abs(np.array(list(solution.offsets.values()), float) - offsets).max()
        what = f"{count} galleries of {_PHOTOS_PER_GALLERY} photos"
        yield what, "matching and solving", seconds, f"s, worst off by {error:.1f} s"


def _photos_along_a_route(
    galleries: np.ndarray, offsets: np.ndarray, rng: np.random.Generator
) -> tuple[list[Item], Pictures]:
    """Make up photos of views that everybody passes together, one every five minutes.

    Args:
        galleries: (photos,) each one's gallery, in order.
        offsets: (galleries,) the errors of their clocks, in seconds.
    """
    view_features = rng.normal(size=(_VIEWS, _FEATURES))
    chosen = [rng.choice(_VIEWS, _PHOTOS_PER_GALLERY, replace=False) for _ in offsets]
    views = np.concatenate(chosen)
    readings = 300 * views + rng.normal(0, 8, len(views)) + offsets[galleries]

    items = []
    for gallery, reading in zip(galleries, readings, strict=True):
        stamp = (_DAY + timedelta(seconds=reading)).isoformat()
        items.append(Item("", str(gallery), Path(), Capture(photo=True, time=stamp)))

    features = unit(view_features[views] + rng.normal(0, 0.35, (len(views), _FEATURES)))
    no_gps = np.full((len(views), 2), np.nan)
    return items, Pictures(np.arange(len(views)), np.zeros(len(views)), features, no_gps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="files, pair, hours, event, solver"
    )
    parser.add_argument("--audalign", type=Path, metavar="PYTHON")
    parser.add_argument("--files", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=Path("runs/recordings.json"))
    arguments = parser.parse_args()
    parts = {
        "files": partial(files, arguments.files, arguments.audalign),
        "pair": partial(pair, arguments.audalign),
        "hours": hours,
        "event": event,
        "solver": solver,
    }
    run(parts, arguments.parts, arguments.out)


if __name__ == "__main__":
    main()
