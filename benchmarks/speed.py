"""Speed and memory on generated data: python benchmarks/speed.py [PART ...]

Only `extraction` and `frames` download models.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from generated import jpegs, write_photos, write_plants
from measuring import Row, cost, empty_cache, firstrun, run, timed
from PIL import Image, ImageOps
from throughput import GPU, throughput

from firstrun import Tracker, api
from firstrun.cache import file_digest
from firstrun.cache.sources import decoded, hash_and_check
from firstrun.config import Settings
from firstrun.datasets.events.demo import music
from firstrun.datasets.rooms import demo as robot2014
from firstrun.engine import devices
from firstrun.media.clouds import DepthDecoder
from firstrun.media.photos import PhotoDecoder
from firstrun.media.tiles import SquareTileDecoder, TileDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import load_backbone
from firstrun.models.events.matches import TorchArrays
from firstrun.sync.bands import band_series
from firstrun.sync.correlation import Arrays, peaks
from firstrun.tasks import find

# How the preset `default` of plant2025 cuts a plot: 16 + 25 + 36 tiles.
GRIDS = (4, 5, 6)
JPEG_QUALITY = 85
TIMED_FRAMES = 41  # Their median counts.


def _numbered_photos(folder: Path, count: int, size: tuple[int, int]) -> Sequence[Path]:
    return write_photos([folder / f"{n}.jpg" for n in range(count)], jpegs(size))


def cache(folder: Path) -> Iterator[Row]:
    """Measure how fast photos and point clouds are checked, decoded and put in the cache."""

    def files_a_second(paths: Sequence[Path], decoder: PhotoDecoder | DepthDecoder) -> float:
        def build() -> None:
            sources = hash_and_check(paths, type(decoder))
            decoded(sources, decoder, Settings())

        return len(paths) / timed(build)

    photos = _numbered_photos(folder, 4000 if GPU else 600, (800, 600))
    rate = files_a_second(photos, PhotoDecoder(280, crop=True))
    yield "building the cache", "800 px JPEG", rate, "files/s"

    rate = None
    if find_spec("open3d"):
        clouds = [folder / f"{n}.pcd" for n in range(100)]
        for seed, path in enumerate(clouds):
            metres = np.random.default_rng(seed).uniform(1, 5, (480, 640))
            robot2014.write_cloud(path, metres)
        DepthDecoder(16).decode(clouds[0])  # This imports Open3D before the clock starts.
        rate = files_a_second(clouds, DepthDecoder(280))
    yield "building the cache", "640x480 binary PCD", rate, "files/s"


def _decoding_row(how: str, paths: Sequence[Path], decode: Callable[[Path], object]) -> Row:
    """Return the median time for a file. Without files, nothing is measured."""
    if not paths:
        return "decoding", how, None, "ms"
    seconds = [timed(partial(decode, path)) for path in paths]
    return "decoding", how, 1000 * float(np.median(seconds)), "ms"


def decoders(folder: Path) -> Iterator[Row]:
    """Measure one thread's time for a file: ours, beside other ways to the same pixels."""
    from torchvision.io import decode_jpeg, read_file
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2.functional import center_crop, resize

    def check_and_hash(path: Path) -> object:
        return file_digest(path, PhotoDecoder.check_file(path))

    def by_torchvision(path: Path) -> object:
        pixels = decode_jpeg(read_file(str(path)))
        return center_crop(resize(pixels, 224, InterpolationMode.BICUBIC), 224)

    def by_turbojpeg(path: Path) -> object:
        import simplejpeg

        pixels = simplejpeg.decode_jpeg(path.read_bytes(), min_height=224, min_width=224)
        return ImageOps.fit(Image.fromarray(pixels), (224, 224))

    photos = _numbered_photos(folder, 200, (800, 600))
    plots = write_photos([folder / f"plot{n}.jpg" for n in range(4)], jpegs((3000, 3000)))
    turbo_photos = photos if find_spec("simplejpeg") else []
    to_photo = PhotoDecoder(224, crop=True).decode
    to_tiles = TileDecoder(224, GRIDS, JPEG_QUALITY).decode
    to_square_tiles = SquareTileDecoder(518, GRIDS, JPEG_QUALITY).decode

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield _decoding_row("800 px JPEG, checked and hashed", photos, check_and_hash)
    yield _decoding_row("800 px JPEG to 224 px, ours", photos, to_photo)
    yield _decoding_row("the same by torchvision", photos, by_torchvision)
    yield _decoding_row(
        "the same by libjpeg-turbo's scaling (simplejpeg)", turbo_photos, by_turbojpeg
    )
    yield _decoding_row("3,000 px plot to 77 tiles of 224 px", plots, to_tiles)
    yield _decoding_row("the same as `published` cuts them, at 518 px", plots, to_square_tiles)
    torch.set_num_threads(threads)


