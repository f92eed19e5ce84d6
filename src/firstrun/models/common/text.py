"""Sentences in the space of an image-text backbone, embedded once and kept in the cache."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from firstrun.cache import digest_of
from firstrun.cache.arrays import ArrayCache, ChunkLock
from firstrun.io.terminal import progress
from firstrun.models.common.loading import cached_first, fetching, pretrained_model, quiet_transformers, source


class TextTower:
    """`weights` is the digest of the model's image side, which stands for the whole model."""

    def __init__(self, name: str, weights: str, device: torch.device) -> None:
        self.name, self.device = name, device
        self.cache = ArrayCache("text", {"weights": weights, "version": 1})
        self._known: dict[str, np.ndarray] = {}

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        with fetching(self.name), quiet_transformers() as transformers:
            where = source(self.name)[1]
            model = pretrained_model(transformers, where, lambda key: key.startswith("text_"))
            del model.vision_model
            return cached_first(transformers.AutoTokenizer.from_pretrained, where), model.eval().to(self.device)

    def _embedded(self, sentences: list[str]) -> np.ndarray:
        tokenizer, model = self._parts
        length = model.config.text_config.max_position_embeddings  # SigLIP was trained on fully padded text.
        tokens = tokenizer(sentences, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        with torch.no_grad():
            vectors = model.get_text_features(**tokens.to(self.device)).pooler_output
        return torch.nn.functional.normalize(vectors.float()).cpu().numpy()

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """Unit vectors."""
        if new := [sentence for sentence in dict.fromkeys(sentences) if sentence not in self._known]:
            self._known.update(zip(new, self._stored(new), strict=True))
        return np.stack([self._known[sentence] for sentence in sentences])

    def _stored(self, sentences: Sequence[str]) -> np.ndarray:
        keys = [digest_of(sentence.lower()) for sentence in sentences]
        texts = dict(zip(keys, sentences, strict=True))

        def work(claims: Iterator[ChunkLock]) -> None:
            for claim in claims:
                self.cache.commit(claim, self._embedded([texts[key].lower() for key in claim.keys]))
                advance(len(claim.keys))

        with progress("Embedding prompts", len(self.cache.missing(keys))) as advance:
            self.cache.fill(keys, work, chunk=32)
        return self.cache.read(keys, np.empty((len(keys), len(self.cache.get(keys[0]))), np.float32))
