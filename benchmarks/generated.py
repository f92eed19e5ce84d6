"""Data for the benchmarks."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from firstrun.cache.arrays import ChunkLock
from firstrun.cache.sources import hash_and_check
from firstrun.config import Settings
from firstrun.engine import devices
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch


def jpegs(size: tuple[int, int]) -> Iterator[bytes]:
    """Endless photos with detail at every scale, about 120 kB at 800 px. A comment makes each file unique."""
    generator, pictures = np.random.default_rng(0), []
    for _ in range(16):
        layers = [
            Image.fromarray(generator.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size)
            for n in (6, 40, 250)
        ]
        pixels = np.average([np.asarray(layer) for layer in layers], 0, [5, 3, 2]).astype(np.uint8)
        Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=88)
        pictures.append(data.getvalue())
    for number, picture in enumerate(cycle(pictures)):
        yield picture[:2] + b"\xff\xfe\x00\x0a" + number.to_bytes(8) + picture[2:]


def distinct_jpegs() -> Iterator[bytes]:
    """Endless tiny photos of noise, of which none is a copy of another."""
    generator = np.random.default_rng(0)
    while True:
        Image.fromarray(generator.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
            data := io.BytesIO(), "JPEG"
        )
        yield data.getvalue()


def write_photos(paths: Sequence[Path], photos: Iterator[bytes]) -> Sequence[Path]:
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for path, photo in zip(paths, photos, strict=False):
        path.write_bytes(photo)
    return paths


def write_plants(
    folder: Path, count: int, observations: int, species: int, photos: Iterator[bytes] | None
) -> np.ndarray:
    """N.xml, with N.jpg unless `photos` is None. Returns each photo's species."""
    plants = np.arange(count) * observations // count
    views = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
    folder.mkdir(parents=True)
    for n, plant in enumerate(plants):
        tags = {
            "ObservationId": plant,
            "MediaId": n,
            "Content": views[n % 7],
            "ClassId": plant % species,
            "Author": f"author {plant % 600}",
        }
        (folder / f"{n}.xml").write_text(
            "<Image>" + "".join(f"<{tag}>{text}</{tag}>" for tag, text in tags.items()) + "</Image>"
        )
    write_photos([folder / f"{n}.jpg" for n in range(count)], photos or iter(()))
    return plants % species


def write_patterns(folder: Path, species: int, count: int, seed: int) -> Path:
    """Class folders on which tuning gains: all species have the same colours, in other arrangements, under noise."""
    palette = np.random.default_rng(0).integers(256, size=(8, 3))
    rng = np.random.default_rng(seed)
    for number in range(species):
        left = np.random.default_rng(number).permutation(palette).reshape(4, 2, 3)
        pattern = np.hstack([left, left[:, ::-1]])  # So that augmentation may mirror it.
        (folder / f"species{number}").mkdir(parents=True)
        for photo in range(count):
            pixels = rng.normal(pattern, 70).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((96, 96)).save(
                folder / f"species{number}/{number}-{photo}.png"
            )
    return folder


def fill_cache(
    branch: Branch, paths: Sequence[Path], make: Callable[[list[int]], np.ndarray]
) -> None:
    """Stores made-up features in the branch's name. `make` gives those of some rows of `paths`."""
    with devices.running(Settings()) as runtime:
        cache = branch.cache(runtime)
    rows = {
        str(digest): row for row, digest in enumerate(hash_and_check(paths, PhotoDecoder).digests)
    }

    def work(claims: Iterator[ChunkLock]) -> None:
        for claim in claims:
            cache.commit(claim, make([rows[key] for key in claim.keys]).astype(np.float32))

    cache.fill(list(rows), work)
