"""Batches on the device: cut from arrays that live there if they fit, and streamed if not.

This takes the place of a DataLoader. The items are rows of arrays that are already decoded, so a
batch is one indexing or one read, and needs no worker processes.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from firstrun.cache.arrays import CachedArray, Rows
from firstrun.engine.devices import Runtime
from firstrun.io.files import MB

T = TypeVar("T")
Batch = dict[str, Tensor]
Arrays = Mapping[str, Rows]  # Each has a row for each item.

# How much memory the resident arrays may take: a share of what a GPU has free, or bytes on a CPU.
GPU_SHARE = 0.35
CPU_BYTES = 256 * MB
# Hashing and writing patch tokens takes a thread a few times as long as a large card computes them.
WRITERS = 4
_STEPS_AHEAD = 3
# The batches of a pass that learns nothing have about so many bytes, and at most so many rows.
_BATCH_BYTES = 32 * MB
_MAX_BATCH = 1024
_ROWS_AT_ONCE = 256  # On the way from the cache into a resident array.


def _threads(count: int, device: torch.device) -> ThreadPoolExecutor:
    if device.type != "cuda":
        return ThreadPoolExecutor(count)
    # A new thread starts on GPU 0, and would open a context there in every process.
    return ThreadPoolExecutor(count, initializer=partial(torch.cuda.set_device, device))


def read_ahead(items: Iterable[T], device: torch.device) -> Iterator[T]:
    """Yield the same items, made by another thread a few steps before they are needed."""
    source = iter(items)
    with _threads(1, device) as pool:
        waiting = deque(pool.submit(next, source, None) for _ in range(_STEPS_AHEAD))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(next, source, None))
            yield item


@contextmanager
def write_behind(device: torch.device) -> Iterator[Callable[..., None]]:
    """Yield `submit(function, *arguments)`, which calls the function in another thread.

    `submit` waits while WRITERS calls are unfinished, which bounds their memory, and it raises the
    error of an earlier call. All calls have ended at the exit.
    """
    unfinished: deque[Future[None]] = deque()

    def submit(function: Callable[..., None], *arguments: object) -> None:
        while unfinished and (len(unfinished) >= WRITERS or unfinished[0].done()):
            unfinished.popleft().result()
        unfinished.append(pool.submit(function, *arguments))

    with _threads(WRITERS, device) as pool:
        yield submit
        for call in unfinished:
            call.result()


def as_tensor(array: np.ndarray) -> Tensor:
    """Return a tensor on the array's memory. Depth becomes int16: torch can hardly use uint16."""
    if array.dtype == np.uint16:
        array = array.view(np.int16)
    return torch.from_numpy(array)


class Uploader:
    """Copies batches to a GPU from pinned memory, on a second stream, while the GPU computes."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Tensor, np.ndarray]:
        """Return new host memory, both as a tensor and as an array."""
        torch_dtype = as_tensor(np.empty(0, dtype)).dtype
        tensor = torch.empty(shape, dtype=torch_dtype, pin_memory=self.stream is not None)
        return tensor, tensor.numpy().view(dtype)

    def send(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device. This waits, so call it in the thread that reads ahead."""
        if self.stream is None:
            return tensor
        with torch.cuda.stream(self.stream):
            on_device = tensor.to(self.device, non_blocking=True)
        self.stream.synchronize()
        # Or the allocator would reuse its memory while the computing stream still reads it.
        on_device.record_stream(torch.cuda.default_stream(self.device))
        return on_device


