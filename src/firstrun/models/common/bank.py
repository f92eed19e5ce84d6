"""Linear heads on fixed features, cross-validated in one fit.

Cross-validation needs a head for each fold and each strength of penalty, and one more for each strength on all items.
They are trained side by side as a bank: every head sees every batch, and an item's weight is zero for the heads that
must not learn from it. With 5 folds and 4 strengths, head 4 * fold + strength of 24 belongs to that fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.engine.feed import DeviceArrays, Feed, as_tensor
from firstrun.engine.fitting import Stage, Training, fit
from firstrun.models.common.branches import present
from firstrun.models.common.heads import Head, Heads, is_present
from firstrun.models.common.learner import ItemLoss, Learner

STRENGTHS = (
    3.0,
    15.0,
    75.0,
    400.0,
)  # Inverse penalties to choose from, as scikit-learn's C on features of length 1.
# An epoch has this many batches, of up to LARGEST_BATCH items. A larger set needs more batches.
STEPS, LARGEST_BATCH = 16, 1024
Features = Mapping[
    str, np.ndarray | CachedArray
]  # By branch. Those in the cache are streamed if they are large.
Blocks = Mapping[str, Sequence[int]]


def head_batch_size(items: int) -> int:
    return int(np.clip(items // STEPS, 8, LARGEST_BATCH))


@dataclass(frozen=True)
class Bank:
    """Fits heads by `loss`, which reads the targets. `parts` has the number of outputs in each part of that loss."""

    training: Training
    loss: ItemLoss
    parts: Sequence[int]

    @property
    def epochs(self) -> int:
        settings = self.training.settings
        return settings.head_epochs if settings.finetune else settings.epochs

    def _item_weights(self, usable: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return loss weights as (items, branches, heads): 0 where an item lacks a branch, or a head skips it."""
        weights = self.training.weights[:, None, None] * usable[:, :, None] * masks.T[:, None, :]
        return (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)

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
        """Train a network that has a head for each row of the masks `train` and `held`, which are (heads, items).

        `usable` tells, as (items, branches), which items have each branch; by default, those with features.
        """
        rows = np.flatnonzero(train.any(0))
        usable = (
            np.stack([present(array) for array in features.values()], 1)
            if usable is None
            else usable
        )
        weights = {
            "weight": self._item_weights(usable, train),
            "held_weight": self._item_weights(usable, held),
        }
        arrays = DeviceArrays(
            {**features, **self.training.targets, **weights}, self.training.runtime
        )
        feed = Feed(arrays, rows, size or head_batch_size(len(rows)), self.training.settings.seed)
        held_feed = Feed(arrays, np.flatnonzero(held.any(0)), arrays.batch_size)
        probed = np.arange(0, len(usable), len(usable) // 64 + 1)
        inputs = digest_of(
            self.parts, [float(array[probed].sum(dtype=np.float64)) for array in features.values()]
        )
        fit(
            self.training.runtime,
            self.training.folder,
            replace(stage, inputs=inputs),
            learner,
            feed,
            held_feed,
        )
        arrays.release()

    def _fitted(
        self, name: str, features: Features, blocks: Blocks, train: np.ndarray, held: np.ndarray
    ) -> Heads:
        """Fit a head for each strength and each row of the masks `train` and `held`, which are (folds, items)."""
        train, held = (np.repeat(masks, len(STRENGTHS), 0) for masks in (train, held))
        penalties = 1 / np.resize(STRENGTHS, len(train)) / np.maximum(train.sum(1), 1)
        bank = Heads(blocks, sum(self.parts), penalties.tolist())
        for branch, array in features.items():
            if len(sample := np.flatnonzero(present(array) & train[-1])):
                bank.standardise(
                    branch, torch.from_numpy(array[sample[:: len(sample) // 8192 + 1]])
                )
        self.train(
            Stage(name, self.epochs),
            Learner(bank, self.loss, self.training.settings.lr),
            features,
            train,
            held,
        )
        return bank

    @torch.no_grad()
    def _best_strengths(self, bank: Heads, features: Features) -> Tensor:
        """Choose, for each branch and part, the strength with the least held-out loss. Returns (branches, outputs)."""
        split, count = self.training.split, len(STRENGTHS)
        losses = torch.zeros(len(features), count, len(self.parts))
        for fold in split.folds:
            rows = np.flatnonzero(split.held == fold)
            targets = {
                name: as_tensor(values[rows]) for name, values in self.training.targets.items()
            }
            for branch, (name, array) in enumerate(features.items()):
                points = torch.from_numpy(array[rows])
                logits = torch.stack(
                    [bank.head(name, fold * count + n)(points) for n in range(count)], 1
                )
                losses[branch] += self.loss(logits[:, None], targets)[
                    is_present(points)[:, 0], 0
                ].sum(0)
        best = losses.argmin(1) if split.folds else torch.ones_like(losses[:, 0], dtype=torch.long)
        return best.repeat_interleave(torch.tensor(self.parts), 1)

    def heads(self, tested: Features, kept: Features, blocks: Blocks) -> list[dict[str, Head]]:
        """Return each branch's head for each fold, and last the final ones, which are for the features `kept`."""
        split, count = self.training.split, len(STRENGTHS)
        train, held = split.train_masks, split.held_masks
        bank = self._fitted("heads", tested, blocks, train, held)
        best = dict(zip(tested, self._best_strengths(bank, tested), strict=True))
        heads = [
            {name: bank.head(name, fold * count + best[name]) for name in tested}
            for fold in range(len(held))
        ]
        if any(kept[name] is not tested[name] for name in tested):
            final = self._fitted("heads-refit", kept, blocks, train[-1:], held[-1:])
            heads[-1] = {name: final.head(name, best[name]) for name in tested}
        return heads


@torch.no_grad()
def held_out_logits(
    heads: Sequence[nn.Module], features: np.ndarray | CachedArray, folds: np.ndarray
) -> Tensor:
    """Return logits for each item that a fold holds out, from that fold's head. `folds` is -1 for the others."""
    rows = np.flatnonzero(folds >= 0)
    rows = rows[np.argsort(folds[rows], kind="stable")]
    logits = [heads[-1](torch.from_numpy(features[rows[:0]]))]
    for fold in np.unique(folds[rows]):
        own = rows[folds[rows] == fold]
        logits += [
            heads[fold](torch.from_numpy(features[some]))
            for some in np.array_split(own, len(own) // 256 + 1)
        ]
    return torch.cat(logits)[np.argsort(rows)]
