"""`firstrun doctor`: the devices and libraries, what a preset needs, and a few real steps on a GPU."""

import platform
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from firstrun.cache import cache_root
from firstrun.cluster import cores
from firstrun.config import Settings, TuningSettings
from firstrun.configuring import Request
from firstrun.engine import devices
from firstrun.errors import InputError, first_line
from firstrun.io.companions import versions
from firstrun.io.terminal import plain
from firstrun.models.common.baseline import BACKBONE_KEYS
from firstrun.models.common.branches import DepthEncoder, PhotoEncoder, stored_size
from firstrun.models.common.finetune import Tunable
from firstrun.models.common.loading import load_backbone
from firstrun.tasks import find

_ITEMS, _OUTPUTS, _STEPS, _BATCH = 10_000, 1000, 10, 4


def _machine() -> Iterator[str]:
    yield f"System: {platform.platform()}, {cores()} core(s)"
    yield "Libraries: " + ", ".join(f"{name} {version}" for name, version in versions().items())
    driver = "none found"
    if tool := shutil.which("nvidia-smi"):
        asked = subprocess.run(
            [tool, "--query-gpu=driver_version", "--format=csv,noheader"],
            capture_output=True,
            text=True,
        )
        driver = next(iter(asked.stdout.splitlines()), driver)
    yield f"NVIDIA driver: {driver}; torch was built for CUDA {torch.version.cuda}"
    for number in range(torch.cuda.device_count()):
        try:
            card = torch.cuda.get_device_properties(number)
        except (RuntimeError, AssertionError) as error:  # As when the driver is too old for torch.
            yield f"GPU {number}: torch cannot open it ({first_line(error)})"
            continue
        yield f"GPU {number}: {card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}.{card.minor}"
    nearest = next(
        place for place in (cache_root(), *cache_root().parents, Path()) if place.exists()
    )
    yield f"Cache: {cache_root()}, with {shutil.disk_usage(nearest).free / 1e9:.0f} GB free"


def untrained_network(settings: Settings) -> Tunable:
    """Return the settings' backbones with random weights, so that none are downloaded."""

    encoders = {}
    for name, size in {
        "photo": settings.image_size,
        "depth": getattr(settings, "depth_size", 0),
    }.items():
        if size and getattr(settings, "inputs", "both") in ("both", name):
            backbone = load_backbone(
                getattr(settings, BACKBONE_KEYS[name]),
                size,
                False,
                layers=getattr(settings, "layers", 1),
            )
            encoders[name] = (PhotoEncoder if name == "photo" else DepthEncoder)(backbone)
    return Tunable(encoders, _OUTPUTS, getattr(settings, "augment", 0))


def _needs(settings: Settings) -> Iterator[str]:
    network = untrained_network(settings)
    weights = 4 * sum(parameter.numel() for parameter in network.encoders.parameters()) / 1e9
    if not (isinstance(settings, TuningSettings) and settings.finetune):
        features = 4 * sum(encoder.width for encoder in network.encoders.values()) * _ITEMS / 1e9
        yield f"Estimated memory: {weights:.2f} GB of frozen weights, and the batch"
        yield f"Estimated disk: {features:.2f} GB of features for {_ITEMS:,} photos or tiles"
        return
    pixels = (
        sum(3 * stored_size(own.backbone.size, True) ** 2 for own in network.encoders.values())
        * _ITEMS
        / 1e9
    )
    yield f"Estimated disk: {pixels:.1f} GB of cache for {_ITEMS:,} items, up to {10 * weights:.1f} GB of checkpoints"
    if devices.usable_gpus(settings):
        with devices.running(settings) as runtime:
            plan = network.plan(runtime, settings)
        checkpointing = ", with checkpointing" * plan.checkpointing
        yield f"Measured: a step fits as {plan.accumulate} batch(es) of {plan.batch}{checkpointing}"


def _trial(settings: Settings) -> Iterator[str]:
    backbone = load_backbone(settings.backbone, settings.image_size, pretrained=False).eval()
    images = torch.rand(_BATCH, 3, backbone.size, backbone.size)
    with torch.no_grad():
        expected = backbone(images)
    with (
        devices.running(settings) as runtime,
        runtime.hosting(backbone),
        runtime.accelerating(backbone),
    ):
        images, tuning = images.to(runtime.device), bool(getattr(settings, "finetune", False))
        with torch.no_grad():
            cosine = float(torch.cosine_similarity(backbone(images).cpu(), expected).min())
        verdict = "OK" if cosine > 0.99 else "WRONG"
        yield f"Against the CPU, in precision {runtime.precision}: cosine {cosine:.5f}, {verdict}"
        for step in range(-2, _STEPS):
            if step == 0:
                torch.cuda.synchronize()
                start = time.perf_counter()
            with torch.set_grad_enabled(tuning):
                features = backbone(images)
            if tuning:
                features.square().mean().backward()
        torch.cuda.synchronize()
        rate = _STEPS * _BATCH / (time.perf_counter() - start)
    passes = "forward and backward" if tuning else "forward"
    yield f"Measured: {rate:.0f} photos a second {passes}, in batches of {_BATCH}"


def findings(task: str | None, config: str | None, keys: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines for a bug report."""
    if task is None and (config or keys):
        raise InputError("name the task whose preset or settings these are")
    settings = (
        Request.of(find(task), config, keys).for_training()
        if task
        else Settings(backbone="resnet18")
    )
    yield from _machine()
    try:
        if task:
            yield f"{task}, {config or 'default'}: {settings.backbone} at {settings.image_size} px"
            yield from _needs(settings)
        yield from (
            _trial(settings)
            if devices.usable_gpus(settings)
            else ["No GPU is in use, so no step was timed"]
        )
    except InputError as error:
        yield f"Problem: {error}"


def doctor(task: str | None, config: str | None, keys: Mapping[str, str]) -> None:
    for line in findings(task, config, keys):
        print(plain(line), flush=True)
