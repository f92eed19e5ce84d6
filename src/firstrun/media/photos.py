"""Photos of any mode and format, upright and in RGB."""

import io
import re
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from firstrun.errors import FileError, first_line, unreadable
from firstrun.io.files import MB, checked_size
from firstrun.media.decoder import Decoder

PhotoSource = Path | Image.Image

ENDINGS: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".png",
    ".heic",
    ".heif",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".ppm",
    ".avif",
    ".hif",
    ".jfif",
    ".jpe",
    ".mpo",
)
RAW_ENDINGS = (
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".nrw",
    ".arw",
    ".raf",
    ".orf",
    ".rw2",
    ".pef",
    ".srw",
)
# The normalisation that most pretrained networks expect.
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
MAX_PIXELS = 120_000_000
MAX_BYTES = 256 * MB
# Pillow raises any of these for a damaged file.
DAMAGE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)

_FORMATS = ("JPEG", "PNG", "AVIF", "HEIF", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_END_OF_JPEG = b"\xff\xd9"
# The bytes with which a photo starts.
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff"  # JPEG
    rb"|\x89PNG"
    rb"|II\*\0|MM\0\*"  # TIFF, and the raw formats that build on it
    rb"|IIU\0|IIR[OS]|MMOR"  # RW2 and ORF
    rb"|FUJIFILMCCD"  # RAF
    rb"|RIFF....WEBP"
    rb"|....ftyp(hei[cxms]|mif1|avif|crx )",  # HEIF, AVIF and CR3
    re.DOTALL,
)


def is_photo(path: Path) -> bool:
    """Return whether a file is a photo, by its ending or by its first bytes."""
    ending = path.suffix.lower()
    if ending in ENDINGS:
        return True
    checked_size(path, sys.maxsize)
    with path.open("rb") as file:
        start = file.read(16)
    if ending in (".mjpg", ".mjpeg"):  # Such a video starts as a JPEG does.
        return False
    return bool(_SIGNATURES.match(start))


@cache
def _prepare_formats(heif: bool) -> tuple[str, ...]:
    """Set Pillow up, and return the formats that it may try. HEIF's is loaded only if needed."""
    # Pillow warns of large photos and of damaged EXIF. But MAX_PIXELS is the limit here, and
    # damaged EXIF is no reason to talk about a photo that decodes.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    if not heif:
        return tuple(name for name in _FORMATS if name != "HEIF")

    from pi_heif import register_heif_opener

    register_heif_opener()
    return _FORMATS


def _picture_bytes(content: bytes) -> bytes:
    """Return the part of a file that Pillow can open."""
    if content.startswith(b"FUJIFILMCCD"):  # A RAF file holds a whole JPEG, with the EXIF.
        start, length = struct.unpack(">II", content[84:92])
        return content[start : start + length]
    return content


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a photo by its content, not its name. Damage found while it is open is a FileError.

    The image's `info` also has the whole file's bytes as "file", and as "ends_properly" whether it
    ends as a JPEG should.
    """
    checked_size(path, MAX_BYTES)
    too_large = f"the photo is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
    try:
        content = path.read_bytes()
        picture = _picture_bytes(content)
        formats = _prepare_formats(heif=picture[4:8] == b"ftyp")
        with Image.open(io.BytesIO(picture), formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise FileError(path, too_large)
            image.info["file"] = content
            image.info["ends_properly"] = picture.rstrip(b"\0").endswith(_END_OF_JPEG)
            yield image
    except Image.DecompressionBombError:
        raise FileError(path, too_large) from None
    except UnidentifiedImageError:
        raise FileError(path, "this is not a photo in a known format; copy it again") from None
    except DAMAGE_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # Pillow's errors have no number.
            raise FileError(path, unreadable(error)) from None
        message = f"the photo is cut or damaged ({first_line(error)}); copy it again"
        raise FileError(path, message) from None


def read_photo(
    photo: PhotoSource, size: tuple[int, int] | None = None, crop: bool = False
) -> Image.Image:
    """Read a photo from its file, or take a copy of one in memory, upright and in RGB.

    Args:
        size: the (width, height) to which the whole photo is squeezed, if any.
        crop: rather than squeeze the photo, take its largest central part of that shape.
    """
    if isinstance(photo, Image.Image):
        return _prepared(photo.copy(), size, crop)
    with opened(photo) as image:
        if size:
            # A JPEG decodes much faster at a fraction of its size. It may yet be turned, so both
            # sides must stay long enough.
            image.draft("RGB", (max(size), max(size)))
        image.load()  # Pillow turns a TIFF here, and drops its tag.
        return _prepared(image, size, crop)


def _prepared(image: Image.Image, size: tuple[int, int] | None, crop: bool) -> Image.Image:
    with suppress(*DAMAGE_ERRORS, TypeError):  # Damaged EXIF leaves the photo as it is.
        ImageOps.exif_transpose(image, in_place=True)
    photo = _to_rgb(image)
    if size is None:
        return photo.copy()
    box = _central_box(photo, size) if crop else None
    return photo.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)


def _central_box(photo: Image.Image, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of the largest central part shaped like `size`."""
    width, height = size
    scale = min(photo.width / width, photo.height / height)
    left = max(0.0, (photo.width - scale * width) / 2)
    top = max(0.0, (photo.height - scale * height) / 2)
    return left, top, photo.width - left, photo.height - top


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(image).convert("RGB")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    if image.mode == "RGB":
        return image
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale grey of 16 or 32 bits, which Pillow would merely clip to white or black."""
    grey = np.nan_to_num(np.asarray(image, np.float32)).clip(min=0)
    brightest = grey.max()

    # White is the lowest usual value that fits, or else the brightest pixel.
    usual_whites = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = brightest
    for usual_white in usual_whites:
        if brightest <= 1.5 * usual_white:  # Resampling leaves floats a little above their scale.
            white = usual_white
            break

    levels = np.round(255 * (grey / white).clip(max=1))
    return Image.fromarray(levels.astype(np.uint8))


@dataclass(frozen=True)
class PhotoDecoder(Decoder):
    """Decodes a photo into (size, size, 3) RGB: all of it, or with `crop` its central square."""

    crop: bool = False

    noun = "photos"

    @staticmethod
    def check_file(path: Path) -> bytes:
        with opened(path) as image:
            if image.format == "PNG":
                image.verify()
            elif not image.info["ends_properly"]:
                # Only decoding can tell whether it is cut, so do that at the smallest size.
                image.draft("L", (1, 1))
                image.load()
            return image.info["file"]

    def decode(self, path: PhotoSource) -> np.ndarray:
        photo = read_photo(path, (self.size, self.size), self.crop)
        return np.asarray(photo)


def photo_preprocessing(size: int, crop: bool) -> dict[str, object]:
    """Describe how a photo becomes a network's input, for programs other than firstrun."""
    return {
        "layout": "NCHW",
        "size": size,
        "resize": "central square" if crop else "squeeze",
        "interpolation": "bicubic",
        "colours": "RGB, from 0 to 1",
        **IMAGENET,
    }
