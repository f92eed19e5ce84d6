"""The Lightning glue that every task's module inherits: optimiser, schedule, seeding and weight averaging."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from firstrun.models.heads import Batch

T = TypeVar("T")


def seeded(build: Callable[[], T], seed: int) -> T:
    """A network whose first weights follow from the seed alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build()


@dataclass(frozen=True)
class Schedule:
    epochs: int
    groups: list[dict[str, Any]]  # For the optimiser, each with its peak `lr` and its `weight_decay`.
    seed: int = 0
    averaging: float = 0.0
    clip: float | None = None

    @classmethod
    def plain(cls, network: nn.Module, epochs: int, lr: float, seed: int) -> "Schedule":
        return cls(epochs, [{"params": list(network.parameters()), "lr": lr, "weight_decay": 0.0}], seed)


class Learner(LightningModule):
    """A subclass defines `loss`. A batch's `weight` weighs each loss, and is zero where an item is held out."""

    WARM_UP = 0.08

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network
        self.average: Any = None
        self.schedule = Schedule(0, [])

    def plan(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.average = deepcopy(self.network).requires_grad_(False) if schedule.averaging else None

    @property
    def result(self) -> Any:
        """The network to predict with."""
        return self.network if self.average is None else self.average

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        """One loss for each item (and branch and head, if any), with a last axis for the parts that add up to it."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return (self.network if self.training else self.result)(batch)

    def predict_step(self, batch: Batch) -> Tensor:
        return self(batch)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The feed has put it there.

    def training_step(self, batch: Batch) -> Tensor:
        losses = self.loss(self(batch), batch).sum(-1) * batch["weight"]
        return losses.mean(0).sum() + (self.network.penalty() if hasattr(self.network, "penalty") else 0)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW([dict(group) for group in self.schedule.groups], fused=True)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Randomness and learning rate follow from the epoch and step alone, so a resumed run repeats an unbroken one.
        seed = hash((self.schedule.seed, self.current_epoch, batch_idx, self.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        done = (self.current_epoch + (batch_idx + 0.5) / self.trainer.num_training_batches) / self.schedule.epochs
        share = min(done / self.WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self.schedule.groups, strict=True):
            group["lr"] = peak["lr"] * share

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.average is not None:
            span = self.schedule.averaging * self.schedule.epochs * self.trainer.num_training_batches
            with torch.no_grad():
                share = 1 / max(1.0, min(self.global_step, span))
                torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), share)
                if buffers := list(self.network.buffers()):
                    torch._foreach_copy_(list(self.average.buffers()), buffers)


class Classifier(Learner):
    """One class for each item, in the batch's `label`."""

    @property
    def parts(self) -> list[int]:
        """How many outputs each part of the loss covers; -1 for all."""
        return [-1]

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        labels = batch["label"].view(-1, 1, 1, 1).expand(*output.shape[:3], 1)
        return -F.log_softmax(output, -1).gather(-1, labels)
