"""The regions of a frame, and how like they are to those of each training room.

Each region of a frame finds its best match anywhere in the room. This is image-to-class matching,
as in naive Bayes nearest neighbour (Boiman et al. 2008). So a view that training never had is
recognised if its furniture was seen from elsewhere.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.common.heads import Fitted
from firstrun.models.common.nets import on_grid
from firstrun.models.places.settings import GRID

NO_MATCH = -2.0  # Below every cosine: the likeness to a room of which nothing is remembered.
_FRAMES_AT_ONCE = 64  # So many remembered frames are compared in one product.
_GREY = 0.45  # The mean that `grey_world` gives each channel.
_DARKEST_MEAN = 0.02  # A darker channel is not scaled up any further.


def grey_world(planes: Tensor) -> Tensor:
    """Scale each channel of (B, 3, H, W) values from 0 to 1 to the same mean (Buchsbaum 1980)."""
    means = planes.mean(dim=(2, 3), keepdim=True).clamp(min=_DARKEST_MEAN)
    return (planes * _GREY / means).clamp(0, 1)


class RegionEncoder(PhotoEncoder):
    """Gives the features of each cell of a grid over the frame, side by side."""

    version = 2

    @property
    def width(self) -> int:
        return GRID**2 * self.backbone.blocks[-1]

    @property
    def recipe(self) -> dict[str, object]:
        return super().recipe | {"grid": GRID, "change": None}

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = super().picture(planes, colour)
        # Pretraining teaches a backbone to see past exposure and colour cast. Any other backbone
        # needs them evened out.
        if self.backbone.spec["pretrained"]:
            return planes
        return grey_world(planes)

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Return (B, regions * D) features of the whole frame.

        `views` is ignored, since a mirrored or zoomed view would move the regions.
        """
        _, maps = self.backbone(self.prepare(stored), with_maps=True)
        cells = on_grid(maps, GRID)  # (B, D, GRID, GRID)
        regions = cells.flatten(2).mT  # (B, regions, D)
        return regions.flatten(1)


class Memory(Fitted):
    """The training frames, as four buffers.

    - `centre`: (D,), the mean of all their regions.
    - `regions`: (frames, regions, D) in float16, less the centre and of length 1.
    - `rooms`: (frames,), the number of each one's room.
    - `levels`: (2,), the scale of familiarity that `open_set_logits` takes.
    """

    def __init__(self, room_count: int) -> None:
        super().__init__("centre", "regions", "rooms", "levels")
        self.room_count = room_count

    def fit(
        self, features: Tensor, rooms: Tensor, levels: Tensor, cells: int = GRID**2
    ) -> "Memory":
        """Remember these frames in place of any others, from their (frames, cells * D) features."""
        regions = features.unflatten(1, (cells, -1))
        centre = regions.mean(dim=(0, 1))
        regions = F.normalize(regions - centre, dim=2)
        self.fill(centre=centre, regions=regions.half(), rooms=rooms, levels=levels)
        return self

    def forward(self, features: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Return each frame's likeness to each room.

        Args:
            features: (B, regions * D).
            hidden: (B, remembered frames), true where the two must not be matched.

        Returns:
            (B, rooms): over the frame's regions, the mean of each one's highest cosine with any
            region of that room. It is `NO_MATCH` for a room that has no frame to match.
        """
        cells = self["regions"].shape[1]
        regions = features.unflatten(1, (cells, -1))
        regions = F.normalize(regions - self["centre"], dim=2)  # (B, regions, D)

        best = regions.new_full((len(regions), cells, self.room_count), NO_MATCH)
        for start in range(0, len(self["rooms"]), _FRAMES_AT_ONCE):
            chunk = slice(start, start + _FRAMES_AT_ONCE)
            remembered = self["regions"][chunk].to(regions)  # (frames, regions, D)
            # Each region's best match in each remembered frame: (B, regions, frames).
            by_frame = torch.einsum("bcd,fkd->bcfk", regions, remembered).amax(dim=3)
            if hidden is not None:
                by_frame = by_frame.masked_fill(hidden[:, None, chunk], NO_MATCH)
            rooms = self["rooms"][chunk].expand_as(by_frame)
            best = best.scatter_reduce(dim=2, index=rooms, src=by_frame, reduce="amax")
        return best.mean(dim=1)
