"""Pictures for the demo data, which even a tiny untrained network can tell apart.

A size is (width, height), as in Pillow. Pixels are floats from 0 to 1.
"""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.io.files import replacing

PIXEL_NOISE = 0.015  # The standard deviation of what `save` adds.


def colour(hue: float, saturation: float = 0.6, value: float = 0.8) -> np.ndarray:
    """Return (3,) red, green and blue. The hue is in turns of the colour wheel."""
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def stripes(size: tuple[int, int], angle: float, count: float, phase: float = 0.0) -> np.ndarray:
    """Draw a sine grating.

    Args:
        size: the width and height.
        angle: the direction across the stripes, in radians.
        count: how many stripes fit into the length of the longer side.
        phase: how far they are shifted, in stripes.

    Returns:
        (height, width, 1) values from 0 to 1.
    """
    width, height = size
    y, x = np.mgrid[:height, :width] / max(size)
    distance = x * np.cos(angle) + y * np.sin(angle)
    wave = np.sin(2 * np.pi * (count * distance + phase))
    return (0.5 + 0.5 * wave)[..., None]


def disc(size: tuple[int, int], centre: np.ndarray, radius: float) -> np.ndarray:
    """Draw a disc, as a (height, width, 1) mask.

    The centre is in shares of the width and height, and the radius is a share of the shorter side.
    """
    width, height = size
    y, x = np.mgrid[:height, :width]
    distance = np.hypot(x - centre[0] * width, y - centre[1] * height)
    is_inside = distance < radius * min(size)
    return is_inside[..., None]


def scene(
    size: tuple[int, int], kind: int, kinds: int, generator: np.random.Generator
) -> np.ndarray:
    """Draw stripes of two colours, whose hues, direction and width all tell the kind.

    Returns:
        (height, width, 3) pixels, which differ a little from call to call.
    """
    hue = kind / kinds + generator.normal(0, 0.01)
    share = stripes(size, angle=np.pi * hue, count=3 + 2 * (kind % 3), phase=generator.random())
    bright = colour(hue)
    dark = colour(2 * hue + 0.3, saturation=0.5, value=0.45)
    return share * bright + (1 - share) * dark


def save(path: Path, pixels: np.ndarray, generator: np.random.Generator, **options: Any) -> None:
    """Add a little noise, and write a PNG or a JPEG. `options` go to Pillow's `save`."""
    noisy = pixels + generator.normal(0, PIXEL_NOISE, pixels.shape)
    image = Image.fromarray((255 * noisy.clip(0, 1)).astype(np.uint8))
    image_format = "PNG" if path.suffix == ".png" else "JPEG"
    with replacing(path) as file:
        image.save(file, image_format, **options)
