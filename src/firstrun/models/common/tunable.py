"""The network that `finetune` trains: backbones with linear heads."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.config import TuningSettings
from firstrun.engine import memory
from firstrun.engine.devices import Runtime
from firstrun.models.common.augment import CHANCES, random_colour, random_geometry
from firstrun.models.common.encoders import PhotoEncoder, stored_size


def _layers(encoder: nn.Module) -> list[list[nn.Parameter]]:
    """Group the parameters into layers, in the order of the forward pass. A numbered block is a layer."""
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
        self.chance: Tensor | None = None  # The next batch's random numbers, if they are not to be drawn afresh.
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)  # A random head's first gradients would damage pretrained features.

    def set_checkpointing(self, on: bool) -> None:
        """Turn gradient checkpointing on or off, for the backbones that have it."""
        for encoder in self.encoders.values():
            encoder.backbone.set_checkpointing(on)

    def plan(self, runtime: Runtime, settings: TuningSettings) -> memory.Plan:
        """Prepare the backbones for the device, and find batches that fit on it."""

        def loss(tried: memory.Plan) -> Tensor:
            self.set_checkpointing(tried.checkpointing)
            inputs = {}
            for name, encoder in self.encoders.items():
                side = stored_size(encoder.backbone.size, True)
                channels, dtype = (3, torch.uint8) if name == "photo" else (1, torch.int16)
                inputs[name] = torch.ones((tried.batch, side, side, channels), dtype=dtype, device=runtime.device)
            return self(**inputs).sum()

        # Each size that is tried would be compiled anew, and compiling needs no more memory than this.
        for encoder in self.encoders.values():
            replace(runtime, settings=replace(settings, compile=False)).prepare(encoder.backbone, tuning=True)
        plan = memory.plan(runtime, settings, self, loss)
        self.set_checkpointing(plan.checkpointing)
        for encoder in self.encoders.values():
            runtime.prepare(encoder.backbone, tuning=True)
        return plan

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return a random geometry and colour for each item, while training."""
        if not (self.training and self.augment):
            return None, None
        chance = torch.rand(len(stored), CHANCES, device=stored.device) if self.chance is None else self.chance
        return random_geometry(chance, self.augment), random_colour(chance, self.augment)

    def forward(self, photo: Tensor | None = None, depth: Tensor | None = None) -> Tensor:
        """Return logits as (items, outputs); with two branches, as (items, branches, outputs)."""
        inputs = {name: stored for name, stored in (("photo", photo), ("depth", depth)) if stored is not None}
        changes = self.changes(next(iter(inputs.values())))
        logits = []
        for name, encoder in self.encoders.items():
            blocks = encoder(inputs[name], *changes).split(encoder.backbone.blocks, 1)
            logits.append(self.heads[name](torch.cat([F.layer_norm(b, b.shape[1:]) for b in blocks], 1)))
        return torch.stack(logits, 1).squeeze(1)

    def parameter_groups(self, settings: TuningSettings) -> list[dict[str, Any]]:
        """Return AdamW's groups: layer-wise decay of the rate (Clark et al. 2020), and no decay on biases and norms."""
        # One group for each pair of values, since the optimiser launches its kernels once for each group.
        groups = {(settings.lr / 10, 0.0): list(self.heads.parameters())}
        for encoder in self.encoders.values():
            for depth, parameters in enumerate(reversed(_layers(encoder))):
                rate = settings.backbone_lr * settings.layer_decay**depth
                for decays in (True, False):
                    chosen = [p for p in parameters if (p.ndim > 1 and p.shape[0] > 1) == decays]
                    groups.setdefault((rate, settings.weight_decay * decays), []).extend(chosen)
        return [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items() if own]
