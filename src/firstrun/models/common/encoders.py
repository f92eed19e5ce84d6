"""From pixels as the cache keeps them to a backbone's features. Training and prediction both go through here."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.media.clouds import LEAST_VALID
from firstrun.media.photos import IMAGENET
from firstrun.models.common.augment import VIEWS, recolour, warp
from firstrun.models.common.backbones import Backbone


def stored_size(size: int, finetune: bool) -> int:
    """Return the side at which photos are decoded. Fine-tuning keeps a margin, so that its random crops stay sharp."""
    return size * 5 // 4 if finetune else size


class PhotoEncoder(nn.Module):
    """Takes (B, H, W, 3) pixels from 0 to 255, and gives (B, width) features."""

    version: ClassVar[int] = 1  # Part of the key of cached features: raise it when their meaning changes.

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    @property
    def width(self) -> int:
        return sum(self.backbone.blocks)

    @property
    def recipe(self) -> dict[str, Any]:
        spec: Any = self.backbone.spec
        preprocessing = {key: spec[key] for key in ("size", "mean", "std", "channels", "arguments") if key in spec}
        if spec.get("layers", 1) > 1:
            preprocessing["layers"] = spec["layers"]
        if spec["library"] == "own":  # The same weights may now go through other code.
            preprocessing["code"] = spec["architecture"]
        preprocessing |= getattr(self.backbone.net, "constants", {})
        return {"encoder": f"{type(self).__name__}/{self.version}", "weights": self.backbone.digest(), **preprocessing}

    def as_stored(self, images: Tensor) -> Tensor:
        """Undo the DataModules' form, (B, 3, H, W) normalised as for ImageNet, into that of the cache."""
        return (
            images.permute(0, 2, 3, 1) * images.new_tensor(IMAGENET["std"]) + images.new_tensor(IMAGENET["mean"])
        ) * 255

    def planes(self, stored: Tensor) -> Tensor:
        return stored.float().permute(0, 3, 1, 2)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = planes.contiguous() / 255  # After the warp, where there are fewer pixels.
        return planes if colour is None else recolour(planes, colour)

    def prepare(self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None) -> Tensor:
        planes, size = self.planes(stored), self.backbone.size
        if planes.shape[-2:] not in [(stored_size(size, tuned),) * 2 for tuned in (False, True)]:
            planes = F.interpolate(planes, (size, size), mode="bilinear", antialias=not torch.onnx.is_in_onnx_export())
        if geometry is None and planes.shape[-1] != size:
            geometry = torch.eye(2, 3, device=stored.device).expand(stored.shape[0], 2, 3)
        return self.picture(planes if geometry is None else warp(planes, geometry, size), colour)

    def forward(self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None) -> Tensor:
        return self.backbone(self.prepare(stored, geometry, colour))

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Return the mean of the features of several views (test-time augmentation)."""
        features = []
        for view in views:
            geometry = None if view == "whole" else stored.new_tensor(VIEWS[view], dtype=torch.float32)
            features.append(self(stored, None if geometry is None else geometry.expand(stored.shape[0], 2, 3)))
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
    def recipe(self) -> dict[str, Any]:
        drawing = [self.NEAREST, self.FARTHEST, self.FOCAL]
        # Stored stages are known by this recipe, so it names these values only if they are changed.
        return super().recipe | ({} if drawing == [0.4, 10.0, 525 / 640] else {"drawing": drawing})

    def usable(self, stored: Tensor) -> Tensor:
        return ((stored > 0).float().mean((1, 2, 3)) > LEAST_VALID)[:, None]

    def as_stored(self, images: Tensor) -> Tensor:
        """Convert (B, 1, H, W) metres to (B, H, W, 1) millimetres."""
        return 1000 * images.permute(0, 2, 3, 1)

    def planes(self, stored: Tensor) -> Tensor:
        metres = stored.permute(0, 3, 1, 2).float() / 1000
        valid = (metres > 0).float()
        return torch.cat([metres.clamp(self.NEAREST, self.FARTHEST).log() * valid, valid], 1)

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        # Dividing blurred depth by the blurred mask fills small holes, and keeps large ones from bending their rims.
        total, share = F.avg_pool2d(F.pad(planes, (3, 3, 3, 3), "replicate"), 5, stride=1).split(1, 1)
        depth, step = total / share.clamp(min=1e-3), self.FOCAL * planes.shape[-1] / 2
        across = (depth[..., 1:-1, 2:] - depth[..., 1:-1, :-2]) * step
        down = (depth[..., 2:, 1:-1] - depth[..., :-2, 1:-1]) * step
        length = (1 + across.square() + down.square()).sqrt()
        near = 1 - (depth[..., 1:-1, 1:-1] - math.log(self.NEAREST)) / math.log(self.FARTHEST / self.NEAREST)
        valid = share[..., 1:-1, 1:-1] > 0.3
        return torch.cat([0.5 + valid * across / length / 2, 0.5 + valid * down / length / 2, valid * near], 1)
