"""Linear heads on fixed features. They take a batch with an entry for each branch (photo, depth), and give logits as
(items, branches, heads, outputs).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.models.supervised import Batch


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
