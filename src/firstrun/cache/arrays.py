"""Arrays by key, for one recipe, in shards that several processes can fill at once.

A recipe is everything but the key that decides a value, such as the backbone and the image size.
Each recipe has a folder of shards. A shard is two .npy arrays in one file: the keys, and then a row
of values for each. It never changes once it is written, and is named after its own digest, so
damage shows.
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

from firstrun.cache import DIGEST_LENGTH, cache_root, digest_of, file_digest
from firstrun.cache.memo import memoize_per_file
from firstrun.errors import FileError
from firstrun.io.files import replacing, unwritable, write_text

FORMAT = 1
_MAX_CHUNK = 1024  # Keys.


@dataclass(frozen=True, eq=False)
class _Shard:
    path: Path
    start: int  # The byte at which the values begin.
    shape: tuple[int, ...]  # Of one value.
    dtype: np.dtype


@dataclass
class ChunkLock:
    """A claim on keys, which this process alone computes until it releases the lock."""

    keys: list[str]
    lock: BaseFileLock


def _cut_into_chunks(keys: Sequence[str], size: int | None) -> list[list[str]]:
    """Cut the distinct keys into chunks, which are the same in every process."""
    distinct = list(dict.fromkeys(keys))
    if not distinct:
        return []
    if not size:
        # A multiple of 64 that gives up to 64 chunks, unless those would be too large.
        size = min(_MAX_CHUNK, 64 * math.ceil(len(distinct) / (64 * 64)))
    return [distinct[start : start + size] for start in range(0, len(distinct), size)]


class ArrayCache:
    """The arrays of one recipe, by key. A key is usually the digest of a file.

    Args:
        kind: what the arrays are, such as "pixels". It starts the folder's name.
        recipe: all else that decides a value, as values that JSON can hold.
    """

    def __init__(self, kind: str, recipe: Mapping[str, object]) -> None:
        self.folder = cache_root() / "shelves" / f"{kind}-{digest_of(FORMAT, recipe)}"
        self._rows: dict[str, tuple[_Shard, int]] = {}  # Each key's shard, and its row there.
        self._seen_shards: set[str] = set()
        self._failed_keys: set[str] = set()
        self._recipe = {"kind": kind, **recipe}
        self.refresh()

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def missing(self, keys: Sequence[str]) -> list[str]:
        """Return the keys that are still to be computed, each once and in order."""
        distinct = dict.fromkeys(keys)
        return [key for key in distinct if key not in self._rows and key not in self._failed_keys]

    def fill(
        self,
        keys: Sequence[str],
        work: Callable[[Iterator[ChunkLock]], None],
        chunk: int | None = None,
    ) -> None:
        """Compute the missing keys.

        Processes that want the same keys cut them into the same chunks, and each claims the chunks
        that are free. That shares the work out with no barrier, and the chunks of a process that
        is killed fall to the others.

        Args:
            work: gets claims, and must `commit` each. It may be called more than once.
            chunk: the number of keys in a chunk. By default it grows with the number of keys.
        """
        chunks = _cut_into_chunks(keys, chunk)
        held_locks: list[BaseFileLock] = []
        try:
            while True:
                chunks = [chunk_keys for chunk_keys in chunks if self.missing(chunk_keys)]
                if not chunks:
                    return
                work(self._claims(chunks, held_locks))
                self._wait_for_others(chunks)
        finally:
            for lock in held_locks:
                lock.release()

    def store(
        self, keys: Sequence[str], values: np.ndarray, good: Sequence[bool] | None = None
    ) -> None:
        """Store a row of `values` for each key that is new.

        Args:
            values: (keys, ...).
            good: whether each key could be computed. One that could not stays absent, and this
                object stops asking for it.
        """
        is_good = np.ones(len(keys), bool) if good is None else np.array(good, bool)
        for key, succeeded in zip(keys, is_good, strict=True):
            if not succeeded:
                self._failed_keys.add(key)

        is_new = np.array([key not in self._rows for key in keys], bool)
        to_write = is_good & is_new
        if not to_write.any():
            return
        if not to_write.all():
            values = values[to_write]  # This copies, so it is done only where it must be.
        self._write(np.array(keys, "S")[to_write], values)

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
        mapped = np.memmap(str(shard.path), shard.dtype, mode="r", offset=start, shape=shard.shape)
        return np.asarray(mapped)

    def read(self, keys: Sequence[str | None], out: np.ndarray) -> np.ndarray:
        """Fill one row of `out` for each key, and return `out`. An absent key gives zeros.

        Args:
            out: (keys, ...), contiguous, and of the stored values' shape and type.
        """
        rows_by_shard = defaultdict(list)
        for out_row, key in enumerate(keys):
            if key in self._rows:
                shard, shard_row = self._rows[key]
                rows_by_shard[shard].append((shard_row, out_row))
            else:
                out[out_row] = 0

        out_bytes = out.reshape(len(keys), math.prod(out.shape[1:])).view(np.uint8)
        for shard, rows in rows_by_shard.items():
            try:
                _read_rows(shard, rows, out_bytes)
            except (FileNotFoundError, EOFError):
                message = "the cache was cleared or cut while in use; run again"
                raise FileError(shard.path, message) from None
        return out

    def refresh(self) -> None:
        """Take in the shards that others have written, and delete any that is damaged."""
        paths = sorted(self.folder.glob("*.shard"))
        new_paths = [path for path in paths if path.name not in self._seen_shards]
        digests = memoize_per_file("shard", new_paths, _digest_if_there, "Checking the cache")
        for path, digest in zip(new_paths, digests, strict=True):
            if digest == path.stem:
                self._index(path)
            else:
                with suppress(OSError):
                    path.unlink()

    def _lock(self, chunk: list[str]) -> BaseFileLock:
        # A claim is taken by the thread that decodes and released by the one that computes.
        return FileLock(self.folder / "locks" / f"{digest_of(chunk)}.lock", thread_local=False)

    def _claims(
        self, chunks: list[list[str]], held_locks: list[BaseFileLock]
    ) -> Iterator[ChunkLock]:
        """Yield a claim on each chunk that nobody holds, and add its lock to `held_locks`."""
        for chunk in chunks:
            lock = self._lock(chunk)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            except OSError as error:
                raise unwritable(self.folder, error) from None
            held_locks.append(lock)

            self.refresh()  # Another process may have finished the chunk meanwhile.
            keys = self.missing(chunk)
            if keys:
                yield ChunkLock(keys, lock)
            else:
                lock.release()

    def _wait_for_others(self, chunks: list[list[str]]) -> None:
        """Wait until each unfinished chunk is released, and take in what its holder wrote."""
        for chunk in chunks:
            if self.missing(chunk):
                with self._lock(chunk):
                    self.refresh()

    def _write(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Write one shard, and index it."""
        recipe_path = self.folder / "recipe.json"
        if not recipe_path.exists():
            write_text(recipe_path, json.dumps(self._recipe))

        # The values are hashed and written from where they lie, so that they are not copied.
        values = np.ascontiguousarray(values)
        head = io.BytesIO()
        np.save(head, keys)
        values_header = np.lib.format.header_data_from_array_1_0(values)
        np.lib.format.write_array_header_1_0(head, values_header)
        body = values.reshape(-1).view(np.uint8).data

        digest = hashlib.sha256(head.getvalue())
        digest.update(body)
        path = self.folder / f"{digest.hexdigest()[:DIGEST_LENGTH]}.shard"

        # This comes first, or the thread that claims would find the shard, and hash it again.
        self._seen_shards.add(path.name)
        with replacing(path) as file:
            file.write(head.getvalue())
            file.write(body)
        self._index(path)

    def _index(self, path: Path) -> None:
        """Note where each of a shard's values lies, without reading them."""
        with path.open("rb") as file:
            keys = np.load(file)
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            shard = _Shard(path, start=file.tell(), shape=shape[1:], dtype=dtype)
        for row, key in enumerate(keys.tolist()):
            self._rows[key.decode()] = (shard, row)
        self._seen_shards.add(path.name)


