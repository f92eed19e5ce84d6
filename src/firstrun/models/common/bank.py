"""Linear heads on fixed features, cross-validated in one fit.

Cross-validation needs a head for each fold and each strength of penalty, and one more for each strength on all items.
They are trained side by side as a bank: every head sees every batch, and an item's weight is zero for the heads that
must not learn from it. With 5 folds and 4 strengths, head 4 * fold + strength of 24 belongs to that fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.config import TuningSettings
from firstrun.datasets.splits import Split
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import DeviceArrays, Feed, as_tensor
from firstrun.engine.fitting import Stage, fit
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.branches import present
from firstrun.models.common.heads import Head, Heads, is_present
from firstrun.models.common.learner import ItemLoss, Learner

STRENGTHS = (3.0, 15.0, 75.0, 400.0)  # Inverse penalties to choose from, as scikit-learn's C on features of length 1.
# An epoch has this many batches, of up to LARGEST_BATCH items. A larger set needs more batches.
STEPS, LARGEST_BATCH = 16, 1024
Features = Mapping[str, np.ndarray | CachedArray]  # By branch. Those in the cache are streamed if they are large.
Blocks = Mapping[str, Sequence[int]]


def head_batch_size(items: int) -> int:
    return int(np.clip(items // STEPS, 8, LARGEST_BATCH))


@dataclass(frozen=True)
class Bank:
    """Fits heads by `loss`, which reads `targets`. `parts` has the number of outputs in each part of that loss."""

    runtime: Runtime
    folder: ModelFolder
    settings: TuningSettings
    loss: ItemLoss
    parts: Sequence[int]
    targets: Mapping[str, np.ndarray]
    weights: np.ndarray
    split: Split

    def _item_weights(self, usable: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return loss weights as (items, branches, heads): 0 where an item lacks a branch, or a head skips it."""
        weights = self.weights[:, None, None] * usable[:, :, None] * masks.T[:, None, :]
        return (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)

    def train(
        self,
        name: str,
        learner: Learner,
        features: Features,
        train: np.ndarray,
        held: np.ndarray,
        epochs: int,
        size: int | None = None,
        usable: np.ndarray | None = None,
    ) -> None:
        """Train a network that has a head for each row of the masks `train` and `held`, which are (heads, items).

        `usable` tells, as (items, branches), which items have each branch; by default, those with features.
        """
        rows = np.flatnonzero(train.any(0))
        usable = np.stack([present(array) for array in features.values()], 1) if usable is None else usable
        weights = {"weight": self._item_weights(usable, train), "held_weight": self._item_weights(usable, held)}
        arrays = DeviceArrays({**features, **self.targets, **weights}, self.runtime)
        feed = Feed(arrays, rows, size or head_batch_size(len(rows)), self.settings.seed)
        held_feed = Feed(arrays, np.flatnonzero(held.any(0)), arrays.batch_size)
        probed = np.arange(0, len(self.weights), len(self.weights) // 64 + 1)
        inputs = digest_of(self.parts, [float(array[probed].sum(dtype=np.float64)) for array in features.values()])
        fit(self.runtime, self.folder, Stage(name, epochs, inputs), learner, feed, held_feed)
        arrays.release()

    def _fitted(self, name: str, features: Features, blocks: Blocks, train: np.ndarray, held: np.ndarray) -> Heads:
        """Fit a head for each strength and each row of the masks `train` and `held`, which are (folds, items)."""
        train, held = (np.repeat(masks, len(STRENGTHS), 0) for masks in (train, held))
        penalties = 1 / np.resize(STRENGTHS, len(train)) / np.maximum(train.sum(1), 1)
        bank = Heads(blocks, sum(self.parts), penalties.tolist())
        for branch, array in features.items():
            if len(sample := np.flatnonzero(present(array) & train[-1])):
                bank.standardise(branch, torch.from_numpy(array[sample[:: len(sample) // 8192 + 1]]))
        epochs = self.settings.head_epochs if self.settings.finetune else self.settings.epochs
        self.train(name, Learner(bank, self.loss, self.settings.lr), features, train, held, epochs)
        return bank

    @torch.no_grad()
    def _best_strengths(self, bank: Heads, features: Features) -> Tensor:
        """Choose, for each branch and part, the strength with the least held-out loss. Returns (branches, outputs)."""
        split, count = self.split, len(STRENGTHS)
        losses = torch.zeros(len(features), count, len(self.parts))
        for fold in split.folds:
            rows = np.flatnonzero(split.held == fold)
            targets = {name: as_tensor(values[rows]) for name, values in self.targets.items()}
            for branch, (name, array) in enumerate(features.items()):
                points = torch.from_numpy(array[rows])
                logits = torch.stack([bank.head(name, fold * count + n)(points) for n in range(count)], 1)
                losses[branch] += self.loss(logits[:, None], targets)[is_present(points)[:, 0], 0].sum(0)
        best = losses.argmin(1) if split.folds else torch.ones_like(losses[:, 0], dtype=torch.long)
        return best.repeat_interleave(torch.tensor(self.parts), 1)

    def heads(self, features: Features, blocks: Blocks, refitted: Features | None = None) -> list[dict[str, Head]]:
        """Return each branch's head for each fold, and last the final ones.

        `refitted` are the features of backbones that have since seen the held-out items; the final heads use those.
        """
        split, count = self.split, len(STRENGTHS)
        held = split.held == np.arange(len(split.fit) + 1)[:, None]
        bank = self._fitted("heads", features, blocks, np.vstack([split.fit, split.final]), held)
        best = dict(zip(features, self._best_strengths(bank, features), strict=True))
        heads = [{name: bank.head(name, fold * count + best[name]) for name in features} for fold in range(len(held))]
        if refitted is not None:
            final = self._fitted("heads-refit", refitted, blocks, split.final[None], held[-1:])
            heads[-1] = {name: final.head(name, best[name]) for name in features}
        return heads


@torch.no_grad()
def held_out_logits(heads: Sequence[nn.Module], features: np.ndarray | CachedArray, folds: np.ndarray) -> Tensor:
    """Return logits for each item that a fold holds out, from that fold's head. `folds` is -1 for the others."""
    rows = np.flatnonzero(folds >= 0)
    rows = rows[np.argsort(folds[rows], kind="stable")]
    logits = [heads[-1](torch.from_numpy(features[rows[:0]]))]
    for fold in np.unique(folds[rows]):
        own = rows[folds[rows] == fold]
        logits += [heads[fold](torch.from_numpy(features[some])) for some in np.array_split(own, len(own) // 256 + 1)]
    return torch.cat(logits)[np.argsort(rows)]
