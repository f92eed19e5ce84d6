"""Linear heads on fixed features: a bank of them for training, one of those for prediction, and the plain recipe's."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.feed import Batch


def unit_blocks(features: Tensor, blocks: Sequence[int]) -> Tensor:
    """Each of a backbone's blocks at length 1, so that all weigh the same."""
    return torch.cat([F.normalize(block) for block in features[:, : sum(blocks)].split(list(blocks), 1)], 1)


class Projection(TypedDict):
    """Each of the `blocks` is brought to length 1, the `centre` taken off, and the rest multiplied by `matrix`."""

    blocks: list[int]
    centre: np.ndarray
    matrix: np.ndarray


def project(features: Tensor, blocks: Sequence[int], centre: Tensor, matrix: Tensor) -> Tensor:
    return (unit_blocks(features, blocks) - centre) @ matrix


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
    """Many linear heads for each branch, so that one fit covers every fold and every strength of penalty.

    It takes a batch with each branch's features (photo, depth), and gives logits as (items, branches, heads, outputs).
    """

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


class Head(nn.Module):
    """From one branch's features to logits: stored heads, behind a projection if there is one."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, heads: Mapping[str, Any], branch: str, projection: Projection | None = None) -> None:
        super().__init__()
        self.linear, self.blocks = Heads.restored(heads).linears[branch], projection["blocks"] if projection else None
        if projection:
            self.register_buffer("centre", torch.from_numpy(projection["centre"]))
            self.register_buffer("matrix", torch.from_numpy(projection["matrix"]))

    def forward(self, features: Tensor) -> Tensor:
        if self.blocks:
            features = project(features, self.blocks, self.centre, self.matrix)
        return self.linear(features)[:, 0]


class Logistic(TypedDict):
    """A row of weights and a bias for each class."""

    weights: np.ndarray
    bias: np.ndarray


def fit_logistic(features: np.ndarray, labels: np.ndarray, classes: int) -> Logistic:
    """The plain recipe: scikit-learn's logistic regression, with its usual penalty. An absent class is never said."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = np.zeros((classes, features.shape[1]), np.float32), np.full(classes, -30, np.float32)
    occurring = np.unique(labels)
    bias[occurring] = 0
    if len(occurring) > 1:
        with warnings.catch_warnings(action="ignore"):  # It warns of many classes, and of slow convergence.
            fitted = LogisticRegression(max_iter=1000).fit(features, labels)
        rows = occurring[-len(fitted.coef_) :]  # Of two classes, only the second has weights.
        weights[rows], bias[rows] = fitted.coef_, fitted.intercept_
    return {"weights": weights, "bias": bias}


class Affine(nn.Module):
    """A logistic regression's logits, from as many leading features as it has weights."""

    def __init__(self, logistic: Logistic) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.tensor(a).float()) for a in (logistic["weights"], logistic["bias"])
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features[:, : self.weight.shape[1]], self.weight, self.bias)


def is_present(features: Tensor) -> Tensor:
    """(B, 1): false for a row of zeros, which stands for a file that could not be read."""
    return features.abs().amax(1, keepdim=True) > 0
