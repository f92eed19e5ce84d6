"""Changes of geometry and colour, different for each sample, computed where the batch already is.

A geometry is an affine map (batch, 2, 3) from output to input coordinates in -1..1. A colour is an affine map
(batch, 3, 4) on RGB. Each costs one pass over the pixels, however many effects it combines.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_AREA, MAX_ASPECT, MAX_TURN, JITTER, CAST = 0.35, 4 / 3, math.radians(10), 0.3, 0.05
CHANCES = 12  # The uniform random numbers that one sample's changes take: six for each kind.
_ZOOM = 0.8
VIEWS: dict[str, list[list[float]]] = {
    "whole": [[1, 0, 0], [0, 1, 0]],
    "mirrored": [[-1, 0, 0], [0, 1, 0]],
    "zoomed": [[_ZOOM, 0, 0], [0, _ZOOM, 0]],
    "zoomed mirrored": [[-_ZOOM, 0, 0], [0, _ZOOM, 0]],
    "close": [[_ZOOM**2, 0, 0], [0, _ZOOM**2, 0]],
    "close mirrored": [[-(_ZOOM**2), 0, 0], [0, _ZOOM**2, 0]],
}


def random_geometry(chance: Tensor, strength: float) -> Tensor:
    """Return a random crop, turn and mirroring for each row of `chance`."""
    area, aspect, turn, mirror, x, y = chance.T[:6]
    side = (1 - area * (1 - MIN_AREA**strength)).sqrt()
    stretch = MAX_ASPECT ** (strength * (aspect - 0.5))
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    angle = (2 * turn - 1) * MAX_TURN * strength
    across = torch.where(mirror < 0.5, -width, width)
    top = [across * angle.cos(), -height * angle.sin(), (2 * x - 1) * (1 - width)]
    bottom = [across * angle.sin(), height * angle.cos(), (2 * y - 1) * (1 - height)]
    return torch.stack(top + bottom, 1).view(-1, 2, 3)


def random_colour(chance: Tensor, strength: float) -> Tensor:
    """Return a random brightness, contrast, saturation and colour cast for each row of `chance`."""
    signed = 2 * chance[:, 6:] - 1
    brightness, contrast, saturation = 1 + JITTER * strength * signed.T[:3, :, None, None]
    cast = 1 + CAST * strength * signed[:, 3:, None]
    mix = saturation * torch.eye(3, device=chance.device) + (1 - saturation) / 3
    return torch.cat([mix * contrast, ((1 - contrast) / 2).expand(-1, 3, 1)], 2) * brightness * cast


def warp(planes: Tensor, geometry: Tensor, size: int) -> Tensor:
    # F.affine_grid does this with a batched product that takes longer than the sampling itself.
    steps = (torch.arange(size, device=planes.device) * 2 + 1) / size - 1
    across = geometry[:, :, 0, None] * steps
    down = geometry[:, :, 1, None] * steps + geometry[:, :, 2, None]
    grid = torch.stack([across[:, axis, None] + down[:, axis, :, None] for axis in (0, 1)], -1)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def recolour(images: Tensor, colour: Tensor) -> Tensor:
    return (
        torch.baddbmm(colour[..., 3:], colour[..., :3], images.flatten(2))
        .clamp_(0, 1)
        .view_as(images)
    )
