"""Backbones that need no download."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from firstrun.models.fisher import FisherVectors


class Tiny(nn.Module):
    """Three convolutions, pooled after each. Even untrained it tells colours and textures apart."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise((3, 24, 48, 96)):
            convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, padding_mode="replicate")
            nn.init.kaiming_normal_(convolution.weight)
            self.layers.append(convolution)

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps = []
        for layer in self.layers:
            maps.append(images := layer(images).relu())
        return maps

    def places(self, images: Tensor) -> Tensor:
        maps = self._maps(images)
        return torch.cat([nn.functional.adaptive_avg_pool2d(m, maps[-1].shape[-1]) for m in maps], 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self._maps(images)
        return [torch.cat([m.mean((2, 3)) for m in maps], 1), torch.cat([m.amax((2, 3)) for m in maps], 1)]


BUILT_IN: dict[str, Callable[[], nn.Module]] = {"tiny": Tiny, "fisher": FisherVectors}
