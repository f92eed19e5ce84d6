"""The networks of Robot Vision 2009: an encoder that evens out the lighting, and the boundary of the unknown."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Batch

# Gamma, the gain at the centre against the corners, and the side of a blur in pixels at 224.
LIGHTINGS = {"as filmed": (1.0, 1.0, 1), "lamps": (1.5, 1.6, 3), "overcast": (0.7, 1.0, 1), "glare": (1.2, 0.6, 1)}


class LitEncoder(PhotoEncoder):
    """Shows a frame under a given lighting, then evens out its colour cast and exposure, from that frame alone."""

    GREY = 0.45

    def __init__(self, backbone: Backbone, lighting: str = "as filmed") -> None:
        super().__init__(backbone)
        self.lighting = lighting

    @property
    def recipe(self) -> dict[str, Any]:
        return super().recipe | {"lighting": self.lighting}

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        gamma, centre, blur = LIGHTINGS[self.lighting]
        line = torch.linspace(-1, 1, planes.shape[-1], device=planes.device).square() / 2
        planes = super().picture(planes, colour).pow(gamma) * centre ** -(line + line[:, None])
        blur = blur if planes.shape[-1] >= 112 else 1
        planes = F.avg_pool2d(planes, blur, 1, blur // 2, count_include_pad=False)
        return (planes * self.GREY / planes.mean((2, 3), keepdim=True).clamp(min=0.02)).clamp(0, 1)


class Boundary(nn.Module):
    """Likeness to each room -> logits for each room and, last, for an unknown one.

    The weights are shared by all rooms, so what is learned with one room left out holds when all are there.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.known = nn.Parameter(torch.tensor([1.0, 0.0]))
        self.unknown = nn.Parameter(torch.zeros(()))
        self.register_buffer("centre", torch.zeros(2))
        self.register_buffer("spread", torch.ones(2))

    def standardise(self, likeness: Tensor) -> None:
        best = likeness.nan_to_num(-1).amax(1)
        self.centre.copy_(best.mean(0))
        self.spread.copy_(best.std(0, correction=0) + 1e-3)

    def forward(self, batch: Batch) -> Tensor:
        cues = (batch["likeness"] - self.centre) / self.spread
        rooms = (cues.nan_to_num() @ self.known).masked_fill(cues[..., 0].isnan(), -1e4)
        return torch.cat([rooms, self.unknown.expand(len(rooms), 1)], 1)

    def penalty(self) -> Tensor:
        return 1e-3 * self.known.square().sum()
