"""A frozen encoder's features for each file, computed once: files -> threads -> device -> the store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from firstrun.engine.devices import Place
from firstrun.engine.feed import Uploader, read_ahead
from firstrun.media.decoder import Decoder
from firstrun.models.encoders import PhotoEncoder
from firstrun.store.shelf import Claim, Rows, Shelf
from firstrun.store.sources import Decoding, Sources
from firstrun.terminal import progress


@dataclass
class _Piece:
    pixels: Tensor
    claim: Claim
    good: list[bool]
    ends_claim: bool


class _Extraction(LightningModule):
    def __init__(self, encoder: PhotoEncoder, views: Sequence[str], shelf: Shelf, advance: Callable) -> None:
        super().__init__()
        self.encoder, self.views, self.shelf, self.advance = encoder, views, shelf, advance
        self.features: list[Tensor] = []
        self.good: list[bool] = []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def predict_step(self, piece: _Piece) -> None:
        # A decoder may give several frames a file.
        features = self.encoder.averaged(piece.pixels.flatten(0, -4), self.views)
        self.features.append(features.unflatten(0, piece.pixels.shape[:-3]))
        self.good += piece.good
        self.advance(len(piece.good))
        if piece.ends_claim:  # Only now must the host wait for the device.
            self.shelf.commit(piece.claim, torch.cat(self.features).cpu().numpy(), self.good)
            self.features, self.good = [], []


def feature_shelf(place: Place, encoder: PhotoEncoder, decoder: Decoder, views: Sequence[str] = ("whole",)) -> Shelf:
    recipe = {"input": decoder.recipe, "precision": "bf16" if place.bf16 else "32", "views": list(views)}
    return Shelf("features", encoder.recipe | recipe)


def extract(
    place: Place,
    encoder: PhotoEncoder,
    sources: Sources,
    decoder: Decoder,
    views: Sequence[str] = ("whole",),
    pixels: Rows | None = None,
) -> Rows:
    """A row of features for each file; zeros for a bad one. `pixels` are the same files, if already decoded."""
    shelf, uploader = feature_shelf(place, encoder, decoder, views), Uploader(place.device)
    frames = decoder.shape[:-3]
    size = max(1, place.settings.batch_size // int(np.prod(frames)))
    with Decoding(sources, decoder, place.settings) as decoding:
        keys = [key for key in decoding.paths if pixels is None or key in pixels.shelf]

        def pieces(claims: Iterator[Claim]) -> Iterator[_Piece]:
            for claim in claims:
                for start in range(0, len(claim.keys), size):
                    some = claim.keys[start : start + size]
                    tensor, out = uploader.buffer((len(some), *decoder.shape), decoder.dtype)
                    good = [True] * len(pixels.shelf.read(some, out)) if pixels else decoding.into(out, some)
                    yield _Piece(uploader.send(tensor), claim, good, start + size >= len(claim.keys))

        def work(claims: Iterator[Claim]) -> None:
            place.prepare(encoder.backbone)
            module = _Extraction(encoder, views, shelf, advance)
            place.trainer().predict(module, read_ahead(pieces(claims)), return_predictions=False)

        title = f"Embedding {decoder.noun} with {encoder.backbone.blueprint['name']}"
        with progress(title, len(shelf.missing(keys))) as advance:
            shelf.fill(keys, work)
    return Rows(shelf, sources.digests, (*frames, encoder.width), np.float32)
