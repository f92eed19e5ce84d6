"""Whether a match is real: the model that judges it, its examples from an event's truth, and correlation on a GPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.models.events.media import Media
from firstrun.models.events.pictures import Pictures
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import KINDS, MOTION, PICTURE, SOUND, Link
from firstrun.sync.method import MATCH_WEIGHTS

Example = tuple[Link, bool]
# How far a match may be from the true lag and still be real. True starts come from stamps, which are whole seconds.
_TOLERANCES = {SOUND: 1.5, MOTION: 1.5, PICTURE: 1200.0}


def examples_of(
    media: Media, pictures: Pictures, xp: Arrays, truth: Mapping[str, float | None]
) -> list[Example]:
    """Judge every link of an event whose offsets are known."""
    starts = media.readings - np.array([truth.get(item.gallery) for item in media.items], float)
    links = [(link, starts) for link in media.recording_links(xp, MATCH_WEIGHTS)]
    links += zip(media.picture_links(pictures), repeat(starts[pictures.files]))
    errors = [(link, own[link.second] - own[link.first] - link.lag) for link, own in links]
    return [
        (link, bool(abs(error) < _TOLERANCES[link.kind]))
        for link, error in errors
        if not np.isnan(error)
    ]


class TorchArrays(Arrays):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.block = 64 if device.type == "cuda" else Arrays.block

    def load(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def fetch(self, array: torch.Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def rfft(self, array: torch.Tensor, size: int) -> torch.Tensor:
        return torch.fft.rfft(array, size)

    def irfft(self, array: torch.Tensor, size: int) -> torch.Tensor:
        return torch.fft.irfft(array, size)

    def arranged(self, array: torch.Tensor, *axes: int) -> torch.Tensor:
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


def arrays_on(device: torch.device) -> Arrays:
    return TorchArrays(device) if device.type == "cuda" else Arrays()


def link_arrays(links: Sequence[Link]) -> dict[str, np.ndarray]:
    """Return the links as the arrays that a match scorer takes."""
    kinds = np.array([KINDS.index(link.kind) for link in links], np.int64)
    return {
        "kind": kinds,
        "cues": np.array([link.cues for link in links], np.float32).reshape(-1, 4),
    }


def balanced(examples: Sequence[Example]) -> tuple[list[Example], dict[str, np.ndarray]]:
    """Balance the real and the false matches of each kind.

    A kind with only real matches, or only false ones, is left out: it would be pushed towards always or never.
    """
    counts = Counter((link.kind, real) for link, real in examples)
    kept = [(link, real) for link, real in examples if counts[link.kind, not real]]
    weights = [len(kept) / 2 / counts[link.kind, real] for link, real in kept]
    targets = {
        "real": np.array([real for _, real in kept], np.float32),
        "weight": np.array(weights, np.float32),
    }
    return kept, link_arrays([link for link, _ in kept]) | targets
