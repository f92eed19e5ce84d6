"""Arrays by key, for one recipe, in shards that several processes can fill at once.

A shard is two .npy arrays in one file, keys and then values, and is named after its own digest, so damage shows.
"""

import hashlib
import io
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from firstrun.cache import cache_root, digest_of, file_digest
from firstrun.cache.memo import memoize_per_file
from firstrun.errors import FileError
from firstrun.io.files import replacing, unwritable, write_text

FORMAT = 1


@dataclass(frozen=True, eq=False)
class _Shard:
    path: Path
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass
class ChunkLock:
    """Keys that this process alone is computing, until it releases the lock."""

    keys: list[str]
    lock: BaseFileLock


class ArrayCache:
    def __init__(self, kind: str, recipe: Mapping[str, object]) -> None:
        self.folder = cache_root() / "shelves" / f"{kind}-{digest_of(FORMAT, recipe)}"
        self._rows: dict[str, tuple[_Shard, int]] = {}
        self._seen: set[str] = set()
        self._given_up: set[str] = set()
        self._recipe = {"kind": kind, **recipe}
        self.refresh()

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def missing(self, keys: Sequence[str]) -> list[str]:
        return [
            key
            for key in dict.fromkeys(keys)
            if key not in self._rows and key not in self._given_up
        ]

    def fill(
        self,
        keys: Sequence[str],
        work: Callable[[Iterator[ChunkLock]], None],
        chunk: int | None = None,
    ) -> None:
        """Compute the missing keys: `work` gets claims, and must `commit` each.

        Processes that want the same keys cut them into the same chunks, and each takes the chunks that are free.
        That shares the work out with no barrier, and what a killed process held falls to the others.
        """
        unique = list(dict.fromkeys(keys))
        size = chunk or min(1024, 64 * math.ceil(len(unique) / 4096)) or 1
        chunks = [unique[start : start + size] for start in range(0, len(unique), size)]
        held: list[BaseFileLock] = []
        try:
            while chunks := [part for part in chunks if self.missing(part)]:
                work(self._claims(chunks, held))
                for part in filter(self.missing, chunks):
                    with self._lock(part):
                        self.refresh()
        finally:
            for lock in held:
                lock.release()

    def store(
        self, keys: Sequence[str], values: np.ndarray, good: Sequence[bool] | None = None
    ) -> None:
        """Store a row for each new key. Keys that are not `good` stay absent, and this cache stops asking for them."""
        kept = np.ones(len(keys), bool) if good is None else np.array(good, bool)
        self._given_up.update(key for key, keep in zip(keys, kept, strict=True) if not keep)
        kept &= [key not in self._rows for key in keys]
        if kept.any():
            self._write(np.array(keys, "S")[kept], values if kept.all() else values[kept])

    def commit(
        self, claim: ChunkLock, values: np.ndarray, good: Sequence[bool] | None = None
    ) -> None:
        """Store the claim's rows, and release it."""
        self.store(claim.keys, values, good)
        claim.lock.release()

    def get(self, key: str) -> np.ndarray:
        """Return one value, mapped rather than read, for caches whose values differ in length."""
        shard, row = self._rows[key]
        count = math.prod(shard.shape)
        if count == 0:
            return np.empty(shard.shape, shard.dtype)
        start = shard.start + row * count * shard.dtype.itemsize
        return np.asarray(np.memmap(str(shard.path), shard.dtype, "r", start, shard.shape))

    def read(self, keys: Sequence[str | None], out: np.ndarray) -> np.ndarray:
        """Fill one row of `out` for each key; an absent key gives zeros."""
        wanted = defaultdict(list)
        for position, key in enumerate(keys):
            if key in self._rows:
                shard, row = self._rows[key]
                wanted[shard].append((row, position))
            else:
                out[position] = 0
        flat = out.reshape(len(keys), math.prod(out.shape[1:])).view(np.uint8)
        size = flat.shape[1]
        for shard, rows in wanted.items():
            try:
                with shard.path.open("rb", buffering=0) as file:
                    for row, position in rows:
                        file.seek(shard.start + row * size)
                        if file.readinto(flat[position].data) != size:
                            raise EOFError
            except (FileNotFoundError, EOFError):
                raise FileError(
                    shard.path, "the cache was cleared or cut while in use; run again"
                ) from None
        return out

    def _lock(self, chunk: list[str]) -> BaseFileLock:
        # A claim is taken by the thread that decodes and released by the one that computes.
        return FileLock(self.folder / "locks" / f"{digest_of(chunk)}.lock", thread_local=False)

    def _claims(self, chunks: list[list[str]], held: list[BaseFileLock]) -> Iterator[ChunkLock]:
        for chunk in chunks:
            lock = self._lock(chunk)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            except OSError as error:
                raise unwritable(self.folder, error) from None
            held.append(lock)
            self.refresh()
            if keys := self.missing(chunk):
                yield ChunkLock(keys, lock)
            else:
                lock.release()

    def _write(self, keys: np.ndarray, values: np.ndarray) -> None:
        if not (self.folder / "recipe.json").exists():
            write_text(self.folder / "recipe.json", json.dumps(self._recipe))
        values = np.ascontiguousarray(values)
        head = io.BytesIO()
        np.save(head, keys)
        np.lib.format.write_array_header_1_0(head, np.lib.format.header_data_from_array_1_0(values))
        body = values.reshape(-1).view(np.uint8).data
        digest = hashlib.sha256(head.getvalue())
        digest.update(body)
        path = self.folder / f"{digest.hexdigest()[:32]}.shard"
        self._seen.add(path.name)  # Or the thread that claims would find it, and hash it again.
        with replacing(path) as file:
            file.write(head.getvalue())
            file.write(body)
        self._index(path)

    def refresh(self) -> None:
        """Take in the shards that others have written, and delete any that is damaged."""
        new = [path for path in sorted(self.folder.glob("*.shard")) if path.name not in self._seen]
        digests = memoize_per_file("shard", new, _digest_if_there, "Checking the cache")
        for path, digest in zip(new, digests, strict=True):
            if digest == path.stem:
                self._index(path)
            else:
                with suppress(OSError):
                    path.unlink()

    def _index(self, path: Path) -> None:
        with path.open("rb") as file:
            keys = np.load(file)
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            shard = _Shard(path, file.tell(), shape[1:], dtype)
        self._rows.update((key.decode(), (shard, row)) for row, key in enumerate(keys.tolist()))
        self._seen.add(path.name)


def _digest_if_there(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        return file_digest(path)
    return None


@dataclass(frozen=True)
class CachedArray:
    """An array that stays on disk until rows of it are asked for."""

    cache: ArrayCache
    keys: Sequence[str | None]
    shape: tuple[int, ...]
    dtype: type

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.take(rows)

    @property
    def nbytes(self) -> int:
        return len(self) * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def present(self) -> np.ndarray:
        return np.array([key in self.cache for key in self.keys], bool)

    def take(self, rows: Sequence[int] | np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(rows), *self.shape), self.dtype) if out is None else out
        return self.cache.read([self.keys[row] for row in rows], out)

    def all(self) -> np.ndarray:
        return self.take(range(len(self)))


Rows = np.ndarray | CachedArray  # A row for each item, in memory or on disk.
