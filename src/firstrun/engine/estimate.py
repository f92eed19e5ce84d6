"""What a preset needs, estimated with tensors that have sizes but no data."""

from dataclasses import replace

import torch

from firstrun.config import ImageSettings
from firstrun.engine import memory
from firstrun.engine.branches import stored_size
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.loading import load_backbone
from firstrun.models.tunable import Tunable

_OUTPUTS = 1000


def branch_sizes(settings: ImageSettings) -> dict[str, tuple[str, int]]:
    """Each branch's backbone and input size."""
    branches = {"photo": (settings.backbone, settings.image_size)}
    if hasattr(settings, "depth_backbone"):
        branches["depth"] = (settings.depth_backbone, settings.depth_size)  # type: ignore[attr-defined]
    inputs = getattr(settings, "inputs", "both")
    return {name: branch for name, branch in branches.items() if inputs in ("both", name)}


def empty_network(settings: ImageSettings) -> Tunable:
    """With random weights, so that none are downloaded. Depth counts as a photo, as the backbone sees it."""
    encoders = {}
    for branch, (name, size) in branch_sizes(settings).items():
        backbone = load_backbone(name, size, pretrained=False, layers=settings.layers)
        backbone.autocast = None if settings.precision == "32" else torch.bfloat16
        encoders[branch] = PhotoEncoder(backbone)
    return Tunable(encoders, _OUTPUTS, settings.augment)


def pixel_bytes(settings: ImageSettings) -> int:
    """In the cache, for each item. Depth takes two bytes for each pixel."""
    sides = {name: stored_size(size, True) for name, (_, size) in branch_sizes(settings).items()}
    return sum(side**2 * (3 if name == "photo" else 2) for name, side in sides.items())


def plan_for(network: Tunable, settings: ImageSettings, card: float, devices: int = 1) -> memory.Plan:
    """The batches that fine-tuning would choose on cards with so many bytes."""
    sides = {name: stored_size(size, True) for name, (_, size) in branch_sizes(settings).items()}
    shapes = {name: ((side, side, 3), torch.uint8) for name, side in sides.items()}
    return memory.plan(network, shapes, replace(settings, devices=devices), devices, card)
