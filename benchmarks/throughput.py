"""Photos a second: the model alone, the usual DataLoader, and firstrun's own Lightning path."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, repeat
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
SIZE, CLASSES, BATCH = 224, 500, 128 if GPU else 8
WARM, SPARE = (
    (12, 4) if GPU else (2, 3)
)  # Steps before and after the timed ones, which hide start-up and read-ahead.
# Timed training steps on a CPU; extraction takes three times as many.
MODELS = {"resnet18": 16, "resnet50": 6, "vit_small_patch16_224": 6, "vit_base_patch16_224": 3}
GPU_STEPS, PHOTO_SIZE = 48, (800, 600)
SETTINGS = ImageSettings(batch_size=BATCH, epochs=1, finetune=True, pretrained=False, logger="none")


class Meter:
    """Times `steps` calls after the warm-up."""

    def __init__(self, steps: int) -> None:
        self.steps, self.calls, self.times = steps, 0, []

    def __call__(self, *_: Any) -> None:
        if self.calls in (WARM, WARM + self.steps):
            if GPU:
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
        self.calls += 1

    @property
    def rate(self) -> float:
        return self.steps * BATCH / (self.times[1] - self.times[0])


class Usual(torch.utils.data.Dataset):
    def __init__(self, paths: Sequence[Path], training: bool) -> None:
        random = [
            v2.RandomResizedCrop(SIZE, (augment.MIN_AREA, 1)),
            v2.RandomHorizontalFlip(),
            v2.RandomRotation(float(np.degrees(augment.MAX_TURN)), v2.InterpolationMode.BILINEAR),
            v2.ColorJitter(*[augment.JITTER] * 3),
        ]
        fixed = [v2.Resize(SIZE), v2.CenterCrop(SIZE)]
        self.paths = paths
        self.transform = v2.Compose(
            [*(random if training else fixed), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


class Bench:
    def __init__(self, folder: Path, runtime: devices.Runtime) -> None:
        self.folder, self.settings, self.runtime, self.workers = folder, SETTINGS, runtime, 0
        self.paths = write_photos(
            [folder / f"photos/{n}.jpg" for n in range(BATCH * (WARM + 48 + SPARE))],
            jpegs(PHOTO_SIZE),
        )

    def usual(self, training: bool) -> Iterator[torch.Tensor]:
        paths = list(islice(cycle(self.paths), 4 * len(self.paths)))
        loader = torch.utils.data.DataLoader(
            Usual(paths, training), BATCH, training, num_workers=self.workers, pin_memory=GPU
        )
        return (images.to(self.runtime.device, non_blocking=True) for images in loader)

    def ready(self) -> Iterator[torch.Tensor]:
        return repeat(torch.rand(BATCH, 3, SIZE, SIZE, device=self.runtime.device))

    def sources(self, steps: int) -> Sources:
        return hash_and_check(self.paths[: BATCH * (WARM + steps + SPARE)], PhotoDecoder)

    def runtime_with(self, pixels: str) -> devices.Runtime:
        return replace(self.runtime, settings=replace(self.settings, pixels=pixels))

    def model(self, name: str, steps: int) -> tuple[Backbone, Meter]:
        backbone, meter = load_backbone(name, SIZE, False), Meter(steps)
        backbone.register_forward_pre_hook(meter)
        return backbone, meter

    def plain_loop(
        self, name: str, steps: int, batches: Iterable[torch.Tensor], training: bool
    ) -> float:
        backbone, meter = self.model(name, steps)
        backbone.to(self.runtime.device).train(training)
        head = torch.nn.Linear(sum(backbone.blocks), CLASSES, device=self.runtime.device)
        parameters, labels = (
            [*backbone.parameters(), *head.parameters()],
            torch.arange(BATCH, device=self.runtime.device),
        )
        optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True)
        with self.runtime.accelerating(backbone), torch.inference_mode(not training):
            for images in islice(batches, WARM + steps + 1):
                features = backbone(images)
                if training:
                    F.cross_entropy(head(features), labels).backward()
                    torch.nn.utils.clip_grad_norm_(parameters, 5.0)
                    optimiser.step()
                    optimiser.zero_grad()
        return meter.rate

    def our_training(self, name: str, steps: int, pixels: str) -> float:
        backbone, meter = self.model(name, steps)
        runtime, sources = self.runtime_with(pixels), {"photo": self.sources(steps)}
        count, settings = len(sources["photo"].paths), runtime.settings
        branches = {"photo": Branch.of_photos(backbone, tuned=True, crop=True)}
        folder = ModelFolder(self.folder / f"{name}-{pixels}", "benchmark", settings)
        labels, split = {"label": np.arange(count) % CLASSES}, Split.named(count, 0, self.settings)
        module = partial(PlantClassifier, classes=range(CLASSES))
        training = Training(runtime, folder, settings, split, labels, np.ones(count))
        Tuning(training, branches, sources, module, CLASSES).finetune()
        return meter.rate

    def our_extraction(self, name: str, steps: int, cached: bool) -> float:
        empty_cache(self.folder)
        backbone, meter = self.model(name, steps)
        Branch.of_photos(backbone, crop=True).features(
            self.runtime, self.sources(steps), from_pixels=cached
        )
        return meter.rate

    def our_feeding(self, pixels: str) -> Iterator[torch.Tensor]:
        branch = Branch.of_photos(load_backbone("tiny", SIZE, False), tuned=True, crop=True)
        network = Tunable({"photo": branch.encoder}, CLASSES, 1).train()
        table = DeviceArrays(
            {"photo": decoded(self.sources(48), branch.decoder, self.settings)},
            self.runtime_with(pixels),
        )
        for batch in Feed(table, np.arange(len(self.paths)), BATCH, seed=0):
            yield branch.encoder.prepare(batch["photo"], *network.changes(batch["photo"]))


def _rate(batches: Iterable[torch.Tensor]) -> float:
    meter = Meter(48)
    for _ in islice(batches, WARM + 49):
        meter()
    return meter.rate


def throughput(folder: Path) -> Iterator[Row]:
    with devices.running(SETTINGS) as runtime:
        yield from _rows(Bench(folder, runtime))


def _rows(bench: Bench) -> Iterator[Row]:
    rates = {}
    for bench.workers in sorted({cores() // 2, cores(), cores() * 3 // 2}):
        rates[bench.workers] = _rate(bench.usual(training=True))
    bench.workers = max(rates, key=rates.__getitem__)
    yield "feeding alone", f"usual way, {bench.workers} workers", rates[bench.workers], "photos/s"
    for pixels in ("device", "stream"):
        yield (
            "feeding alone",
            f"firstrun, pixels={pixels}",
            (rate := _rate(bench.our_feeding(pixels))),
            "photos/s",
        )
        yield (
            "feeding alone",
            f"firstrun, pixels={pixels}",
            rate / rates[bench.workers],
            "times the usual way",
        )
    for training in (True, False):
        for name, steps in MODELS.items():
            steps = GPU_STEPS if GPU else steps * (1 if training else 3)
            what = f"{'training' if training else 'extraction'}, {name}"
            yield (
                what,
                "ceiling",
                (ceiling := bench.plain_loop(name, steps, bench.ready(), training)),
                "photos/s",
            )
            yield (
                what,
                "usual way",
                (usual := bench.plain_loop(name, steps, bench.usual(training), training)),
                "photos/s",
            )
            ways = (
                {"pixels=device": "device", "pixels=stream": "stream"}
                if training
                else {"from JPEG": False, "from the cache": True}
            )
            for way, argument in ways.items():
                rate = (bench.our_training if training else bench.our_extraction)(
                    name, steps, argument
                )
                yield (
                    what,
                    f"firstrun, {way}",
                    rate,
                    f"photos/s ({rate / ceiling:.0%} of the ceiling, {rate / usual:.1f} times the usual way)",
                )
