"""How much a frame looks like each training room.

Each region of a frame finds its best match anywhere in the room (image-to-class matching, as in naive Bayes nearest
neighbour, Boiman et al. 2008). So a view that training never had is recognised if its furniture was
seen from elsewhere.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from firstrun.models.common.backbones import on_grid
from firstrun.models.common.branches import PhotoEncoder
from firstrun.models.common.heads import Fitted
from firstrun.models.places.settings import GRID, LEAD, SHARPNESS, USUAL_UNKNOWN_SHARE

NO_MATCH = -2.0  # Below every cosine: the likeness to a room of which nothing is remembered.
_FRAMES_AT_ONCE = 64


def grey_world(planes: Tensor) -> Tensor:
    """Scale each channel to the same mean (Buchsbaum 1980)."""
    return (planes * 0.45 / planes.mean((2, 3), keepdim=True).clamp(min=0.02)).clamp(0, 1)


class RegionEncoder(PhotoEncoder):
    """The features of each cell of the grid, side by side."""

    version = 2

    @property
    def width(self) -> int:
        return GRID**2 * self.backbone.blocks[-1]

    @property
    def recipe(self) -> dict[str, object]:
        return super().recipe | {"grid": GRID, "change": None}

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = super().picture(planes, colour)
        # Pretraining teaches a backbone to see past exposure and colour cast. Any other needs them evened out.
        return planes if self.backbone.spec["pretrained"] else grey_world(planes)

    def averaged(self, stored: Tensor, views: Sequence[str]) -> Tensor:
        """Return the regions' features. Mirrored or zoomed views would move them, so there is only the whole one."""
        return (
            on_grid(self.backbone(self.prepare(stored), with_maps=True)[1], GRID)
            .flatten(2)
            .mT.flatten(1)
        )


def margins(likeness: Tensor, lead: float = LEAD) -> Tensor:
    """Return the best room's likeness less a share of the others' mean. Bad light lowers all, but not this much."""
    known, best = likeness > NO_MATCH, likeness.amax(1)
    others = ((likeness * known).sum(1) - best) / (known.sum(1) - 1).clamp(min=1)
    return best - lead * torch.where(known.sum(1) > 1, others, best)


def leave_one_room_out(likeness: Tensor, rooms: Tensor, lead: float = LEAD) -> Tensor:
    """Return the median margin of frames from unknown rooms, and how much higher that of known rooms' frames is.

    `likeness` is that of labelled frames to a memory that lacks them and their neighbours.
    """

    def median(values: Tensor) -> float | None:
        usable = values[values.amax(1) > NO_MATCH]
        return float(margins(usable, lead).quantile(0.5)) if len(usable) else None

    high = median(likeness) or 1.0
    low = (
        median(likeness.scatter(1, rooms[:, None], NO_MATCH)) or high / 2
    )  # With one room, this is a guess.
    return torch.tensor([low, max(high - low, 1e-3)])


class Memory(Fitted):
    """The training frames: their `regions`, less the `centre` and of length 1; their `rooms`; and the `levels`."""

    def __init__(self, room_count: int) -> None:
        super().__init__("centre", "regions", "rooms", "levels")
        self.room_count, self.lead = room_count, LEAD

    def fit(
        self, features: Tensor, rooms: Tensor, levels: Tensor, cells: int = GRID**2
    ) -> "Memory":
        regions = features.unflatten(1, (cells, -1))
        centre = regions.mean((0, 1))
        self.fill(
            centre=centre,
            regions=F.normalize(regions - centre, dim=2).half(),
            rooms=rooms,
            levels=levels,
        )
        return self

    def forward(self, features: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Return (frames, rooms) mean cosines. `hidden` (frames, remembered frames) marks those not to be matched."""
        cells = self["regions"].shape[1]
        points = F.normalize(features.unflatten(1, (cells, -1)) - self["centre"], dim=2)
        best = points.new_full((len(points), cells, self.room_count), NO_MATCH)
        for start in range(0, len(self["rooms"]), _FRAMES_AT_ONCE):
            some = slice(start, start + _FRAMES_AT_ONCE)
            by_frame = torch.einsum("bcd,fkd->bcfk", points, self["regions"][some].to(points)).amax(
                3
            )
            if hidden is not None:
                by_frame = by_frame.masked_fill(hidden[:, None, some], NO_MATCH)
            best = best.scatter_reduce(2, self["rooms"][some].expand_as(by_frame), by_frame, "amax")
        return best.mean(1)

    def logits(self, likeness: Tensor, boundary: float, unknown_share: float) -> Tensor:
        """Return (frames, rooms + 1) logits. UK wins below a familiarity of `boundary`.

        Familiarity is 0 for a typical frame of a room that the memory lacks, and 1 for one of a room that it has.
        """
        unknown_level, gap = self["levels"]
        familiarity = (margins(likeness, self.lead) - unknown_level) / gap
        rooms = SHARPNESS * (likeness - likeness.amax(1, keepdim=True)) / gap
        unknown = SHARPNESS * (boundary - familiarity) + float(
            logit(unknown_share) - logit(USUAL_UNKNOWN_SHARE)
        )
        return torch.cat([rooms.masked_fill(likeness <= NO_MATCH, -1e4), unknown[:, None]], 1)
