"""A frozen network's features for each file, computed once: files -> decoders -> device -> the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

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


def extract(
    runtime: Runtime,
    cache: ArrayCache,
    sources: Sources,
    decoder: Decoder,
    make_network: Callable[[], nn.Module],
    title: str,
    pixels: CachedArray | None = None,
) -> None:
    """Fills the cache. The network is made only if a file is missing. `pixels` are the same files, already decoded."""
    uploader, batch_size = Uploader(runtime.device), runtime.settings.batch_size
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
        network = make_network().to(runtime.device).eval()
        features, good = [], []
        for batch in read_ahead(batches(claims), runtime.device):
            frames = torch.cat([network(part) for part in batch.pixels.flatten(0, -4).split(batch_size)])
            features.append(frames.unflatten(0, batch.pixels.shape[:-3]))
            good += batch.good
            advance(len(batch.good))
            if batch.ends_claim:  # Only now must the host wait for the device.
                values = torch.cat(features).cpu().numpy()
                if not np.isfinite(values).all():
                    raise InputError("the backbone gives features that are not finite; try precision=32, or another")
                cache.commit(batch.claim, values, good)
                features, good = [], []
        network.cpu()

    keys = [key for key in sources.by_digest if pixels is None or key in pixels.cache]
    missing = len(cache.missing(keys))
    with (
        Decoding(sources, decoder, runtime.settings, 0 if pixels else missing) as decoding,
        progress(title, missing) as advance,
    ):
        cache.fill(keys, work)
