"""One kind of input (photos, depth): its way from files to features, and their cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from firstrun.cache.arrays import ArrayCache, CachedArray, Rows
from firstrun.cache.sources import Sources, decoded
from firstrun.config import Settings
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import Network, Target, extract
from firstrun.engine.feed import as_tensor
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, photo_preprocessing
from firstrun.models.common.augment import VIEWS
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.encoders import PhotoEncoder, stored_size
from firstrun.models.common.nets import on_grid

MAX_PATCHES = 16  # Along a side. A finer grid of patch tokens is averaged down to this.
# Part of the key of features in half precision. Those without it may come from weights that tuning
# had since changed.
HALF_VERSION = 2
# What a backbone that learns without gradients is shown: so many photos, in batches of so many.
_ADAPTING_PHOTOS = 600
_ADAPTING_BATCH = 16


def present(features: Rows) -> np.ndarray:
    """Return (files,), false for the rows of files that could not be read."""
    if isinstance(features, CachedArray):
        return features.present
    return np.asarray(features.any(axis=1))


class Branch(nn.Module):
    """The `encode` half of a baseline, for one kind of input.

    Args:
        encoder: from pixels to features.
        decoder: from a file to pixels.
        views: the features are averaged over these names in VIEWS, or over its first so many.
    """

    def __init__(
        self, encoder: PhotoEncoder, decoder: Decoder, views: int | Sequence[str] = 1
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        if isinstance(views, int):
            views = list(VIEWS)[:views]
        self.views = list(views)

    @classmethod
    def of_photos(
        cls, backbone: Backbone, tuned: bool = False, tta: int = 1, crop: bool = False
    ) -> "Branch":
        """Return the usual branch for photos.

        Args:
            tuned: whether the backbone is fine-tuned, which takes larger pixels.
            tta: the number of views.
            crop: take each photo's central square; otherwise, squeeze all of it.
        """
        decoder = PhotoDecoder(stored_size(backbone.size, tuned), crop=crop)
        return cls(PhotoEncoder(backbone), decoder, tta)

    @property
    def backbone(self) -> Backbone:
        return self.encoder.backbone

    # From pixels to features.

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, width) features, from a DataModule's floats or the decoder's whole numbers."""
        stored, is_readable = self._as_stored(images)
        return self.encoder.averaged(stored, self.views) * is_readable

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and the whole photo's (B, patches, width) tokens."""
        stored, is_readable = self._as_stored(images)
        features, maps = self.backbone(self.encoder.prepare(stored), with_maps=True)
        side = min(MAX_PATCHES, int(maps.shape[-1]))
        patches = on_grid(maps, side).flatten(2).transpose(1, 2)
        if self.views != ["whole"]:  # With one view, the same pass has given the features.
            features = self.encoder.averaged(stored, self.views)
        features = features * self.encoder.usable(stored)
        return features * is_readable, patches * is_readable[..., None]

    def _as_stored(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pixels in the cache's form; and whether each file was read, as (B, 1)."""
        if not images.is_floating_point():
            return images, images.new_ones(images.shape[0], 1)
        # A DataModule gives all zeros for a file that it could not read.
        is_readable = images.abs().amax(dim=(1, 2, 3))[:, None] > 0
        return self.encoder.as_stored(images), is_readable

    # From files to features, through the cache.

    def features(
        self, runtime: Runtime, sources: Sources, from_pixels: bool = False
    ) -> CachedArray:
        """Return what `forward` gives for each file, or zeros for one that cannot be read.

        Args:
            from_pixels: go by way of the cache of pixels, which fine-tuning has filled.
        """
        cache = self.cache(runtime)
        self.extract(runtime, sources, [Target(cache)], from_pixels)
        frames_shape = self.decoder.shape[:-3]  # Empty, unless a file gives tiles or key frames.
        return CachedArray(cache, sources.digests, (*frames_shape, self.encoder.width), np.float32)

    def patches(self, runtime: Runtime, sources: Sources, from_pixels: bool = False) -> CachedArray:
        """Return each file's (patches, width) tokens, in float16.

        Ask for them before the features, since the same pass then caches those too.
        """
        cache = self.cache(runtime, "patches")
        targets = [Target(self.cache(runtime)), Target(cache, output=1, dtype=np.float16)]
        self.extract(runtime, sources, targets, from_pixels)

        shape: tuple[int, ...] = (1, self.backbone.blocks[-1])  # If no file could be read.
        for digest in sources.by_digest:
            if digest in cache:
                shape = cache.get(digest).shape
                break
        return CachedArray(cache, sources.digests, shape, np.float16)

    def cache(self, runtime: Runtime, kind: str = "features") -> ArrayCache:
        """Return the cache whose key holds all that the features depend on."""
        recipe = self.encoder.recipe | self.encoder.constants
        recipe["input"] = self.decoder.recipe
        recipe["precision"] = runtime.precision
        if self.views == ["whole"]:
            recipe["views"] = self.views
        else:
            recipe["views"] = {view: VIEWS[view] for view in self.views}
        if runtime.precision != "32":
            recipe["half"] = HALF_VERSION
        if self.backbone.net is not None and not self.backbone.from_library:
            recipe["behaviour"] = self.backbone.behaviour()  # The user's code may have changed.
        return ArrayCache(kind, recipe)

    def extract(
        self,
        runtime: Runtime,
        sources: Sources,
        targets: Sequence[Target],
        from_pixels: bool = False,
    ) -> None:
        """Fill the targets' caches. Output 0 is the features, and output 1 the patch tokens."""

        @contextmanager
        def open_network() -> Iterator[Network]:
            with self.on_device(runtime):
                if any(target.output == 1 for target in targets):
                    yield self.with_patches
                else:
                    yield lambda images: [self(images)]

        title = f"Embedding {self.decoder.noun} with {self.backbone.spec['name']}"
        pixels = decoded(sources, self.decoder, runtime.settings) if from_pixels else None
        extract(runtime, targets, sources, self.decoder, open_network, title, pixels)

    @contextmanager
    def on_device(self, runtime: Runtime) -> Iterator[None]:
        """Load the backbone, and have it compute as the runtime says, for the while."""
        backbone = self.backbone.load()
        with runtime.hosting(self), runtime.accelerating(backbone):
            yield

    def adapt(self, sources: Sources, count: int, settings: Settings) -> None:
        """Show some of the first `count` photos to a backbone that learns without gradients."""
        backbone = self.backbone
        if not hasattr(backbone.net, "adapt"):
            return
        drawn = np.random.default_rng(settings.seed).permutation(count)[:_ADAPTING_PHOTOS]
        pixels = decoded(sources.take(drawn), self.decoder, settings)
        rows = np.flatnonzero(pixels.present)

        def batches() -> Iterator[Tensor]:
            for batch_rows in np.array_split(rows, len(rows) // _ADAPTING_BATCH + 1):
                images = self.encoder.prepare(as_tensor(pixels.take(batch_rows)))
                yield (images - backbone.mean) / backbone.std

        backbone.net.adapt(batches(), len(rows), settings.seed)
        backbone.spec["digest"] = backbone.digest()

    # In words.

    @property
    def preprocessing(self) -> dict[str, object]:
        """What makes a file into an input of `forward`, for use without firstrun."""
        size = self.decoder.shape[-2]
        if isinstance(self.decoder, PhotoDecoder):
            return photo_preprocessing(size, self.decoder.crop)
        unit = "metres, with 0 for no measurement"
        resizing = "bilinear, of the measured pixels alone; a hole if they are a quarter or less"
        return {
            "layout": "NCHW",
            "size": size,
            "resize": "squeeze",
            "interpolation": resizing,
            "unit": unit,
        }

    def describe(self) -> str:
        """Return the words for this backbone in a run's paragraph on the method."""
        spec = self.backbone.spec
        origin = "pretrained" if spec["pretrained"] else "no pretrained weights"
        state = "trained end to end" if self.backbone.tuned else "frozen"
        return f"{spec['name']} ({origin}, {state}, {spec['size']} px)"
