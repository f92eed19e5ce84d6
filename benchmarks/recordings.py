"""Synchronising sound, whole process and empty cache: python benchmarks/recordings.py [PART ...]

`--audalign PYTHON` names the interpreter of an environment that has audalign 1.3.1, and `--files FOLDER` some
recordings to give to both. audalign, and the AAC file of the pair, need the ffmpeg command.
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

_AUDALIGN = "import sys, audalign; audalign.align_files(*sys.argv[1:], recognizer=audalign.CorrelationRecognizer())"


def _heard(
    piece: np.ndarray, start: float, seconds: float, ppm: float, generator: np.random.Generator
) -> np.ndarray:
    parts = []
    for first in range(0, int(seconds * RATE), 60 * RATE):
        times = start * RATE + np.arange(first, min(first + 60 * RATE, int(seconds * RATE))) / (
            1 + ppm * 1e-6
        )
        whole, share = times.astype(int), (times % 1).astype(np.float32)
        parts.append(
            piece[whole] * (1 - share)
            + piece[whole + 1] * share
            + 0.05 * generator.standard_normal(len(times), np.float32)
        )
    return np.concatenate(parts)


def _beside_audalign(
    what: str, paths: list[Path], audalign: Path | None, folder: Path
) -> Iterator[Row]:
    ours = []
    for _ in range(3):
        empty_cache(folder)
        ours.append(firstrun("align", *paths))
    median = sorted(ours)[1]
    yield what, "firstrun align", median.seconds, f"s, {median.megabytes:.0f} MB"
    theirs = cost(audalign, "-c", _AUDALIGN, *paths) if audalign else None
    yield (
        what,
        "audalign",
        theirs and theirs.seconds,
        f"s, {theirs.megabytes:.0f} MB, {theirs.seconds / median.seconds:.1f} times as long"
        if theirs
        else "s",
    )


def files(source: Path | None, audalign: Path | None, folder: Path) -> Iterator[Row]:
    if source:  # audalign tells files by their names alone.
        paths = [
            Path(shutil.copy(path, folder / f"{n}{path.suffix}"))
            for n, path in enumerate(walk(source))
        ]
        yield from _beside_audalign(f"{len(paths)} given files", paths, audalign, folder)


def pair(audalign: Path | None, folder: Path) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    piece = music(640, generator)
    for name, start in (("a.wav", 0), ("b.wav", 31.5)):
        write_wav(
            folder / name,
            np.stack([resample_poly(_heard(piece, start, 600, start, generator), 441, 160)] * 2, 1),
            44100,
        )
    subprocess.run(["ffmpeg", "-v", "error", "-i", folder / "b.wav", folder / "b.m4a"], check=True)
    yield from _beside_audalign(
        "10 minutes of 44.1 kHz stereo, WAV and AAC",
        [folder / "a.wav", folder / "b.m4a"],
        audalign,
        folder,
    )


def hours(folder: Path) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    piece = music(3 * 3600 + 400, generator)
    for name, start, ppm in (("a.wav", 0, 0), ("b.wav", 321.5, -120)):
        write_wav(folder / name, _heard(piece, start, 3 * 3600, ppm, generator))
    spent = firstrun("align", folder / "a.wav", folder / "b.wav", "--json")
    found = json.loads(spent.output)["files"][1]
    errors = f"off by {abs(found['start'] - 321.5) * 1000:.2f} ms and {abs(found['drift_ppm'] + 120):.2f} ppm"
    yield (
        "a pair of 3 hours, 16 kHz WAV",
        "firstrun align",
        spent.seconds,
        f"s, {spent.megabytes:.0f} MB, {errors}",
    )


def event(folder: Path) -> Iterator[Row]:
    """23 microphones record one take after another, for 3 minutes each."""
    generator, stamps = np.random.default_rng(0), []
    offsets, drifts = generator.uniform(-9000, 9000, 23), generator.uniform(-100, 100, 23)
    for take in range(20):
        piece = music(245, generator)
        for gallery, start in enumerate(generator.uniform(0, 60, 23)):
            write_wav(
                folder / f"event/{gallery}/{take}.wav",
                _heard(piece, start, 180, drifts[gallery], generator),
            )
            stamp = datetime(2015, 5, 16) + timedelta(seconds=900 * take + start + offsets[gallery])
            stamps.append(f"{gallery}/{take}.wav,{stamp}\n")
        if take + 1 in (2, 5, 10, 20):
            (folder / "event/timestamps.csv").write_text("".join(stamps))
            empty_cache(folder)
            spent = firstrun(
                "predict", "sem2015", "--data", folder / "event", "--out", folder / "runs"
            )
            found = np.array(
                list(read_offsets(folder / "runs/firstrun_run1_offsets.txt").values()), float
            )
            error = abs(found - (offsets - offsets[0])).max() * 1000
            yield (
                f"{len(stamps)} recordings of 3 minutes",
                "predict sem2015",
                spent.seconds,
                f"s, {spent.megabytes:.0f} MB, worst offset off by {error:.2f} ms",
            )


def solver(folder: Path) -> Iterator[Row]:
    """Galleries of 30 photos each, of 150 views along a route. Features are made up, so only the solver is timed."""
    for count in (10, 100):
        generator = np.random.default_rng(0)
        offsets, looks = (
            np.append(0, generator.uniform(-9000, 9000, count - 1)),
            generator.normal(size=(150, 256)),
        )
        owners = np.repeat(np.arange(count), 30)
        views = np.concatenate([generator.choice(150, 30, replace=False) for _ in range(count)])
        readings = 300 * views + generator.normal(0, 8, len(views)) + offsets[owners]
        times = [
            (datetime(2015, 5, 16) + timedelta(seconds=reading)).isoformat() for reading in readings
        ]
        items = [
            Item("", str(g), Path(), Capture(photo=True, time=t))
            for g, t in zip(owners, times, strict=True)
        ]
        features = unit(looks[views] + generator.normal(0, 0.35, (len(views), 256)))
        pictures = Pictures(
            np.arange(len(views)), 0.0 * views, features, np.full((len(views), 2), np.nan)
        )
        start = time.perf_counter()
        solution = solve(
            items, "0", [], pictures, picture_links(pictures, owners), MATCH_WEIGHTS, 20
        )
        seconds, error = (
            time.perf_counter() - start,
            abs(np.array([*solution.offsets.values()], float) - offsets).max(),
        )
        yield (
            f"{count} galleries of 30 photos",
            "matching and solving",
            seconds,
            f"s, worst off by {error:.1f} s",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="files, pair, hours, event, solver"
    )
    parser.add_argument("--audalign", type=Path, metavar="PYTHON")
    parser.add_argument("--files", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=Path("runs/recordings.json"))
    given = parser.parse_args()
    run(
        {
            "files": partial(files, given.files, given.audalign),
            "pair": partial(pair, given.audalign),
            "hours": hours,
            "event": event,
            "solver": solver,
        },
        given.parts,
        given.out,
    )
