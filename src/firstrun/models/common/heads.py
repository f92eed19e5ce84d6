"""The linear head that a baseline keeps, and other small parts that follow a backbone."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.errors import InputError

Array = np.ndarray | Tensor
ABSENT_CLASS_LOGIT = -30  # Of a class that no training item has, so that it is never the answer.


def unit_blocks(features: Tensor, blocks: Sequence[int]) -> Tensor:
    """Bring each block of (B, D) features to length 1, so that all weigh the same.

    Args:
        blocks: their widths. Any columns beyond them are dropped.
    """
    parts = features[:, : sum(blocks)].split(list(blocks), dim=1)
    return torch.cat([F.normalize(part) for part in parts], dim=1)


def is_present(features: Tensor) -> Tensor:
    """Return (B, 1), false for a row of zeros, which stands for a file that could not be read."""
    return features.abs().amax(dim=1, keepdim=True) > 0


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer of zeros, without drawing from the caller's random numbers."""
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class HeadSpec(TypedDict):
    """The arguments of a Head, as a checkpoint keeps them."""

    blocks: list[int]
    outputs: int
    unit: bool
    directions: int  # Always 0 here. The format has it for `migrations.methods.ProjectedHead`.


class Head(nn.Module):
    """A linear map from (B, D) features to (B, outputs) logits. It starts as zeros.

    Args:
        blocks: the widths of the leading blocks of the features, which are all that it reads.
        unit: whether each block is first brought to length 1.
    """

    def __init__(self, blocks: Sequence[int], outputs: int, unit: bool = True) -> None:
        super().__init__()
        self.spec = HeadSpec(blocks=list(blocks), outputs=outputs, unit=unit, directions=0)
        self.linear = zero_linear(sum(blocks), outputs)

    def forward(self, features: Tensor) -> Tensor:
        blocks = self.spec["blocks"]
        if self.spec["unit"]:
            return self.linear(unit_blocks(features, blocks))
        return self.linear(features[:, : sum(blocks)])

    @classmethod
    def of(cls, given: "Head | HeadSpec") -> "Head":
        """Return the head itself; or for a spec, an empty one for a checkpoint's weights."""
        if isinstance(given, nn.Module):
            return given
        return cls(given["blocks"], given["outputs"], given["unit"])

    @classmethod
    def with_weights(
        cls, weight: Array, bias: Array, blocks: Sequence[int] | None = None
    ) -> "Head":
        """Return a head with an (outputs, D) weight and an (outputs,) bias.

        It reads these `blocks` at length 1; or without them, the first D features as they are.
        """
        if blocks:
            head = cls(blocks, len(bias))
        else:
            head = cls([weight.shape[1]], len(bias), unit=False)
        state = {"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)}
        head.linear.load_state_dict(state)
        return head

    @classmethod
    @torch.no_grad()
    def weighted_sum(cls, heads: Sequence["Head"], weights: Sequence[float]) -> "Head":
        """Return the one head whose logits are a weighted sum of those of heads of one spec."""
        total = cls.of(heads[0].spec)
        for head, weight in zip(heads, weights, strict=True):
            total.linear.weight.add_(float(weight) * head.linear.weight)
            total.linear.bias.add_(float(weight) * head.linear.bias)
        return total


class Fitted(nn.Module):
    """Named buffers whose sizes follow from the training data. They are empty until filled."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(Fitted._resize)

    def _resize(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """Before a state is loaded, give each buffer the shape and type that the state has."""
        for name, buffer in self.named_buffers():
            like = state.get(prefix + name, buffer)
            setattr(self, name, torch.empty_like(like, device=buffer.device))

    def fill(self, **values: Array | float) -> None:
        """Set every buffer."""
        self.load_state_dict({name: torch.as_tensor(value) for name, value in values.items()})

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)


def fit_logistic(features: np.ndarray, labels: np.ndarray, classes: int) -> Head:
    """Fit the plain recipe: scikit-learn's logistic regression, as it comes.

    Args:
        features: (items, D).
        labels: (items,), from 0 to `classes` - 1. Not every class need occur.
    """
    from sklearn.linear_model import LogisticRegression

    weight = np.zeros((classes, features.shape[1]), np.float32)
    bias = np.full(classes, ABSENT_CLASS_LOGIT, np.float32)
    occurring = np.unique(labels)
    bias[occurring] = 0
    if len(occurring) > 1:
        # It warns of many classes, and of slow convergence.
        with warnings.catch_warnings(action="ignore"):
            regression = LogisticRegression(max_iter=1000).fit(features, labels)
        rows = occurring[-len(regression.coef_) :]  # Of two classes, only the second has weights.
        weight[rows] = regression.coef_
        bias[rows] = regression.intercept_
    return Head.with_weights(weight, bias)


def check_features_vary(features: np.ndarray) -> None:
    """Refuse features that are the same for every photo, from which a head could learn nothing."""
    readable = features[features.any(axis=1)]
    if len(readable) == 1:
        return
    if not len(readable) or np.ptp(readable, axis=0).max() <= 1e-6 * abs(readable).max():
        raise InputError(
            "the backbone gives every photo the same features; check the photos, or choose another"
        )
