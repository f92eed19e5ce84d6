"""The networks that classify: linear heads on fixed features, and backbones that learn along with their heads.

Both take a batch with one entry for each branch (photo, depth), and give logits as (items, branches, heads, outputs).
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.config import ImageSettings
from firstrun.models.augment import random_colour, random_geometry
from firstrun.models.encoders import PhotoEncoder

Batch = dict[str, Tensor]


def unit_blocks(features: Tensor, blocks: Sequence[int]) -> Tensor:
    return torch.cat([F.normalize(block) for block in features[:, : sum(blocks)].split(list(blocks), 1)], 1)


class _Linear(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, blocks: Sequence[int], heads: int, outputs: int) -> None:
        super().__init__()
        self.blocks, width = list(blocks), sum(blocks)
        self.gain = 100 / math.sqrt(width)  # With it, one learning rate suits features of any width.
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.weight = nn.Parameter(torch.zeros(heads, outputs, width))
        self.bias = nn.Parameter(torch.zeros(heads, outputs))

    def forward(self, features: Tensor) -> Tensor:
        inputs = (unit_blocks(features, self.blocks) - self.centre) * (self.gain / self.spread)
        return F.linear(inputs, self.weight.flatten(0, 1)).unflatten(1, self.bias.shape) + 3 * self.bias


class Heads(nn.Module):
    """Many linear heads for each branch, so that one fit covers every fold and every strength of penalty."""

    decay: Tensor

    def __init__(self, blocks: Mapping[str, Sequence[int]], outputs: int, decay: Sequence[float] = (0.0,)) -> None:
        super().__init__()
        self.blocks, self.outputs = {name: list(widths) for name, widths in blocks.items()}, outputs
        self.linears: Any = nn.ModuleDict({name: _Linear(b, len(decay), outputs) for name, b in blocks.items()})
        self.register_buffer("decay", torch.tensor(decay, dtype=torch.float32))

    def standardise(self, branch: str, sample: Tensor) -> None:
        linear = self.linears[branch]
        units = unit_blocks(sample, linear.blocks)
        linear.centre.copy_(units.mean(0))
        linear.spread.copy_((units - linear.centre).square().sum(1).mean().sqrt().clamp(min=1e-6))

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([linear(batch[name]) for name, linear in self.linears.items()], 1)

    def penalty(self) -> Tensor:
        squares = sum(linear.weight.square().sum((1, 2)) * linear.gain**2 for linear in self.linears.values())
        return (squares * self.decay).sum() / 2

    def _rebuilt(self, heads: int, take: Callable[[str, Tensor], Tensor]) -> "Heads":
        rebuilt = Heads(self.blocks, self.outputs, [0.0] * heads)
        for name, linear in self.linears.items():
            state = linear.state_dict()
            rebuilt.linears[name].load_state_dict(state | {key: take(name, state[key]) for key in ("weight", "bias")})
        return rebuilt

    def sliced(self, start: int, stop: int) -> "Heads":
        return self._rebuilt(stop - start, lambda _, values: values[start:stop])

    def picked(self, choice: Mapping[str, Tensor]) -> "Heads":
        """One head for each branch, which takes output n from head `choice[branch][n]`."""
        return self._rebuilt(1, lambda name, values: values[choice[name], torch.arange(self.outputs)][None])

    def stored(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "outputs": self.outputs, "state_dict": dict(self.state_dict())}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Heads":
        heads = cls(stored["blocks"], stored["outputs"])
        heads.load_state_dict(stored["state_dict"])
        return heads


class Tunable(nn.Module):
    """Each branch has its own backbone, head and loss, so that depth cannot disturb the photo's features."""

    def __init__(self, encoders: Mapping[str, PhotoEncoder], outputs: int, augment: float) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleDict(dict(encoders))
        self.heads: Any = nn.ModuleDict({name: nn.Linear(e.width, outputs) for name, e in encoders.items()})
        self.augment = augment
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)  # A random head's first gradients would damage pretrained features.

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        if not (self.training and self.augment):
            return None, None
        drawn = len(stored), self.augment, stored.device
        return random_geometry(*drawn), random_colour(*drawn)

    def forward(self, batch: Batch) -> Tensor:
        changes = self.changes(batch[next(iter(self.encoders))])
        logits = []
        for name, encoder in self.encoders.items():
            blocks = encoder(batch[name], *changes).split(encoder.backbone.blocks, 1)
            logits.append(self.heads[name](torch.cat([F.layer_norm(b, b.shape[1:]) for b in blocks], 1)))
        return torch.stack(logits, 1)[:, :, None]

    def parameter_groups(self, settings: ImageSettings) -> list[dict[str, Any]]:
        groups = [{"params": list(self.heads.parameters()), "lr": settings.lr / 10, "weight_decay": 0.0}]
        for encoder in self.encoders.values():
            # Parameters come in the order of the forward pass, and a numbered block is a layer in any library.
            layers: list[tuple[str, list[nn.Parameter]]] = []
            for name, parameter in encoder.named_parameters():
                layer = block[0] if (block := re.match(r".*?\.\d+\.", name)) else ""
                if not layers or layers[-1][0] != layer:
                    layers.append((layer, []))
                layers[-1][1].append(parameter)
            for depth, (_, parameters) in enumerate(reversed(layers)):
                for decays in (True, False):
                    chosen = [p for p in parameters if (p.ndim > 1 and p.shape[0] > 1) == decays]
                    rate = settings.backbone_lr * settings.layer_decay**depth
                    groups.append({"params": chosen, "lr": rate, "weight_decay": settings.weight_decay * decays})
        merged: dict[tuple, dict[str, Any]] = {}  # The optimiser launches its kernels once for each group.
        for group in groups:
            merged.setdefault((group["lr"], group["weight_decay"]), {**group, "params": []})["params"] += group[
                "params"
            ]
        return [group for group in merged.values() if group["params"]]
