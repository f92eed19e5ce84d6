"""Photos as if they were taken in the dark, in glare or out of focus.

They serve to learn when a photo can be trusted, and to test that.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from firstrun.media.photos import PhotoDecoder, PhotoSource, read_photo

NOISE = 2.0  # The standard deviation of the noise in the dark, in grey levels.
# The range of each kind of random change, from slight to hopeless. An amount is the factor of the
# exposure, or the blur as a share of the photo's width.
AMOUNTS = {"dark": (0.25, 0.005), "glare": (2.0, 32.0), "blur": (0.004, 0.08)}
KIND_PROBABILITIES = (0.5, 0.25, 0.25)  # In the order of AMOUNTS.
RANDOM = "random"


def degraded(photo: Image.Image, kind: str, amount: float, rng: np.random.Generator) -> Image.Image:
    """Return a worse copy of a photo.

    Args:
        kind: "dark", "glare" or "blur".
        amount: the factor of the brightness, or the blur's radius as a share of the width.
        rng: draws the noise in the dark.
    """
    if kind == "blur":
        return photo.filter(ImageFilter.GaussianBlur(amount * photo.width))
    pixels = np.asarray(photo, np.float32) * amount
    if kind == "dark":
        pixels += NOISE * rng.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _random_change(rng: np.random.Generator) -> tuple[str, float]:
    """Draw a kind of change, and its amount from a log-uniform distribution."""
    kind = str(rng.choice(list(AMOUNTS), p=KIND_PROBABILITIES))
    log_low, log_high = sorted(np.log(AMOUNTS[kind]))
    return kind, float(np.exp(rng.uniform(log_low, log_high)))


@dataclass(frozen=True)
class DegradedDecoder(PhotoDecoder):
    """Decodes a photo with a `change`, which is KIND:AMOUNT, such as "dark:0.1", or RANDOM.

    All that is random is seeded by the photo's pixels, so a photo always gives the same array.
    """

    change: str = RANDOM

    def decode(self, path: PhotoSource) -> np.ndarray:
        photo = read_photo(path)
        rng = np.random.default_rng(zlib.crc32(photo.tobytes()))
        kind, _, amount_text = self.change.partition(":")
        if kind == RANDOM:
            kind, amount = _random_change(rng)
        else:
            amount = float(amount_text)

        changed = degraded(photo, kind, amount, rng)
        resized = changed.resize((self.size, self.size), Image.Resampling.BICUBIC, reducing_gap=3)
        return np.asarray(resized)
