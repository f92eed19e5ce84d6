"""Speed and memory on generated data: python benchmarks/speed.py [PART ...]. Only `extraction` downloads a model."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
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

from firstrun import api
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


def cache(folder: Path) -> Iterator[Row]:
    paths = write_photos(
        [folder / f"{n}.jpg" for n in range(4000 if GPU else 600)], jpegs((800, 600))
    )
    seconds = timed(
        lambda: decoded(
            hash_and_check(paths, PhotoDecoder), PhotoDecoder(280, crop=True), Settings()
        )
    )
    yield "building the cache", "800 px JPEG", len(paths) / seconds, "files/s"
    rate = None
    if find_spec("open3d"):
        clouds = [folder / f"{n}.pcd" for n in range(100)]
        for n, path in enumerate(clouds):
            robot2014.write_cloud(path, np.random.default_rng(n).uniform(1, 5, (480, 640)))
        DepthDecoder(16).decode(clouds[0])
        rate = len(clouds) / timed(
            lambda: decoded(hash_and_check(clouds, DepthDecoder), DepthDecoder(280), Settings())
        )
    yield "building the cache", "640x480 binary PCD", rate, "files/s"


def decoders(folder: Path) -> Iterator[Row]:
    """One thread's time for a file: ours, beside other ways to the same pixels."""
    from torchvision.io import decode_jpeg, read_file
    from torchvision.transforms.v2.functional import center_crop, resize

    def by_torchvision(path: Path) -> object:
        return center_crop(resize(decode_jpeg(read_file(str(path))), 224, 3), 224)

    def by_turbojpeg(path: Path) -> object:
        import simplejpeg

        pixels = Image.fromarray(
            simplejpeg.decode_jpeg(path.read_bytes(), min_height=224, min_width=224)
        )
        return ImageOps.fit(pixels, (224, 224))

    photos = write_photos([folder / f"{n}.jpg" for n in range(200)], jpegs((800, 600)))
    plots = write_photos([folder / f"plot{n}.jpg" for n in range(4)], jpegs((3000, 3000)))
    ways = {
        "800 px JPEG, checked and hashed": (
            photos,
            lambda path: file_digest(path, PhotoDecoder.check_file(path)),
        ),
        "800 px JPEG to 224 px, ours": (photos, PhotoDecoder(224, crop=True).decode),
        "the same by torchvision": (photos, by_torchvision),
        "the same by libjpeg-turbo's scaling (simplejpeg)": (
            photos if find_spec("simplejpeg") else [],
            by_turbojpeg,
        ),
        "3,000 px plot to 77 tiles of 224 px": (plots, TileDecoder(224, (4, 5, 6), 85).decode),
        "the same as `published` cuts them, at 518 px": (
            plots,
            SquareTileDecoder(518, (4, 5, 6), 85).decode,
        ),
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for how, (paths, decode) in ways.items():
        seconds = [timed(partial(decode, path)) for path in paths]
        yield "decoding", how, 1000 * float(np.median(seconds)) if paths else None, "ms"
    torch.set_num_threads(threads)


@contextmanager
def _holding_the_gil(samples: Path, rate: int = 100) -> Iterator[list[float]]:
    """Afterwards the list has the seconds for which this process held the GIL; without py-spy it is empty."""
    seconds: list[float] = []
    if not shutil.which("py-spy"):
        yield seconds
        return
    words = f"py-spy record --gil --nonblocking --format raw --rate {rate} --pid {os.getpid()} --output".split()
    with subprocess.Popen([*words, samples], stdout=subprocess.DEVNULL) as spy:
        try:
            yield seconds
        finally:
            spy.send_signal(signal.SIGINT)
    if samples.exists():
        seconds.append(
            sum(int(line.split()[-1]) for line in samples.read_text().splitlines()) / rate
        )


def feeding(folder: Path) -> Iterator[Row]:
    """What the host spends on photos, patch tokens and tiles, with backbones that cost nothing."""
    yield from patch_tokens(folder / "frames")
    yield from tiles(folder / "plots")
    yield from single_photos(folder / "photos")


def _driving_time(
    work: Callable[[], object], samples: Path, what: str, frames: int, noun: str
) -> Iterator[Row]:
    """Time some work, and the parts of it that cannot run side by side."""
    with _holding_the_gil(samples) as sampled:
        before = time.thread_time()
        seconds = timed(work)
        driving = time.thread_time() - before
    yield what, "the whole run", seconds, "s"
    yield what, f"in the thread that drives the GPU, for a {noun}", 1000 * driving / frames, "ms"
    yield (
        what,
        f"holding the GIL, for a {noun}",
        1000 * sampled[0] / frames if sampled else None,
        "ms",
    )


def patch_tokens(folder: Path) -> Iterator[Row]:
    """The pass of `train robot2014` that caches features and patch tokens, at the sizes of SigLIP-B's."""
    count, settings = 2048, Settings(batch_size=32)
    paths = write_photos([folder / f"{n}.jpg" for n in range(count)], jpegs((640, 480)))
    sources = hash_and_check(paths, PhotoDecoder)
    branch = Branch.of_photos(load_backbone("tiny", 224, False))
    with devices.running(settings) as runtime:
        features = torch.randn(settings.batch_size, 2304, device=runtime.device)
        tokens = torch.randn(settings.batch_size, 196, 768, device=runtime.device)
        with patch.object(
            Branch,
            "with_patches",
            lambda _, images: (features[: len(images)], tokens[: len(images)]),
        ):
            work = partial(branch.patches, runtime, sources)
            yield from _driving_time(
                work, folder / "samples.txt", f"patch tokens of {count:,} frames", count, "frame"
            )


def tiles(folder: Path) -> Iterator[Row]:
    """A whole `predict plant2025`, with the grids of `default`."""
    count, model, recipe = 64, folder / "model", {"grids": "4,5,6", "jpeg_quality": 85}
    write_photos([folder / f"train/{n % 8}/{n}.jpg" for n in range(80)], jpegs((320, 240)))
    write_photos([folder / f"test/P{n}-20200701.jpg" for n in range(count)], jpegs((3000, 3000)))
    with patch.object(Branch, "forward", _first_pixels):
        api.train(
            "plant2025", folder / "train", model, "smoke", image_size=224, batch_size=128, epochs=1
        )
        work = partial(api.predict, "plant2025", folder / "test", folder / "runs", model, **recipe)
        yield from _driving_time(
            work, folder / "samples.txt", f"predict, {count} plots of 3,000 px", 77 * count, "tile"
        )


def _first_pixels(branch: Branch, images: torch.Tensor) -> torch.Tensor:
    return images.flatten(1)[:, : branch.encoder.width].float()


def single_photos(folder: Path) -> Iterator[Row]:
    """A whole `predict` on class folders, with a backbone that costs nothing.

    The leading process's time is that of all its threads, also in the system and in torch. Only the part that holds
    the GIL is serial; py-spy samples it, if it is installed. PHOTOS sets the count.
    """
    photos, count = jpegs((800, 600)), int(os.environ.get("PHOTOS", 61000))
    write_photos([folder / f"train/{n % 500}/{n}.jpg" for n in range(1500)], photos)
    write_photos([folder / f"test/{n % 500}/{n}.jpg" for n in range(count)], photos)
    with patch.object(Branch, "forward", _first_pixels):
        api.train(
            "plant2014",
            folder / "train",
            folder / "model",
            "smoke",
            image_size=224,
            batch_size=128,
            epochs=1,
        )
        with _holding_the_gil(folder / "samples.txt") as sampled:
            before = os.times()
            api.predict(
                "plant2014", folder / "test", folder / "runs", folder / "model", batch_size=128
            )
            own, system, workers, workers_system, seconds = np.subtract(os.times(), before)
    what, leading, parallel = (
        f"predict, {count:,} JPEGs of 800 px",
        own + system,
        workers + workers_system,
    )
    yield what, "the whole run", seconds, "s"
    yield what, "holding the GIL, for a photo", 1000 * sampled[0] / count if sampled else None, "ms"
    yield what, "in the leading process, for a photo", 1000 * leading / count, "ms"
    yield what, "in the workers, for a photo", 1000 * parallel / count, "ms"
    serial = sampled[0] if sampled else leading
    yield (
        what,
        "the least with 16 cores, as an estimate",
        serial + (leading - serial + parallel) / 16,
        "s",
    )


def correlation(folder: Path) -> Iterator[Row]:
    one = band_series(music(400, np.random.default_rng(0), 8000))
    generator = np.random.default_rng(0)
    series = [generator.permuted(one[:11250], axis=0) for _ in range(96)]

    def pairs_a_second(xp: Arrays) -> float:
        peaks(xp, series[:2], lambda a, b: True, 11250, 75, 8, 3.3)
        return 96 * 95 / 2 / timed(lambda: peaks(xp, series, lambda a, b: True, 11250, 75, 8, 3.3))

    yield "sound correlation", "NumPy", pairs_a_second(Arrays()), "pairs of 3 minutes/s"
    yield (
        "sound correlation",
        "CUDA",
        pairs_a_second(TorchArrays(torch.device("cuda"))) if GPU else None,
        "pairs of 3 minutes/s",
    )


PLAIN_LOOP = """import sys, numpy, torch, pathlib, PIL.Image, transformers
name, paths, rows = "facebook/dinov2-small", sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")), []
processor = transformers.AutoImageProcessor.from_pretrained(name, do_resize=False, do_center_crop=False)
model = transformers.AutoModel.from_pretrained(name).eval()
with torch.inference_mode():
    for start in range(0, len(paths), 32):
        photos = [PIL.Image.open(path).convert("RGB").resize((224, 224)) for path in paths[start : start + 32]]
        rows.append(model(**processor(photos, return_tensors="pt")).last_hidden_state[:, 0].clone())
numpy.save(sys.argv[2], torch.cat(rows).numpy())"""


def extraction(folder: Path) -> Iterator[Row]:
    """DINOv2-S on a CPU, each in a process of its own, start-up included. The photos have the size of clef2011's."""
    count, what = int(os.environ.get("PHOTOS", 576)), "extraction by DINOv2-S"
    write_photos([folder / f"photos/{n % 2}/{n:05}.jpg" for n in range(count)], jpegs((352, 264)))
    words = [
        "features",
        "plant2014",
        "--data",
        folder / "photos",
        "--out",
        folder / "ours.npz",
        "device=cpu",
    ]
    costs = {
        "a plain transformers loop": cost(
            sys.executable, "-c", PLAIN_LOOP, folder / "photos", folder / "a.npy"
        )
    }
    costs["firstrun"] = firstrun(*words)
    empty_cache(folder)
    with patch.dict(os.environ, MALLOC_PERTURB_="0"):  # Any such variable leaves glibc as it is.
        costs["firstrun, with glibc's own thresholds"] = firstrun(*words)
    for how, spent in costs.items():
        yield what, how, count / spent.seconds, f"photos/s, {spent.megabytes:.0f} MB at the peak"
    plain, ours = np.load(folder / "a.npy"), np.load(folder / "ours.npz")["photo"]
    yield (
        what,
        "largest difference of a feature",
        1e6 * float(abs(ours[:, : plain.shape[1]] - plain).max()),
        "millionths",
    )


def startup(folder: Path) -> Iterator[Row]:
    demo = robot2014.make(folder / "data")
    (run_file := folder / "a.results").write_text(demo.chance[".results"])
    for how, words in {
        "--help": ["--help"],
        "score robot2014": ["score", "robot2014", run_file, "--truth", demo.truth],
    }.items():
        yield "start-up", how, float(np.median([firstrun(*words).seconds for _ in range(5)])), "s"


def memory(folder: Path) -> Iterator[Row]:
    for count in (400, 4000):
        write_plants(data := folder / str(count), count, count // 4, 20, jpegs((400, 300)))
        settings = [
            "--config",
            "smoke",
            "finetune=true",
            "epochs=1",
            "head_epochs=1",
            "image_size=224",
            "batch_size=16",
        ]
        spent = firstrun(
            "train", "plant2014", "--data", data, "--out", folder / f"model{count}", *settings
        )
        yield (
            "host memory",
            f"fine-tuning on {count} photos",
            spent.megabytes,
            f"MB at the peak, in {spent.seconds:.0f} s",
        )


def plant_run(folder: Path) -> Iterator[Row]:
    """`default`, with the same architecture and random weights, so that nothing is downloaded."""
    seconds = None
    if GPU:
        photos = jpegs((800, 600))
        write_plants(folder / "train", 47815, 10600, 500, photos)
        write_plants(folder / "test", 13146, 8163, 500, photos)
        model = ["backbone=vit_small_patch14_dinov2", "pretrained=false"]
        seconds = firstrun(
            "train", "plant2014", "--data", folder / "train", "--out", folder / "model", *model
        ).seconds
        seconds += firstrun(
            "predict",
            "plant2014",
            "--data",
            folder / "test",
            "--checkpoint",
            folder / "model",
            "--out",
            folder / "runs",
        ).seconds
    yield "61,000 JPEGs to a plant run", "CUDA", seconds, "s"


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            startup,
            extraction,
            cache,
            decoders,
            feeding,
            correlation,
            memory,
            throughput,
            plant_run,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/speed.json"))
    arguments = parser.parse_args()
    run(parts, arguments.parts, arguments.out)
