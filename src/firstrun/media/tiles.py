"""A large photo as square tiles, on several grids, from one decoding."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from firstrun.cluster import cores
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, read_photo


@dataclass(frozen=True)
class TileDecoder(Decoder):
    """Tiles go grid by grid, and row by row. With a `jpeg_quality`, each is saved as JPEG and read again."""

    size: int
    grids: tuple[int, ...]
    jpeg_quality: int = 0

    noun = "tiled photos"
    dtype = np.uint8
    screen = staticmethod(PhotoDecoder.screen)

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(grid**2 for grid in self.grids), self.size, self.size, 3)

    def _tile(self, photo: Image.Image, cell: tuple[int, int, int]) -> np.ndarray:
        (grid, row, column), (width, height) = cell, photo.size
        box = (width * column / grid, height * row / grid, width * (column + 1) / grid, height * (row + 1) / grid)
        tile = photo.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        if self.jpeg_quality:
            tile.save(saved := io.BytesIO(), "JPEG", quality=self.jpeg_quality)
            tile = Image.open(saved)
        return np.asarray(tile)

    def decode(self, path: Path) -> np.ndarray:
        cells = [(grid, row, column) for grid in self.grids for row in range(grid) for column in range(grid)]
        # One photo fills a batch, so its tiles, not the photos, are what threads can share.
        with ThreadPoolExecutor(cores()) as pool:
            return np.stack(list(pool.map(partial(self._tile, read_photo(path)), cells)))
