"""Changes of geometry and colour, different for each sample, computed where the batch already is.

A geometry is an affine map (B, 2, 3) from output to input coordinates, which run from -1 to 1. A
colour is an affine map (B, 3, 4) on RGB. Each costs one pass over the pixels, however many effects
it combines. The random numbers are arguments, so that a sample's changes can be repeated.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# At a strength of 1.
MIN_AREA = 0.35  # Of the photo, that a crop shows.
MAX_ASPECT = 4 / 3
MAX_TURN = math.radians(10)
JITTER = 0.3  # Of brightness, contrast and saturation.
CAST = 0.05  # Of each colour channel.
DRAWS = 12  # The uniform random numbers that one sample takes: six for each kind of change.

# The fixed geometries of test-time augmentation. The setting `tta` takes the first so many.
_ZOOM = 0.8
VIEWS: dict[str, list[list[float]]] = {
    "whole": [[1, 0, 0], [0, 1, 0]],
    "mirrored": [[-1, 0, 0], [0, 1, 0]],
    "zoomed": [[_ZOOM, 0, 0], [0, _ZOOM, 0]],
    "zoomed mirrored": [[-_ZOOM, 0, 0], [0, _ZOOM, 0]],
    "close": [[_ZOOM**2, 0, 0], [0, _ZOOM**2, 0]],
    "close mirrored": [[-(_ZOOM**2), 0, 0], [0, _ZOOM**2, 0]],
}


def random_geometry(draws: Tensor, strength: float) -> Tensor:
    """Return (B, 2, 3) maps that crop, turn and mirror.

    Args:
        draws: (B, DRAWS) uniform numbers from 0 to 1, of which the first six are used.
        strength: the setting `augment`.
    """
    area, aspect, turn, mirror, x, y = draws.T[:6]  # Each is (B,).

    # The crop's width and height, as shares of the photo's.
    side = (1 - area * (1 - MIN_AREA**strength)).sqrt()
    stretch = MAX_ASPECT ** (strength * (aspect - 0.5))
    width = (side * stretch).clamp(max=1)
    height = (side / stretch).clamp(max=1)

    # Its centre, anywhere that keeps it within the photo.
    centre_x = (2 * x - 1) * (1 - width)
    centre_y = (2 * y - 1) * (1 - height)

    angle = (2 * turn - 1) * MAX_TURN * strength
    signed_width = torch.where(mirror < 0.5, -width, width)
    to_x = [signed_width * angle.cos(), -height * angle.sin(), centre_x]
    to_y = [signed_width * angle.sin(), height * angle.cos(), centre_y]
    return torch.stack(to_x + to_y, dim=1).view(-1, 2, 3)


def random_colour(draws: Tensor, strength: float) -> Tensor:
    """Return (B, 3, 4) maps that change brightness, contrast, saturation and colour cast.

    Args:
        draws: (B, DRAWS) uniform numbers from 0 to 1, of which the last six are used.
        strength: the setting `augment`.
    """
    signed = 2 * draws[:, 6:] - 1
    factors = 1 + JITTER * strength * signed.T[:3, :, None, None]
    brightness, contrast, saturation = factors  # Each is (B, 1, 1).
    cast = 1 + CAST * strength * signed[:, 3:, None]  # (B, 3, 1)

    # Saturation blends each channel with the mean of the three, and contrast with middle grey.
    mix = saturation * torch.eye(3, device=draws.device) + (1 - saturation) / 3  # (B, 3, 3)
    offset = ((1 - contrast) / 2).expand(-1, 3, 1)
    return torch.cat([mix * contrast, offset], dim=2) * brightness * cast


def warp(planes: Tensor, geometry: Tensor, size: int) -> Tensor:
    """Resample (B, channels, H, W) planes by (B, 2, 3) maps, into (B, channels, size, size)."""
    # F.affine_grid does this with a batched product that takes longer than the sampling itself.
    centres = (torch.arange(size, device=planes.device) * 2 + 1) / size - 1  # Of the pixels.
    by_column = geometry[:, :, 0, None] * centres  # (B, 2, size)
    by_row = geometry[:, :, 1, None] * centres + geometry[:, :, 2, None]
    source_x = by_column[:, 0, None, :] + by_row[:, 0, :, None]  # (B, size, size)
    source_y = by_column[:, 1, None, :] + by_row[:, 1, :, None]
    grid = torch.stack([source_x, source_y], dim=-1)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def recolour(images: Tensor, colour: Tensor) -> Tensor:
    """Apply (B, 3, 4) maps to (B, 3, H, W) images, whose values stay between 0 and 1."""
    mix = colour[..., :3]
    offset = colour[..., 3:]
    pixels = torch.baddbmm(offset, mix, images.flatten(2))  # (B, 3, H W)
    return pixels.clamp_(0, 1).view_as(images)
