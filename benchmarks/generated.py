"""Generated photos, data folders and cached features for the benchmarks."""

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

VIEWS = ("Branch", "Entire", "Flower", "Fruit", "Leaf", "LeafScan", "Stem")
AUTHORS = 600
# JPEG's marker for a comment, and the comment's length: these two bytes and eight more.
COMMENT_HEADER = b"\xff\xfe\x00\x0a"


def _noise(rng: np.random.Generator, side: int) -> Image.Image:
    return Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8))


def _as_jpeg(picture: Image.Image, **options: int) -> bytes:
    data = io.BytesIO()
    picture.save(data, "JPEG", **options)
    return data.getvalue()


def jpegs(size: tuple[int, int]) -> Iterator[bytes]:
    """Yield endless photos with detail at every scale, of about 120 kB at 800 px.

    There are only 16 different pictures. A numbered comment makes each file unique.
    """
    rng = np.random.default_rng(0)
    pictures = []
    for _ in range(16):
        layers = [np.asarray(_noise(rng, side).resize(size)) for side in (6, 40, 250)]
        pixels = np.average(layers, axis=0, weights=[5, 3, 2]).astype(np.uint8)
        pictures.append(_as_jpeg(Image.fromarray(pixels), quality=88))

    for number, picture in enumerate(cycle(pictures)):
        comment = COMMENT_HEADER + number.to_bytes(8)
        # The first two bytes mark the start of the image, and must stay first.
        yield picture[:2] + comment + picture[2:]


def distinct_jpegs() -> Iterator[bytes]:
    """Yield endless tiny photos of noise, of which none is a copy of another."""
    rng = np.random.default_rng(0)
    while True:
        yield _as_jpeg(_noise(rng, 16))


def write_photos(paths: Sequence[Path], photos: Iterator[bytes]) -> Sequence[Path]:
    """Write the next photo to each path, making the folders, and return the paths."""
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for path, photo in zip(paths, photos, strict=False):
        path.write_bytes(photo)
    return paths


def write_plants(
    folder: Path, count: int, observations: int, species: int, photos: Iterator[bytes] | None
) -> np.ndarray:
    """Write a PlantCLEF 2014 folder, with N.xml and N.jpg for each of `count` photos.

    Args:
        observations: The number of plants, among which the photos are shared evenly.
        species: The number of species, which the plants take in turn.
        photos: The files' contents, or None to write the XML files alone.

    Returns:
        (count,) the species of each photo.
    """
    plants = np.arange(count) * observations // count
    folder.mkdir(parents=True)
    for number, plant in enumerate(plants):
        tags = {
            "ObservationId": plant,
            "MediaId": number,
            "Content": VIEWS[number % len(VIEWS)],
            "ClassId": plant % species,
            "Author": f"author {plant % AUTHORS}",
        }
        elements = "".join(f"<{tag}>{text}</{tag}>" for tag, text in tags.items())
        (folder / f"{number}.xml").write_text(f"<Image>{elements}</Image>")
    if photos is not None:
        write_photos([folder / f"{number}.jpg" for number in range(count)], photos)
    return plants % species


def write_patterns(folder: Path, species: int, count: int, seed: int) -> Path:
    """Write class folders on which fine-tuning gains, with `count` photos of each species.

    All species have the same eight colours, in different arrangements, under noise.
    """
    palette = np.random.default_rng(0).integers(256, size=(8, 3))
    rng = np.random.default_rng(seed)
    for number in range(species):
        left = np.random.default_rng(number).permutation(palette).reshape(4, 2, 3)
        # The pattern is symmetric, so that augmentation may mirror it.
        pattern = np.hstack([left, left[:, ::-1]])
        class_folder = folder / f"species{number}"
        class_folder.mkdir(parents=True)
        for photo in range(count):
            pixels = rng.normal(pattern, 70).clip(0, 255).astype(np.uint8)
            picture = Image.fromarray(pixels).resize((96, 96))
            picture.save(class_folder / f"{number}-{photo}.png")
    return folder


def fill_cache(
    branch: Branch, paths: Sequence[Path], make: Callable[[list[int]], np.ndarray]
) -> None:
    """Store made-up features in the cache, as if the branch had computed them.

    Args:
        make: Takes some positions in `paths`, and returns their features, (positions, width).
    """
    with devices.running(Settings()) as runtime:
        cache = branch.cache(runtime)
    digests = hash_and_check(paths, PhotoDecoder).digests
    row_of_key = {str(digest): row for row, digest in enumerate(digests)}

    def commit_chunks(chunks: Iterator[ChunkLock]) -> None:
        for chunk in chunks:
            rows = [row_of_key[key] for key in chunk.keys]
            cache.commit(chunk, make(rows).astype(np.float32))

    cache.fill(list(row_of_key), commit_chunks)
