"""What the modules that learn from labelled items share: their steps, and validation over all processes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.module import MakeOptimizer, Outputs, Records, TaskModule

Loss = Callable[..., Tensor]
Gathered = dict[str, np.ndarray]


def weighted(losses: Tensor, batch: Batch) -> Tensor:
    """Return each item's loss, times the batch's `weight` if it has one. Further axes, such as branches, add up."""
    count = len(batch["label"])
    if losses.ndim == 0:
        return losses.expand(count)
    losses = losses.reshape(count, -1)
    weights = batch["weight"].reshape(count, -1) if "weight" in batch else torch.ones_like(losses)
    if weights.shape[1] not in (1, losses.shape[1]):
        raise ValueError(f"the weights are {tuple(weights.shape)}, but the losses {tuple(losses.shape)}")
    return (losses * weights).sum(1)


class Supervised(TaskModule[Records]):
    """A module that learns from labels. A subclass gives `score`, and other `losses` and `probabilities` if needed."""

    label_smoothing = 0.0

    scored_keys: tuple[str, ...] = ("label",)  # What `score` needs from each batch.

    def __init__(
        self, network: nn.Module, lr: float, weight_decay: float, loss: Loss | None, optimizer: MakeOptimizer | None
    ) -> None:
        super().__init__(network, lr, weight_decay, optimizer)
        self.loss = loss
        self._validated: list[Gathered] = []

    def keep_hyperparameters(self, **values: object) -> None:
        super().keep_hyperparameters(lr=float(self.lr), weight_decay=float(self.weight_decay), **values)

    def encode(self, images: Tensor) -> Tensor:
        """Return (B, D) features. Those of your own network are its outputs."""
        return self.network(images)

    def classify(self, features: Any) -> Tensor:
        """Return the logits for some features."""
        return features

    def forward(self, images: Any = None, features: Tensor | None = None) -> Tensor:
        """Return (B, C) logits, from pixels or from their features."""
        features = self.encode(images) if features is None else features
        with true_float32():  # Scores in bf16 would tie.
            return self.classify(features.float() if features.dtype in (torch.bfloat16, torch.float16) else features)

    def outputs(self, batch: Batch) -> Tensor:
        """Return the logits of a batch, from its pixels or from its cached features."""
        return self(features=batch["photo_features"]) if "photo_features" in batch else self(batch["image"])

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return a loss for each item, or their mean: the user's `loss`, or else the cross-entropy."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.cross_entropy(outputs, batch["label"], reduction="none", label_smoothing=self.label_smoothing)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return a row for each item, as `firstrun.write_run` takes them."""
        return outputs.softmax(1)

    def score(self, gathered: Gathered) -> float | None:
        """Return the official metric, from the `probabilities` and `scored_keys` of all validation items, in order."""
        raise NotImplementedError

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, and log it as `train/loss`."""
        loss = weighted(self.losses(self.outputs(batch), batch), batch).mean()
        self.log("train/loss", loss, batch_size=len(batch["label"]))
        return {"loss": loss, "mean_loss": loss.detach()}

    def validation_step(self, batch: Batch) -> None:
        """Collect what `val/score` and `val/loss` are computed from, once the epoch is over."""
        outputs = self.outputs(batch)
        self.collect(batch, self.probabilities(outputs.float()), outputs)

    def collect(self, batch: Batch, probabilities: Tensor, outputs: Tensor) -> None:
        kept = {key: batch[key] for key in ("index", *self.scored_keys) if key in batch}
        kept["probabilities"] = probabilities
        if "label" in batch:
            kept["loss"] = weighted(self.losses(outputs, batch), batch).float()
        self._validated.append({key: value.cpu().numpy() for key, value in kept.items()})

    def on_validation_epoch_end(self) -> None:
        """Log `val/score`, `val/loss` and `val/items`, alike in every process."""
        batches, self._validated = self._validated, []
        if self.trainer.world_size > 1:
            everyone: list[Any] = [None] * self.trainer.world_size
            torch.distributed.all_gather_object(everyone, batches)
            batches = [batch for own in everyone for batch in own]
        if not batches or self.trainer.sanity_checking:
            return
        gathered = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
        if "index" in gathered:  # DDP pads the processes' shares with duplicates.
            rows = np.unique(gathered["index"], return_index=True)[1]
            gathered = {key: values[rows] for key, values in gathered.items()}
        figures = {"val/score": self.score(gathered), "val/items": len(gathered["probabilities"])}
        figures["val/loss"] = gathered["loss"].mean() if "loss" in gathered else None
        for name, value in figures.items():
            if value is not None:
                self.log(name, float(value), prog_bar=name == "val/score", sync_dist=True)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return probabilities in float32, on the CPU. They know their items, so their order does not matter."""
        return Outputs.of(self.probabilities(self.outputs(batch).float()), batch)