class DeviceArrays:
    """Arrays with a row for each item. The small ones stay on the device; the rest are streamed.

    Args:
        room: the bytes of a GPU that they may take; by default, GPU_SHARE of what is free.
    """

    def __init__(self, arrays: Arrays, runtime: Runtime, room: float = math.inf) -> None:
        self.device = runtime.device
        self.uploader = Uploader(runtime.device)
        self.resident: Batch = {}
        self.streamed: dict[str, Rows] = {}

        row_bytes = sum(array.nbytes // max(1, len(array)) for array in arrays.values())
        # For passes that learn nothing.
        self.batch_size = min(_MAX_BATCH, _BATCH_BYTES // (row_bytes + 1) + 1)

        if self.device.type != "cuda":
            room = CPU_BYTES
        elif math.isinf(room):
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            room = GPU_SHARE * free_bytes
        requested = getattr(runtime.settings, "pixels", "auto")
        for name in sorted(arrays, key=lambda name: arrays[name].nbytes):
            array = arrays[name]
            if self._stays_on_device(array, room, requested):
                self.resident[name] = self._upload_whole(array)
                room -= array.nbytes
            else:
                self.streamed[name] = array

    def _stays_on_device(self, array: Rows, room: float, requested: str) -> bool:
        fits = array.nbytes <= room
        if isinstance(array, np.ndarray):
            return fits or self.device.type != "cuda"  # On a CPU, it is there already.
        if requested == "auto":
            return fits
        return requested == "device"

    def release(self) -> None:
        """Free the device's memory now, whoever still refers to these arrays."""
        self.resident.clear()

    def _upload_whole(self, array: Rows) -> Tensor:
        if isinstance(array, np.ndarray):
            return as_tensor(array).to(self.device)
        dtype = as_tensor(array.take([])).dtype
        whole = torch.empty((len(array), *array.shape), dtype=dtype, device=self.device)
        # In pieces, so that the host never holds it all on the way to a GPU.
        for start in range(0, len(array), _ROWS_AT_ONCE):
            end = min(start + _ROWS_AT_ONCE, len(array))
            whole[start:end] = as_tensor(array.take(range(start, end)))
        return whole

    def _read_streamed(self, rows: np.ndarray) -> Batch:
        batch = {}
        for name, array in self.streamed.items():
            if isinstance(array, CachedArray):
                tensor, out = self.uploader.buffer((len(rows), *array.shape), array.dtype)
                array.take(rows, out)
            else:
                tensor, out = self.uploader.buffer((len(rows), *array.shape[1:]), array.dtype)
                array.take(rows, axis=0, out=out, mode="clip")  # The default mode copies twice.
            batch[name] = self.uploader.send(tensor)
        return batch

    def batches(self, order: np.ndarray, count: int) -> Iterator[Batch]:
        """Yield the rows in `order`, in `count` batches of nearly equal size."""
        batch_rows = np.array_split(order, count)
        streamed: Iterator[Batch] = map(self._read_streamed, batch_rows)
        if self.streamed:
            streamed = read_ahead(streamed, self.device)
        # One upload for the whole epoch, so that no step waits for its indexes.
        sizes = [len(rows) for rows in batch_rows]
        batch_indexes = torch.from_numpy(order).to(self.device).split(sizes)

        for batch, indexes in zip(streamed, batch_indexes, strict=True):
            for name, tensor in self.resident.items():
                batch[name] = tensor.index_select(0, indexes)
            yield batch


class Feed:
    """What the Trainer iterates over: some rows of the arrays, in batches.

    Processes that train together take equal shares, as DDP needs. With a seed, a remainder sits out
    the epoch. Without one, every row comes in some process, and the first few may come twice.

    Args:
        rows: those to yield.
        size: the most items in a batch.
        seed: with the epoch, it fixes the shuffling. None keeps the rows' order.
        rank: this process, among `world` processes.
    """

    def __init__(
        self,
        arrays: DeviceArrays,
        rows: np.ndarray,
        size: int,
        seed: int | None = None,
        rank: int = 0,
        world: int = 1,
    ) -> None:
        self.arrays = arrays
        self.rows = rows
        self.size = size
        self.seed = seed
        self.rank = rank
        self.world = world
        self.epoch: Callable[[], int] = lambda: 0  # `fit` makes it ask the Trainer.
        self.parts = 1  # Each batch comes in so many pieces, whose gradients add up to its own.

    def _order(self) -> np.ndarray:
        """Return this process's rows for this epoch."""
        if self.seed is None:
            padded_count = math.ceil(len(self.rows) / self.world) * self.world
            return np.resize(self.rows, padded_count)[self.rank :: self.world]

        shuffled = np.random.default_rng([self.seed, self.epoch()]).permutation(self.rows)
        share = max(1, len(shuffled) // self.world)
        if share > 8 * self.size:
            # Equal batches spare a GPU recompiling, and here dropping the last one costs little.
            share -= share % self.size
        return np.resize(shuffled, (self.world, share))[self.rank]

    @property
    def steps(self) -> int:
        """The optimiser's steps in an epoch."""
        return math.ceil(len(self._order()) / self.size)

    @property
    def smallest(self) -> int:
        """The number of items in the smallest batch."""
        return len(self._order()) // max(1, self.steps)

    def __len__(self) -> int:
        return self.steps * self.parts

    def __iter__(self) -> Iterator[Batch]:
        if not self.steps:
            return
        for batch in self.arrays.batches(self._order(), self.steps):
            if self.parts == 1:
                yield batch
            else:
                yield from self._pieces(batch)

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        split = {name: tensor.tensor_split(self.parts) for name, tensor in batch.items()}
        for number in range(self.parts):
            piece = {name: tensors[number] for name, tensors in split.items()}
            # Lightning averages the pieces' mean losses, so a larger piece must weigh more.
            relative_size = self.parts * len(piece["weight"]) / len(batch["weight"])
            piece["weight"] = piece["weight"] * relative_size
            yield piece
