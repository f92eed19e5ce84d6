"""The Lightning module of SEM 2015. `align` uses the same correlation and weights without it, and without torch."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Batch
from firstrun.models.learner import Learner
from firstrun.sync.correlation import Arrays
from firstrun.sync.method import MATCH_WEIGHTS


class TorchArrays(Arrays):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.block = 64 if device.type == "cuda" else Arrays.block

    def load(self, array: np.ndarray) -> Any:
        return torch.from_numpy(array).to(self.device)

    def fetch(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def rfft(self, array: Any, size: int) -> Any:
        return torch.fft.rfft(array, size)

    def irfft(self, array: Any, size: int) -> Any:
        return torch.fft.irfft(array, size)

    def arranged(self, array: Any, *axes: int) -> Any:
        return array.permute(axes).contiguous()


class MatchModel(nn.Module):
    """A logistic model for each kind of evidence."""

    untrained: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("untrained", torch.from_numpy(MATCH_WEIGHTS.copy()))
        self.change = nn.Parameter(torch.zeros_like(self.untrained))

    @property
    def weights(self) -> Tensor:
        return self.untrained + self.change

    def forward(self, batch: Batch) -> Tensor:
        return (self.weights[batch["kind"]] * F.pad(batch["cues"], (1, 0), value=1.0)).sum(1)

    def penalty(self) -> Tensor:
        return 0.02 * self.change.square().sum()


class Synchroniser(Learner):
    """Holds the picture encoder, if one is needed; the correlation; and the model of whether a match is real."""

    def __init__(self, device: torch.device, encoder: PhotoEncoder | None = None) -> None:
        super().__init__(MatchModel())
        self.encoders = [encoder] if encoder else []  # In a list, so that checkpoints do not copy frozen weights.
        self.arrays = TorchArrays(device) if device.type == "cuda" else Arrays()

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(output, batch["real"], reduction="none")[:, None]
