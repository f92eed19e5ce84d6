"""Photos a second, in training and in feature extraction, for three ways of feeding a model.

The ceiling is the model alone, on a batch that is already on the device. The usual way is a
DataLoader whose workers decode and augment. The third way is firstrun's Lightning path.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from generated import jpegs, write_photos
from measuring import Row, empty_cache
from PIL import Image
from torchvision.transforms import v2

from firstrun.cache.sources import Sources, decoded, hash_and_check
from firstrun.cluster import cores
from firstrun.config import ImageSettings
from firstrun.datasets.splits import Split
from firstrun.engine import devices
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.media.photos import PhotoDecoder
from firstrun.models import PlantClassifier
from firstrun.models.common import augment
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.loading import load_backbone
from firstrun.models.common.tunable import Tunable

GPU = torch.cuda.is_available()
SIZE = 224
PHOTO_SIZE = (800, 600)
CLASSES = 500
BATCH = 128 if GPU else 8
# The steps before and after the timed ones, which hide start-up and read-ahead.
WARM_UP_STEPS = 12 if GPU else 2
SPARE_STEPS = 4 if GPU else 3
# The timed steps of a model on a GPU, and of feeding alone on any device.
TIMED_STEPS = 48
# Each model's timed training steps on a CPU. Extraction takes three times as many.
MODELS = {"resnet18": 16, "resnet50": 6, "vit_small_patch16_224": 6, "vit_base_patch16_224": 3}
SETTINGS = ImageSettings(batch_size=BATCH, epochs=1, finetune=True, pretrained=False, logger="none")


class Meter:
    """Is called at each step, and times `steps` of them after the warm-up."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.calls = 0
        self.times: list[float] = []

    def __call__(self, *_: Any) -> None:
        if self.calls in (WARM_UP_STEPS, WARM_UP_STEPS + self.steps):
            if GPU:
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
        self.calls += 1

    @property
    def rate(self) -> float:
        """Photos a second."""
        start, end = self.times
        return self.steps * BATCH / (end - start)


class UsualDataset(torch.utils.data.Dataset):
    """Decodes with PIL, and augments with torchvision as strongly as firstrun does."""

    def __init__(self, paths: Sequence[Path], training: bool) -> None:
        self.paths = paths
        if training:
            degrees = float(np.degrees(augment.MAX_TURN))
            steps = [
                v2.RandomResizedCrop(SIZE, scale=(augment.MIN_AREA, 1)),
                v2.RandomHorizontalFlip(),
                v2.RandomRotation(degrees, v2.InterpolationMode.BILINEAR),
                v2.ColorJitter(augment.JITTER, augment.JITTER, augment.JITTER),
            ]
        else:
            steps = [v2.Resize(SIZE), v2.CenterCrop(SIZE)]
        self.transform = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def _photos_needed(steps: int) -> int:
    return BATCH * (WARM_UP_STEPS + steps + SPARE_STEPS)


def _metered_backbone(name: str, steps: int) -> tuple[Backbone, Meter]:
    """Return a backbone with random weights, and the meter that its forward passes call."""
    backbone = load_backbone(name, SIZE, pretrained=False)
    meter = Meter(steps)
    backbone.register_forward_pre_hook(meter)
    return backbone, meter