def _read_rows(shard: _Shard, rows: list[tuple[int, int]], out_bytes: np.ndarray) -> None:
    """Read straight into `out_bytes`. Each of `rows` is the shard's row, and the one to fill."""
    row_bytes = out_bytes.shape[1]
    with shard.path.open("rb", buffering=0) as file:
        for shard_row, out_row in rows:
            file.seek(shard.start + shard_row * row_bytes)
            if file.readinto(out_bytes[out_row].data) != row_bytes:
                raise EOFError


def _digest_if_there(path: Path) -> str | None:
    try:
        return file_digest(path)
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class CachedArray:
    """An array that stays on disk until rows of it are asked for.

    Attributes:
        keys: each row's key in the cache. A row whose key is None or absent reads as zeros.
        shape: that of one row.
    """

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
        """The memory that all rows would take."""
        return len(self) * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def present(self) -> np.ndarray:
        """A mask of the rows that the cache holds."""
        return np.array([key in self.cache for key in self.keys], bool)

    def take(self, rows: Sequence[int] | np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Read these rows into `out`, or into a new array."""
        if out is None:
            out = np.empty((len(rows), *self.shape), self.dtype)
        return self.cache.read([self.keys[row] for row in rows], out)

    def all(self) -> np.ndarray:
        """Read every row into memory."""
        return self.take(range(len(self)))


Rows = np.ndarray | CachedArray  # A row for each item, in memory or on disk.
