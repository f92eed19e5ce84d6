"""A frame as a grid of regions, as filmed or harshly changed."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.places.method import GRID, Change


def grey_world(planes: Tensor) -> Tensor:
    """Scales each channel to the same mean."""
    return (planes * 0.45 / planes.mean((2, 3), keepdim=True).clamp(min=0.02)).clamp(0, 1)


class RegionEncoder(PhotoEncoder):
    """The features of each cell of the grid, side by side."""

    version = 2

    def __init__(self, backbone: Backbone, change: Change | None = None) -> None:
        super().__init__(backbone)
        self.change = change

    @property
    def width(self) -> int:
        return GRID**2 * self.backbone.region_width

    @property
    def recipe(self) -> dict[str, Any]:
        return super().recipe | {"grid": GRID, "change": self.change}

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = super().picture(planes, colour)
        # Pretraining teaches a backbone to see past exposure and colour cast. Any other needs them evened out.
        return planes if self.backbone.blueprint["pretrained"] else grey_world(planes)

    def _changed(self, stored: Tensor, change: Change) -> Tensor:
        geometry = stored.new_tensor([[change.zoom, 0, change.step], [0, change.zoom, 0]], dtype=torch.float32)
        grey = self.prepare(stored, geometry.expand(len(stored), 2, 3)).mean(1, keepdim=True)
        grey = ((grey - grey.mean((2, 3), keepdim=True)) * change.contrast + change.brightness).clamp(0, 1)
        reach = round(change.blur * grey.shape[-1] / 2)
        grey = F.avg_pool2d(grey, 2 * reach + 1, 1, reach, count_include_pad=False)
        # The same grain for every frame, so that a frame's features depend on nothing else.
        grain = torch.randn(grey.shape[1:], generator=torch.Generator().manual_seed(0)).to(grey.device)
        return (grey + change.noise * grain).clamp(0, 1).expand(-1, 3, -1, -1)

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Mirrored or zoomed views would move the regions, so there is only the whole one."""
        frames = self._changed(stored, self.change) if self.change else self.prepare(stored)
        return self.backbone.regions(frames, GRID).flatten(1)
