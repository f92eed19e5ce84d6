"""A large photo as square tiles, on several grids, from one decoding."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, read_photo


@dataclass(frozen=True)
class TileDecoder(Decoder):
    """Cuts a photo into (tiles, size, size, 3), grid by grid and row by row.

    Attributes:
        grids: the number of tiles along a side, for each grid.
        jpeg_quality: unless this is 0, each tile is compressed as a JPEG, and read back.
    """

    grids: tuple[int, ...]
    jpeg_quality: int = 0

    noun = "tiled photos"
    check_file = staticmethod(PhotoDecoder.check_file)

    @property
    def shape(self) -> tuple[int, ...]:
        tile_count = sum(grid**2 for grid in self.grids)
        return (tile_count, self.size, self.size, 3)

    def decode(self, path: Path) -> np.ndarray:
        photo = read_photo(path)
        tiles = []
        for grid in self.grids:
            for row in range(grid):
                for column in range(grid):
                    tiles.append(self._tile(photo, grid, row, column))
        return np.stack(tiles)

    def _tile(self, photo: Image.Image, grid: int, row: int, column: int) -> np.ndarray:
        left = photo.width * column / grid
        top = photo.height * row / grid
        right = photo.width * (column + 1) / grid
        bottom = photo.height * (row + 1) / grid
        box = (left, top, right, bottom)

        tile = photo.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        if self.jpeg_quality:
            tile = _through_jpeg(tile, quality=self.jpeg_quality)
        return np.asarray(tile)


@dataclass(frozen=True)
class SquareTileDecoder(TileDecoder):
    """Cuts only the photo's central square into tiles.

    For each grid, the square is resized whole with Lanczos, and any JPEG is made of the whole
    square, with 4:2:2 chroma subsampling.
    """

    def decode(self, path: Path) -> np.ndarray:
        photo = central_square(read_photo(path))
        tiles = []
        for grid in self.grids:
            side = grid * self.size
            square = photo.resize((side, side), Image.Resampling.LANCZOS)
            if self.jpeg_quality:
                square = _through_jpeg(square, quality=self.jpeg_quality, subsampling="4:2:2")

            pixels = np.asarray(square).reshape(grid, self.size, grid, self.size, 3)
            by_tile = pixels.swapaxes(1, 2)  # (grid, grid, size, size, 3)
            tiles.append(by_tile.reshape(-1, self.size, self.size, 3))
        return np.concatenate(tiles)


def central_square(photo: Image.Image) -> Image.Image:
    """Return the largest square in the middle of a photo."""
    side = min(photo.size)
    left = (photo.width - side) // 2
    top = (photo.height - side) // 2
    return photo.crop((left, top, left + side, top + side))


def _through_jpeg(image: Image.Image, **options: Any) -> Image.Image:
    """Save the image as a JPEG in memory, with Pillow's options, and open that."""
    saved = io.BytesIO()
    image.save(saved, "JPEG", **options)
    return Image.open(saved)
