"""The learning rate's schedule: a linear warm-up, and then a cosine decay to zero."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler

WARM_UP = 0.08  # Of all steps.


def _progress(trainer: Trainer, step: int) -> float | None:
    """Return the share of the training that is done halfway through this step; None if endless."""
    if trainer.max_steps > 0:
        return (step + 0.5) / trainer.estimated_stepping_batches

    epochs = trainer.max_epochs or -1
    batches = trainer.num_training_batches
    if epochs <= 0 or not math.isfinite(batches):
        return None
    # It follows the epochs and not the steps, so that a resumed training may change its batch size.
    batches_done = trainer.fit_loop.epoch_loop.batch_progress.current.ready if step else 0
    steps_done = math.ceil(batches_done / trainer.accumulate_grad_batches)
    steps_in_epoch = math.ceil(batches / trainer.accumulate_grad_batches)
    return (trainer.current_epoch + (steps_done + 0.5) / steps_in_epoch) / epochs


class _Schedule(torch.optim.lr_scheduler.LambdaLR):
    """A LambdaLR that also serves the groups that a fine-tuning callback adds on the way."""

    def get_lr(self) -> list[Any]:
        rates = super().get_lr()
        groups = self.optimizer.param_groups
        # An added group keeps its ratio to the first.
        change = rates[0] / groups[0]["lr"] if groups[0]["lr"] else 1.0
        return rates + [change * group["lr"] for group in groups[len(rates) :]]


def with_schedule(
    optimizer: torch.optim.Optimizer, module: LightningModule
) -> OptimizerLRScheduler:
    """Return the optimiser with its schedule, as `configure_optimizers` returns them."""
    trainer = module.trainer

    def factor(step: int) -> float:
        progress = _progress(trainer, step)
        if progress is None:
            return 1.0
        cosine = (1 + math.cos(math.pi * min(progress, 1))) / 2
        return min(progress / WARM_UP, cosine)

    # Asking makes Lightning count the batches, which it would do only later.
    _ = trainer.estimated_stepping_batches
    scheduler = _Schedule(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
