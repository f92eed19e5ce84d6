"""The private Lightning module for small networks that learn from arrays, such as the bank of heads."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.engine.fitting import with_schedule

# From a network's output and its batch to each item's loss, with a last axis for the parts that add up to it.
ItemLoss = Callable[[Tensor, Batch], Tensor]


def class_loss(output: Tensor, batch: Batch) -> Tensor:
    """Return a bank's cross-entropy against the batch's `label`, as (items, branches, heads, 1)."""
    labels = batch["label"].view(-1, 1, 1, 1).expand(*output.shape[:3], 1)
    return -F.log_softmax(output, -1).gather(-1, labels)


def presence_loss(output: Tensor, batch: Batch) -> Tensor:
    """Return a bank's binary cross-entropy against the batch's `objects`, summed as (items, branches, heads, 1)."""
    seen = batch["objects"][:, None, None].expand_as(output)
    return F.binary_cross_entropy_with_logits(output, seen, reduction="none").sum(-1, keepdim=True)


class Learner(LightningModule):
    """Trains a network. A batch's `weight` weighs each loss in training, and its `held_weight` in validation.

    With a bank of heads, both are (items, branches, heads), and zero where a head must not see an item.
    """

    def __init__(
        self, network: nn.Module, loss: ItemLoss, lr: float = 0.01, weight_decay: float = 0.0
    ) -> None:
        super().__init__()
        self.network: Any = network
        self.loss, self.lr, self.weight_decay = loss, lr, weight_decay
        self._held: list[Tensor] = []

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def _weighted(self, batch: Batch, weight: Tensor) -> Tensor:
        losses = self.loss(self(batch), batch).sum(-1)
        if losses.shape != weight.shape:
            raise ValueError(
                f"the weights are {tuple(weight.shape)}, but the losses {tuple(losses.shape)}"
            )
        return losses * weight

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        losses = self._weighted(batch, batch["weight"])
        penalty = self.network.penalty() if hasattr(self.network, "penalty") else 0
        # Heads share no weights, so each follows its own part of the sum. The mean is the figure to show.
        return {"loss": losses.mean(0).sum() + penalty, "mean_loss": losses.detach().mean()}

    def validation_step(self, batch: Batch) -> None:
        weight = batch["held_weight"]
        self._held.append(torch.stack([self._weighted(batch, weight).sum(), weight.sum()]))

    def on_validation_epoch_end(self) -> None:
        total, weight = torch.stack(self._held).sum(0)
        self._held.clear()
        self.log("val/loss", total / weight)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        decayed = [p for name, p in self.network.named_parameters() if not name.endswith("bias")]
        biases = [p for name, p in self.network.named_parameters() if name.endswith("bias")]
        groups: Any = [{"params": decayed}, {"params": biases, "weight_decay": 0}]
        groups = groups if self.weight_decay else self.parameters()
        return with_schedule(
            torch.optim.AdamW(groups, self.lr, weight_decay=self.weight_decay, fused=True), self
        )
