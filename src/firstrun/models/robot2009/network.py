"""The networks of Robot Vision 2009: an encoder that evens out the lighting, and the boundary of the unknown."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Batch

GRID = 4


class Lighting(NamedTuple):
    gamma: float = 1.0
    centre: float = 1.0  # The gain in the middle of the frame, against its corners.
    noise: float = 0.0  # A camera that lacks light adds noise and blur.


LIGHTINGS = {
    "as filmed": Lighting(),
    "dim": Lighting(1.5, 1.0, 0.02),
    "lamps": Lighting(1.3, 1.8, 0.01),
    "glare": Lighting(0.7, 0.7),
}


def _blurred(planes: Tensor) -> Tensor:
    """By about a pixel in 224; smaller pictures are soft enough."""
    return F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False) if planes.shape[-1] >= 112 else planes


class LitEncoder(PhotoEncoder):
    """Shows a frame under a given lighting, then evens out its noise, cast and exposure, from that frame alone."""

    GREY = 0.45
    grain: Tensor

    def __init__(self, backbone: Backbone, lighting: str = "as filmed") -> None:
        super().__init__(backbone)
        self.lighting = lighting
        # The same for every frame, so that a frame's features depend on nothing else.
        grain = torch.randn(3, backbone.size, backbone.size, generator=torch.Generator().manual_seed(0))
        self.register_buffer("grain", grain, persistent=False)

    @property
    def recipe(self) -> dict[str, Any]:
        return super().recipe | {"lighting": self.lighting}

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        (gamma, centre, noise), planes = LIGHTINGS[self.lighting], super().picture(planes, colour)
        line = torch.linspace(-1, 1, planes.shape[-1], device=planes.device).square() / 2
        planes = (_blurred(planes) if noise else planes).pow(gamma) * centre ** -(line + line[:, None])
        planes = _blurred((planes + noise * self.grain).clamp(min=0))
        return (planes * self.GREY / planes.mean((2, 3), keepdim=True).clamp(min=0.02)).clamp(0, 1)


class RegionEncoder(LitEncoder):
    """The features of each cell of a grid, side by side."""

    @property
    def width(self) -> int:
        return GRID**2 * self.backbone.region_width

    def averaged(self, stored: Tensor, views: Any) -> Tensor:
        """Mirrored or zoomed views would move the regions, so there is only the whole one."""
        return self.backbone.regions(self.prepare(stored), GRID).flatten(1)


class Boundary(nn.Module):
    """Likeness to each room -> logits for each room and, last, for an unknown one.

    The weights are shared by all rooms, so what is learned with one room left out holds when all are there. The
    unknown room's logit rises with the runner-up's: bad light lowers every likeness, but only a known room stands out.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.known = nn.Parameter(torch.tensor([1.0, 0.0]))
        self.unknown = nn.Parameter(torch.zeros(2))
        self.register_buffer("centre", torch.zeros(2))
        self.register_buffer("spread", torch.ones(2))

    def standardise(self, likeness: Tensor) -> None:
        best = likeness.nan_to_num(-1).amax(1)
        self.centre.copy_(best.mean(0))
        self.spread.copy_(best.std(0, correction=0) + 1e-3)

    def forward(self, batch: Batch) -> Tensor:
        cues = (batch["likeness"] - self.centre) / self.spread
        rooms = (cues.nan_to_num() @ self.known).masked_fill(cues[..., 0].isnan(), -1e4)
        runner_up = F.pad(rooms, (0, 1), value=-1e4).topk(2, 1).values[:, 1:]
        return torch.cat([rooms, self.unknown[0] + self.unknown[1].sigmoid() * runner_up * (runner_up > -1e3)], 1)

    def penalty(self) -> Tensor:
        return 1e-3 * self.known.square().sum() + 0.02 * self.unknown[1].square()
