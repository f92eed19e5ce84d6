"""One resumable stage of training, and prediction on arrays, both run by Lightning."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from torch import Tensor

from firstrun.engine.checkpoints import StageIO
from firstrun.engine.devices import Runtime, share_weights
from firstrun.engine.feed import Arrays, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.io.files import unwritable
from firstrun.io.terminal import note, progress
from firstrun.models.learner import Learner


def held_out_loss(module: Learner, feed: Feed) -> tuple[float, int]:
    """The mean loss under each row's `held_weight`, and the number of rows, over all processes.

    Lightning's own validation would pad the processes' shares with duplicates.
    """
    sums = torch.zeros(3, dtype=torch.float64, device=module.device)
    module.eval()
    with torch.no_grad():
        for batch in feed:
            weight = batch["held_weight"]
            sums[0] += (module.loss(module(batch), batch).sum(-1) * weight).sum()
            sums[1] += weight.sum()
            sums[2] += len(weight)
    module.train()
    if feed.world > 1:
        torch.distributed.all_reduce(sums)
    return float(sums[0] / sums[1]), int(sums[2])


class _EpochEnd(Callback):
    def __init__(self, path: Path, held: Feed | None, advance: Callable[[int], None]) -> None:
        self.path, self.held, self.advance = path, held, advance
        self.losses: list[Tensor] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.losses.append(outputs["loss"])
        self.advance(1)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        figures = {"epoch": trainer.current_epoch + 1, "train_loss": float(torch.stack(self.losses).mean())}
        self.losses = []
        if not np.isfinite(figures["train_loss"]):
            raise InputError(
                f"training diverged in epoch {figures['epoch']}; lower lr or backbone_lr, with a new --out"
            )
        if self.held is not None:
            figures["held_out_loss"], figures["held_out_items"] = held_out_loss(module, self.held)
        trainer.save_checkpoint(self.path, weights_only=False)
        for logger in trainer.loggers:
            logger.log_metrics(figures, trainer.global_step)
            logger.save()


def _loggers(folder: Path, stage: str) -> list[Logger]:
    loggers: list[Logger] = [CSVLogger(folder / "logs", stage)]
    if find_spec("tensorboard") or find_spec("tensorboardX"):
        loggers.append(TensorBoardLogger(folder / "tensorboard", stage))
    return loggers


def fit(
    runtime: Runtime, folder: ModelFolder, stage: str, module: Learner, feed: Feed, held: Feed | None, inputs: str = ""
) -> None:
    """Trains by the module's schedule, from the stage's checkpoint if it was made from the same `inputs`."""
    path, epochs = folder.path / f"{stage}.ckpt", module.schedule.epochs
    files = StageIO({"task": folder.task, "inputs": inputs})
    done = 0
    if path.exists() and (earlier := files.load_checkpoint(path))["inputs"] == inputs:
        done = earlier["epoch"] + 1
        note(f"Resuming from epoch {done} of {epochs} ({stage})")
        module.load_state_dict(earlier["state_dict"])
        del earlier
    if done >= epochs:
        return
    with progress(f"Training ({stage}), steps", (epochs - done) * len(feed)) as advance:
        trainer = runtime.trainer(
            together=feed.world > 1,
            max_epochs=epochs,
            gradient_clip_val=module.schedule.clip,
            logger=_loggers(folder.path, stage),
            callbacks=[_EpochEnd(path, held if held is not None and len(held.rows) else None, advance)],
            plugins=[files],
        )
        feed.epoch = lambda: trainer.current_epoch
        try:
            trainer.fit(module.train(), feed, ckpt_path=path if done else None)
        except OSError as error:  # From the loggers.
            raise unwritable(folder.path, error) from None
    module.eval().zero_grad()
    if feed.world > 1:
        share_weights(module)


def predict(runtime: Runtime, module: Learner, arrays: Arrays, rows: np.ndarray | None = None) -> np.ndarray:
    """The module's output for some rows of the arrays, or for all."""
    rows = np.arange(len(next(iter(arrays.values())))) if rows is None else rows
    outputs: Any = runtime.trainer().predict(module, Feed(DeviceArrays(arrays, runtime), rows, 1024))
    return torch.cat(outputs).numpy()
