"""Linear heads on fixed features: the one that a baseline keeps, and a bank of them for cross-validation."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.errors import InputError

Array = np.ndarray | Tensor


def unit_blocks(features: Tensor, blocks: Sequence[int]) -> Tensor:
    """Bring each of a backbone's blocks to length 1, so that all weigh the same."""
    return torch.cat(
        [F.normalize(block) for block in features[:, : sum(blocks)].split(list(blocks), 1)], 1
    )


class HeadSpec(TypedDict):
    """The arguments of a Head."""

    blocks: list[int]
    outputs: int
    unit: bool
    directions: int  # Always 0 here. The format has it for `migrations.methods.ProjectedHead`.


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer of zeros, without drawing from the caller's random numbers."""
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Head(nn.Module):
    """Maps the leading `blocks` of a backbone's features to logits.

    With `unit`, each block is first brought to length 1.
    """

    def __init__(self, blocks: Sequence[int], outputs: int, unit: bool = True) -> None:
        super().__init__()
        self.spec = HeadSpec(blocks=list(blocks), outputs=outputs, unit=unit, directions=0)
        self.linear = zero_linear(sum(blocks), outputs)

    @classmethod
    def of(cls, given: "Head | HeadSpec") -> "Head":
        """Return the head itself, or an empty one for a checkpoint's weights."""
        if isinstance(given, nn.Module):
            return given
        return cls(given["blocks"], given["outputs"], given["unit"])

    @classmethod
    def with_weights(
        cls, weight: Array, bias: Array, blocks: Sequence[int] | None = None
    ) -> "Head":
        """Return a head on these blocks at length 1; or without `blocks`, on the raw features."""
        head = cls(blocks or [weight.shape[1]], len(bias), unit=bool(blocks))
        head.linear.load_state_dict(
            {"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)}
        )
        return head

    @classmethod
    def weighted_sum(cls, heads: Sequence["Head"], weights: Sequence[float]) -> "Head":
        """Return the one head whose logits are a weighted sum of those of some alike heads."""
        total, states = cls.of(heads[0].spec), [head.linear.state_dict() for head in heads]
        for name, tensor in total.linear.state_dict().items():
            tensor += sum(
                float(weight) * state[name] for weight, state in zip(weights, states, strict=True)
            )
        return total

    def forward(self, features: Tensor) -> Tensor:
        blocks = self.spec["blocks"]
        inputs = unit_blocks(features, blocks) if self.spec["unit"] else features[:, : sum(blocks)]
        return self.linear(inputs)


class Fitted(nn.Module):
    """Named buffers whose sizes follow from the training data. Loading a state gives them its sizes."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(Fitted._resize)

    def _resize(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        for name, buffer in self.named_buffers():
            setattr(
                self, name, torch.empty_like(state.get(prefix + name, buffer), device=buffer.device)
            )

    def fill(self, **values: Array | float) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in values.items()})

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)


class _Linear(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, blocks: Sequence[int], heads: int, outputs: int) -> None:
        super().__init__()
        self.blocks, width = list(blocks), sum(blocks)
        self.gain = 100 / math.sqrt(
            width
        )  # With it, one learning rate suits features of any width.
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.weight = nn.Parameter(torch.zeros(heads, outputs, width))
        self.bias = nn.Parameter(torch.zeros(heads, outputs))

    def forward(self, features: Tensor) -> Tensor:
        inputs = (unit_blocks(features, self.blocks) - self.centre) * (self.gain / self.spread)
        return (
            F.linear(inputs, self.weight.flatten(0, 1)).unflatten(1, self.bias.shape)
            + 3 * self.bias
        )


class Heads(nn.Module):
    """Many linear heads for each branch, so that one fit covers every fold and every strength of penalty.

    It takes a batch with each branch's features (photo, depth), and gives logits as (items, branches, heads, outputs).
    """

    decay: Tensor

    def __init__(
        self, blocks: Mapping[str, Sequence[int]], outputs: int, decay: Sequence[float] = (0.0,)
    ) -> None:
        super().__init__()
        self.blocks, self.outputs = {name: list(widths) for name, widths in blocks.items()}, outputs
        self.linears: Any = nn.ModuleDict(
            {name: _Linear(b, len(decay), outputs) for name, b in blocks.items()}
        )
        self.register_buffer("decay", torch.tensor(decay, dtype=torch.float32))

    def standardise(self, branch: str, sample: Tensor) -> None:
        linear = self.linears[branch]
        units = unit_blocks(sample, linear.blocks)
        linear.centre.copy_(units.mean(0))
        linear.spread.copy_((units - linear.centre).square().sum(1).mean().sqrt().clamp(min=1e-6))

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([linear(batch[name]) for name, linear in self.linears.items()], 1)

    def penalty(self) -> Tensor:
        squares = sum(
            linear.weight.square().sum((1, 2)) * linear.gain**2 for linear in self.linears.values()
        )
        return (squares * self.decay).sum() / 2

    @torch.no_grad()
    def head(self, branch: str, choice: Tensor | int = 0) -> Head:
        """Return one branch's Head, which takes output n from the bank's head number `choice[n]`."""
        linear, outputs = self.linears[branch].cpu(), torch.arange(self.outputs)
        weight = linear.weight[choice, outputs].double() * (linear.gain / linear.spread)
        bias = 3 * linear.bias[choice, outputs] - weight @ linear.centre.double()
        return Head.with_weights(weight, bias, linear.blocks)


def fit_logistic(features: np.ndarray, labels: np.ndarray, classes: int) -> Head:
    """Fit the plain recipe: scikit-learn's logistic regression, as it comes. An absent class is never said."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = (
        np.zeros((classes, features.shape[1]), np.float32),
        np.full(classes, -30, np.float32),
    )
    occurring = np.unique(labels)
    bias[occurring] = 0
    if len(occurring) > 1:
        with warnings.catch_warnings(
            action="ignore"
        ):  # It warns of many classes, and of slow convergence.
            fitted = LogisticRegression(max_iter=1000).fit(features, labels)
        rows = occurring[-len(fitted.coef_) :]  # Of two classes, only the second has weights.
        weights[rows], bias[rows] = fitted.coef_, fitted.intercept_
    return Head.with_weights(weights, bias)


def is_present(features: Tensor) -> Tensor:
    """Return (B, 1), false for a row of zeros, which stands for a file that could not be read."""
    return features.abs().amax(1, keepdim=True) > 0


def check_features_vary(features: np.ndarray) -> None:
    """Refuse features that are the same for every photo, from which a head could learn nothing."""
    sample = features[features.any(1)]
    if not len(sample) or (
        len(sample) > 1 and np.ptp(sample, axis=0).max() <= 1e-6 * abs(sample).max()
    ):
        raise InputError(
            "the backbone gives every photo the same features; check the photos, or choose another"
        )