class Bench:
    """A folder of generated photos, and the ways to take them through a model.

    The methods that take a model's name return photos a second.
    """

    def __init__(self, folder: Path, runtime: devices.Runtime) -> None:
        self.folder = folder
        self.runtime = runtime
        self.workers = 0  # Of the usual DataLoader.
        paths = [folder / f"photos/{n}.jpg" for n in range(_photos_needed(TIMED_STEPS))]
        self.paths = write_photos(paths, jpegs(PHOTO_SIZE))

    def usual_batches(self, training: bool) -> Iterator[torch.Tensor]:
        dataset = UsualDataset(list(self.paths) * 4, training)
        loader = torch.utils.data.DataLoader(
            dataset, batch_size=BATCH, shuffle=training, num_workers=self.workers, pin_memory=GPU
        )
        return (images.to(self.runtime.device, non_blocking=True) for images in loader)

    def ready_batches(self) -> Iterator[torch.Tensor]:
        """Repeat one batch that is on the device, so that feeding costs nothing."""
        return repeat(torch.rand(BATCH, 3, SIZE, SIZE, device=self.runtime.device))

    def our_batches(self, pixels: str) -> Iterator[torch.Tensor]:
        """Yield augmented batches as fine-tuning gets them, with that value of `pixels`."""
        backbone = load_backbone("tiny", SIZE, pretrained=False)
        branch = Branch.of_photos(backbone, tuned=True, crop=True)
        network = Tunable({"photo": branch.encoder}, CLASSES, 1).train()
        photos = decoded(self.sources(TIMED_STEPS), branch.decoder, SETTINGS)
        arrays = DeviceArrays({"photo": photos}, self.runtime_with(pixels))
        for batch in Feed(arrays, np.arange(len(self.paths)), BATCH, seed=0):
            geometry, colour = network.changes(batch["photo"])
            yield branch.encoder.prepare(batch["photo"], geometry, colour)

    def sources(self, steps: int) -> Sources:
        return hash_and_check(self.paths[: _photos_needed(steps)], PhotoDecoder)

    def runtime_with(self, pixels: str) -> devices.Runtime:
        return replace(self.runtime, settings=replace(SETTINGS, pixels=pixels))

    def plain_loop(
        self, name: str, steps: int, batches: Iterable[torch.Tensor], training: bool
    ) -> float:
        """Time a hand-written PyTorch loop, in the precision that firstrun would use."""
        device = self.runtime.device
        backbone, meter = _metered_backbone(name, steps)
        backbone.to(device).train(training)
        head = torch.nn.Linear(sum(backbone.blocks), CLASSES, device=device)
        parameters = [*backbone.parameters(), *head.parameters()]
        labels = torch.arange(BATCH, device=device)
        optimiser = torch.optim.AdamW(parameters, lr=1e-4, fused=True)
        with self.runtime.accelerating(backbone), torch.inference_mode(not training):
            for images in islice(batches, WARM_UP_STEPS + steps + 1):
                features = backbone(images)
                if training:
                    F.cross_entropy(head(features), labels).backward()
                    torch.nn.utils.clip_grad_norm_(parameters, max_norm=5.0)
                    optimiser.step()
                    optimiser.zero_grad()
        return meter.rate

    def our_training(self, name: str, steps: int, pixels: str) -> float:
        """Time one epoch of firstrun's fine-tuning."""
        backbone, meter = _metered_backbone(name, steps)
        runtime = self.runtime_with(pixels)
        settings = runtime.settings
        sources = {"photo": self.sources(steps)}
        branches = {"photo": Branch.of_photos(backbone, tuned=True, crop=True)}
        folder = ModelFolder(self.folder / f"{name}-{pixels}", "benchmark", settings)

        count = len(sources["photo"].paths)
        targets = {"label": np.arange(count) % CLASSES}
        split = Split.named(count, 0, SETTINGS)
        training = Training(runtime, folder, settings, split, targets, np.ones(count))
        make_module = partial(PlantClassifier, classes=range(CLASSES))
        Tuning(training, branches, sources, make_module, CLASSES).finetune()
        return meter.rate

    def our_extraction(self, name: str, steps: int, cached: bool) -> float:
        """Time firstrun's feature extraction, from the JPEGs or from cached pixels."""
        empty_cache(self.folder)
        backbone, meter = _metered_backbone(name, steps)
        branch = Branch.of_photos(backbone, crop=True)
        branch.features(self.runtime, self.sources(steps), from_pixels=cached)
        return meter.rate


def _rate(batches: Iterable[torch.Tensor]) -> float:
    """Return the photos a second at which the batches arrive."""
    meter = Meter(TIMED_STEPS)
    for _ in islice(batches, WARM_UP_STEPS + TIMED_STEPS + 1):
        meter()
    return meter.rate


def _feeding_rows(bench: Bench) -> Iterator[Row]:
    """Measure feeding without a model. This leaves the bench with its best number of workers."""
    rates = {}
    for workers in sorted({cores() // 2, cores(), cores() * 3 // 2}):
        bench.workers = workers
        rates[workers] = _rate(bench.usual_batches(training=True))
    bench.workers = max(rates, key=lambda workers: rates[workers])
    usual = rates[bench.workers]
    yield "feeding alone", f"usual way, {bench.workers} workers", usual, "photos/s"

    for pixels in ("device", "stream"):
        rate = _rate(bench.our_batches(pixels))
        how = f"firstrun, pixels={pixels}"
        yield "feeding alone", how, rate, "photos/s"
        yield "feeding alone", how, rate / usual, "times the usual way"


def _our_rates(bench: Bench, name: str, steps: int, training: bool) -> Iterator[tuple[str, float]]:
    if training:
        yield "pixels=device", bench.our_training(name, steps, pixels="device")
        yield "pixels=stream", bench.our_training(name, steps, pixels="stream")
    else:
        yield "from JPEG", bench.our_extraction(name, steps, cached=False)
        yield "from the cache", bench.our_extraction(name, steps, cached=True)


def _model_rows(bench: Bench, name: str, training: bool) -> Iterator[Row]:
    """Measure one model at its ceiling, in the usual way, and in firstrun's ways."""
    if GPU:
        steps = TIMED_STEPS
    elif training:
        steps = MODELS[name]
    else:
        steps = 3 * MODELS[name]
    what = f"training, {name}" if training else f"extraction, {name}"

    ceiling = bench.plain_loop(name, steps, bench.ready_batches(), training)
    yield what, "ceiling", ceiling, "photos/s"
    usual = bench.plain_loop(name, steps, bench.usual_batches(training), training)
    yield what, "usual way", usual, "photos/s"
    for way, rate in _our_rates(bench, name, steps, training):
        ratios = f"{rate / ceiling:.0%} of the ceiling, {rate / usual:.1f} times the usual way"
        yield what, f"firstrun, {way}", rate, f"photos/s ({ratios})"


def throughput(folder: Path) -> Iterator[Row]:
    """Measure feeding alone, then training, then extraction."""
    with devices.running(SETTINGS) as runtime:
        bench = Bench(folder, runtime)
        yield from _feeding_rows(bench)
        for training in (True, False):
            for name in MODELS:
                yield from _model_rows(bench, name, training)
