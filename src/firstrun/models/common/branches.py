"""One kind of input (photos, depth): from its files, through pixels as the cache keeps them, to features."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.arrays import ArrayCache, CachedArray
from firstrun.cache.sources import Sources, decoded
from firstrun.config import Settings
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import Network, Target, extract
from firstrun.engine.feed import as_tensor
from firstrun.media.clouds import MIN_VALID
from firstrun.media.decoder import Decoder
from firstrun.media.photos import IMAGENET, PhotoDecoder
from firstrun.models.common.augment import VIEWS, recolour, warp
from firstrun.models.common.backbones import Backbone, on_grid

MAX_PATCHES = 16  # Along a side. A finer grid of patch tokens is averaged down to this.
_ADAPTING_PHOTOS = 600
# Part of the key of features in half precision. Those without it may come from weights that tuning had since changed.
HALF_VERSION = 2


def stored_size(size: int, finetune: bool) -> int:
    """Return the side at which photos are decoded. Fine-tuning keeps a margin, so that its random crops stay sharp."""
    return size * 5 // 4 if finetune else size


class PhotoEncoder(nn.Module):
    """Takes (B, H, W, 3) pixels from 0 to 255, and gives (B, width) features."""

    version: ClassVar[int] = (
        1  # Part of the key of cached features: raise it when their meaning changes.
    )

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    @property
    def width(self) -> int:
        return sum(self.backbone.blocks)

    @property
    def recipe(self) -> dict[str, object]:
        spec: Mapping[str, Any] = self.backbone.spec
        preprocessing = {
            key: spec[key]
            for key in ("size", "mean", "std", "channels", "arguments")
            if key in spec
        }
        if spec.get("layers", 1) > 1:
            preprocessing["layers"] = spec["layers"]
        if spec["library"] == "own":  # The same weights may now go through other code.
            preprocessing["code"] = spec["architecture"]
        preprocessing |= getattr(self.backbone.net, "constants", {})
        return {
            "encoder": f"{type(self).__name__}/{self.version}",
            "weights": self.backbone.digest(),
            **preprocessing,
        }

    @property
    def constants(self) -> dict[str, object]:
        """Further values that shape the features, for the cache's key."""
        return {}

    def as_stored(self, images: Tensor) -> Tensor:
        """Undo the DataModules' form, (B, 3, H, W) normalised as for ImageNet, into that of the cache."""
        mean, std = (images.new_tensor(IMAGENET[part]) for part in ("mean", "std"))
        return (images.permute(0, 2, 3, 1) * std + mean) * 255

    def planes(self, stored: Tensor) -> Tensor:
        return stored.float().permute(0, 3, 1, 2)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = planes.contiguous() / 255  # After the warp, where there are fewer pixels.
        return planes if colour is None else recolour(planes, colour)

    def prepare(
        self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None
    ) -> Tensor:
        planes, size = self.planes(stored), self.backbone.size
        if planes.shape[-2:] not in [(stored_size(size, tuned),) * 2 for tuned in (False, True)]:
            planes = F.interpolate(
                planes, (size, size), mode="bilinear", antialias=not torch.onnx.is_in_onnx_export()
            )
        if geometry is None and planes.shape[-1] != size:
            geometry = torch.eye(2, 3, device=stored.device).expand(stored.shape[0], 2, 3)
        return self.picture(planes if geometry is None else warp(planes, geometry, size), colour)

    def forward(
        self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None
    ) -> Tensor:
        return self.backbone(self.prepare(stored, geometry, colour))

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Return the mean of the features of several views (test-time augmentation)."""
        features = []
        for view in views:
            geometry = (
                None if view == "whole" else stored.new_tensor(VIEWS[view], dtype=torch.float32)
            )
            features.append(
                self(stored, None if geometry is None else geometry.expand(stored.shape[0], 2, 3))
            )
        return torch.stack(features).mean(0) * self.usable(stored)

    def usable(self, stored: Tensor) -> Tensor:
        """Return whether each input holds enough to be described. Otherwise its features are zeros."""
        return torch.ones((), device=stored.device)


class DepthEncoder(PhotoEncoder):
    """Draws depth as a picture that a photo backbone can read: two components of the surface normal, and distance.

    The drawing follows the warp, so normals turn with a mirrored frame. Holes are grey, with zero for distance.
    """

    NEAREST, FARTHEST = 0.4, 10.0
    FOCAL = 525 / 640  # The Kinect's, in image widths.

    @property
    def constants(self) -> dict[str, object]:
        return {"drawing": [self.NEAREST, self.FARTHEST, self.FOCAL]}

    def usable(self, stored: Tensor) -> Tensor:
        return ((stored > 0).float().mean((1, 2, 3)) > MIN_VALID)[:, None]

    def as_stored(self, images: Tensor) -> Tensor:
        """Convert (B, 1, H, W) metres to (B, H, W, 1) millimetres."""
        return 1000 * images.permute(0, 2, 3, 1)

    def planes(self, stored: Tensor) -> Tensor:
        metres = stored.permute(0, 3, 1, 2).float() / 1000
        valid = (metres > 0).float()
        return torch.cat([metres.clamp(self.NEAREST, self.FARTHEST).log() * valid, valid], 1)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        # Dividing blurred depth by the blurred mask fills small holes, and keeps large ones from bending their rims.
        total, share = F.avg_pool2d(F.pad(planes, (3, 3, 3, 3), "replicate"), 5, stride=1).split(
            1, 1
        )
        depth, step = total / share.clamp(min=1e-3), self.FOCAL * planes.shape[-1] / 2
        across = (depth[..., 1:-1, 2:] - depth[..., 1:-1, :-2]) * step
        down = (depth[..., 2:, 1:-1] - depth[..., :-2, 1:-1]) * step
        length = (1 + across.square() + down.square()).sqrt()
        near = 1 - (depth[..., 1:-1, 1:-1] - math.log(self.NEAREST)) / math.log(
            self.FARTHEST / self.NEAREST
        )
        valid = share[..., 1:-1, 1:-1] > 0.3
        return torch.cat(
            [0.5 + valid * across / length / 2, 0.5 + valid * down / length / 2, valid * near], 1
        )


def present(features: np.ndarray | CachedArray) -> np.ndarray:
    """Return False for the rows of files that could not be read."""
    return (
        features.present if isinstance(features, CachedArray) else np.asarray(features.any(axis=1))
    )


class Branch(nn.Module):
    """The `encode` half of a baseline. Its features are averaged over `views`, or over the first so many of VIEWS."""

    def __init__(
        self, encoder: PhotoEncoder, decoder: Decoder, views: int | Sequence[str] = 1
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.views = list(VIEWS)[:views] if isinstance(views, int) else list(views)

    @classmethod
    def of_photos(
        cls, backbone: Backbone, tuned: bool = False, tta: int = 1, crop: bool = False
    ) -> "Branch":
        return cls(
            PhotoEncoder(backbone), PhotoDecoder(stored_size(backbone.size, tuned), crop=crop), tta
        )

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
        patches = on_grid(maps, min(MAX_PATCHES, int(maps.shape[-1]))).flatten(2).mT
        if self.views != ["whole"]:
            features = self.encoder.averaged(stored, self.views)
        features = features * self.encoder.usable(stored)
        return features * readable, patches * readable[..., None]

    @property
    def preprocessing(self) -> dict[str, object]:
        """What makes a file into an input of `forward`, for use without firstrun."""
        size = {"layout": "NCHW", "size": self.decoder.shape[-2]}
        if not isinstance(self.decoder, PhotoDecoder):
            return size | {"resize": "squeeze", "unit": "metres, with 0 for no measurement"}
        resize = "central square" if self.decoder.crop else "squeeze"
        return size | {
            "resize": resize,
            "interpolation": "bicubic",
            "colours": "RGB, from 0 to 1",
            **IMAGENET,
        }

    def cache(self, runtime: Runtime, kind: str = "features") -> ArrayCache:
        """Return the cache whose key holds all that the features depend on."""
        views = (
            self.views if self.views == ["whole"] else {view: VIEWS[view] for view in self.views}
        )
        recipe: dict[str, object] = {
            "input": self.decoder.recipe,
            "precision": runtime.precision,
            "views": views,
        }
        if runtime.precision != "32":
            recipe["half"] = HALF_VERSION
        if (
            self.backbone.net is not None and not self.backbone.from_library
        ):  # Its code is the user's, and may change.
            recipe["behaviour"] = self.backbone.behaviour()
        return ArrayCache(kind, self.encoder.recipe | self.encoder.constants | recipe)

    @contextmanager
    def on_device(self, runtime: Runtime) -> Iterator[None]:
        """Load the backbone, and have it compute on the run's device and in its precision, for the while."""
        backbone = self.backbone.load()
        with runtime.hosting(self), runtime.accelerating(backbone):
            yield

    def extract(
        self,
        runtime: Runtime,
        sources: Sources,
        targets: Sequence[Target],
        from_pixels: bool = False,
    ) -> None:
        """Fill the targets' caches. Output 0 is the features, and output 1 the patch tokens."""
        needs_patches = any(target.output == 1 for target in targets)

        @contextmanager
        def open_network() -> Iterator[Network]:
            with self.on_device(runtime):
                yield self.with_patches if needs_patches else lambda images: [self(images)]

        title = f"Embedding {self.decoder.noun} with {self.backbone.spec['name']}"
        pixels = decoded(sources, self.decoder, runtime.settings) if from_pixels else None
        extract(runtime, targets, sources, self.decoder, open_network, title, pixels)

    def features(
        self, runtime: Runtime, sources: Sources, from_pixels: bool = False
    ) -> CachedArray:
        """Return what `forward` gives for each file, or zeros for a bad one. `from_pixels` caches the pixels too."""
        cache = self.cache(runtime)
        self.extract(runtime, sources, [Target(cache)], from_pixels)
        return CachedArray(
            cache, sources.digests, (*self.decoder.shape[:-3], self.encoder.width), np.float32
        )

    def patches(self, runtime: Runtime, sources: Sources, from_pixels: bool = False) -> CachedArray:
        """Return each file's patch tokens, in float16. Ask for them first: the same pass then caches the features."""
        cache = self.cache(runtime, "patches")
        targets = [Target(self.cache(runtime)), Target(cache, output=1, dtype=np.float16)]
        self.extract(runtime, sources, targets, from_pixels)
        shapes = (cache.get(key).shape for key in sources.by_digest if key in cache)
        return CachedArray(
            cache, sources.digests, next(shapes, (1, self.backbone.blocks[-1])), np.float16
        )

    def adapt(self, sources: Sources, count: int, settings: Settings) -> None:
        """Let a backbone that learns without gradients see some of the first `count` photos."""
        backbone = self.backbone
        if not hasattr(backbone.net, "adapt"):
            return
        drawn = np.random.default_rng(settings.seed).permutation(count)[:_ADAPTING_PHOTOS]
        pixels = decoded(sources.take(drawn), self.decoder, settings)
        usable = np.flatnonzero(pixels.present)
        batches = (
            as_tensor(pixels.take(some)) for some in np.array_split(usable, len(usable) // 16 + 1)
        )
        images = ((self.encoder.prepare(batch) - backbone.mean) / backbone.std for batch in batches)
        backbone.net.adapt(images, len(usable), settings.seed)
        backbone.spec["digest"] = backbone.digest()

    def describe(self) -> str:
        """Return the words for this backbone in a run's method paragraph."""
        spec = self.backbone.spec
        origin = "pretrained" if spec["pretrained"] else "no pretrained weights"
        state = "trained end to end" if self.backbone.tuned else "frozen"
        return f"{spec['name']} ({origin}, {state}, {spec['size']} px)"
