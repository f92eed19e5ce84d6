"""The layers of the rooms' baseline that follow the backbones: patch heads for objects, and the stack of all logits."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.models.common.heads import zero_linear
from firstrun.models.common.learner import class_loss, presence_loss

INPUTS = ("photo", "depth")
# What is added up: the prior, a shift each way, and what each head, and the labels' names, add to the prior.
SOURCES = ("prior", "more", "fewer", "photo", "names", "photo_patches", "depth", "depth_patches")


def log_mean_exp(logits: Tensor) -> Tensor:
    """Pool (B, patches, ...) logits into a soft maximum (Pinheiro and Collobert 2015), so a small object counts."""
    return logits.logsumexp(1) - math.log(logits.shape[1])


def frame_loss(rooms: int, output: Tensor, batch: Batch) -> Tensor:
    """Return a bank's cross-entropy for the rooms, and the sum of the objects' binary ones, along a last axis."""
    return torch.cat(
        [class_loss(output[..., :rooms], batch), presence_loss(output[..., rooms:], batch)], -1
    )


class PatchHead(nn.Module):
    """Gives each patch token a logit for each object, and pools them."""

    def __init__(self, width: int, objects: int) -> None:
        super().__init__()
        self.linear = zero_linear(width, objects)

    def maps(self, patches: Tensor) -> Tensor:
        """Return each patch's weight in the pooling, with 1 for the strongest, as (B, objects, rows, columns)."""
        logits, side = self.linear(patches.to(self.linear.weight)).mT, math.isqrt(patches.shape[1])
        return (logits - logits.amax(2, keepdim=True)).exp().unflatten(2, (side, side))

    def forward(self, patches: Tensor) -> Tensor:
        return log_mean_exp(self.linear(patches.to(self.linear.weight)))


class PatchHeads(nn.Module):
    """A bank of patch heads on standardised tokens. It gives logits as (items, branches, heads, objects)."""

    def __init__(self, samples: Mapping[str, Tensor], heads: int, prior: Tensor) -> None:
        super().__init__()
        self.shape = heads, len(prior)
        self.linears = nn.ModuleDict()
        for name, sample in samples.items():
            self.linears[name] = zero_linear(sample.shape[2], heads * len(prior))
            self.register_buffer(f"{name}_mean", sample.float().mean((0, 1)))
            self.register_buffer(
                f"{name}_spread", sample.float().std((0, 1)).nan_to_num(1).clamp(min=1e-3)
            )
            self.linears[name].get_parameter("bias").data.copy_(prior.repeat(heads))

    def _folded(self, name: str) -> tuple[Tensor, Tensor]:
        """Return the weights and biases for raw tokens. Standardising these is far less work than the tokens."""
        weight = self.linears[name].get_parameter("weight") / self.get_buffer(f"{name}_spread")
        return weight, self.linears[name].get_parameter("bias") - weight @ self.get_buffer(
            f"{name}_mean"
        )

    def forward(self, batch: Batch) -> Tensor:
        logits = [
            nn.functional.linear(batch[name].float(), *self._folded(name)) for name in self.linears
        ]
        return torch.stack(list(map(log_mean_exp, logits)), 1).unflatten(2, self.shape)

    def head(self, name: str, number: int) -> PatchHead:
        weight, bias = (own.unflatten(0, self.shape)[number] for own in self._folded(name))
        head = PatchHead(weight.shape[1], len(bias))
        head.linear.load_state_dict({"weight": weight, "bias": bias})
        return head


def subsets(inputs: Sequence[str]) -> list[tuple[str, ...]]:
    """Return every set of inputs that a frame may have, from none to all."""
    return [some for count in range(len(inputs) + 1) for some in combinations(inputs, count)]


class Stack(nn.Module):
    """Adds the SOURCES up, with weights for rooms and for objects, for each set of inputs that a frame may have."""

    prior: Tensor
    weights: Tensor

    def __init__(self, rooms: int, objects: int) -> None:
        super().__init__()
        self.rooms = rooms
        self.register_buffer("prior", torch.zeros(rooms + objects))
        self.register_buffer(
            "weights", torch.zeros(2, 2, 2, len(SOURCES))
        )  # With photo, with depth, part, source.

    def set_weights(self, inputs: Sequence[str], sources: Sequence[str], weights: Tensor) -> None:
        """Set the weights for a set of inputs, as (2, sources): for the rooms, and for the objects."""
        self.weights[int("photo" in inputs), int("depth" in inputs)][
            :, list(map(SOURCES.index, sources))
        ] = weights

    def sources(self, logits: Mapping[str, Tensor]) -> Tensor:
        """Return (B, outputs, SOURCES), with zeros for a source that is absent. Patch heads know only the objects."""
        zeros = torch.zeros_like(next(own for name, own in logits.items() if name in INPUTS))
        parts = {"prior": zeros + self.prior, "more": zeros + 1, "fewer": zeros - 1}
        for name, own in logits.items():
            if name.endswith("_patches"):
                parts[name] = nn.functional.pad(own - self.prior[self.rooms :], (self.rooms, 0))
            else:
                parts[name] = own if name == "names" else own - self.prior
        return torch.stack([parts.get(name, zeros) for name in SOURCES], 2)

    def forward(self, sources: Tensor, photo: Tensor, depth: Tensor) -> Tensor:
        """Return the logits. `photo` and `depth` say, as (B,) from 0 to 1, how far each frame can rely on them."""
        by_photo, by_depth = (torch.stack([1 - own, own], 1) for own in (photo, depth))
        shares = (by_photo[:, :, None] * by_depth[:, None]).flatten(1)
        weights = (shares @ self.weights.reshape(4, -1)).unflatten(1, (2, -1))
        rooms, objects = (
            sources[:, : self.rooms] * weights[:, :1],
            sources[:, self.rooms :] * weights[:, 1:],
        )
        return torch.cat([rooms, objects], 1).sum(2)
