"""Photos as taken in the dark, in glare or out of focus: to learn when to trust one, and to test that."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from firstrun.media.photos import PhotoDecoder, read_photo

NOISE = 2.0  # Grey levels, in the dark.
# The range of each kind of random change, from slight to hopeless: the exposure's factor, or the blur in widths.
AMOUNTS = {"dark": (0.25, 0.005), "glare": (2.0, 32.0), "blur": (0.004, 0.08)}
RANDOM = "random"


def degraded(
    photo: Image.Image, kind: str, amount: float, generator: np.random.Generator
) -> Image.Image:
    """Return the photo with its brightness scaled by `amount`, or blurred by that share of its width."""
    if kind == "blur":
        return photo.filter(ImageFilter.GaussianBlur(amount * photo.width))
    pixels = np.asarray(photo, np.float32) * amount
    if kind == "dark":
        pixels += NOISE * generator.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


@dataclass(frozen=True)
class DegradedDecoder(PhotoDecoder):
    """Decodes a photo with a `change`: KIND:AMOUNT, or RANDOM. What is random follows from the photo alone."""

    change: str = RANDOM

    def decode(self, path: Path) -> np.ndarray:
        photo = read_photo(path)
        generator = np.random.default_rng(zlib.crc32(photo.tobytes()))
        kind, _, written = self.change.partition(":")
        if kind == RANDOM:
            kind = str(generator.choice(list(AMOUNTS), p=(0.5, 0.25, 0.25)))
            amount = float(np.exp(generator.uniform(*sorted(np.log(AMOUNTS[kind])))))
        else:
            amount = float(written)
        changed = degraded(photo, kind, amount, generator)
        return np.asarray(
            changed.resize((self.size, self.size), Image.Resampling.BICUBIC, reducing_gap=3)
        )
