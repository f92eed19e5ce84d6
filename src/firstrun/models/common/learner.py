"""The private Lightning module for small networks that learn from arrays, such as a bank."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.engine.schedule import with_schedule

# From a network's output and its batch to each item's loss. A last axis has the parts of the loss.
ItemLoss = Callable[[Tensor, Batch], Tensor]


def class_loss(output: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy of (B, branches, heads, C) logits against the batch's `label`.

    Returns:
        (B, branches, heads, 1).
    """
    labels = batch["label"].view(-1, 1, 1, 1).expand(*output.shape[:3], 1)
    return -F.log_softmax(output, dim=-1).gather(-1, labels)


def presence_loss(output: Tensor, batch: Batch) -> Tensor:
    """Return the binary cross-entropy of (B, branches, heads, objects) logits against `objects`.

    Returns:
        (B, branches, heads, 1), summed over the objects.
    """
    targets = batch["objects"][:, None, None].expand_as(output)
    losses = F.binary_cross_entropy_with_logits(output, targets, reduction="none")
    return losses.sum(dim=-1, keepdim=True)


class Learner(LightningModule):
    """Trains a network with AdamW.

    A batch's `weight` weighs each loss in training, and its `held_weight` in validation. With a
    bank of heads, both are (B, branches, heads), and zero where a head must not see an item.

    Args:
        network: takes the whole batch. If it has a `penalty()`, that is added to the loss.
        weight_decay: it spares the biases.
    """

    def __init__(
        self, network: nn.Module, loss: ItemLoss, lr: float = 0.01, weight_decay: float = 0.0
    ) -> None:
        super().__init__()
        self.network: Any = network
        self.loss = loss
        self.lr = lr
        self.weight_decay = weight_decay
        self._validation_sums: list[Tensor] = []  # For each batch: its loss, and its weight.

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def _weighted_losses(self, batch: Batch, weight: Tensor) -> Tensor:
        losses = self.loss(self(batch), batch).sum(dim=-1)
        if losses.shape != weight.shape:  # They would broadcast, and train something else.
            raise ValueError(
                f"the weights are {tuple(weight.shape)}, but the losses {tuple(losses.shape)}"
            )
        return losses * weight

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        losses = self._weighted_losses(batch, batch["weight"])
        penalty = self.network.penalty() if hasattr(self.network, "penalty") else 0
        # Heads share no weights, so each follows its own part of the sum. The mean is for showing.
        return {"loss": losses.mean(dim=0).sum() + penalty, "mean_loss": losses.detach().mean()}

    def validation_step(self, batch: Batch) -> None:
        weight = batch["held_weight"]
        losses = self._weighted_losses(batch, weight)
        self._validation_sums.append(torch.stack([losses.sum(), weight.sum()]))

    def on_validation_epoch_end(self) -> None:
        total_loss, total_weight = torch.stack(self._validation_sums).sum(dim=0)
        self._validation_sums.clear()
        self.log("val/loss", total_loss / total_weight)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        if not self.weight_decay:
            return [{"params": list(self.parameters())}]
        weights = []
        biases = []
        for name, parameter in self.network.named_parameters():
            if name.endswith("bias"):
                biases.append(parameter)
            else:
                weights.append(parameter)
        return [{"params": weights}, {"params": biases, "weight_decay": 0}]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self._parameter_groups(), self.lr, weight_decay=self.weight_decay, fused=True
        )
        return with_schedule(optimizer, self)
