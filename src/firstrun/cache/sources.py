"""Media files on their way into the cache: known by content, and screened before any long work."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from firstrun.cache import digest_of, file_digest
from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.memo import memoize_per_file
from firstrun.cluster import cores
from firstrun.config import Settings
from firstrun.errors import Fault, FileError, refuse_files, unreadable
from firstrun.io.files import require_space
from firstrun.io.terminal import progress, warn
from firstrun.media.decoder import Decoder


@dataclass
class Sources:
    """Files and their digests; None stands for a file that cannot be read."""

    paths: Sequence[Path]
    digests: list[str | None]
    faults: list[Fault] = field(default_factory=list)

    @property
    def by_digest(self) -> dict[str, Path]:
        return {digest: path for digest, path in zip(self.digests, self.paths, strict=True) if digest}

    @property
    def fingerprint(self) -> str:
        return digest_of(self.digests)


def hash_and_check(paths: Sequence[Path], decoder: type[Decoder], workers: int = 0) -> Sources:
    def learn(path: Path) -> list[str | int | None]:
        try:
            decoder.screen(path)
            return [file_digest(path), None, None]
        except FileError as error:
            return [None, error.fault.line, error.fault.message]
        except OSError as error:
            return [None, None, unreadable(error)]

    facts = memoize_per_file(
        f"{decoder.__name__} {decoder.version} screened", paths, learn, f"Checking {decoder.noun}", workers
    )
    faults = [Fault(path, line, cause) for path, (digest, line, cause) in zip(paths, facts, strict=True) if not digest]
    return Sources(paths, [fact[0] for fact in facts], faults)


def refuse_bad(faults: Sequence[Fault], settings: Settings) -> None:
    if not settings.skip_bad:
        refuse_files(faults, "Restore them, or add skip_bad=true to carry on without.")
    for fault in faults:
        warn(f"{fault} (carrying on without it)")


def check_or_raise(paths: Sequence[Path], decoder: type[Decoder], settings: Settings) -> Sources:
    sources = hash_and_check(paths, decoder, settings.workers)
    refuse_bad(sources.faults, settings)
    return sources


class Decoding:
    """Decodes files by digest on a pool of threads. Pillow and Open3D release the GIL, and threads need no fork."""

    def __init__(self, sources: Sources, decoder: Decoder, settings: Settings) -> None:
        self.paths, self.decoder, self.settings = sources.by_digest, decoder, settings
        self._faults: list[Fault] = []
        self._pool = ThreadPoolExecutor(settings.workers or max(1, cores() // settings.devices))

    def __enter__(self) -> "Decoding":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        if failure is None:
            refuse_bad(self._faults, self.settings)

    def into(self, out: np.ndarray, digests: Sequence[str]) -> list[bool]:
        """Fills a row of `out` for each file, and tells which of them could be decoded."""
        return list(self._pool.map(partial(self._one, out), range(len(digests)), digests))

    def _one(self, out: np.ndarray, row: int, digest: str) -> bool:
        try:
            out[row] = self.decoder.decode(self.paths[digest])
        except FileError as error:
            out[row] = 0
            self._faults.append(error.fault)
            return False
        return True


def decoded(sources: Sources, decoder: Decoder, settings: Settings, kind: str = "pixels") -> CachedArray:
    """Every file's array, decoded once and kept."""
    cache = ArrayCache(kind, decoder.recipe)
    with Decoding(sources, decoder, settings) as decoding:
        keys = list(decoding.paths)
        size = len(cache.missing(keys)) * np.prod(decoder.shape, dtype=float) * np.dtype(decoder.dtype).itemsize
        require_space(cache.folder, size, f"the decoded {decoder.noun}")

        def work(claims: Iterator[ChunkLock]) -> None:
            for claim in claims:
                values: np.ndarray = np.empty((len(claim.keys), *decoder.shape), decoder.dtype)
                cache.commit(claim, values, decoding.into(values, claim.keys))
                advance(len(values))

        with progress(f"Decoding {decoder.noun}", len(cache.missing(keys))) as advance:
            cache.fill(keys, work, chunk=64 if len(keys) < 4096 else 256)
    return CachedArray(cache, sources.digests, decoder.shape, decoder.dtype)
