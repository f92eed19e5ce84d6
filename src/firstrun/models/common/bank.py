"""Linear heads on fixed features, cross-validated in one fit.

Cross-validation needs a head for each fold and each strength of penalty, and one more for each strength on all items.
They are trained side by side as a bank: every head sees every batch, and an item's weight is zero for the heads that
must not learn from it. With 5 folds and 4 strengths, head 4 * fold + strength of 24 belongs to that fold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.config import ImageSettings
from firstrun.datasets.splits import Split
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import DeviceArrays, Feed, as_tensor
from firstrun.engine.fitting import Stage, fit, predict
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.branches import present
from firstrun.models.common.heads import Heads, Projection
from firstrun.models.common.learner import Classifier
from firstrun.models.common.projection import Scatter

STRENGTHS = (3.0, 15.0, 75.0, 400.0)  # Inverse penalties to choose from, as scikit-learn's C on features of length 1.
# An epoch has this many batches, of up to LARGEST_BATCH items. A larger set needs more batches, unless LDA has whitened
# its features: then the heads converge in as few steps as on a small set, and an epoch draws only that many.
STEPS, LARGEST_BATCH = 16, 1024
Features = Mapping[str, np.ndarray | CachedArray]  # By branch. Those in the cache are streamed if they are large.
Blocks = Mapping[str, Sequence[int]]
MakeLearner = Callable[..., Classifier]


def head_batch_size(items: int) -> int:
    return int(np.clip(items // STEPS, 8, LARGEST_BATCH))


@dataclass(frozen=True)
class Bank:
    """`learner(network, lr=...)` wraps the heads in the task's loss, which reads `targets`."""

    runtime: Runtime
    folder: ModelFolder
    settings: ImageSettings
    learner: MakeLearner
    outputs: int
    targets: Mapping[str, np.ndarray]
    weights: np.ndarray
    split: Split
    strengths: Sequence[float] = STRENGTHS

    def _item_weights(self, usable: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Loss weights as (items, branches, heads): 0 where an item lacks a branch, or a head must not see it."""
        weights = self.weights[:, None, None] * usable[:, :, None] * masks.T[:, None, :]
        return (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)

    def fitted(
        self, name: str, features: Features, blocks: Blocks, train: np.ndarray, held: np.ndarray, whitened: bool = False
    ) -> Heads:
        """A head for each strength and each row of the masks `train` and `held`, which are (folds, items)."""
        settings, rows = self.settings, np.flatnonzero(train.any(0))
        train, held = (np.repeat(masks, len(self.strengths), 0) for masks in (train, held))
        penalties = 1 / np.resize(self.strengths, len(train)) / np.maximum(train.sum(1), 1)
        bank = Heads(blocks, self.outputs, penalties.tolist())
        usable = np.stack([present(array) for array in features.values()], 1)
        for (branch, array), readable in zip(features.items(), usable.T, strict=True):
            sample = np.flatnonzero(readable & train[-1])
            if len(sample):
                bank.standardise(branch, torch.from_numpy(array[sample[:: len(sample) // 8192 + 1]]))
        weights = {"weight": self._item_weights(usable, train), "held_weight": self._item_weights(usable, held)}
        arrays = DeviceArrays({**features, **self.targets, **weights}, self.runtime)
        feed = Feed(arrays, rows, head_batch_size(len(rows)), settings.seed)
        feed.most = STEPS * LARGEST_BATCH if whitened else None
        held_feed = Feed(arrays, np.flatnonzero(held.any(0)), LARGEST_BATCH)
        probed = np.arange(0, len(self.weights), len(self.weights) // 64 + 1)
        inputs = digest_of([float(array[probed].sum(dtype=np.float64)) for array in features.values()])
        inputs += f" {self.strengths[0]}" if len(self.strengths) == 1 else ""
        stage = Stage(name, settings.head_epochs if settings.finetune else settings.epochs, inputs)
        fit(self.runtime, self.folder, stage, self.learner(bank, lr=settings.lr), feed, held_feed)
        arrays.release()
        return bank

    def _logits(self, heads: Heads, features: Features, fold: int) -> np.ndarray:
        """Logits for one fold's held-out items, as (items, branches, strengths, outputs)."""
        return predict(self.runtime, self.learner(heads), features, np.flatnonzero(self.split.held == fold))

    def _choose(self, by_fold: Mapping[int, np.ndarray], features: Features) -> tuple[Tensor, np.ndarray]:
        """The number of the best strength, as (branches, outputs); and the held-out items' logits with it.

        Each branch, and each part of the loss, gets the strength with the least loss on the held-out items.
        """
        rows, module = self.split.held_rows, self.learner(nn.Identity())
        logits = np.zeros((len(rows), len(features), len(self.strengths), self.outputs), np.float32)
        for fold, own in by_fold.items():
            logits[self.split.held[rows] == fold] = own
        best = torch.ones(len(features), len(module.parts), dtype=torch.long)
        if len(rows):
            targets = {name: as_tensor(values[rows]) for name, values in self.targets.items()}
            usable = torch.from_numpy(np.stack([present(array[rows]) for array in features.values()], 1))
            losses = module.loss(torch.from_numpy(logits), targets) * usable[..., None, None]
            best = losses.sum(0).argmin(1)
        sizes = torch.tensor([self.outputs if size < 0 else size for size in module.parts])
        choice = best.repeat_interleave(sizes, 1)
        return choice, np.take_along_axis(logits, choice.numpy()[None, :, None], 2)[:, :, 0]

    def heads(self, features: Features, blocks: Blocks, refitted: Features | None = None) -> tuple[Heads, np.ndarray]:
        """The final heads, and logits for the held-out items as (items, branches, outputs).

        `refitted` are the features of backbones that have since seen the held-out items; the final heads use those.
        """
        split, count = self.split, len(self.strengths)
        held = split.held == np.arange(len(split.fit) + 1)[:, None]
        bank = self.fitted("heads", features, blocks, np.vstack([split.fit, split.final]), held)
        by_fold = {
            fold: self._logits(bank.sliced(fold * count, (fold + 1) * count), features, fold) for fold in split.folds
        }
        final = bank.sliced(len(split.fit) * count, len(held) * count)
        if refitted is not None:
            final = self.fitted("heads-refit", refitted, blocks, split.final[None], held[-1:])
        choice, logits = self._choose(by_fold, features)
        return final.picked(dict(zip(features, choice, strict=True))), logits

    def projected_heads(
        self, features: np.ndarray, blocks: Sequence[int], refitted: np.ndarray | None = None
    ) -> tuple[Projection, Heads, np.ndarray]:
        """The same for photos, behind an LDA projection. That learns from the labels, so each fold needs its own."""

        def fitted(
            bank: Bank, name: str, scatter: Scatter, train: np.ndarray, held: np.ndarray
        ) -> tuple[Projection, Features, Heads]:
            projection = scatter.fit_lda(train)
            projected = {"photo": scatter.projected(projection)}
            widths = {"photo": [projection["matrix"].shape[1]]}
            return projection, projected, bank.fitted(name, projected, widths, train[None], held[None], whitened=True)

        split, labels, by_fold = self.split, self.targets["label"], {}
        scatter = Scatter(features, blocks, labels, self.runtime.device)
        for fold in split.folds:
            _, projected, heads = fitted(self, f"heads-fold{fold}", scatter, split.fit[fold], split.held == fold)
            by_fold[fold] = self._logits(heads, projected, fold)
        if refitted is not None:
            scatter = Scatter(refitted, blocks, labels, self.runtime.device)
        choice, logits = self._choose(by_fold, {"photo": features})
        chosen = replace(self, strengths=[self.strengths[int(choice[0, 0])]])
        projection, _, final = fitted(chosen, "heads", scatter, split.final, np.zeros_like(split.final))
        return projection, final, logits
