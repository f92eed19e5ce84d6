"""The network that `finetune` trains: backbones with linear heads. And what it needs, estimated without data."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.config import ImageSettings
from firstrun.engine import memory
from firstrun.models.common.augment import random_colour, random_geometry
from firstrun.models.common.encoders import PhotoEncoder, stored_size
from firstrun.models.common.loading import load_backbone


def _layers(encoder: nn.Module) -> list[list[nn.Parameter]]:
    """Parameters come in the order of the forward pass, and a numbered block is a layer in any library."""
    layers: list[list[nn.Parameter]] = []
    current = None
    for name, parameter in encoder.named_parameters():
        block = re.match(r".*?\.\d+\.", name)
        layer = block[0] if block else ""
        if layer != current:
            layers.append([])
            current = layer
        layers[-1].append(parameter)
    return layers


class Tunable(nn.Module):
    """Each branch (photo, depth) has its own backbone, head and loss, so that depth cannot disturb the photo's."""

    def __init__(self, encoders: Mapping[str, PhotoEncoder], outputs: int, augment: float) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleDict(dict(encoders))
        self.heads: Any = nn.ModuleDict({name: nn.Linear(e.width, outputs) for name, e in encoders.items()})
        self.augment = augment
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)  # A random head's first gradients would damage pretrained features.

    def set_checkpointing(self, on: bool) -> None:
        """Gradient checkpointing, for the backbones that have it."""
        for encoder in self.encoders.values():
            encoder.backbone.set_checkpointing(on)

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """A random geometry and colour for each item, while training."""
        if not (self.training and self.augment):
            return None, None
        drawn = len(stored), self.augment, stored.device
        return random_geometry(*drawn), random_colour(*drawn)

    def forward(self, photo: Tensor | None = None, depth: Tensor | None = None) -> Tensor:
        """Logits as (items, outputs); with two branches, as (items, branches, outputs)."""
        inputs = {name: stored for name, stored in (("photo", photo), ("depth", depth)) if stored is not None}
        changes = self.changes(next(iter(inputs.values())))
        logits = []
        for name, encoder in self.encoders.items():
            blocks = encoder(inputs[name], *changes).split(encoder.backbone.blocks, 1)
            logits.append(self.heads[name](torch.cat([F.layer_norm(b, b.shape[1:]) for b in blocks], 1)))
        return torch.stack(logits, 1).squeeze(1)

    def parameter_groups(self, settings: ImageSettings) -> list[dict[str, Any]]:
        """For AdamW: layer-wise decay of the rate (Clark et al. 2020), and no weight decay on biases and norms."""
        # One group for each pair of values, since the optimiser launches its kernels once for each group.
        groups = {(settings.lr / 10, 0.0): list(self.heads.parameters())}
        for encoder in self.encoders.values():
            for depth, parameters in enumerate(reversed(_layers(encoder))):
                rate = settings.backbone_lr * settings.layer_decay**depth
                for decays in (True, False):
                    chosen = [p for p in parameters if (p.ndim > 1 and p.shape[0] > 1) == decays]
                    groups.setdefault((rate, settings.weight_decay * decays), []).extend(chosen)
        return [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items() if own]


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


def pixel_shapes(settings: ImageSettings) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """One item, as `empty_network` takes it."""
    sides = {name: stored_size(size, True) for name, (_, size) in branch_sizes(settings).items()}
    return {name: ((side, side, 3), torch.uint8) for name, side in sides.items()}


def plan_for(network: Tunable, settings: ImageSettings, card: float, devices: int = 1) -> memory.Plan:
    """The batches that fine-tuning would choose on cards with so many bytes."""
    return memory.plan(network, pixel_shapes(settings), replace(settings, devices=devices), devices, card)
