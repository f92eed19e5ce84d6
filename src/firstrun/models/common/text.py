"""Sentences in the space of an image-text backbone, embedded once and kept in the cache."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from firstrun.cache import digest_of
from firstrun.cache.arrays import ArrayCache, ChunkLock
from firstrun.engine.devices import quiet_transformers
from firstrun.engine.precision import true_float32
from firstrun.io.terminal import progress
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.loading import (
    cached_first,
    fetching,
    hub_revision,
    pretrained_model,
    source,
)

_ENGLISH_VOCABULARY = (
    100_000  # Tokens. SigLIP has 32,000 and CLIP 49,000; the multilingual models have 250,000.
)
_MIN_ENGLISH = 0.01  # The detector's probability below which a text is not English.


@cache
def _languages() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


class TextTower:
    """Embeds sentences with the text side of an image-text backbone. The image side's digest stands for both."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        self.name, self.device = backbone.load().source_name, device
        self.where, self.revision = (
            source(self.name)[1],
            hub_revision(self.name, backbone.spec.get("revision")),
        )
        self.cache = ArrayCache("text", {"weights": backbone.spec["digest"], "version": 2})
        self._known: dict[str, np.ndarray] = {}

    @cached_property
    def _tokenizer(self) -> Any:
        with fetching(self.name), quiet_transformers() as transformers:
            return cached_first(
                transformers.AutoTokenizer.from_pretrained, self.where, revision=self.revision
            )

    def reads(self, text: str) -> bool:
        """Return False for text in another language than English, if the model's vocabulary is an English one.

        Either sign alone misjudges short texts, so a language detector and the tokenizer must agree.
        """
        words = re.findall(r"[^\W\d_]+", text.lower())
        if not words or len(self._tokenizer) > _ENGLISH_VOCABULARY:
            return True
        pieces = [self._tokenizer(word, add_special_tokens=False)["input_ids"] for word in words]
        if 2 * sum(self._tokenizer.unk_token_id in own for own in pieces) > len(words):
            return False
        if len(words) < 2 or 3 * sum(len(own) > 1 for own in pieces) < len(words):
            return True
        return dict(_languages().rank(" ".join(words)))["en"] > _MIN_ENGLISH

    @cached_property
    def _model(self) -> Any:
        with fetching(self.name), quiet_transformers() as transformers:
            model = pretrained_model(
                transformers, self.where, self.revision, lambda key: key.startswith("text_")
            )
            del model.vision_model
            return model.eval().to(self.device)

    def _embedded(self, sentences: list[str]) -> np.ndarray:
        tokenizer, model = self._tokenizer, self._model
        length = (
            model.config.text_config.max_position_embeddings
        )  # SigLIP was trained on fully padded text.
        tokens = tokenizer(
            sentences, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        with torch.no_grad(), true_float32():
            vectors = model.get_text_features(**tokens.to(self.device)).pooler_output
        return torch.nn.functional.normalize(vectors.float()).cpu().numpy()

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """Return a vector of length 1 for each sentence."""
        if new := [
            sentence for sentence in dict.fromkeys(sentences) if sentence not in self._known
        ]:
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
        return self.cache.read(
            keys, np.empty((len(keys), len(self.cache.get(keys[0]))), np.float32)
        )
