"""One kind of input (photos, depth): how its files are decoded, and the network that turns them into features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from firstrun.cache.arrays import ArrayCache, CachedArray
from firstrun.cache.sources import Sources, decoded
from firstrun.config import ImageSettings, Settings
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import extract
from firstrun.engine.feed import as_tensor
from firstrun.media.decoder import Decoder
from firstrun.media.photos import IMAGENET, PhotoDecoder
from firstrun.models.common.augment import VIEWS
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.encoders import PhotoEncoder, stored_size

_ADAPTING_PHOTOS = 600


def present(features: np.ndarray | CachedArray) -> np.ndarray:
    """False for the rows of files that could not be read."""
    return features.present if isinstance(features, CachedArray) else np.asarray(features.any(axis=1))


class Branch(nn.Module):
    """The `encode` half of a baseline. Its features are averaged over `views`, or over the first so many of VIEWS."""

    def __init__(self, encoder: PhotoEncoder, decoder: Decoder, views: int | Sequence[str] = 1) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.views = list(VIEWS)[:views] if isinstance(views, int) else list(views)

    @classmethod
    def of_photos(cls, backbone: Backbone, tuned: bool = False, tta: int = 1, crop: bool = False) -> "Branch":
        return cls(PhotoEncoder(backbone), PhotoDecoder(stored_size(backbone.size, tuned), crop=crop), tta)

    @property
    def backbone(self) -> Backbone:
        return self.encoder.backbone

    def forward(self, images: Tensor) -> Tensor:
        """(B, width), from floats as the DataModules give them, or from whole numbers as the decoder gives them."""
        stored = self.encoder.as_stored(images) if images.is_floating_point() else images
        return self.encoder.averaged(stored, self.views)

    @property
    def preprocessing(self) -> dict[str, Any]:
        """What makes a file into an input of `forward`, for use without firstrun."""
        size = {"layout": "NCHW", "size": self.decoder.shape[-2]}
        if not isinstance(self.decoder, PhotoDecoder):
            return size | {"resize": "squeeze", "unit": "metres, with 0 for no measurement"}
        resize = "central square" if self.decoder.crop else "squeeze"
        return size | {"resize": resize, "interpolation": "bicubic", "colours": "RGB, from 0 to 1", **IMAGENET}

    def cache(self, runtime: Runtime) -> ArrayCache:
        """Its key holds all that the features depend on."""
        views: Any = self.views if self.views == ["whole"] else {view: VIEWS[view] for view in self.views}
        recipe = {"input": self.decoder.recipe, "precision": runtime.precision, "views": views}
        return ArrayCache("features", self.encoder.recipe | recipe)

    def features(self, runtime: Runtime, sources: Sources, from_pixels: bool = False) -> CachedArray:
        """What `forward` gives for each file, or zeros for a bad one. `from_pixels` keeps the decoded files too."""

        def network() -> nn.Module:
            runtime.prepare(self.backbone.load())
            return self

        cache, title = self.cache(runtime), f"Embedding {self.decoder.noun} with {self.backbone.blueprint['name']}"
        pixels = decoded(sources, self.decoder, runtime.settings) if from_pixels else None
        extract(runtime, cache, sources, self.decoder, network, title, pixels)
        return CachedArray(cache, sources.digests, (*self.decoder.shape[:-3], self.encoder.width), np.float32)

    def for_heads(self, settings: ImageSettings) -> "Branch":
        """The branch whose features the heads read. Take it before this one is tuned."""
        if not (settings.finetune and settings.keep_frozen and self.backbone.blueprint["pretrained"]):
            return self
        return Branch(type(self.encoder)(self.backbone.paired()), self.decoder, self.views)

    def adapt(self, sources: Sources, count: int, settings: Settings) -> None:
        """Lets a backbone that learns without gradients see some of the first `count` photos."""
        backbone = self.backbone
        if not hasattr(backbone.net, "adapt"):
            return
        drawn = np.random.default_rng(settings.seed).permutation(count)[:_ADAPTING_PHOTOS]
        sample = Sources([sources.paths[n] for n in drawn], [sources.digests[n] for n in drawn])
        pixels = decoded(sample, self.decoder, settings)
        usable = np.flatnonzero(pixels.present)
        batches = (as_tensor(pixels.take(some)) for some in np.array_split(usable, len(usable) // 16 + 1))
        images = ((self.encoder.prepare(batch) - backbone.mean) / backbone.std for batch in batches)
        backbone.net.adapt(images, len(usable), settings.seed)

    def describe(self, tuned: bool) -> str:
        """For a run's method paragraph."""
        blueprint = self.backbone.blueprint
        origin = "pretrained" if blueprint["pretrained"] else "no pretrained weights"
        state = "trained end to end" if tuned else "frozen"
        if blueprint.get("paired"):
            state += ", beside its frozen original"
        return f"{blueprint['name']} ({origin}, {state}, {blueprint['size']} px)"
