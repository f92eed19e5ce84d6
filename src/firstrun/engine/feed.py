"""Batches on the device: cut from arrays that live there if they fit, and read ahead from the cache if not."""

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

from firstrun.cache.arrays import CachedArray
from firstrun.engine.devices import Runtime
from firstrun.io.files import MB

T = TypeVar("T")
Batch = dict[str, Tensor]
Arrays = Mapping[str, np.ndarray | CachedArray]
GPU_SHARE, CPU_BYTES = 0.35, 256 * MB  # How much memory resident arrays may take.
_AHEAD, _BATCH_BYTES = 3, 32 * MB
WRITERS = 4  # Hashing and writing patch tokens takes one thread a few times as long as a large card computes them.


def _threads(count: int, device: torch.device) -> ThreadPoolExecutor:
    # A new thread starts on GPU 0, and would open a context there in every process.
    use_device = partial(torch.cuda.set_device, device) if device.type == "cuda" else None
    return ThreadPoolExecutor(count, initializer=use_device)


def read_ahead(items: Iterable[T], device: torch.device) -> Iterator[T]:
    """Yield the same items, made by another thread a few steps before they are needed."""
    source = iter(items)
    with _threads(1, device) as pool:
        waiting = deque(pool.submit(next, source, None) for _ in range(_AHEAD))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(next, source, None))
            yield item


@contextmanager
def write_behind(device: torch.device) -> Iterator[Callable[..., None]]:
    """Yield `submit(function, *arguments)`, which runs the function in another thread. All have ended at the exit.

    `submit` waits while WRITERS calls are unfinished, which bounds their memory. It raises an earlier call's error.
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
    return torch.from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array)


class Uploader:
    """Copies batches to a GPU from pinned memory, on a stream of its own, while the GPU computes."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Tensor, np.ndarray]:
        """Return the same memory as a tensor and as an array."""
        tensor = torch.empty(
            shape, dtype=as_tensor(np.empty(0, dtype)).dtype, pin_memory=self.stream is not None
        )
        return tensor, tensor.numpy().view(dtype)

    def send(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device. This waits for the copy, so call it from the thread that reads ahead."""
        if self.stream is None:
            return tensor
        with torch.cuda.stream(self.stream):
            sent = tensor.to(self.device, non_blocking=True)
        self.stream.synchronize()
        sent.record_stream(torch.cuda.default_stream(self.device))
        return sent


class DeviceArrays:
    """Arrays with a row for each item. As many as fit in `room` bytes stay on a GPU; the others are streamed."""

    def __init__(self, arrays: Arrays, runtime: Runtime, room: float = math.inf) -> None:
        self.device, self.uploader = runtime.device, Uploader(runtime.device)
        self.resident: Batch = {}
        self.streamed: dict[str, np.ndarray | CachedArray] = {}
        on_gpu = self.device.type == "cuda"
        if not on_gpu:
            room = CPU_BYTES
        elif math.isinf(room):
            room = GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]
        row_bytes = sum(array.nbytes // max(1, len(array)) for array in arrays.values())
        self.batch_size = min(
            1024, _BATCH_BYTES // (row_bytes + 1) + 1
        )  # For passes that learn nothing.
        requested = getattr(runtime.settings, "pixels", "auto")
        for name, array in sorted(arrays.items(), key=lambda entry: entry[1].nbytes):
            if isinstance(array, np.ndarray):
                stays = not on_gpu or array.nbytes <= room
            else:
                stays = requested == "device" or (requested == "auto" and array.nbytes <= room)
            if stays:
                self.resident[name] = self._whole(array)
                room -= array.nbytes
            else:
                self.streamed[name] = array

    def release(self) -> None:
        """Free the device's memory now, whoever still refers to these arrays."""
        self.resident.clear()

    def _whole(self, array: np.ndarray | CachedArray) -> Tensor:
        if isinstance(array, np.ndarray):
            return as_tensor(array).to(self.device)
        whole = as_tensor(array.take([])).new_empty((len(array), *array.shape), device=self.device)
        for start in range(
            0, len(array), 256
        ):  # In pieces, so that the host never holds it all on the way to a GPU.
            whole[start : start + 256] = as_tensor(
                array.take(range(start, min(start + 256, len(array))))
            )
        return whole

    def _read(self, rows: np.ndarray) -> Batch:
        batch = {}
        for name, array in self.streamed.items():
            shape = array.shape if isinstance(array, CachedArray) else array.shape[1:]
            tensor, out = self.uploader.buffer((len(rows), *shape), array.dtype)
            array.take(rows, out) if isinstance(array, CachedArray) else array.take(
                rows, 0, out, "clip"
            )
            batch[name] = self.uploader.send(tensor)
        return batch

    def batches(self, order: np.ndarray, count: int) -> Iterator[Batch]:
        """Yield the rows in `order`, in `count` batches of nearly equal size."""
        parts = np.array_split(order, count)
        read = (
            read_ahead(map(self._read, parts), self.device)
            if self.streamed
            else map(self._read, parts)
        )
        indices = torch.from_numpy(order).to(self.device).split([len(part) for part in parts])
        for batch, rows in zip(read, indices, strict=True):
            yield batch | {
                name: tensor.index_select(0, rows) for name, tensor in self.resident.items()
            }


class Feed:
    """What the Trainer iterates over: some rows of the arrays, shuffled by seed and epoch when there is a seed.

    Processes that train together take equal shares, as DDP needs; a remainder sits out the epoch. Without a seed
    every row comes in some process, and the first few come twice if that makes the shares equal.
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
        self.arrays, self.rows, self.size, self.seed, self.rank, self.world = (
            arrays,
            rows,
            size,
            seed,
            rank,
            world,
        )
        self.epoch: Callable[[], int] = lambda: 0
        self.parts = 1  # Each batch comes in so many pieces, whose gradients add up to its own.

    def _order(self) -> np.ndarray:
        if self.seed is None:
            return np.resize(self.rows, -(-len(self.rows) // self.world) * self.world)[
                self.rank :: self.world
            ]
        shuffled = np.random.default_rng([self.seed, self.epoch()]).permutation(self.rows)
        share = max(1, len(shuffled) // self.world)
        share -= (
            share % self.size if share > 8 * self.size else 0
        )  # Equal batches spare a GPU recompiling.
        return np.resize(shuffled, (self.world, share))[self.rank]

    @property
    def steps(self) -> int:
        return math.ceil(len(self._order()) / self.size)

    @property
    def smallest(self) -> int:
        """The number of items in the smallest batch."""
        return len(self._order()) // max(1, self.steps)

    def __len__(self) -> int:
        return self.steps * self.parts

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.arrays.batches(self._order(), self.steps) if self.steps else ():
            if self.parts == 1:
                yield batch
                continue
            for values in zip(
                *(tensor.tensor_split(self.parts) for tensor in batch.values()), strict=True
            ):
                piece = dict(zip(batch, values, strict=True))
                # Lightning averages the pieces' mean losses, so a larger piece must weigh more.
                yield piece | {
                    "weight": piece["weight"] * (self.parts * len(values[0]) / len(batch["weight"]))
                }
