"""A private Lightning module for small networks that learn from arrays, such as the bank of heads."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from firstrun.engine.feed import Batch
from firstrun.engine.fitting import with_schedule

T = TypeVar("T")


def seeded(build: Callable[[], T], seed: int) -> T:
    """A network whose first weights follow from the seed alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build()


class Learner(LightningModule):
    """A subclass defines `loss`. A batch's `weight` weighs each loss in training, and its `held_weight` in validation.

    With a bank of heads, both are (items, branches, heads), and zero where a head must not see an item.
    """

    def __init__(self, network: nn.Module, lr: float = 0.01) -> None:
        super().__init__()
        self.network: Any = network
        self.lr = lr
        self._held: list[Tensor] = []

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        """One loss for each item (and branch and head, if any), with a last axis for the parts that add up to it."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def predict_step(self, batch: Batch) -> Tensor:
        return self(batch)

    def _weighted(self, batch: Batch, weight: Tensor) -> Tensor:
        losses = self.loss(self(batch), batch).sum(-1)
        if losses.shape != weight.shape:
            raise ValueError(f"the weights are {tuple(weight.shape)}, but the losses {tuple(losses.shape)}")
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

    def configure_optimizers(self) -> Any:
        return with_schedule(torch.optim.AdamW(self.network.parameters(), self.lr, weight_decay=0, fused=True), self)


class Classifier(Learner):
    """For a bank of heads, with one class for each item in the batch's `label`."""

    @property
    def parts(self) -> list[int]:
        """How many outputs each part of the loss covers; -1 for all."""
        return [-1]

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        labels = batch["label"].view(-1, 1, 1, 1).expand(*output.shape[:3], 1)
        return -F.log_softmax(output, -1).gather(-1, labels)
