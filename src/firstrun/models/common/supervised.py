"""What the modules that learn from labelled items share: their steps, and their validation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.labels import MatchLabels, relabelled, required_positions
from firstrun.models.common.module import MakeOptimizer, TaskModule
from firstrun.models.common.nets import tensor_of
from firstrun.models.common.outputs import Outputs

Loss = Callable[..., Tensor]
Gathered = dict[str, np.ndarray]  # Arrays with a row for each validation item.


def weighted(losses: Tensor, batch: Batch) -> Tensor:
    """Weigh each item's loss by the batch's `weight`, if it has one.

    Args:
        losses: (B,), or (B, branches); or one number, if the user's loss took the mean.

    Returns:
        (B,) losses, summed over the branches.
    """
    count = len(batch["label"])
    if losses.ndim == 0:
        return losses.expand(count)

    losses = losses.reshape(count, -1)
    if "weight" in batch:
        weights = batch["weight"].reshape(count, -1)
    else:
        weights = torch.ones_like(losses)
    if weights.shape[1] not in (1, losses.shape[1]):
        raise ValueError(
            f"the weights are {tuple(weights.shape)}, but the losses {tuple(losses.shape)}"
        )
    return (losses * weights).sum(dim=1)


def _join_batches(batches: list[Gathered]) -> Gathered:
    """Concatenate the validation batches, in the order of their items and with each item once."""
    gathered = {}
    for key in batches[0]:
        gathered[key] = np.concatenate([batch[key] for batch in batches])
    if "index" not in gathered:
        return gathered
    # DDP pads the processes' shares with duplicates.
    _, first_rows = np.unique(gathered["index"], return_index=True)
    return {key: values[first_rows] for key, values in gathered.items()}


class Supervised(TaskModule):
    """A module that learns from labels.

    A subclass gives `score`, and other `losses` and `probabilities` if it is no plain classifier.
    """

    label_smoothing = 0.0
    scored_keys: tuple[str, ...] = ("label",)  # What `score` needs from each batch.

    def __init__(
        self,
        network: nn.Module,
        lr: float,
        weight_decay: float,
        loss: Loss | None,
        optimizer: MakeOptimizer | None,
    ) -> None:
        super().__init__(network, lr, weight_decay, optimizer)
        self.loss = loss
        self._validation_batches: list[Gathered] = []

    def save_plain_hyperparameters(self, **values: object) -> None:
        super().save_plain_hyperparameters(
            lr=float(self.lr), weight_decay=float(self.weight_decay), **values
        )

    def encode(self, images: Tensor) -> Tensor:
        """Return (B, D) features. Those of your own network are its outputs."""
        return tensor_of(self.network(images), "logits")

    def classify(self, features: Any) -> Tensor:
        """Return the logits for some features."""
        return features

    def forward(self, images: Any = None, features: Tensor | None = None) -> Tensor:
        """Return (B, C) logits, from (B, 3, H, W) images or from their (B, D) features."""
        if features is None:
            features = self.encode(images)
        if features.dtype in (torch.bfloat16, torch.float16):
            features = features.float()
        with true_float32():  # Scores in bf16 would tie.
            return self.classify(features)

    def outputs(self, batch: Batch) -> Tensor:
        """Return the logits of a batch, from its pixels or from its cached features."""
        if "photo_features" in batch:
            return self(features=batch["photo_features"])
        return self(batch["image"])

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return a loss for each item, or their mean: the user's `loss`, or the cross-entropy."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.cross_entropy(
            outputs, batch["label"], reduction="none", label_smoothing=self.label_smoothing
        )

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return a row for each item, as `firstrun.write_run` takes them."""
        return outputs.softmax(dim=1)

    def score(self, gathered: Gathered) -> float | None:
        """Return the official metric, or None if the data has no truth.

        Args:
            gathered: the `probabilities` and the `scored_keys` of all validation items, in order.
        """
        raise NotImplementedError

    def by_item(self, batch: Batch) -> Batch:
        """Return the batch with a row for each thing that `forward` classifies."""
        return batch

    def matched_labels(self, batch: Batch, source: Any) -> Batch:
        """Return the batch's labels in the module's order. They count in `source.classes`."""
        positions = required_positions(self.classes, source.classes, "classes", self.class_names)
        return {"label": relabelled(batch["label"], positions, len(self.classes))}

    def configure_callbacks(self) -> list[Callback]:
        """Add the callback that calls `matched_labels`, unless the Trainer has it from before."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if any(isinstance(callback, MatchLabels) for callback in callbacks):
            return []
        return [MatchLabels()]

    def training_step(self, batch: Batch) -> dict[str, Tensor] | None:
        """Return the loss, and log it as `train/loss`."""
        batch = self.by_item(batch)
        losses = self.losses(self.outputs(batch), batch)
        loss = weighted(losses, batch).mean()
        self.log("train/loss", loss, batch_size=len(batch["label"]))
        if not loss.requires_grad and self._thaws_later():  # All its weights are still frozen.
            return None
        return {"loss": loss, "mean_loss": loss.detach()}

    def validation_step(self, batch: Batch) -> None:
        """Collect what `val/score` and `val/loss` are computed from, once the epoch is over."""
        batch = self.by_item(batch)
        outputs = self.outputs(batch)
        self.collect(batch, self.probabilities(outputs.float()), outputs)

    def collect(self, batch: Batch, probabilities: Tensor, outputs: Tensor) -> None:
        """Keep one validation batch. The official scores are no means over batches."""
        tensors = {key: batch[key] for key in ("index", *self.scored_keys) if key in batch}
        tensors["probabilities"] = probabilities
        if "label" in batch:
            tensors["loss"] = weighted(self.losses(outputs, batch), batch).float()
        arrays = {}
        for key, tensor in tensors.items():
            if tensor.dtype == torch.bfloat16:  # NumPy has no such type.
                tensor = tensor.float()
            arrays[key] = tensor.cpu().numpy()
        self._validation_batches.append(arrays)

    def on_validation_epoch_end(self) -> None:
        """Log `val/score`, `val/loss` and `val/items`, alike in every process."""
        batches = self._validation_batches
        self._validation_batches = []
        if self.trainer.world_size > 1:
            by_process: list[Any] = [None] * self.trainer.world_size
            torch.distributed.all_gather_object(by_process, batches)
            batches = []
            for process_batches in by_process:
                batches.extend(process_batches)
        if not batches or self.trainer.sanity_checking:
            return

        gathered = _join_batches(batches)
        score = self.score(gathered)
        if score is not None:
            self.log("val/score", float(score), prog_bar=True, sync_dist=True)
        self.log("val/items", float(len(gathered["probabilities"])), sync_dist=True)
        if "loss" in gathered:
            self.log("val/loss", float(gathered["loss"].mean()), sync_dist=True)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return probabilities in float32, on the CPU. They know their items; see `Outputs`."""
        batch = self.by_item(batch)
        logits = self.outputs(batch).float()
        return Outputs.of(self.probabilities(logits), batch)
