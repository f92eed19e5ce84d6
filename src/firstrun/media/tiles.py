"""A large photo as square tiles, on several grids, from one decoding."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, read_photo


@dataclass(frozen=True)
class TileDecoder(Decoder):
    """Cuts a photo into tiles, grid by grid and row by row. With a `jpeg_quality`, each goes through JPEG."""

    grids: tuple[int, ...]
    jpeg_quality: int = 0

    noun = "tiled photos"
    check_file = staticmethod(PhotoDecoder.check_file)

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(grid**2 for grid in self.grids), self.size, self.size, 3)

    def _tile(self, photo: Image.Image, cell: tuple[int, int, int]) -> np.ndarray:
        (grid, row, column), (width, height) = cell, photo.size
        box = (
            width * column / grid,
            height * row / grid,
            width * (column + 1) / grid,
            height * (row + 1) / grid,
        )
        tile = photo.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        if self.jpeg_quality:
            tile.save(saved := io.BytesIO(), "JPEG", quality=self.jpeg_quality)
            tile = Image.open(saved)
        return np.asarray(tile)

    def decode(self, path: Path) -> np.ndarray:
        photo = read_photo(path)
        cells = [
            (grid, row, column)
            for grid in self.grids
            for row in range(grid)
            for column in range(grid)
        ]
        return np.stack([self._tile(photo, cell) for cell in cells])


@dataclass(frozen=True)
class SquareTileDecoder(TileDecoder):
    """Cuts the central square, for each grid resized with Lanczos and saved as one JPEG with chroma 4:2:2."""

    def decode(self, path: Path) -> np.ndarray:
        photo, tiles = central_square(read_photo(path)), []
        for grid in self.grids:
            square = photo.resize((grid * self.size, grid * self.size), Image.Resampling.LANCZOS)
            if self.jpeg_quality:
                square.save(
                    saved := io.BytesIO(), "JPEG", quality=self.jpeg_quality, subsampling="4:2:2"
                )
                square = Image.open(saved)
            rows = np.asarray(square).reshape(grid, self.size, grid, self.size, 3)
            tiles.append(rows.swapaxes(1, 2).reshape(-1, self.size, self.size, 3))
        return np.concatenate(tiles)


def central_square(photo: Image.Image) -> Image.Image:
    side = min(photo.size)
    left, top = (photo.width - side) // 2, (photo.height - side) // 2
    return photo.crop((left, top, left + side, top + side))
