"""One kind of input (photos, depth): how its files are decoded, and the network that turns them into features."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from firstrun.cache.arrays import ArrayCache, CachedArray
from firstrun.cache.sources import Sources, decoded
from firstrun.config import Settings
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import extract
from firstrun.engine.feed import as_tensor
from firstrun.media.decoder import Decoder
from firstrun.media.photos import IMAGENET, PhotoDecoder
from firstrun.models.common.augment import VIEWS
from firstrun.models.common.backbones import Backbone, on_grid
from firstrun.models.common.encoders import PhotoEncoder, stored_size

MOST_PATCHES = 16  # Along a side. A finer grid of patch tokens is averaged down to this.
_ADAPTING_PHOTOS = 600


def present(features: np.ndarray | CachedArray) -> np.ndarray:
    """Return False for the rows of files that could not be read."""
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

    def _stored(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pixels in the cache's form, and whether each file could be read, as (B, 1)."""
        if not images.is_floating_point():
            return images, images.new_ones(images.shape[0], 1)
        return self.encoder.as_stored(images), images.abs().amax((1, 2, 3))[:, None] > 0

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, width) features, from the DataModules' floats or from the decoder's whole numbers."""
        stored, readable = self._stored(images)
        return self.encoder.averaged(stored, self.views) * readable

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and the (B, patches, width) tokens of the whole photo. One view takes one pass."""
        stored, readable = self._stored(images)
        features, maps = self.backbone(self.encoder.prepare(stored), with_maps=True)
        patches = on_grid(maps, min(MOST_PATCHES, int(maps.shape[-1]))).flatten(2).mT
        features = (
            features * self.encoder.usable(stored)
            if self.views == ["whole"]
            else self.encoder.averaged(stored, self.views)
        )
        return features * readable, patches * readable[..., None]

    @property
    def preprocessing(self) -> dict[str, Any]:
        """What makes a file into an input of `forward`, for use without firstrun."""
        size = {"layout": "NCHW", "size": self.decoder.shape[-2]}
        if not isinstance(self.decoder, PhotoDecoder):
            return size | {"resize": "squeeze", "unit": "metres, with 0 for no measurement"}
        resize = "central square" if self.decoder.crop else "squeeze"
        return size | {"resize": resize, "interpolation": "bicubic", "colours": "RGB, from 0 to 1", **IMAGENET}

    def cache(self, runtime: Runtime, kind: str = "features") -> ArrayCache:
        """Return the cache whose key holds all that the features depend on."""
        views: Any = self.views if self.views == ["whole"] else {view: VIEWS[view] for view in self.views}
        recipe = {"input": self.decoder.recipe, "precision": runtime.precision, "views": views}
        if self.backbone.net is not None and not self.backbone.from_library:  # Its code is the user's, and may change.
            recipe["behaviour"] = self.backbone.behaviour()
        return ArrayCache(kind, self.encoder.recipe | recipe)

    def _extract(self, runtime: Runtime, sources: Sources, caches: dict[ArrayCache, type], from_pixels: bool) -> None:
        def network() -> Callable[[Tensor], Sequence[Tensor]]:
            runtime.prepare(self.backbone.load())
            self.to(runtime.device).eval()
            return self.with_patches if len(caches) > 1 else lambda images: [self(images)]

        title = f"Embedding {self.decoder.noun} with {self.backbone.spec['name']}"
        pixels = decoded(sources, self.decoder, runtime.settings) if from_pixels else None
        extract(runtime, caches, sources, self.decoder, network, title, pixels)
        self.cpu()

    def features(self, runtime: Runtime, sources: Sources, from_pixels: bool = False) -> CachedArray:
        """Return what `forward` gives for each file, or zeros for a bad one. `from_pixels` caches the pixels too."""
        cache = self.cache(runtime)
        self._extract(runtime, sources, {cache: np.float32}, from_pixels)
        return CachedArray(cache, sources.digests, (*self.decoder.shape[:-3], self.encoder.width), np.float32)

    def patches(self, runtime: Runtime, sources: Sources, from_pixels: bool = False) -> CachedArray:
        """Return each file's patch tokens, in float16. Ask for them first: the same pass then caches the features."""
        cache = self.cache(runtime, "patches")
        self._extract(runtime, sources, {self.cache(runtime): np.float32, cache: np.float16}, from_pixels)
        shapes = (cache.get(key).shape for key in sources.by_digest if key in cache)
        return CachedArray(cache, sources.digests, next(shapes, (1, self.backbone.blocks[-1])), np.float16)

    def adapt(self, sources: Sources, count: int, settings: Settings) -> None:
        """Let a backbone that learns without gradients see some of the first `count` photos."""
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
        backbone.spec["digest"] = backbone.digest()

    def describe(self) -> str:
        """Return the words for this backbone in a run's method paragraph."""
        spec = self.backbone.spec
        origin = "pretrained" if spec["pretrained"] else "no pretrained weights"
        state = "trained end to end" if self.backbone.tuned else "frozen"
        return f"{spec['name']} ({origin}, {state}, {spec['size']} px)"
