"""The torch side of matching: the model that judges a link, its examples, and FFTs on a GPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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

CUES = 4  # Of each link. `sync/method.py` lists them for each kind.
PENALTY = 0.02  # Of the squared change of the weights, which holds them near the usual ones.
# The seconds that a match may be from the true lag and still be real. True starts come from stamps,
# which are whole seconds.
_TOLERANCES = {SOUND: 1.5, MOTION: 1.5, PICTURE: 1200.0}
_GPU_BLOCK = 64  # In place of `Arrays.block`.


# The model.


class MatchModel(nn.Module):
    """A logistic model for each kind of link. It learns a change to the usual weights."""

    untrained: Tensor  # (kinds, 1 + cues): a constant, and then a weight for each cue.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("untrained", torch.from_numpy(MATCH_WEIGHTS.copy()))
        self.change = nn.Parameter(torch.zeros_like(self.untrained))

    @property
    def weights(self) -> Tensor:
        """The (kinds, 1 + cues) weights as they are now."""
        return self.untrained + self.change

    def forward(self, batch: Batch) -> Tensor:
        """Return the (B,) log-odds that each link is real, from `kind` (B,) and `cues` (B, 4)."""
        weights = self.weights[batch["kind"]]  # (B, 1 + cues)
        inputs = F.pad(batch["cues"], (1, 0), value=1.0)  # A leading 1, for the constant.
        return (weights * inputs).sum(dim=1)

    def penalty(self) -> Tensor:
        """Return the L2 penalty that `train` adds to the loss."""
        return PENALTY * self.change.square().sum()


def link_arrays(links: Sequence[Link]) -> dict[str, np.ndarray]:
    """Return the links as a scorer takes them: `kind` (links,) and `cues` (links, 4)."""
    kinds = np.array([KINDS.index(link.kind) for link in links], np.int64)
    cues = np.array([link.cues for link in links], np.float32)
    return {"kind": kinds, "cues": cues.reshape(-1, CUES)}


# Its examples.


class Example(NamedTuple):
    """A link, and whether its lag agrees with the true offsets."""

    link: Link
    is_real: bool


def examples_of(
    media: Media, pictures: Pictures, xp: Arrays, truth: Mapping[str, float | None]
) -> list[Example]:
    """Find and label the links of an event whose offsets are known.

    Args:
        media: the event.
        pictures: its photos and key frames.
        xp: the library that correlates the recordings; see `arrays_on`.
        truth: each gallery's offset in seconds, or None where it is unknown.
    """
    true_offsets = np.array([truth.get(item.gallery) for item in media.items], float)
    true_starts = media.readings - true_offsets  # (files,)
    examples = _label(media.recording_links(xp, MATCH_WEIGHTS), true_starts)
    # The ends of these links are rows of pictures, and their lag is that of the pictures' files.
    examples += _label(media.picture_links(pictures), true_starts[pictures.files])
    return examples


def _label(links: Sequence[Link], true_starts: np.ndarray) -> list[Example]:
    """Label each link, and leave out those with an end whose true start is unknown."""
    examples = []
    for link in links:
        error = true_starts[link.second] - true_starts[link.first] - link.lag
        if not np.isnan(error):
            is_real = bool(abs(error) < _TOLERANCES[link.kind])
            examples.append(Example(link, is_real))
    return examples


def balanced(examples: Sequence[Example]) -> tuple[list[Example], dict[str, np.ndarray]]:
    """Weigh the examples, so that each kind's real matches count as much as its false ones.

    A kind with only real matches, or only false ones, is left out: its model would be pushed
    towards always or never.

    Returns:
        The examples that are left; and their `kind`, `cues`, `real` and `weight` as arrays.
    """
    counts = Counter((link.kind, is_real) for link, is_real in examples)
    usable = [example for example in examples if counts[example.link.kind, not example.is_real]]
    weights = [len(usable) / 2 / counts[link.kind, is_real] for link, is_real in usable]

    arrays = link_arrays([example.link for example in usable])
    arrays["real"] = np.array([example.is_real for example in usable], np.float32)
    arrays["weight"] = np.array(weights, np.float32)
    return usable, arrays


# Correlation on a GPU.


class TorchArrays(Arrays):
    """The array operations of `sync/correlation.py`, done by torch on a device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.block = _GPU_BLOCK if device.type == "cuda" else Arrays.block

    def load(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def fetch(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def rfft(self, array: Tensor, size: int) -> Tensor:
        return torch.fft.rfft(array, size)

    def irfft(self, array: Tensor, size: int) -> Tensor:
        return torch.fft.irfft(array, size)

    def arranged(self, array: Tensor, *axes: int) -> Tensor:
        return array.permute(axes).contiguous()


def arrays_on(device: torch.device) -> Arrays:
    """Return the library that correlates recordings: torch on a CUDA device, and else NumPy."""
    if device.type == "cuda":
        return TorchArrays(device)
    return Arrays()
