"""A transform moves photo, depth and points together, and invents nothing."""

import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from firstrun.datasets.rooms.paired import transform_together

SIDE = 48


def moved(*steps):
    """Return the depth, x, y and z of a wall 2 m away, whose 640 x 480 pixels are 1 cm apart."""
    positions = (torch.arange(SIDE) + 0.5) / SIDE - 0.5
    y, x = torch.meshgrid(4.8 * positions, 6.4 * positions, indexing="ij")
    depth = torch.full_like(x, 2)
    transform = v2.Compose([*steps, v2.Resize((SIDE, SIDE)), v2.ToImage()])
    photo = Image.new("RGB", (640, 480))
    _, planes = transform_together(transform, photo, torch.stack([depth, x, y, depth]))
    return planes


@pytest.mark.parametrize("fill", [0, 128, 255, (124, 116, 104)])
def test_padding_has_no_depth(fill):
    for step in (v2.RandomRotation((30, 30), fill=fill), v2.Pad(100, fill=fill)):
        planes = moved(step)
        assert not planes[:, 0, 0].any()
        assert planes[0, SIDE // 2, SIDE // 2] == 2


@pytest.mark.parametrize(
    "step",
    [
        v2.Identity(),
        v2.CenterCrop((200, 500)),
        v2.RandomHorizontalFlip(1),
        v2.RandomVerticalFlip(1),
        v2.RandomRotation((90, 90), expand=True),
        v2.RandomRotation((180, 180)),
        v2.RandomRotation((30, 30)),
    ],
)
def test_x_points_right_and_y_down(step):
    _, x, y, _ = moved(step)
    middle = SIDE // 2
    near = middle - 12
    far = middle + 12
    # Along a row only x grows, and along a column only y. A pixel of depth is 13 cm wide.
    assert x[middle, far] - x[middle, near] > 2
    assert y[middle, far] - y[middle, near] == pytest.approx(0, abs=0.2)
    assert y[far, middle] - y[near, middle] > 0.8
    assert x[far, middle] - x[near, middle] == pytest.approx(0, abs=0.2)
