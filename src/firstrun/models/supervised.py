"""What the public Lightning modules share: the optimiser, the schedule, and validation over all processes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

Batch = dict[str, Tensor]
Loss = Callable[..., Tensor]
MakeOptimizer = Callable[[Any], torch.optim.Optimizer]
Gathered = dict[str, np.ndarray]
WARM_UP = 0.08  # Of all steps.


def with_schedule(optimizer: torch.optim.Optimizer, module: LightningModule) -> dict[str, Any]:
    """A linear warm-up and a cosine decay. It follows the epochs, so a resumed training may change its batch size."""
    trainer = module.trainer

    def factor(step: int) -> float:
        batches, epochs = trainer.num_training_batches, trainer.max_epochs or -1
        if trainer.max_steps > 0:
            done = (step + 0.5) / trainer.estimated_stepping_batches
        elif epochs > 0 and math.isfinite(batches):
            within = trainer.fit_loop.epoch_loop.batch_progress.current.ready if step else 0
            taken, steps = (math.ceil(count / trainer.accumulate_grad_batches) for count in (within, batches))
            done = (trainer.current_epoch + (taken + 0.5) / steps) / epochs
        else:
            return 1.0
        return min(done / WARM_UP, (1 + math.cos(math.pi * min(done, 1))) / 2)

    trainer.fit_loop.setup_data()  # Lightning counts the batches only after this hook.
    return {
        "optimizer": optimizer,
        "lr_scheduler": {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, factor), "interval": "step"},
    }


def weighted(losses: Tensor, batch: Batch) -> Tensor:
    """Each item's loss, times the batch's `weight` if it has one. Further axes, such as branches, add up."""
    count = len(batch["label"])
    if losses.ndim == 0:
        return losses.expand(count)
    losses = losses.reshape(count, -1)
    weights = batch["weight"].reshape(count, -1) if "weight" in batch else torch.ones_like(losses)
    if weights.shape[1] not in (1, losses.shape[1]):
        raise ValueError(f"the weights are {tuple(weights.shape)}, but the losses {tuple(losses.shape)}")
    return (losses * weights).sum(1)


class Supervised(LightningModule):
    """A subclass gives `outputs`, `losses`, `probabilities` and `score`, and calls `remember`."""

    scored_keys: tuple[str, ...] = ("label",)  # What `score` needs from each batch.

    def __init__(
        self, network: nn.Module, lr: float, weight_decay: float, loss: Loss | None, optimizer: MakeOptimizer | None
    ) -> None:
        super().__init__()
        self.network: Any = network
        self.lr, self.weight_decay, self.loss, self.make_optimizer = lr, weight_decay, loss, optimizer
        self._validated: list[Gathered] = []

    def remember(self, **values: Any) -> None:
        """Saves plain values as hyperparameters. The network, loss and optimiser are code, and are given again."""
        plain = {"lr": float(self.lr), "weight_decay": float(self.weight_decay), **values}
        self.save_hyperparameters(*plain)
        self.hparams.update(plain)  # Lightning took the arguments as given, and an array would not load safely.

    def outputs(self, batch: Batch) -> Tensor:
        """What the network makes of a batch."""
        return self(batch["image"])

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """One for each item, or their mean."""
        raise NotImplementedError

    def probabilities(self, outputs: Tensor) -> Tensor:
        """A row for each item, as `firstrun.write_run` takes them."""
        raise NotImplementedError

    def score(self, gathered: Gathered) -> float | None:
        """The official metric, from the `probabilities` and `scored_keys` of all validation items, in their order."""
        raise NotImplementedError

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        """Logs `train/loss`."""
        loss = weighted(self.losses(self.outputs(batch), batch), batch).mean()
        self.log("train/loss", loss, batch_size=len(batch["label"]))
        return {"loss": loss, "mean_loss": loss.detach()}

    def validation_step(self, batch: Batch) -> None:
        """Collects what `val/score` and `val/loss` are computed from, once the epoch is over."""
        outputs = self.outputs(batch)
        kept = {key: batch[key] for key in ("index", *self.scored_keys) if key in batch}
        kept["probabilities"] = self.probabilities(outputs.float())
        if "label" in batch:
            kept["loss"] = weighted(self.losses(outputs, batch), batch).float()
        self._validated.append({key: value.cpu().numpy() for key, value in kept.items()})

    def on_validation_epoch_end(self) -> None:
        """Logs `val/score`, `val/loss` and `val/items`, alike in every process."""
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
        """Probabilities, in float32."""
        return self.probabilities(self.outputs(batch).float())

    def configure_optimizers(self) -> Any:
        """AdamW, or `optimizer(parameters)`, with a warm-up and a cosine decay."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.make_optimizer:
            return with_schedule(self.make_optimizer(parameters), self)
        return with_schedule(torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay), self)
