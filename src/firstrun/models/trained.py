"""The parts of a stored model as plain torch modules, which take what the DataModules give and export to ONNX."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.media.normalisation import IMAGENET
from firstrun.models.augment import VIEWS
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Heads, unit_blocks
from firstrun.models.plain import Logistic
from firstrun.models.projection import Projection


def resized(planes: Tensor, size: int) -> Tensor:
    """Square, and untouched if it has that size."""
    if planes.shape[-2:] == (size, size):
        return planes
    return F.interpolate(planes, (size, size), mode="bilinear", antialias=not torch.onnx.is_in_onnx_export())


class PhotoFeatures(nn.Module):
    """From photos of any size, normalised as for ImageNet, to the encoder's features, averaged over `tta` views."""

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: PhotoEncoder, tta: int = 1) -> None:
        super().__init__()
        self.encoder, self.views = encoder, list(VIEWS.values())[:tta]
        for name, values in IMAGENET.items():
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def planes(self, images: Tensor) -> Tensor:
        """As the encoder's `picture` takes them."""
        return (images * self.std + self.mean) * 255

    def pictures(self, images: Tensor) -> list[Tensor]:
        """What the backbone sees, in each view."""
        planes, pictures = self.planes(images), []
        for (across, _, _), _ in self.views:
            top, left = (round(side * (1 - abs(across)) / 2) for side in planes.shape[-2:])
            view = planes[..., top : planes.shape[-2] - top, left : planes.shape[-1] - left]
            view = resized(view.flip(-1) if across < 0 else view, self.encoder.backbone.size)
            pictures.append(self.encoder.picture(view.clone(), None))
        return pictures

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([self.encoder.backbone(picture) for picture in self.pictures(images)]).mean(0)


class DepthFeatures(PhotoFeatures):
    """From (B, 1, H, W) metres, with 0 for no measurement."""

    def planes(self, images: Tensor) -> Tensor:
        return self.encoder.planes(1000 * images.permute(0, 2, 3, 1))


class Head(nn.Module):
    """From one branch's features to logits: stored heads, behind a projection if there is one."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, heads: Mapping[str, Any], branch: str, projection: Projection | None = None) -> None:
        super().__init__()
        self.linear, self.blocks = Heads.restored(heads).linears[branch], projection["blocks"] if projection else None
        if projection:
            self.register_buffer("centre", torch.from_numpy(projection["centre"]))
            self.register_buffer("matrix", torch.from_numpy(projection["matrix"]))

    def forward(self, features: Tensor) -> Tensor:
        if self.blocks:
            features = (unit_blocks(features, self.blocks) - self.centre) @ self.matrix
        return self.linear(features)[:, 0]


class Affine(nn.Module):
    """A logistic regression's logits, from as many leading features as it has weights."""

    def __init__(self, logistic: Logistic) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.tensor(a).float()) for a in (logistic["weights"], logistic["bias"])
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features[:, : self.weight.shape[1]], self.weight, self.bias)
