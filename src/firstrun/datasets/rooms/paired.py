"""One draw of a user's transform, applied alike to a photo, its depth and its points."""

from copy import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from firstrun.datasets.loading import Transform
from firstrun.errors import InputError

# The number of the depth's first pixel. Whatever a user's own transform pads with is lower.
_FIRST_NUMBER = 1024
_ROUNDING = 0.02  # A turn that is so near to a flip or a right angle is taken for exactly that.
_FITTED_PIXELS = 2000  # About so many tell how the frame was turned.

# These transforms of torchvision's v2 take no mask along.
_PHOTO_ONLY = (v2.AutoAugment, v2.RandAugment, v2.TrivialAugmentWide, v2.AugMix, v2.Lambda)

# For the test of whether a transform moves what is in a photo.
_GRID = 12  # The test picture has this many blocks along each side.
_BLOCK_SHAPE = (40, 54)  # In pixels, so that the picture is about as large as a Kinect's.
_TRIALS = 16
_MIN_CORRELATION = 0.8


def moves_together(transform: Transform) -> bool:
    """Return whether the transform takes the depth along, as torchvision's v2 transforms do."""
    if not isinstance(transform, v2.Transform) or isinstance(transform, _PHOTO_ONLY):
        return False
    steps = getattr(transform, "transforms", ())  # Those of a Compose, or the like.
    return all(moves_together(step) for step in steps)


def _block_brightness(picture: Image.Image | Tensor) -> Tensor:
    """Return the mean brightness of each block of the grid, as a vector."""
    grey = torch.as_tensor(v2.functional.to_image(picture)).float().mean(dim=0)
    return F.adaptive_avg_pool2d(grey[None], _GRID).flatten()


def refuse_moving(transform: Transform) -> None:
    """Refuse a transform that cannot take the depth along, if it moves what is in the photo.

    It is tried on a grid of random grey blocks. A change of colours leaves their brightness
    correlated with what it was, while a crop or a flip does not.
    """
    greys = np.random.default_rng(0).integers(64, 192, (_GRID, _GRID))
    pixels = np.kron(greys, np.ones(_BLOCK_SHAPE)).astype(np.uint8)
    photo = Image.fromarray(pixels).convert("RGB")

    correlations = []
    with torch.random.fork_rng([]):  # The user's random numbers stay as they were.
        torch.manual_seed(0)
        for _ in range(_TRIALS):
            before = _block_brightness(photo)
            after = _block_brightness(transform(photo))
            correlations.append(float(torch.stack([before, after]).corrcoef()[0, 1]))
    if min(correlations) < _MIN_CORRELATION:
        raise InputError(
            "this transform moves the photo without the depth; "
            "build it of torchvision.transforms.v2"
        )


def transform_together(
    transform: Transform, photo: Image.Image, planes: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply one draw of a transform to a photo and to its depth.

    The transform never sees the depth. It moves a mask that numbers the depth's pixels, and the
    values are then looked up by those numbers. So no value is blended, scaled or recoloured.

    Args:
        transform: one of torchvision's v2.
        photo: of any size.
        planes: (1, S, S) depth; or (4, S, S) depth, x, y and z.

    Returns:
        The transformed photo, and planes of the same shape as before, with 0 in any padding.
    """
    size = planes.shape[-1]
    numbers = _FIRST_NUMBER + torch.arange(size**2, dtype=torch.int32).view(size, size)
    rows = ((torch.arange(photo.height) + 0.5) * size / photo.height).long()
    columns = ((torch.arange(photo.width) + 0.5) * size / photo.width).long()
    mask = tv_tensors.Mask(numbers[rows][:, columns])  # As large as the photo.

    image, moved = _with_empty_padding(transform)(photo, mask)
    moved = F.interpolate(moved[None, None].float(), (size, size), mode="nearest-exact")
    sources = moved[0, 0].round().long() - _FIRST_NUMBER  # (S, S), negative in the padding.

    planes = planes.flatten(1)[:, sources.clamp(min=0)] * (sources >= 0)
    if len(planes) > 1:
        # x and y follow the frame, so that they still point right and down.
        turn = _turn_of(sources, photo.size)
        planes[1:3] = torch.einsum("ij,ihw->jhw", turn, planes[1:3])
    return image, planes


def _with_empty_padding(transform: Any) -> Any:
    """Return a shallow copy that pads masks with 0. They would get the photo's `fill`."""
    if hasattr(transform, "transforms"):
        transform = copy(transform)
        vars(transform)["transforms"] = [_with_empty_padding(step) for step in transform.transforms]
    elif isinstance(getattr(transform, "_fill", None), dict):
        transform = copy(transform)
        transform._fill = {**transform._fill, tv_tensors.Mask: 0}
    return transform


def _turn_of(sources: Tensor, photo_size: tuple[int, int]) -> Tensor:
    """Return the (2, 2) rotation or reflection that takes the new x and y to the original ones.

    Args:
        sources: (S, S), the original pixel that each shows, or a negative number.
        photo_size: the original's width and height, in which its pixels are square.
    """
    size = len(sources)
    shown = (sources >= 0).nonzero()  # (pixels, 2): a row and a column.
    shown = shown[:: len(shown) // _FITTED_PIXELS + 1]
    if len(shown) < 3:
        return torch.eye(2)
    numbers = sources[shown[:, 0], shown[:, 1]]
    original = torch.stack([numbers % size, numbers // size], dim=1) * torch.tensor(photo_size)
    new = shown.flip(1).double()

    # The affine map between the two, less its stretching (a polar decomposition).
    linear = torch.linalg.lstsq(new - new.mean(dim=0), original.double()).solution.T
    left, _, right = torch.linalg.svd(linear)
    turn = (left @ right).float()
    if (turn - turn.round()).abs().max() < _ROUNDING:
        return turn.round()
    return turn
