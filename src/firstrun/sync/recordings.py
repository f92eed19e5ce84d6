"""Reads recordings through the cache, and finds the links between them. Nothing here loads torch.

`Recordings` decodes each file once, and caches its samples, band series and motion by its digest.
`recording_links` searches them, `without_gaps` prepares the links for the solver, and `curves`
gives the report something to draw. A file is named by its row in `Recordings.paths`.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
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
from firstrun.sync.bands import Sound, band_series
from firstrun.sync.correlation import Arrays, curve
from firstrun.sync.matching import SOUND, Gap, Link, gapless, gaps_of, refuted
from firstrun.sync.method import BANDS, HOP, MIN_MERIT, WINDOW
from firstrun.sync.motion import motion_links, motion_series
from firstrun.sync.sound import sound_links
from firstrun.sync.timeline import timeline

_EMPTY_SERIES = np.empty((0, 1), np.float16)
_NO_SOUND = Sound(samples=_EMPTY_SERIES.ravel, series=_EMPTY_SERIES)
_CLAIMS_PER_THREAD = 8
_CURVE_POINTS = 600
_CURVE_SECONDS = 120  # A curve is computed from so much on each side of the link's middle.

# What each kind of array depends on, besides the file. Raise a version when its code changes.
_SOUND_RECIPE = {"version": 2, "rate": RATE}
_RECIPES = {
    "sound": _SOUND_RECIPE,
    "bands": {**_SOUND_RECIPE, "hop": HOP, "window": WINDOW, "bands": BANDS},
    "motion": {
        "version": 1,
        "fps": motion.FPS,
        "features": motion.FEATURES,
        "step": motion.STEP,
        "side": TINY,
    },
}


@dataclass
class Recordings:
    """Files whose sound and motion are read through the cache.

    Attributes:
        digests: of each file's content; None for a file that is no recording.
        workers: the number of threads that read; 0 for one on each core.
    """

    paths: Sequence[Path]
    captures: Sequence[Capture]
    digests: Sequence[str | None]
    workers: int = 0

    @classmethod
    def of(
        cls, paths: Sequence[Path], captures: Sequence[Capture], workers: int = 0
    ) -> "Recordings":
        """Take these files, and find the digests of those that have sound or video."""
        recorded = [
            path
            for path, capture in zip(paths, captures, strict=True)
            if capture.sound or capture.video
        ]
        digests = memoize_per_file("digest", recorded, file_digest, "Checking recordings", workers)
        digest_of = dict(zip(recorded, digests, strict=True))
        return cls(paths, captures, [digest_of.get(path) for path in paths], workers)

    def sounds(self) -> list[Sound]:
        """Return each file's sound. It is empty for a file that has none, or cannot be read."""
        sound_rows = [row for row, capture in enumerate(self.captures) if capture.sound]
        samples = self._filled_cache("sound", sound_rows, lambda path, _: read_sound(path))
        readable_rows = [row for row, digest in enumerate(self.digests) if digest in samples]
        series = self._filled_cache(
            "bands", readable_rows, lambda _, digest: band_series(samples.get(digest))
        )

        sounds = [_NO_SOUND] * len(self.paths)
        for row in readable_rows:
            digest = str(self.digests[row])
            sounds[row] = Sound(partial(samples.get, digest), np.array(series.get(digest)))
            if not len(sounds[row].series):
                warn(f"{self.paths[row]}: the sound is silent, or too short to match")
        return sounds

    def motions(self, rows: Sequence[int]) -> list[np.ndarray]:
        """Return a `motion_series` for each file. It is empty outside these rows."""
        cache = self._filled_cache("motion", rows, lambda path, _: motion_series(tiny_frames(path)))
        series = [_EMPTY_SERIES] * len(self.digests)
        for row, digest in enumerate(self.digests):
            if row in rows and digest in cache:
                series[row] = np.array(cache.get(str(digest)))
        return series

    def _filled_cache(
        self, kind: str, rows: Sequence[int], compute: Callable[[Path, str], np.ndarray]
    ) -> ArrayCache:
        """Return a cache with an array of any length for each of these files.

        A file that cannot be read is reported and left out.

        Args:
            kind: a key of `_RECIPES`.
            compute: makes a missing array, from the file's path and digest.
        """
        cache = ArrayCache(kind, _RECIPES[kind])
        path_of = {str(self.digests[row]): self.paths[row] for row in rows}
        threads = self.workers or cores()

        def fill_one(claim: ChunkLock) -> None:
            digest = claim.keys[0]
            path = path_of[digest]
            try:
                values = compute(path, digest)
                refuse_changed(path, digest)
                cache.commit(claim, values[None])
            except FileError as error:
                if error.fault.path != path:
                    raise  # It is not this recording's fault.
                warn(error)
                cache.commit(claim, _EMPTY_SERIES[None], [False])
            advance(1)

        def fill_all(claims: Iterator[ChunkLock]) -> None:
            # A few claims at a time, since each holds a file open and keeps other processes from
            # that recording.
            with ThreadPoolExecutor(threads) as pool:
                while batch := list(islice(claims, _CLAIMS_PER_THREAD * threads)):
                    list(pool.map(fill_one, batch))  # Waits for all, and raises their errors.
                    if kind == "sound" and len(path_of) > len(batch):
                        # PyAV's resamplers are reference cycles, and each holds tens of megabytes.
                        gc.collect()

        digests = list(path_of)
        with progress(f"Reading {kind}", len(cache.missing(digests))) as advance:
            cache.fill(digests, fill_all, chunk=1)
        return cache


