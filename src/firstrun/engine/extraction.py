"""A frozen network's features for each file, computed once: files -> decoders -> device -> the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.sources import Decoding, Sources
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Uploader, read_ahead
from firstrun.errors import InputError
from firstrun.io.terminal import progress
from firstrun.media.decoder import Decoder


@dataclass
class _Batch:
    """Some files of a claim, on the device. `good` tells which of them could be decoded."""

    pixels: Tensor
    claim: ChunkLock
    good: list[bool]
    ends_claim: bool


# On a CPU, a larger batch only makes activations that outgrow the processor's caches and the allocator's heap.
CPU_BATCH = 8


def extract(
    runtime: Runtime,
    caches: Mapping[ArrayCache, type],
    sources: Sources,
    decoder: Decoder,
    make_network: Callable[[], Callable[[Tensor], Sequence[Tensor]]],
    title: str,
    pixels: CachedArray | None = None,
) -> None:
    """Fill each cache, in its dtype, with one of the network's outputs. The last cache tells which files are missing.

    The network is made only if a file is missing. `pixels` are the same files, already decoded.
    """
    *others, cache = caches
    uploader, batch_size = Uploader(runtime.device), runtime.settings.batch_size
    batch_size = min(batch_size, CPU_BATCH) if runtime.device.type == "cpu" else batch_size
    files_at_once = max(1, batch_size // int(np.prod(decoder.shape[:-3])))  # A file may give several frames.

    def groups(claims: Iterator[ChunkLock]) -> Iterator[tuple[tuple[ChunkLock, bool], Sequence[str]]]:
        for claim in claims:
            for start in range(0, len(claim.keys), files_at_once):
                yield (claim, start + files_at_once >= len(claim.keys)), claim.keys[start : start + files_at_once]

    def batches(claims: Iterator[ChunkLock]) -> Iterator[_Batch]:
        for (claim, ends_claim), keys in groups(claims) if pixels else decoding.ahead(groups(claims)):
            tensor, out = uploader.buffer((len(keys), *decoder.shape), decoder.dtype)
            good = [True] * len(pixels.cache.read(keys, out)) if pixels else decoding.into(out)
            yield _Batch(uploader.send(tensor), claim, good, ends_claim)

    @torch.no_grad()
    def work(claims: Iterator[ChunkLock]) -> None:
        network = make_network()
        outputs, good = [], []
        for batch in read_ahead(batches(claims), runtime.device):
            parts = [network(part) for part in batch.pixels.flatten(0, -4).split(batch_size)]
            outputs.append([torch.cat(own).unflatten(0, batch.pixels.shape[:-3]) for own in zip(*parts, strict=True)])
            good += batch.good
            advance(len(batch.good))
            if batch.ends_claim:  # Only now must the host wait for the device.
                by_cache = zip(zip(*outputs, strict=True), caches.values(), strict=True)
                values: list[np.ndarray] = [
                    torch.cat(own).cpu().numpy().astype(dtype, copy=False) for own, dtype in by_cache
                ]
                if not all(np.isfinite(own).all() for own in values):
                    raise InputError("the backbone gives features that are not finite; try precision=32, or another")
                for other, own in zip(others, values, strict=False):
                    other.store(batch.claim.keys, own, good)
                cache.commit(batch.claim, values[-1], good)
                outputs, good = [], []

    keys = [key for key in sources.by_digest if pixels is None or key in pixels.cache]
    missing = len(cache.missing(keys))
    with (
        Decoding(sources, decoder, runtime.settings, 0 if pixels else missing) as decoding,
        progress(title, missing) as advance,
    ):
        cache.fill(keys, work, chunk=64 if others else None)
