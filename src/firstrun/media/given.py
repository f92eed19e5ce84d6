"""The pictures that a caller gives to `identify`: paths, arrays, tensors or PIL images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.errors import InputError
from firstrun.media.photos import MAX_PIXELS

# A file or a folder; a photo in memory; or a depth image in memory, as (H, W).
Picture = Path | Image.Image | np.ndarray

_EXPECTED = (
    "a photo is (H, W, 3) uint8 in RGB, and depth is (H, W) floats in metres or whole numbers"
)


def as_picture(given: Any) -> Picture:
    """Return one of the caller's pictures in the form that the decoders take."""
    if isinstance(given, str | os.PathLike):
        return Path(given)
    if isinstance(given, Image.Image):
        if (
            given.format == "JPEG"
            and getattr(given, "tile", None)
            and getattr(given, "filename", "")
        ):
            # It has not been decoded yet. By way of its file, it is scaled just as in training.
            return Path(os.fsdecode(given.filename))  # type: ignore[attr-defined]
        if not given.mode.startswith(("I", "F")):
            return given
    if hasattr(given, "detach"):  # A tensor.
        given = given.detach().cpu()

    array = np.asarray(given)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim in (2, 3) and 0 < array.shape[0] * array.shape[1] <= MAX_PIXELS:
        if array.dtype == np.uint8 and array.shape[2:] in ((), (3,), (4,)):
            return Image.fromarray(array)
        if array.ndim == 2 and array.dtype.kind in "fiu":
            return array
    raise InputError(f"cannot take {array.dtype} of shape {array.shape} as a picture; {_EXPECTED}")


def as_groups(given: Any) -> list[list[Picture]]:
    """Return the caller's pictures, with a list for each entry; an entry may be a photo and depth.

    One picture needs no list around it, and a stack of photos is as good as a list. None is left
    out, so that a frame may lack its depth.
    """
    is_several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4
    groups = []
    for entry in given if is_several else [given]:
        members = entry if isinstance(entry, list | tuple) else [entry]
        pictures = [as_picture(member) for member in members if member is not None]
        if pictures:
            groups.append(pictures)
    return groups
