"""Recordings into the cache, and the links between them. Nothing here loads torch."""

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from firstrun.cache import file_digest, refuse_changed
from firstrun.cache.arrays import ArrayCache, ChunkLock
from firstrun.cache.memo import memoize_per_file
from firstrun.cluster import cores
from firstrun.errors import FileError
from firstrun.io.terminal import progress, warn
from firstrun.media.capture import Capture
from firstrun.media.sound import RATE, read_sound
from firstrun.media.video import TINY, tiny_frames
from firstrun.sync import bands, motion
from firstrun.sync.bands import band_series
from firstrun.sync.correlation import Arrays, curve
from firstrun.sync.matching import SOUND, Gap, Link, gapless, gaps_of, refuted
from firstrun.sync.method import BANDS, HOP, MIN_MERIT, WINDOW
from firstrun.sync.motion import motion_links, motion_series
from firstrun.sync.sound import Sound, sound_links
from firstrun.sync.timeline import timeline

_NOTHING = np.empty((0, 1), np.float16)
_CURVE_POINTS = 600
# What each kind of array depends on, besides the file. Raise a version when its code changes.
_RECIPES = {"sound": {"version": 2, "rate": RATE}}
_RECIPES["bands"] = _RECIPES["sound"] | {"hop": HOP, "window": WINDOW, "bands": BANDS}
_RECIPES["motion"] = {
    "version": 1,
    "fps": motion.FPS,
    "features": motion.FEATURES,
    "step": motion.STEP,
    "side": TINY,
}


@dataclass
class Recordings:
    """Files whose sound and motion are read through the cache. `digests` has None for one that is no recording."""

    paths: Sequence[Path]
    captures: Sequence[Capture]
    digests: Sequence[str | None]
    workers: int = 0

    @classmethod
    def of(
        cls, paths: Sequence[Path], captures: Sequence[Capture], workers: int = 0
    ) -> "Recordings":
        some = [
            path
            for path, capture in zip(paths, captures, strict=True)
            if capture.sound or capture.video
        ]
        known = dict(
            zip(
                some,
                memoize_per_file("digest", some, file_digest, "Checking recordings", workers),
                strict=True,
            )
        )
        return cls(paths, captures, [known.get(path) for path in paths], workers)

    def _kept(
        self, kind: str, rows: Sequence[int], compute: Callable[[Path, str], np.ndarray]
    ) -> ArrayCache:
        """Return a cache with an array of any length for each of these files.

        One that fails is reported and left out.
        """
        cache, paths = (
            ArrayCache(kind, _RECIPES[kind]),
            {str(self.digests[row]): self.paths[row] for row in rows},
        )
        threads = self.workers or cores()

        def one(claim: ChunkLock) -> None:
            try:
                values = compute(paths[claim.keys[0]], claim.keys[0])
                refuse_changed(paths[claim.keys[0]], claim.keys[0])
                cache.commit(claim, values[None])
            except FileError as error:
                if error.fault.path != paths[claim.keys[0]]:
                    raise
                warn(error)
                cache.commit(claim, _NOTHING[None], [False])
            advance(1)

        def work(claims: Iterator[ChunkLock]) -> None:
            # A few claims at a time, since each holds a file open and keeps other processes from that recording.
            with ThreadPoolExecutor(threads) as pool:
                while some := [claim for _, claim in zip(range(8 * threads), claims, strict=False)]:
                    list(pool.map(one, some))
                    if kind == "sound" and len(paths) > len(some):
                        gc.collect()  # PyAV's resamplers are reference cycles, and each holds tens of megabytes.

        with progress(f"Reading {kind}", len(cache.missing(list(paths)))) as advance:
            cache.fill(list(paths), work, chunk=1)
        return cache

    def sounds(self) -> list[Sound]:
        samples = self._kept(
            "sound",
            [n for n, c in enumerate(self.captures) if c.sound],
            lambda path, _: read_sound(path),
        )
        rows = [row for row, digest in enumerate(self.digests) if digest in samples]
        series = self._kept("bands", rows, lambda _, digest: band_series(samples.get(digest)))
        sounds = [Sound(_NOTHING.ravel, _NOTHING)] * len(self.paths)
        for row in rows:
            sounds[row] = Sound(
                partial(samples.get, str(self.digests[row])),
                np.array(series.get(str(self.digests[row]))),
            )
            if not len(sounds[row].series):
                warn(f"{self.paths[row]}: the sound is silent, or too short to match")
        return sounds

    def motions(self, rows: Sequence[int]) -> list[np.ndarray]:
        cache = self._kept("motion", rows, lambda path, _: motion_series(tiny_frames(path)))
        return [
            np.array(cache.get(str(d))) if n in rows and d in cache else _NOTHING
            for n, d in enumerate(self.digests)
        ]


def recording_links(
    xp: Arrays,
    recordings: Recordings,
    sounds: Sequence[Sound],
    wanted: Callable[[int, int], bool],
    weights: np.ndarray,
) -> list[Link]:
    """Link recordings by sound; and by motion, the videos that sound leaves apart."""
    links, groups = sound_links(xp, sounds, wanted, weights), DisjointSet(range(len(sounds)))
    for link in links:
        if link.solver_weight(weights) > MIN_MERIT:
            groups.merge(link.first, link.second)
    videos = [row for row, capture in enumerate(recordings.captures) if capture.video]
    if len({groups[row] for row in videos}) > 1:
        links += motion_links(
            xp, recordings.motions(videos), lambda a, b: wanted(a, b) and not groups.connected(a, b)
        )
    return links


def without_gaps(
    links: Sequence[Link], weights: np.ndarray, count: int
) -> tuple[list[Link], dict[int, list[Gap]]]:
    """Return the links between the files' starts, and each file's gaps. A link that the others outvote shows no gap."""
    usable = sorted(
        (link for link in links if link.solver_weight(weights) > 0),
        key=lambda link: -link.odds(weights),
    )
    false = refuted(usable)
    sure = [
        link for link in usable if link.solver_weight(weights) > MIN_MERIT and link not in false
    ]
    gaps = gaps_of(sure)
    if gaps:
        kept = set(timeline([gapless(link, gaps) for link in sure], weights, range(count), 0).links)
        gaps = gaps_of(link for link in sure if gapless(link, gaps) in kept)
    return [gapless(link, gaps) for link in links if link not in false], gaps


def curves(
    links: Sequence[Link], sounds: Sequence[Sound], motions: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for drawing each link, lags in seconds and the highest coarse z-score around each."""
    lags, heights = np.zeros((2, len(links), _CURVE_POINTS), np.float32)
    for row, link in enumerate(links):
        first, second = [
            sounds[n].series if link.kind == SOUND else motions[n]
            for n in (link.first, link.second)
        ]
        rate = bands.FPS if link.kind == SOUND else motion.FPS
        shifts, z = curve(
            first, second, round(link.lag * rate), round(link.middle * rate), round(120 * rate)
        )
        cuts = np.linspace(0, len(z) - 1, _CURVE_POINTS).astype(int)
        lags[row], heights[row] = shifts[cuts] / rate, np.maximum.reduceat(z, cuts)
    return lags, heights
