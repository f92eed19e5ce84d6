"""How much a frame looks like each training room.

Each region of a frame finds its best match anywhere in the room (image-to-class matching, as in naive Bayes nearest
neighbour, Boiman et al. 2008). So a view that training never had is recognised if its furniture was
seen from elsewhere.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from firstrun.models.common.backbones import Backbone
from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.places.settings import GRID, Change
from firstrun.vectors import unit

_PRODUCTS_AT_ONCE = 1 << 25


def grey_world(planes: Tensor) -> Tensor:
    """Scales each channel to the same mean (Buchsbaum 1980)."""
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


class Memory(TypedDict):
    """`regions` is (frames, regions, values), centred and of length 1. `rooms` has each frame's room."""

    centre: np.ndarray
    regions: np.ndarray
    rooms: np.ndarray


def remember(regions: np.ndarray, rooms: np.ndarray) -> Memory:
    centre = regions.mean((0, 1))
    return {"centre": centre, "regions": unit(regions - centre).astype(np.float16), "rooms": rooms}


def likeness(memory: Memory, regions: np.ndarray, count: int, hidden: np.ndarray | None = None) -> np.ndarray:
    """(frames, rooms) mean cosines; NaN for a room with nothing to match. `hidden` is (frames, remembered frames)."""
    points = unit(regions - memory["centre"])
    cells, width = points.shape[1:]
    cosines = np.full((len(points), count), np.nan, np.float32)
    for room in np.unique(memory["rooms"]):
        own = np.flatnonzero(memory["rooms"] == room)
        known = memory["regions"][own].astype(np.float32).reshape(-1, width)
        step = _PRODUCTS_AT_ONCE // (len(known) * cells) + 1
        for rows in np.split(np.arange(len(points)), range(step, len(points), step)):
            by_frame = (points[rows].reshape(-1, width) @ known.T).reshape(len(rows), cells, len(own), cells).max(3)
            if hidden is not None:
                by_frame = np.where(hidden[np.ix_(rows, own)][:, None], np.nan, by_frame)
            cosines[rows, room] = np.fmax.reduce(by_frame, 2).mean(1)
    return cosines
