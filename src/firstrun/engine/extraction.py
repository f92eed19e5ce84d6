"""A frozen network's features for each file, computed once: files -> decoders -> device -> cache.

Three kinds of thread share the work, so that the one that drives the GPU does nothing else. One
reads and uploads the batches ahead of it, and a few behind it convert, check, fetch, hash and write
its outputs. The files come in claims: chunks that no other process is working on.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.sources import Decoding, Sources
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Uploader, read_ahead, write_behind
from firstrun.errors import InputError
from firstrun.io.terminal import progress
from firstrun.media.decoder import Decoder

# From a batch of frames to one or more outputs, each with a row for each frame.
Network = Callable[[Tensor], Sequence[Tensor]]
# On a CPU, a larger batch only makes activations that outgrow the processor's caches.
CPU_BATCH = 8
SMALL_CLAIM = 64  # Files in a claim, where each gives patch tokens or many tiles.


@dataclass(frozen=True)
class Target:
    """A cache, and what it keeps of each file."""

    cache: ArrayCache
    output: int = 0  # Which of the network's outputs.
    dtype: type = np.float32
    frames: slice = field(default_factory=lambda: slice(None))  # Which of a file's several frames.


@dataclass
class _Batch:
    """Some files of a claim, on the device. `good` tells which of them could be decoded."""

    pixels: Tensor
    claim: ChunkLock
    good: list[bool]
    ends_claim: bool


def _store(
    targets: Sequence[Target],
    claim: ChunkLock,
    outputs: Sequence[Sequence[Tensor]],
    good: Sequence[bool],
    frames_shape: tuple[int, ...],
    uploader: Uploader,
) -> None:
    """Write a claim's rows to every target, and release it.

    Args:
        outputs: for each batch, the network's outputs, on the device and with a row for each frame.
        good: whether each of the claim's files could be decoded.
        frames_shape: the frames of one file; empty if a file is one frame.
    """
    arrays = []
    for target in targets:
        values = torch.cat([batch[target.output] for batch in outputs])
        values = values.unflatten(0, (len(claim.keys), *frames_shape))[:, target.frames]
        on_host, array = uploader.buffer(values.shape, target.dtype)
        values = values.to(on_host.dtype)
        # Checked after the conversion, which may overflow. The extremes are NaN if any value is.
        if not torch.stack(values.aminmax()).isfinite().all():
            raise InputError(
                "the backbone gives features that are not finite; try precision=32, or another"
            )
        on_host.copy_(values)
        arrays.append(array)

    for target, array in zip(targets, arrays, strict=True):
        target.cache.store(claim.keys, array, good)
    claim.lock.release()


def extract(
    runtime: Runtime,
    targets: Sequence[Target],
    sources: Sources,
    decoder: Decoder,
    open_network: Callable[[], AbstractContextManager[Network]],
    title: str,
    pixels: CachedArray | None = None,
) -> None:
    """Fill the targets' caches from one pass over the files.

    Args:
        targets: the last one's cache tells which files are missing.
        open_network: puts the network on the device. It is called only if a file is missing.
        title: for the progress bar.
        pixels: the same files, already decoded.
    """
    cache = targets[-1].cache
    uploader = Uploader(runtime.device)
    batch_size = runtime.settings.batch_size
    if runtime.device.type == "cpu":
        batch_size = min(batch_size, CPU_BATCH)
    frames_shape = decoder.shape[:-3]
    files_at_once = max(1, batch_size // math.prod(frames_shape))

    def groups(
        claims: Iterator[ChunkLock],
    ) -> Iterator[tuple[tuple[ChunkLock, bool], Sequence[str]]]:
        for claim in claims:
            for start in range(0, len(claim.keys), files_at_once):
                end = start + files_at_once
                yield (claim, end >= len(claim.keys)), claim.keys[start:end]

    def batches(claims: Iterator[ChunkLock]) -> Iterator[_Batch]:
        waiting = groups(claims) if pixels else decoding.ahead(groups(claims))
        for (claim, ends_claim), keys in waiting:
            tensor, array = uploader.buffer((len(keys), *decoder.shape), decoder.dtype)
            if pixels:
                pixels.cache.read(keys, array)
                good = [True] * len(keys)
            else:
                good = decoding.into(array)
            yield _Batch(uploader.send(tensor), claim, good, ends_claim)

    @torch.no_grad()
    def work(claims: Iterator[ChunkLock]) -> None:
        outputs: list[Sequence[Tensor]] = []
        good: list[bool] = []
        with open_network() as network, write_behind(runtime.device) as submit:
            for batch in read_ahead(batches(claims), runtime.device):
                for frames in batch.pixels.flatten(0, -4).split(batch_size):
                    outputs.append(network(frames))
                good += batch.good
                advance(len(batch.good))
                if batch.ends_claim:
                    submit(_store, targets, batch.claim, outputs, good, frames_shape, uploader)
                    outputs = []
                    good = []

    keys = [key for key in sources.by_digest if pixels is None or key in pixels.cache]
    missing = len(cache.missing(keys))
    with (
        Decoding(sources, decoder, runtime.settings, 0 if pixels else missing) as decoding,
        progress(title, missing) as advance,
    ):
        cache.fill(keys, work, chunk=SMALL_CLAIM if len(targets) > 1 else None)
