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
)
ENDINGS += (".avif", ".hif", ".jfif", ".jpe", ".mpo")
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
IMAGENET = {
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}  # What most pretrained networks expect.
XMP = 700  # The TIFF tag that holds it.
MAX_PIXELS = 120_000_000
MAX_BYTES = 256 * MB
_FORMATS = ("JPEG", "PNG", "AVIF", "HEIF", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|IIU\0|IIR[OS]|MMOR|FUJIFILMCCD|RIFF....WEBP"
    rb"|....ftyp(hei[cxms]|mif1|avif|crx )",
    re.DOTALL,
)
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)


@cache
def _formats(heif: bool) -> tuple[str, ...]:
    # MAX_PIXELS is the limit here, and damaged EXIF is no reason to talk about a photo that decodes.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    if heif:
        from pi_heif import register_heif_opener

        register_heif_opener()
    return tuple(name for name in _FORMATS if heif or name != "HEIF")


def is_photo(path: Path) -> bool:
    """Return whether a file is a photo, by its ending or by its first bytes."""
    if path.suffix.lower() in ENDINGS:
        return True
    checked_size(path, sys.maxsize)
    with path.open("rb") as file:
        return bool(_SIGNATURES.match(file.read(16))) and path.suffix.lower() not in (
            ".mjpg",
            ".mjpeg",
        )


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a photo, by its content and not its name. Damage found while it is open becomes a FileError."""
    checked_size(path, MAX_BYTES)
    too_large = f"the photo is over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
    try:
        data = whole = path.read_bytes()
        if data.startswith(b"FUJIFILMCCD"):  # A RAF file holds a whole JPEG, with the EXIF.
            start, length = struct.unpack(">II", data[84:92])
            data = data[start : start + length]
        with Image.open(io.BytesIO(data), formats=_formats(heif=data[4:8] == b"ftyp")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise FileError(path, too_large)
            image.info["file"] = whole
            image.info["ends_properly"] = data.rstrip(b"\0").endswith(b"\xff\xd9")
            yield image
    except Image.DecompressionBombError:
        raise FileError(path, too_large) from None
    except UnidentifiedImageError:
        raise FileError(path, "this is not a photo in a known format; copy it again") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(path, unreadable(error)) from None
        raise FileError(
            path, f"the photo is cut or damaged ({first_line(error)}); copy it again"
        ) from None


def _canon_exif(start: bytes) -> Image.Exif:
    """Return the EXIF of a CR3 file, which keeps the camera's, the photo's and the GPS tags in a box each."""
    exif = Image.Exif()
    for box, directory in {b"CMT1": None, b"CMT2": 0x8769, b"CMT4": 0x8825}.items():
        if (at := start.find(box)) > 0:
            (tags := Image.Exif()).load(start[at + 4 : at - 4 + int.from_bytes(start[at - 4 : at])])
            (exif.get_ifd(directory) if directory else exif).update(tags)
    return exif


@contextmanager
def exif_of(path: Path) -> Iterator[Image.Exif]:
    """Yield a photo's EXIF; also that of a raw photo, whose pixels Pillow may not know."""
    with path.open("rb") as file:
        start, exif = file.read(12), Image.Exif()
        file.seek(0)
        try:
            if start[4:] == b"ftypcrx ":
                yield _canon_exif(file.read(MB))
            elif start[:2] not in (b"II", b"MM"):
                with opened(path) as image:
                    exif = image.getexif()
                    exif.setdefault(XMP, image.info.get("xmp", b""))
                    yield exif
            elif start[2:4] in (
                b"U\0",
                b"RO",
                b"RS",
                b"OR",
            ):  # RW2 and ORF are TIFF but for the magic number.
                exif.load((b"II*\0" if start[:2] == b"II" else b"MM\0*") + file.read(4 * MB)[4:])
                yield exif
            else:
                exif.load_from_fp(file)
                yield exif
        except _DAMAGE as error:
            raise FileError(path, f"its EXIF is damaged ({first_line(error)})") from None


def read_photo(path: Path, size: tuple[int, int] | None = None, crop: bool = False) -> Image.Image:
    """Return the whole photo squeezed to `size`, or with `crop` its largest central part of that shape."""
    with opened(path) as image:
        if size:
            image.draft("RGB", (max(size), max(size)))
        image.load()  # Pillow turns a TIFF here, and drops its tag.
        with suppress(*_DAMAGE, TypeError):  # Damaged EXIF leaves the photo as it is.
            ImageOps.exif_transpose(image, in_place=True)
        photo = _rgb(image)
        if size is None:
            return photo.copy()
        width, height = photo.size
        scale = min(width / size[0], height / size[1])
        left, top = (
            max(0.0, (width - scale * size[0]) / 2),
            max(0.0, (height - scale * size[1]) / 2),
        )
        box = (left, top, width - left, height - top) if crop else None
        return photo.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip such grey to white or black.
        grey = np.nan_to_num(np.asarray(image, np.float32)).clip(min=0)
        scales = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        # Resampling leaves floats a little above their scale.
        white = next((scale for scale in scales if grey.max() <= 1.5 * scale), grey.max())
        return Image.fromarray(np.round(255 * (grey / white).clip(max=1)).astype(np.uint8)).convert(
            "RGB"
        )
    if image.has_transparency_data:
        return Image.alpha_composite(
            Image.new("RGBA", image.size, "white"), image.convert("RGBA")
        ).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True)
class PhotoDecoder(Decoder):
    crop: bool = False

    noun = "photos"

    @staticmethod
    def check_file(path: Path) -> bytes:
        with opened(path) as image:
            if image.format == "PNG":
                image.verify()
            elif not image.info["ends_properly"]:
                image.draft("L", (1, 1))
                image.load()
            return image.info["file"]

    def decode(self, path: Path) -> np.ndarray:
        return np.asarray(read_photo(path, (self.size, self.size), self.crop))
