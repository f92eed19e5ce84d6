"""A frozen encoder's features for each file, computed once: files -> threads -> device -> the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.sources import Decoding, Sources
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Uploader, read_ahead
from firstrun.errors import InputError
from firstrun.io.terminal import progress
from firstrun.media.decoder import Decoder
from firstrun.models.augment import VIEWS
from firstrun.models.encoders import PhotoEncoder


@dataclass
class _Piece:
    pixels: Tensor
    claim: ChunkLock
    good: list[bool]
    ends_claim: bool


class _Extraction(LightningModule):
    def __init__(
        self, encoder: PhotoEncoder, views: Sequence[str], batch_size: int, cache: ArrayCache, advance: Callable
    ) -> None:
        super().__init__()
        self.encoder, self.views, self.cache, self.advance = encoder, views, cache, advance
        self.batch_size = batch_size
        self.features: list[Tensor] = []
        self.good: list[bool] = []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def predict_step(self, piece: _Piece) -> None:
        # A decoder may give several frames a file.
        batches = piece.pixels.flatten(0, -4).split(self.batch_size)
        features = torch.cat([self.encoder.averaged(batch, self.views) for batch in batches])
        self.features.append(features.unflatten(0, piece.pixels.shape[:-3]))
        self.good += piece.good
        self.advance(len(piece.good))
        if piece.ends_claim:  # Only now must the host wait for the device.
            values = torch.cat(self.features).cpu().numpy()
            if not np.isfinite(values).all():
                raise InputError("the backbone gives features that are not finite; try precision=32, or another one")
            self.cache.commit(piece.claim, values, self.good)
            self.features, self.good = [], []


def feature_cache(
    runtime: Runtime, encoder: PhotoEncoder, decoder: Decoder, views: Sequence[str] = ("whole",)
) -> ArrayCache:
    recipe: dict[str, Any] = {
        "input": decoder.recipe,
        "precision": runtime.precision,
        "views": {view: VIEWS[view] for view in views},
    }
    if list(views) == ["whole"]:
        recipe["views"] = ["whole"]
    return ArrayCache("features", encoder.recipe | recipe)


def extract(
    runtime: Runtime,
    encoder: PhotoEncoder,
    sources: Sources,
    decoder: Decoder,
    views: Sequence[str] = ("whole",),
    pixels: CachedArray | None = None,
) -> CachedArray:
    """A row of features for each file; zeros for a bad one. `pixels` are the same files, if already decoded."""
    cache, uploader = feature_cache(runtime, encoder, decoder, views), Uploader(runtime.device)
    frames = decoder.shape[:-3]
    size = max(1, runtime.settings.batch_size // int(np.prod(frames)))
    with Decoding(sources, decoder, runtime.settings) as decoding:
        keys = [key for key in decoding.paths if pixels is None or key in pixels.cache]

        def pieces(claims: Iterator[ChunkLock]) -> Iterator[_Piece]:
            for claim in claims:
                for start in range(0, len(claim.keys), size):
                    some = claim.keys[start : start + size]
                    tensor, out = uploader.buffer((len(some), *decoder.shape), decoder.dtype)
                    good = [True] * len(pixels.cache.read(some, out)) if pixels else decoding.into(out, some)
                    yield _Piece(uploader.send(tensor), claim, good, start + size >= len(claim.keys))

        def work(claims: Iterator[ChunkLock]) -> None:
            runtime.prepare(encoder.backbone)
            module = _Extraction(encoder, views, runtime.settings.batch_size, cache, advance)
            runtime.trainer().predict(module, read_ahead(pieces(claims), runtime.device), return_predictions=False)

        title = f"Embedding {decoder.noun} with {encoder.backbone.blueprint['name']}"
        with progress(title, len(cache.missing(keys))) as advance:
            cache.fill(keys, work)
    return CachedArray(cache, sources.digests, (*frames, encoder.width), np.float32)
