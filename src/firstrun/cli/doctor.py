"""`firstrun doctor`: the devices and libraries, what a preset needs, and a few real steps on a GPU.

The lines are yielded one by one, so that the first are on the screen even if a later step crashes.
"""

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
from firstrun.models.common.encoders import DepthEncoder, PhotoEncoder, stored_size
from firstrun.models.common.loading import load_backbone
from firstrun.models.common.tunable import Tunable
from firstrun.tasks import find

_GB = 1e9
_FLOAT32_BYTES = 4

# The data set that the estimates are for.
_ITEMS = 10_000
_CLASSES = 1000
_CHECKPOINT_FACTOR = 10  # A fine-tuning's checkpoints take up to this many times its weights.

# The trial on a GPU.
_WARMUP_STEPS = 2
_TIMED_STEPS = 10
_BATCH_SIZE = 4
_MIN_COSINE = 0.99  # Between the GPU's features and the CPU's.


def _nvidia_driver() -> str:
    """Return the driver's version, as nvidia-smi reports it."""
    nvidia_smi = shutil.which("nvidia-smi")
    if not nvidia_smi:
        return "none found"
    command = [nvidia_smi, "--query-gpu=driver_version", "--format=csv,noheader"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return lines[0] if lines else "none found"


def _describe_gpu(index: int) -> str:
    try:
        card = torch.cuda.get_device_properties(index)
    except (RuntimeError, AssertionError) as error:  # As when the driver is too old for torch.
        return f"torch cannot open it ({first_line(error)})"
    return f"{card.name}, {card.total_memory / _GB:.0f} GB, capability {card.major}.{card.minor}"


def _free_bytes(folder: Path) -> int:
    """Return the free space on the disk of a folder that may not exist yet."""
    candidates = [folder, *folder.parents, Path()]
    nearest = next(path for path in candidates if path.exists())
    return shutil.disk_usage(nearest).free


def _describe_machine() -> Iterator[str]:
    yield f"System: {platform.platform()}, {cores()} core(s)"
    yield "Libraries: " + ", ".join(f"{name} {version}" for name, version in versions().items())
    yield f"NVIDIA driver: {_nvidia_driver()}; torch was built for CUDA {torch.version.cuda}"
    for index in range(torch.cuda.device_count()):
        yield f"GPU {index}: {_describe_gpu(index)}"
    yield f"Cache: {cache_root()}, with {_free_bytes(cache_root()) / _GB:.0f} GB free"


def untrained_network(settings: Settings) -> Tunable:
    """Return the settings' backbones with random weights, so that none are downloaded."""
    # Not every task's settings have these keys.
    sizes = {"photo": settings.image_size, "depth": getattr(settings, "depth_size", 0)}
    inputs = getattr(settings, "inputs", "both")
    layers = getattr(settings, "layers", 1)
    augment = getattr(settings, "augment", 0)

    encoders = {}
    for name, size in sizes.items():
        if not size or inputs not in ("both", name):
            continue
        backbone_name = getattr(settings, BACKBONE_KEYS[name])
        backbone = load_backbone(backbone_name, size, pretrained=False, layers=layers)
        encoder_class = PhotoEncoder if name == "photo" else DepthEncoder
        encoders[name] = encoder_class(backbone)
    return Tunable(encoders, _CLASSES, augment)


def _estimate_needs(settings: Settings) -> Iterator[str]:
    """Yield the memory and the disk space that a training with these settings takes."""
    network = untrained_network(settings)
    encoders = network.encoders.values()
    parameter_count = sum(parameter.numel() for parameter in network.encoders.parameters())
    weights_gb = _FLOAT32_BYTES * parameter_count / _GB

    if not (isinstance(settings, TuningSettings) and settings.finetune):
        width = sum(encoder.width for encoder in encoders)
        features_gb = _FLOAT32_BYTES * width * _ITEMS / _GB
        yield f"Estimated memory: {weights_gb:.2f} GB of frozen weights, and the batch"
        yield f"Estimated disk: {features_gb:.2f} GB of features for {_ITEMS:,} photos or tiles"
        return

    # Fine-tuning caches each input as a square with three bytes to a pixel.
    sides = [stored_size(encoder.backbone.size, True) for encoder in encoders]
    pixels_gb = sum(3 * side**2 for side in sides) * _ITEMS / _GB
    yield (
        f"Estimated disk: {pixels_gb:.1f} GB of cache for {_ITEMS:,} items, "
        f"up to {_CHECKPOINT_FACTOR * weights_gb:.1f} GB of checkpoints"
    )
    if devices.usable_gpus(settings):
        with devices.running(settings) as runtime:
            plan = network.plan(runtime, settings)
        remark = ", with checkpointing" if plan.checkpointing else ""
        yield f"Measured: a step fits as {plan.accumulate} batch(es) of {plan.batch}{remark}"


def _run_steps(backbone: torch.nn.Module, images: torch.Tensor, steps: int, backward: bool) -> None:
    """Pass the batch through the backbone so many times, and wait for the GPU to finish."""
    for _ in range(steps):
        with torch.set_grad_enabled(backward):
            features = backbone(images)
        if backward:
            features.square().mean().backward()
    torch.cuda.synchronize()


def _try_gpu(settings: Settings) -> Iterator[str]:
    """Yield whether the GPU computes the same features as the CPU, and how fast it is."""
    backbone = load_backbone(settings.backbone, settings.image_size, pretrained=False).eval()
    images = torch.rand(_BATCH_SIZE, 3, backbone.size, backbone.size)
    with torch.no_grad():
        cpu_features = backbone(images)
    backward = bool(getattr(settings, "finetune", False))

    with (
        devices.running(settings) as runtime,
        runtime.hosting(backbone),
        runtime.accelerating(backbone),
    ):
        images = images.to(runtime.device)
        with torch.no_grad():
            gpu_features = backbone(images).cpu()
        cosine = float(torch.cosine_similarity(gpu_features, cpu_features).min())
        verdict = "OK" if cosine > _MIN_COSINE else "WRONG"
        yield f"Against the CPU, in precision {runtime.precision}: cosine {cosine:.5f}, {verdict}"

        _run_steps(backbone, images, _WARMUP_STEPS, backward)
        start = time.perf_counter()
        _run_steps(backbone, images, _TIMED_STEPS, backward)
        seconds = time.perf_counter() - start

    rate = _TIMED_STEPS * _BATCH_SIZE / seconds
    passes = "forward and backward" if backward else "forward"
    yield f"Measured: {rate:.0f} photos a second {passes}, in batches of {_BATCH_SIZE}"


def findings(task: str | None, config: str | None, keys: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines for a bug report. Without a task, the GPU is tried with a small ResNet."""
    if task is None and (config or keys):
        raise InputError("name the task whose preset or settings these are")
    if task:
        settings = Request.of(find(task), config, keys).for_training()
    else:
        settings = Settings(backbone="resnet18")

    yield from _describe_machine()
    try:
        if task:
            yield f"{task}, {config or 'default'}: {settings.backbone} at {settings.image_size} px"
            yield from _estimate_needs(settings)
        if devices.usable_gpus(settings):
            yield from _try_gpu(settings)
        else:
            yield "No GPU is in use, so no step was timed"
    except InputError as error:
        yield f"Problem: {error}"


def doctor(task: str | None, config: str | None, keys: Mapping[str, str]) -> None:
    """Print each finding as soon as it is known."""
    for line in findings(task, config, keys):
        print(plain(line), flush=True)
