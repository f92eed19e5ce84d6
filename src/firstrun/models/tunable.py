"""The network that `finetune` trains: backbones with linear heads, fed with pixels as the cache keeps them."""

import re
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.config import ImageSettings
from firstrun.models.augment import random_colour, random_geometry
from firstrun.models.encoders import PhotoEncoder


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

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """A random geometry and colour for each item, while training."""
        if not (self.training and self.augment):
            return None, None
        drawn = len(stored), self.augment, stored.device
        return random_geometry(*drawn), random_colour(*drawn)

    def forward(self, photo: Tensor | None, depth: Tensor | None = None) -> Tensor:
        """Logits as (items, outputs); with two branches, as (items, branches, outputs)."""
        inputs = {name: stored for name, stored in (("photo", photo), ("depth", depth)) if stored is not None}
        changes = self.changes(next(iter(inputs.values())))
        logits = []
        for name, encoder in self.encoders.items():
            blocks = encoder(inputs[name], *changes).split(encoder.backbone.blocks, 1)
            logits.append(self.heads[name](torch.cat([F.layer_norm(b, b.shape[1:]) for b in blocks], 1)))
        return torch.stack(logits, 1).squeeze(1)

    def parameter_groups(self, settings: ImageSettings) -> list[dict[str, Any]]:
        """For AdamW, with layer-wise decay of the learning rate, and no weight decay on biases and norms."""
        # One group for each pair of values, since the optimiser launches its kernels once for each group.
        groups = {(settings.lr / 10, 0.0): list(self.heads.parameters())}
        for encoder in self.encoders.values():
            for depth, parameters in enumerate(reversed(_layers(encoder))):
                rate = settings.backbone_lr * settings.layer_decay**depth
                for decays in (True, False):
                    chosen = [p for p in parameters if (p.ndim > 1 and p.shape[0] > 1) == decays]
                    groups.setdefault((rate, settings.weight_decay * decays), []).extend(chosen)
        return [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items() if own]
