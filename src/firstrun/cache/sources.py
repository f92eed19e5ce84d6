"""Media files on their way into the cache: known by content, and screened before any long work."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from firstrun.cache import digest_of, file_digest, refuse_changed
from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.memo import memoize_or_fault, memoize_per_file
from firstrun.cache.workers import LARGE_JOB, pool, worker_count
from firstrun.config import Settings
from firstrun.errors import Fault, FileError, refuse_files
from firstrun.io.files import MB, require_space
from firstrun.io.terminal import progress, warn
from firstrun.media.capture import Capture, read_capture, with_sidecar
from firstrun.media.decoder import Decoder

Label = TypeVar("Label")
_Decoded = tuple[np.ndarray | None, list[Fault | None]]
_TASK_BYTES = 10 * MB  # Of decoded files, for one worker at a time: some 64 photos.


@dataclass
class Sources:
    """Files and their digests; None stands for a file that cannot be read."""

    paths: Sequence[Path]
    digests: list[str | None]
    faults: list[Fault] = field(default_factory=list)

    @property
    def by_digest(self) -> dict[str, Path]:
        return {
            digest: path for digest, path in zip(self.digests, self.paths, strict=True) if digest
        }

    @property
    def fingerprint(self) -> str:
        return digest_of(self.digests)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Sources":
        return Sources([self.paths[row] for row in rows], [self.digests[row] for row in rows])


def hash_and_check(paths: Sequence[Path], decoder: type[Decoder], workers: int = 0) -> Sources:
    def digest(path: Path) -> str:
        return file_digest(path, decoder.check_file(path))

    fact = f"{decoder.__name__} {decoder.version} screened"
    return Sources(
        paths, *memoize_or_fault(fact, paths, digest, f"Checking {decoder.noun}", workers)
    )


def read_captures(paths: Sequence[Path]) -> list[Capture]:
    """Return each file's capture time and kind, as a sidecar corrects them."""
    facts = memoize_per_file(
        "capture 4", paths, lambda path: asdict(read_capture(path)), "Reading capture times"
    )
    return [with_sidecar(path, Capture(**each)) for path, each in zip(paths, facts, strict=True)]


def refuse_bad(faults: Sequence[Fault], settings: Settings) -> None:
    if not settings.skip_bad:
        refuse_files(faults, "Restore them, or add skip_bad=true to carry on without.")
    for fault in faults:
        warn(f"{fault} (carrying on without it)")


def check_or_raise(paths: Sequence[Path], decoder: type[Decoder], settings: Settings) -> Sources:
    sources = hash_and_check(paths, decoder, settings.workers)
    refuse_bad(sources.faults, settings)
    return sources


def _decode(decoder: Decoder, paths: Sequence[str], shared: tuple[str, int] | None) -> _Decoded:
    """Return the files' arrays and each one's fault. A process writes the arrays into `shared`, a file and offset."""
    values: np.ndarray = np.zeros((len(paths), *decoder.shape), decoder.dtype)
    faults: list[Fault | None] = [None] * len(paths)
    for row, path in enumerate(paths):
        try:
            values[row] = decoder.decode(Path(path))
        except FileError as error:
            faults[row] = error.fault
    if shared is None:
        return values, faults
    with Path(shared[0]).open("r+b") as file:
        file.seek(shared[1])
        file.write(values.data)
    return None, faults


class Decoding:
    """Decodes files by digest, in a pool. `missing` is how many it will be asked for.

    Processes hand their pixels over in a file that lives in memory and has no name, so that nothing outlives a kill.
    That takes Linux; other systems keep to threads.
    """

    def __init__(
        self, sources: Sources, decoder: Decoder, settings: Settings, missing: int
    ) -> None:
        self.paths, self.decoder, self.settings = sources.by_digest, decoder, settings
        self._bytes = int(np.prod(decoder.shape)) * np.dtype(decoder.dtype).itemsize
        self._workers = worker_count(settings.workers, settings.devices)
        self._at_once = max(1, min(_TASK_BYTES // self._bytes, missing // (4 * self._workers)))
        large = missing * np.prod(decoder.shape[:-3]) * decoder.cost >= LARGE_JOB
        self._processes = bool(large) and hasattr(os, "memfd_create")
        self._faults: list[Fault] = []
        self._tasks: deque[tuple[Future[_Decoded], int, Sequence[str]]] = deque()
        self._free_slots: list[int] = []
        self._stack = ExitStack()

    def __enter__(self) -> "Decoding":
        if self._processes:
            self._memory = self._stack.enter_context(os.fdopen(os.memfd_create("pixels"), "r+b"))
        self._pool = self._stack.enter_context(pool(self._workers, self._processes))
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)
        if failure[0] is None:
            refuse_bad(self._faults, self.settings)

    def ahead(
        self, groups: Iterable[tuple[Label, Sequence[str]]]
    ) -> Iterator[tuple[Label, Sequence[str]]]:
        """Yield groups of digests, whose decoding has already begun. Call `into` for each."""
        waiting: deque[tuple[Label, Sequence[str]]] = deque()
        for label, digests in groups:
            for start in range(0, len(digests), self._at_once):
                slot = (
                    self._free_slots.pop()
                    if self._free_slots
                    else len(self._tasks) * self._at_once * self._bytes
                )
                shared = (
                    (f"/proc/{os.getpid()}/fd/{self._memory.fileno()}", slot)
                    if self._processes
                    else None
                )
                some = digests[start : start + self._at_once]
                paths = [str(self.paths[digest]) for digest in some]
                self._tasks.append(
                    (self._pool.submit(_decode, self.decoder, paths, shared), slot, some)
                )
            waiting.append((label, digests))
            while len(waiting) > 1 and len(self._tasks) > 2 * self._workers:
                yield waiting.popleft()
        yield from waiting

    def into(self, out: np.ndarray) -> list[bool]:
        """Fill a row of `out` for each file of the next group, and return which could be decoded."""
        good: list[bool] = []
        while len(good) < len(out):
            task, slot, digests = self._tasks.popleft()
            values, faults = task.result()
            for digest in digests:
                refuse_changed(self.paths[digest], digest)
            rows = out[len(good) : len(good) + len(faults)]
            if values is None:
                os.preadv(self._memory.fileno(), [rows.data], slot)
            else:
                rows[:] = values
            self._free_slots.append(slot)
            self._faults += filter(None, faults)
            good += [fault is None for fault in faults]
        return good


def decoded(
    sources: Sources, decoder: Decoder, settings: Settings, kind: str = "pixels"
) -> CachedArray:
    """Return every file's array, decoded once and kept."""
    cache = ArrayCache(kind, decoder.recipe)
    keys = list(sources.by_digest)
    missing = len(cache.missing(keys))
    size = missing * np.prod(decoder.shape, dtype=float) * np.dtype(decoder.dtype).itemsize
    require_space(cache.folder, size, f"the decoded {decoder.noun}")

    def work(claims: Iterator[ChunkLock]) -> None:
        for claim, digests in decoding.ahead((claim, claim.keys) for claim in claims):
            values: np.ndarray = np.empty((len(digests), *decoder.shape), decoder.dtype)
            cache.commit(claim, values, decoding.into(values))
            advance(len(values))

    with (
        Decoding(sources, decoder, settings, missing) as decoding,
        progress(f"Decoding {decoder.noun}", missing) as advance,
    ):
        cache.fill(keys, work, chunk=64 if len(keys) < 4096 else 256)
    return CachedArray(cache, sources.digests, decoder.shape, decoder.dtype)