@contextmanager
def _holding_the_gil(samples: Path, rate: int = 100) -> Iterator[list[float]]:
    """Sample this process with py-spy, `rate` times a second, into the file `samples`.

    Yields:
        A list, which afterwards holds the seconds for which the process held the GIL. Without
        py-spy it stays empty.
    """
    seconds: list[float] = []
    if not shutil.which("py-spy"):
        yield seconds
        return
    command = ["py-spy", "record", "--gil", "--nonblocking", "--format", "raw"]
    command += ["--rate", str(rate), "--pid", str(os.getpid()), "--output", str(samples)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
        try:
            yield seconds
        finally:
            spy.send_signal(signal.SIGINT)
    if samples.exists():
        # Each line is a stack, followed by the number of samples that found it.
        counts = [int(line.split()[-1]) for line in samples.read_text().splitlines()]
        seconds.append(sum(counts) / rate)


def feeding(folder: Path) -> Iterator[Row]:
    """Measure the host's time for patch tokens, tiles and photos, with free backbones."""
    yield from patch_tokens(folder / "frames")
    yield from tiles(folder / "plots")
    yield from single_photos(folder / "photos")


def _driving_time(
    work: Callable[[], object], samples: Path, what: str, count: int, noun: str
) -> Iterator[Row]:
    """Time some work on `count` items, and the parts of it that cannot run side by side."""
    with _holding_the_gil(samples) as gil_seconds:
        before = time.thread_time()
        seconds = timed(work)
        driving = time.thread_time() - before
    gil_ms = 1000 * gil_seconds[0] / count if gil_seconds else None
    yield what, "the whole run", seconds, "s"
    yield what, f"in the thread that drives the GPU, for a {noun}", 1000 * driving / count, "ms"
    yield what, f"holding the GIL, for a {noun}", gil_ms, "ms"


def patch_tokens(folder: Path) -> Iterator[Row]:
    """Time the pass of `train robot2014` that caches features and patch tokens.

    They have the sizes of SigLIP-B's.
    """
    count = 2048
    settings = Settings(batch_size=32)
    sources = hash_and_check(_numbered_photos(folder, count, (640, 480)), PhotoDecoder)
    branch = Branch.of_photos(load_backbone("tiny", 224, pretrained=False))
    with devices.running(settings) as runtime:
        features = torch.randn(settings.batch_size, 2304, device=runtime.device)
        tokens = torch.randn(settings.batch_size, 196, 768, device=runtime.device)

        def ready_outputs(_: Branch, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return features[: len(images)], tokens[: len(images)]

        what = f"patch tokens of {count:,} frames"
        with patch.object(Branch, "with_patches", ready_outputs):
            work = partial(branch.patches, runtime, sources)
            yield from _driving_time(work, folder / "samples.txt", what, count, "frame")


def tiles(folder: Path) -> Iterator[Row]:
    """Time a whole `predict plant2025`, with the grids of `default`."""
    count = 64
    train = find("plant2025").benchmark.make_demo(folder / "demo").train
    test = folder / "test"
    model = folder / "model"
    write_photos([test / f"P{n}-20200701.jpg" for n in range(count)], jpegs((3000, 3000)))

    recipe = {"grids": ",".join(str(side) for side in GRIDS), "jpeg_quality": JPEG_QUALITY}
    tile_count = count * sum(side**2 for side in GRIDS)
    what = f"predict, {count} plots of 3,000 px"
    with patch.object(Branch, "forward", _first_pixels):
        api.train("plant2025", train, model, "smoke", image_size=224, batch_size=128, epochs=1)
        work = partial(api.predict, "plant2025", test, folder / "runs", model, **recipe)
        yield from _driving_time(work, folder / "samples.txt", what, tile_count, "tile")


def _first_pixels(branch: Branch, images: torch.Tensor) -> torch.Tensor:
    """Stand in for a backbone, at no cost."""
    return images.flatten(1)[:, : branch.encoder.width].float()


def single_photos(folder: Path) -> Iterator[Row]:
    """Time a whole `predict` on class folders, with a backbone that costs nothing.

    The leading process's time is that of all its threads, also in the system and in torch. Only
    the part that holds the GIL is serial; py-spy samples it, if it is installed. PHOTOS sets the
    count.
    """
    count = int(os.environ.get("PHOTOS", 61000))
    train = folder / "train"
    test = folder / "test"
    model = folder / "model"
    photos = jpegs((800, 600))
    write_photos([train / f"{n % 500}/{n}.jpg" for n in range(1500)], photos)
    write_photos([test / f"{n % 500}/{n}.jpg" for n in range(count)], photos)

    with patch.object(Branch, "forward", _first_pixels):
        api.train("plant2014", train, model, "smoke", image_size=224, batch_size=128, epochs=1)
        with _holding_the_gil(folder / "samples.txt") as gil_seconds:
            before = os.times()
            api.predict("plant2014", test, folder / "runs", model, batch_size=128)
            user, system, workers_user, workers_system, seconds = np.subtract(os.times(), before)

    leading = user + system
    workers = workers_user + workers_system
    serial = gil_seconds[0] if gil_seconds else leading
    gil_ms = 1000 * serial / count if gil_seconds else None
    # Amdahl's law: all but the serial part is shared among the cores.
    with_16_cores = serial + (leading - serial + workers) / 16

    what = f"predict, {count:,} JPEGs of 800 px"
    yield what, "the whole run", seconds, "s"
    yield what, "holding the GIL, for a photo", gil_ms, "ms"
    yield what, "in the leading process, for a photo", 1000 * leading / count, "ms"
    yield what, "in the workers, for a photo", 1000 * workers / count, "ms"
    yield what, "the least with 16 cores, as an estimate", with_16_cores, "s"


def correlation(folder: Path) -> Iterator[Row]:
    """Time the cross-correlation of every pair of 96 recordings."""
    count = 96
    frames = 11250  # Three minutes.
    bands = band_series(music(400, np.random.default_rng(0), 8000))
    rng = np.random.default_rng(0)
    series = [rng.permuted(bands[:frames], axis=0) for _ in range(count)]

    def correlate(xp: Arrays, recordings: list[np.ndarray]) -> None:
        peaks(xp, recordings, lambda first, second: True, frames, 75, 8, 3.3)

    def pairs_a_second(xp: Arrays) -> float:
        correlate(xp, series[:2])  # A warm-up.
        pairs = count * (count - 1) / 2
        return pairs / timed(partial(correlate, xp, series))

    unit = "pairs of 3 minutes/s"
    yield "sound correlation", "NumPy", pairs_a_second(Arrays()), unit
    on_gpu = pairs_a_second(TorchArrays(torch.device("cuda"))) if GPU else None
    yield "sound correlation", "CUDA", on_gpu, unit


# What a user would write instead: it takes a folder of photos, and the file for their features.
PLAIN_LOOP = """import sys, numpy, torch, pathlib, PIL.Image, transformers
name = "facebook/dinov2-small"
paths = sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg"))
processor = transformers.AutoImageProcessor.from_pretrained(
    name, do_resize=False, do_center_crop=False
)
model = transformers.AutoModel.from_pretrained(name).eval()
rows = []
with torch.inference_mode():
    for start in range(0, len(paths), 32):
        batch = paths[start : start + 32]
        photos = [PIL.Image.open(path).convert("RGB").resize((224, 224)) for path in batch]
        rows.append(model(**processor(photos, return_tensors="pt")).last_hidden_state[:, 0].clone())
numpy.save(sys.argv[2], torch.cat(rows).numpy())"""


def extraction(folder: Path) -> Iterator[Row]:
    """Time DINOv2-S on a CPU, each way in a new process, start-up included.

    The photos have the size of clef2011's. PHOTOS sets the count.
    """
    count = int(os.environ.get("PHOTOS", 576))
    photos = folder / "photos"
    write_photos([photos / f"{n % 2}/{n:05}.jpg" for n in range(count)], jpegs((352, 264)))
    plain_file = folder / "a.npy"
    our_file = folder / "ours.npz"
    words = ["features", "plant2014", "--data", photos, "--out", our_file, "device=cpu"]

    costs = {}
    costs["a plain transformers loop"] = cost(sys.executable, "-c", PLAIN_LOOP, photos, plain_file)
    costs["firstrun"] = firstrun(*words)
    empty_cache(folder)
    with patch.dict(os.environ, MALLOC_PERTURB_="0"):  # Any such variable leaves glibc as it is.
        costs["firstrun, with glibc's own thresholds"] = firstrun(*words)

    what = "extraction by DINOv2-S"
    for how, spent in costs.items():
        yield what, how, count / spent.seconds, f"photos/s, {spent.megabytes:.0f} MB at the peak"

    plain = np.load(plain_file)
    # Our features have more columns. The plain loop's class token is the first of them.
    ours = np.load(our_file)["photo"][:, : plain.shape[1]]
    difference = float(abs(ours - plain).max())
    yield what, "largest difference of a feature", 1e6 * difference, "millionths"


def frames(folder: Path) -> Iterator[Row]:
    """Time `Tracker.update` on a Kinect's frame, beside the bare networks, for robot2014's presets.

    The two take turns, so that a change in the machine's load slows both.
    """
    data = robot2014.make(folder / "data")
    photo = Image.open(min(data.test.rglob("visual_*.png"))).resize((640, 480))
    frame = (np.asarray(photo), np.full((480, 640), 2000, np.uint16))
    for preset in ("default", "fast", "plain"):
        api.train("robot2014", data.train, folder / preset, preset, limit=32, device="cpu")
        tracker = Tracker(folder / preset)
        networks = []
        for branch in tracker.model.branches.values():
            size = branch.backbone.size
            networks.append(partial(branch.backbone, torch.rand(1, 3, size, size)))

        ours = []
        bare = []
        for _ in range(TIMED_FRAMES):
            ours.append(timed(partial(tracker.update, *frame)))
            with torch.no_grad():
                bare.append(sum(timed(network) for network in networks))
        what = f"a frame by `{preset}`"
        yield what, "Tracker.update", 1000 * float(np.median(ours)), "ms"
        yield what, "the bare networks", 1000 * float(np.median(bare)), "ms"


def startup(folder: Path) -> Iterator[Row]:
    """Time two commands that do next to nothing, as the median of five."""
    demo = robot2014.make(folder / "data")
    run_file = folder / "a.results"
    run_file.write_text(demo.chance[".results"])
    commands = {
        "--help": ["--help"],
        "score robot2014": ["score", "robot2014", run_file, "--truth", demo.truth],
    }
    for how, words in commands.items():
        seconds = [firstrun(*words).seconds for _ in range(5)]
        yield "start-up", how, float(np.median(seconds)), "s"


def memory(folder: Path) -> Iterator[Row]:
    """Measure how the host's memory in fine-tuning grows with the number of photos."""
    settings = ["finetune=true", "epochs=1", "head_epochs=1", "image_size=224", "batch_size=16"]
    for count in (400, 4000):
        data = folder / str(count)
        model = folder / f"model{count}"
        write_plants(data, count, observations=count // 4, species=20, photos=jpegs((400, 300)))
        spent = firstrun(
            "train", "plant2014", "--data", data, "--out", model, "--config", "smoke", *settings
        )
        unit = f"MB at the peak, in {spent.seconds:.0f} s"
        yield "host memory", f"fine-tuning on {count} photos", spent.megabytes, unit


def plant_run(folder: Path) -> Iterator[Row]:
    """Train and predict at the size of PlantCLEF 2014, on a GPU.

    The backbone has the architecture of `default` and random weights, so nothing is downloaded.
    """
    what = "61,000 JPEGs to a plant run"
    if not GPU:
        yield what, "CUDA", None, "s"
        return
    train = folder / "train"
    test = folder / "test"
    model = folder / "model"
    photos = jpegs((800, 600))
    write_plants(train, count=47815, observations=10600, species=500, photos=photos)
    write_plants(test, count=13146, observations=8163, species=500, photos=photos)

    backbone = ["backbone=vit_small_patch14_dinov2", "pretrained=false"]
    training = firstrun("train", "plant2014", "--data", train, "--out", model, *backbone)
    prediction = firstrun(
        "predict", "plant2014", "--data", test, "--checkpoint", model, "--out", folder / "runs"
    )
    yield what, "CUDA", training.seconds + prediction.seconds, "s"


if __name__ == "__main__":
    in_order = (
        startup,
        extraction,
        frames,
        cache,
        decoders,
        feeding,
        correlation,
        memory,
        throughput,
        plant_run,
    )
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/speed.json"))
    arguments = parser.parse_args()
    run(parts, arguments.parts, arguments.out)
