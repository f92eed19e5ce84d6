"""From pixels, as the cache stores them, to a backbone's features: for photos, and for depth.

    stored -> planes -> (warp) -> picture -> backbone

An encoder for another kind of input overrides `planes` and `picture`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.media.clouds import MIN_VALID
from firstrun.media.photos import IMAGENET
from firstrun.models.common.augment import VIEWS, recolour, warp
from firstrun.models.common.backbones import Backbone


def stored_size(size: int, finetune: bool) -> int:
    """Return the side at which files are decoded, for a backbone whose input has this `size`."""
    if finetune:
        return size * 5 // 4  # A margin, so that random crops stay sharp.
    return size


class PhotoEncoder(nn.Module):
    """Maps (B, H, W, 3) pixels from 0 to 255 to (B, width) features."""

    # Part of the key of cached features. Raise it when their meaning changes.
    version: ClassVar[int] = 1

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    @property
    def width(self) -> int:
        return sum(self.backbone.blocks)

    def forward(
        self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None
    ) -> Tensor:
        """Return the features of one view. `augment.py` makes a `geometry` and a `colour`."""
        return self.backbone(self.prepare(stored, geometry, colour))

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Return the mean of the features of several of VIEWS (test-time augmentation)."""
        features = []
        for view in views:
            if view == "whole":
                features.append(self(stored))
            else:
                geometry = stored.new_tensor(VIEWS[view], dtype=torch.float32)
                features.append(self(stored, geometry.expand(stored.shape[0], 2, 3)))
        return torch.stack(features).mean(dim=0) * self.usable(stored)

    def prepare(
        self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None
    ) -> Tensor:
        """Return the backbone's input: (B, 3, size, size), from 0 to 1."""
        size = self.backbone.size
        planes = self.planes(stored)
        with_margin = stored_size(size, finetune=True)
        if planes.shape[-2:] not in [(size, size), (with_margin, with_margin)]:
            # These come from a user's own loader. ONNX has no antialiasing.
            antialias = not torch.onnx.is_in_onnx_export()
            planes = F.interpolate(planes, (size, size), mode="bilinear", antialias=antialias)

        if geometry is None and planes.shape[-1] != size:
            # The margin is taken off by the same resampling as in training.
            geometry = torch.eye(2, 3).to(planes).expand(stored.shape[0], 2, 3)
        if geometry is not None:
            planes = warp(planes, geometry, size)
        return self.picture(planes, colour)

    def planes(self, stored: Tensor) -> Tensor:
        """Return (B, channels, H, W) floats that can be resampled."""
        return stored.float().permute(0, 3, 1, 2)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        """Turn resampled planes into RGB from 0 to 1."""
        images = planes.contiguous() / 255  # After the warp, where there are fewer pixels.
        if colour is None:
            return images
        return recolour(images, colour)

    def usable(self, stored: Tensor) -> Tensor:
        """Return whether each input holds enough to be described. If not, its features are 0."""
        return torch.ones((), device=stored.device)

    def as_stored(self, images: Tensor) -> Tensor:
        """Turn a DataModule's (B, 3, H, W), normalised as for ImageNet, into the cache's form."""
        images = images.float()
        mean = images.new_tensor(IMAGENET["mean"])
        std = images.new_tensor(IMAGENET["std"])
        return (images.permute(0, 2, 3, 1) * std + mean) * 255

    @property
    def recipe(self) -> dict[str, object]:
        """The network and its preprocessing, by which the cache and a stage know this encoder."""
        spec: Mapping[str, Any] = self.backbone.spec
        recipe: dict[str, object] = {
            "encoder": f"{type(self).__name__}/{self.version}",
            "weights": self.backbone.digest(),
        }
        for key in ("size", "mean", "std", "channels", "arguments", "skipped_tokens"):
            if key in spec:
                recipe[key] = spec[key]
        if spec.get("layers", 1) > 1:
            recipe["layers"] = spec["layers"]
        if spec["library"] == "own":  # The same weights may now go through other code.
            recipe["code"] = spec["architecture"]
        return recipe | getattr(self.backbone.net, "constants", {})

    @property
    def constants(self) -> dict[str, object]:
        """Further values that shape the features, for the cache's key."""
        return {}


class DepthEncoder(PhotoEncoder):
    """Draws (B, H, W, 1) millimetres as a picture that a photo backbone can read.

    Red and green are two components of the surface normal, and blue is nearness. Holes are grey,
    with no blue. The drawing follows the warp, so normals turn with a mirrored frame.
    """

    NEAREST = 0.4  # Metres.
    FARTHEST = 10.0
    FOCAL = 525 / 640  # The Kinect's, in image widths.

    @property
    def constants(self) -> dict[str, object]:
        return {"drawing": [self.NEAREST, self.FARTHEST, self.FOCAL]}

    def usable(self, stored: Tensor) -> Tensor:
        measured_share = (stored > 0).float().mean(dim=(1, 2, 3))
        return (measured_share > MIN_VALID)[:, None]

    def as_stored(self, images: Tensor) -> Tensor:
        """Convert (B, 1, H, W) metres to (B, H, W, 1) millimetres."""
        return 1000 * images.float().permute(0, 2, 3, 1)

    def planes(self, stored: Tensor) -> Tensor:
        """Return (B, 2, H, W): the log of the depth, with 0 in holes; and where it was measured."""
        metres = stored.permute(0, 3, 1, 2).float() / 1000
        is_measured = (metres > 0).float()
        log_depth = metres.clamp(self.NEAREST, self.FARTHEST).log()
        return torch.cat([log_depth * is_measured, is_measured], dim=1)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        # Dividing blurred depth by the blurred mask fills small holes, and keeps large ones from
        # bending their rims. One pixel is left all round, for the differences.
        blurred = F.avg_pool2d(F.pad(planes, (3, 3, 3, 3), "replicate"), 5, stride=1)
        total, measured_share = blurred.split(1, dim=1)  # Each is (B, 1, H + 2, W + 2).
        log_depth = total / measured_share.clamp(min=1e-3)

        # A difference of log depth, times the focal length in pixels, is the surface's slope.
        scale = self.FOCAL * planes.shape[-1] / 2
        slope_x = (log_depth[..., 1:-1, 2:] - log_depth[..., 1:-1, :-2]) * scale
        slope_y = (log_depth[..., 2:, 1:-1] - log_depth[..., :-2, 1:-1]) * scale
        normal_length = (1 + slope_x.square() + slope_y.square()).sqrt()

        log_range = math.log(self.FARTHEST / self.NEAREST)
        nearness = 1 - (log_depth[..., 1:-1, 1:-1] - math.log(self.NEAREST)) / log_range

        is_valid = measured_share[..., 1:-1, 1:-1] > 0.3
        red = 0.5 + is_valid * slope_x / normal_length / 2
        green = 0.5 + is_valid * slope_y / normal_length / 2
        blue = is_valid * nearness
        return torch.cat([red, green, blue], dim=1)
