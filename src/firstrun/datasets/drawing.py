"""Pictures that a tiny untrained network can tell apart."""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.io.files import replacing


def colour(hue: float, saturation: float = 0.6, value: float = 0.8) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def stripes(size: tuple[int, int], angle: float, count: float, phase: float = 0.0) -> np.ndarray:
    """Draw stripes, as (height, width, 1) from 0 to 1."""
    y, x = np.mgrid[: size[1], : size[0]] / max(size)
    return (
        0.5 + 0.5 * np.sin(2 * np.pi * (count * (x * np.cos(angle) + y * np.sin(angle)) + phase))
    )[..., None]


def disc(size: tuple[int, int], centre: np.ndarray, radius: float) -> np.ndarray:
    """Draw a disc, as a (height, width, 1) mask. The centre is in shares of the width and height."""
    y, x = np.mgrid[: size[1], : size[0]]
    return (np.hypot(x - centre[0] * size[0], y - centre[1] * size[1]) < radius * min(size))[
        ..., None
    ]


def scene(
    size: tuple[int, int], kind: int, kinds: int, generator: np.random.Generator
) -> np.ndarray:
    """Draw stripes of two colours, whose hues, direction and width all tell the kind."""
    turn = kind / kinds + generator.normal(0, 0.01)
    share = stripes(size, np.pi * turn, 3 + 2 * (kind % 3), generator.random())
    return share * colour(turn) + (1 - share) * colour(2 * turn + 0.3, 0.5, 0.45)


def save(path: Path, pixels: np.ndarray, generator: np.random.Generator, **options: Any) -> None:
    noisy = (pixels + generator.normal(0, 0.015, pixels.shape)).clip(0, 1)
    with replacing(path) as file:
        Image.fromarray((255 * noisy).astype(np.uint8)).save(
            file, "PNG" if path.suffix == ".png" else "JPEG", **options
        )
