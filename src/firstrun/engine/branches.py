"""One kind of input (photos, depth) with the encoder that reads it: its pixels, and its features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources, decoded
from firstrun.config import ImageSettings
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import extract
from firstrun.engine.feed import as_tensor
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.augment import VIEWS
from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder

_ADAPTING_PHOTOS = 600


def stored_size(size: int, finetune: bool) -> int:
    """Fine-tuning keeps a margin, so that its random crops stay sharp."""
    return size * 5 // 4 if finetune else size


def present(features: np.ndarray | CachedArray) -> np.ndarray:
    """False for the rows of files that could not be read."""
    return features.present if isinstance(features, CachedArray) else np.asarray(features.any(axis=1))


def describe_backbone(stored: Mapping[str, Any], tuned: bool) -> str:
    """For a run's method paragraph."""
    blueprint = stored["blueprint"]
    origin = "pretrained" if blueprint["pretrained"] else "no pretrained weights"
    state = "trained end to end" if tuned else "frozen"
    if blueprint.get("paired"):
        state += ", beside its frozen original"
    return f"{blueprint['name']} ({origin}, {state}, {blueprint['size']} px)"


@dataclass(frozen=True)
class Branch:
    runtime: Runtime
    encoder: PhotoEncoder
    sources: Sources
    decoder: Decoder

    @classmethod
    def of_photos(
        cls, runtime: Runtime, backbone: Backbone, sources: Sources, tuned: bool, crop: bool = False
    ) -> "Branch":
        decoder = PhotoDecoder(stored_size(backbone.size, tuned), crop=crop)
        return cls(runtime, PhotoEncoder(backbone), sources, decoder)

    def for_heads(self, settings: ImageSettings) -> "Branch":
        """The branch whose features the heads read. Take it before this one is tuned."""
        backbone = self.encoder.backbone
        if not (settings.finetune and settings.keep_frozen and backbone.blueprint["pretrained"]):
            return self
        return replace(self, encoder=type(self.encoder)(backbone.paired()))

    def pixels(self) -> CachedArray:
        """Every file decoded, and kept in the cache."""
        return decoded(self.sources, self.decoder, self.runtime.settings)

    def cached_features(self, tta: int = 1, from_pixels: bool = False) -> CachedArray:
        """With `from_pixels`, the files are read from the cache instead of being decoded again."""
        pixels = self.pixels() if from_pixels else None
        return extract(self.runtime, self.encoder, self.sources, self.decoder, list(VIEWS)[:tta], pixels)

    def features(self, tta: int = 1, from_pixels: bool = False) -> np.ndarray:
        return self.cached_features(tta, from_pixels).all()

    def adapt(self, rows: np.ndarray) -> None:
        """Lets a backbone that learns without gradients see some training photos."""
        backbone, settings = self.encoder.backbone, self.runtime.settings
        if not hasattr(backbone.net, "adapt"):
            return
        drawn = np.random.default_rng(settings.seed).permutation(rows)[:_ADAPTING_PHOTOS]
        sample = Sources([self.sources.paths[n] for n in drawn], [self.sources.digests[n] for n in drawn])
        pixels = decoded(sample, self.decoder, settings)
        usable = np.flatnonzero(pixels.present)
        batches = (as_tensor(pixels.take(some)) for some in np.array_split(usable, len(usable) // 16 + 1))
        images = ((self.encoder.prepare(batch) - backbone.mean) / backbone.std for batch in batches)
        backbone.net.adapt(images, len(usable), settings.seed)
