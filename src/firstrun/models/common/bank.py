"""Linear heads on fixed features, cross-validated in one fit.

Cross-validation needs a head for each fold and each strength of penalty, and one more for each
strength on all items. They are trained side by side as a bank: every head sees every batch, and an
item's weight is zero for the heads that must not learn from it. With 5 folds and 4 strengths there
are 24 heads, and head 4 * fold + strength belongs to that fold.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import Rows
from firstrun.engine.feed import Batch, DeviceArrays, Feed, as_tensor
from firstrun.engine.fitting import Stage, Training, fit
from firstrun.models.common.branches import present
from firstrun.models.common.heads import Head, is_present, unit_blocks
from firstrun.models.common.learner import ItemLoss, Learner

# The inverse penalties to choose from, as scikit-learn's C on features of length 1.
STRENGTHS = (3.0, 15.0, 75.0, 400.0)
STEPS = 16  # In an epoch, unless that would take batches beyond these sizes.
SMALLEST_BATCH = 8
LARGEST_BATCH = 1024
BIAS_GAIN = 3  # So that the biases keep pace with the weights, under one learning rate.
_STANDARDISING_ITEMS = 8192
_PROBED_ITEMS = 64  # A stage knows its features by the sum of so many rows.
_ROWS_AT_ONCE = 256

Features = Mapping[str, Rows]  # By branch. Those in the cache are streamed if they are large.
Blocks = Mapping[str, Sequence[int]]  # By branch, the widths of its features' blocks.


def head_batch_size(items: int) -> int:
    """Return the batch size for training a head on so many items."""
    return int(np.clip(items // STEPS, SMALLEST_BATCH, LARGEST_BATCH))


class _Linears(nn.Module):
    """One branch's heads, on features that are centred and scaled. It gives (B, heads, outputs)."""

    centre: Tensor
    spread: Tensor

    def __init__(self, blocks: Sequence[int], heads: int, outputs: int) -> None:
        super().__init__()
        self.blocks = list(blocks)
        width = sum(blocks)
        self.gain = 100 / math.sqrt(width)  # With it, one learning rate suits any width.
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.weight = nn.Parameter(torch.zeros(heads, outputs, width))
        self.bias = nn.Parameter(torch.zeros(heads, outputs))

    def forward(self, features: Tensor) -> Tensor:
        inputs = (unit_blocks(features, self.blocks) - self.centre) * (self.gain / self.spread)
        logits = F.linear(inputs, self.weight.flatten(0, 1))  # (B, heads * outputs)
        return logits.unflatten(1, self.bias.shape) + BIAS_GAIN * self.bias


class Heads(nn.Module):
    """Many linear heads for each branch. From a batch, it gives (B, branches, heads, outputs).

    Args:
        blocks: their keys are those of the features in a batch.
        decay: the L2 penalty of each head, and so their number.
    """

    decay: Tensor

    def __init__(self, blocks: Blocks, outputs: int, decay: Sequence[float] = (0.0,)) -> None:
        super().__init__()
        self.outputs = outputs
        self.linears: Any = nn.ModuleDict()
        for branch, widths in blocks.items():
            self.linears[branch] = _Linears(widths, len(decay), outputs)
        self.register_buffer("decay", torch.tensor(decay, dtype=torch.float32))

    def standardise(self, branch: str, sample: Tensor) -> None:
        """Take a branch's centre and spread from an (items, D) sample of its features."""
        linear = self.linears[branch]
        units = unit_blocks(sample, linear.blocks)
        linear.centre.copy_(units.mean(dim=0))
        squared_distances = (units - linear.centre).square().sum(dim=1)
        linear.spread.copy_(squared_distances.mean().sqrt().clamp(min=1e-6))

    def forward(self, batch: Batch) -> Tensor:
        by_branch = [linear(batch[branch]) for branch, linear in self.linears.items()]
        return torch.stack(by_branch, dim=1)

    def penalty(self) -> Tensor:
        """Return the sum of all the heads' L2 penalties."""
        squares = sum(  # (heads,)
            linear.weight.square().sum(dim=(1, 2)) * linear.gain**2
            for linear in self.linears.values()
        )
        return (squares * self.decay).sum() / 2

    @torch.no_grad()
    def head(self, branch: str, choice: Tensor | int = 0) -> Head:
        """Return one of a branch's heads, with the centring and scaling folded into its weights.

        Args:
            choice: the head's number; or (outputs,) numbers, to take each output from another.
        """
        linear = self.linears[branch].cpu()
        outputs = torch.arange(self.outputs)
        weight = linear.weight[choice, outputs].double() * (linear.gain / linear.spread)
        bias = BIAS_GAIN * linear.bias[choice, outputs] - weight @ linear.centre.double()
        return Head.with_weights(weight, bias, linear.blocks)