def recording_links(
    xp: Arrays,
    recordings: Recordings,
    sounds: Sequence[Sound],
    wanted: Callable[[int, int], bool],
    weights: np.ndarray,
) -> list[Link]:
    """Link recordings by sound; and by motion, the videos that sound leaves apart.

    Args:
        sounds: from `recordings.sounds()`.
        wanted: tells from two rows, the lower first, whether to compare those files.
        weights: of the logistic model, shaped like MATCH_WEIGHTS.

    Returns:
        Every candidate, unlikely ones too.
    """
    links = sound_links(xp, sounds, wanted, weights)
    groups = DisjointSet(range(len(sounds)))
    for link in links:
        if link.solver_weight(weights) > MIN_MERIT:
            groups.merge(link.first, link.second)

    def wanted_and_apart(first: int, second: int) -> bool:
        return wanted(first, second) and not groups.connected(first, second)

    videos = [row for row, capture in enumerate(recordings.captures) if capture.video]
    groups_with_video = {groups[row] for row in videos}
    if len(groups_with_video) > 1:
        links += motion_links(xp, recordings.motions(videos), wanted_and_apart)
    return links


def without_gaps(
    links: Sequence[Link], weights: np.ndarray, count: int
) -> tuple[list[Link], dict[int, list[Gap]]]:
    """Decide which gaps are real, and restate the links as lags between the files' starts.

    Args:
        weights: of the logistic model, shaped like MATCH_WEIGHTS.
        count: the number of files.

    Returns:
        The links, less those whose gaps were refuted; and the gaps of each file that has any.
    """
    voting = [link for link in links if link.solver_weight(weights) > 0]
    voting.sort(key=lambda link: -link.odds(weights))
    false_links = refuted(voting)
    unrefuted = [link for link in voting if link not in false_links]
    sure_links = [link for link in unrefuted if link.solver_weight(weights) > MIN_MERIT]

    gaps = gaps_of(sure_links)
    if gaps:
        # A link that the others outvote shows no gap, so a trial solution picks the ones to trust.
        restated = [gapless(link, gaps) for link in sure_links]
        accepted = set(timeline(restated, weights, devices=range(count), reference=0).links)
        trusted = [link for link in sure_links if gapless(link, gaps) in accepted]
        gaps = gaps_of(trusted)
    return [gapless(link, gaps) for link in links if link not in false_links], gaps


def curves(
    links: Sequence[Link], sounds: Sequence[Sound], motions: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coarse correlation around each link, thinned for drawing.

    Returns:
        (links, points) lags in seconds, and the highest z-score from each lag up to the next.
    """
    lags = np.zeros((len(links), _CURVE_POINTS), np.float32)
    heights = np.zeros((len(links), _CURVE_POINTS), np.float32)
    for row, link in enumerate(links):
        if link.kind == SOUND:
            first = sounds[link.first].series
            second = sounds[link.second].series
            rate = bands.FPS
        else:
            first = motions[link.first]
            second = motions[link.second]
            rate = motion.FPS
        frame_lags, z = curve(
            first,
            second,
            lag=round(link.lag * rate),
            at=round(link.middle * rate),
            reach=round(_CURVE_SECONDS * rate),
        )
        points = np.linspace(0, len(z) - 1, _CURVE_POINTS).astype(int)
        lags[row] = frame_lags[points] / rate
        heights[row] = np.maximum.reduceat(z, points)
    return lags, heights