@dataclass(frozen=True)
class Bank:
    """Trains banks of heads for one training."""

    training: Training
    loss: ItemLoss  # It reads the training's targets from the batch.
    parts: Sequence[int]  # The number of outputs in each part of the loss, such as rooms, objects.

    @property
    def epochs(self) -> int:
        settings = self.training.settings
        return settings.head_epochs if settings.finetune else settings.epochs

    def heads(
        self, validation_features: Features, final_features: Features, blocks: Blocks
    ) -> list[dict[str, Head]]:
        """Cross-validate the penalty, and return the heads that have the best.

        Args:
            validation_features: for the folds' heads.
            final_features: for the final heads; the same objects, unless the backbone was refitted.

        Returns:
            For each fold, and last for all items: each branch's head.
        """
        train_masks = self.training.split.train_masks
        held_masks = self.training.split.held_masks
        bank = self._fit_linear("heads", validation_features, blocks, train_masks, held_masks)
        best = self._best_strengths(bank, validation_features)

        heads = []
        for fold in range(len(held_masks)):
            first = fold * len(STRENGTHS)
            heads.append({branch: bank.head(branch, first + best[branch]) for branch in best})

        if any(final_features[branch] is not validation_features[branch] for branch in best):
            refitted = self._fit_linear(
                "heads-refit", final_features, blocks, train_masks[-1:], held_masks[-1:]
            )
            heads[-1] = {branch: refitted.head(branch, best[branch]) for branch in best}
        return heads

    def train(
        self,
        stage: Stage,
        learner: Learner,
        features: Features,
        train: np.ndarray,
        held: np.ndarray,
        size: int | None = None,
        usable: np.ndarray | None = None,
    ) -> None:
        """Train any network that gives (B, branches, heads, outputs), in place.

        Args:
            train: (heads, items), the items that each head learns from.
            held: (heads, items), those that it is judged on.
            size: of a batch; by default, it follows from the number of items.
            usable: (items, branches), which items have each branch; by default, those whose
                features are present.
        """
        training = self.training
        if usable is None:
            usable = np.stack([present(array) for array in features.values()], axis=1)
        weights = {
            "weight": self._item_weights(usable, train),
            "held_weight": self._item_weights(usable, held),
        }
        arrays = DeviceArrays({**features, **training.targets, **weights}, training.runtime)

        rows = np.flatnonzero(train.any(axis=0))
        feed = Feed(arrays, rows, size or head_batch_size(len(rows)), training.settings.seed)
        held_feed = Feed(arrays, np.flatnonzero(held.any(axis=0)), arrays.batch_size)

        probed = np.arange(0, len(usable), len(usable) // _PROBED_ITEMS + 1)
        sums = [float(array[probed].sum(dtype=np.float64)) for array in features.values()]
        stage = replace(stage, inputs=digest_of(self.parts, sums))
        fit(training.runtime, training.folder, stage, learner, feed, held_feed)
        arrays.release()

    def _item_weights(self, usable: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return (items, branches, heads) loss weights, whose mean is 1 for each head.

        They are 0 where an item lacks a branch, or a head's mask leaves it out.
        """
        weights = self.training.weights[:, None, None] * usable[:, :, None] * masks.T[:, None, :]
        return (weights / np.maximum(weights.mean(axis=0), 1e-12)).astype(np.float32)

    def _fit_linear(
        self, name: str, features: Features, blocks: Blocks, train: np.ndarray, held: np.ndarray
    ) -> Heads:
        """Fit a head for each strength and each row of the (folds, items) masks."""
        train = np.repeat(train, len(STRENGTHS), axis=0)  # (heads, items)
        held = np.repeat(held, len(STRENGTHS), axis=0)
        strengths = np.resize(STRENGTHS, len(train))
        # scikit-learn's C is for a sum of losses, and this loss is their mean.
        penalties = 1 / strengths / np.maximum(train.sum(axis=1), 1)
        bank = Heads(blocks, sum(self.parts), penalties.tolist())

        for branch, array in features.items():
            rows = np.flatnonzero(present(array) & train[-1])
            if len(rows):
                sample = array[rows[:: len(rows) // _STANDARDISING_ITEMS + 1]]
                bank.standardise(branch, torch.from_numpy(sample))

        learner = Learner(bank, self.loss, self.training.settings.lr)
        self.train(Stage(name, self.epochs), learner, features, train, held)
        return bank

    @torch.no_grad()
    def _best_strengths(self, bank: Heads, features: Features) -> dict[str, Tensor]:
        """Choose, for each branch and each part, the strength with the least held-out loss.

        Returns:
            For each branch, (outputs,) positions in STRENGTHS.
        """
        split = self.training.split
        count = len(STRENGTHS)
        losses = {branch: torch.zeros(count, len(self.parts)) for branch in features}
        for fold in split.folds:
            rows = np.flatnonzero(split.held == fold)
            targets = {key: as_tensor(array[rows]) for key, array in self.training.targets.items()}
            for branch, array in features.items():
                inputs = torch.from_numpy(array[rows])
                heads = [bank.head(branch, fold * count + strength) for strength in range(count)]
                logits = torch.stack([head(inputs) for head in heads], dim=1)
                item_losses = self.loss(logits[:, None], targets)[:, 0]  # (items, strengths, parts)
                losses[branch] += item_losses[is_present(inputs)[:, 0]].sum(dim=0)

        best = {}
        for branch in features:
            by_part = losses[branch].argmin(dim=0)
            if not split.folds:  # Nothing was held out, so take a middling strength.
                by_part = torch.ones_like(by_part)
            best[branch] = by_part.repeat_interleave(torch.tensor(self.parts))
        return best


@torch.no_grad()
def held_out_logits(heads: Sequence[nn.Module], features: Rows, folds: np.ndarray) -> Tensor:
    """Classify each held-out item by its own fold's head.

    Args:
        heads: one for each fold, and at least one in all.
        folds: (items,), the fold that holds each out, or -1.

    Returns:
        (held-out items, outputs), in the order of the items.
    """
    rows = np.flatnonzero(folds >= 0)
    rows = rows[np.argsort(folds[rows], kind="stable")]
    # An empty batch gives the result its shape, even if nothing is held out.
    logits = [heads[-1](torch.from_numpy(features[rows[:0]]))]
    for fold in np.unique(folds[rows]):
        fold_rows = rows[folds[rows] == fold]
        for batch_rows in np.array_split(fold_rows, len(fold_rows) // _ROWS_AT_ONCE + 1):
            logits.append(heads[fold](torch.from_numpy(features[batch_rows])))
    return torch.cat(logits)[np.argsort(rows)]
