"""One resumable stage of training, run by Lightning; and prediction on arrays."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.precision import MixedPrecision
from torch import Tensor

from firstrun.config import TuningSettings
from firstrun.datasets.splits import Split
from firstrun.engine import checkpoints
from firstrun.engine.devices import Runtime, share_weights
from firstrun.engine.feed import Arrays, Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.io.files import unwritable
from firstrun.io.terminal import note, progress
from firstrun.version import FORMAT

SAVING_SHARE = 0.1  # Saving checkpoints takes at most this share of the time...
QUICK_SAVE = 1.0  # ...unless one takes under so many seconds; then every epoch is saved.
# What a module logs, and its column in the stage's log.
_LOGGED = {"val/loss": "held_out_loss", "val/items": "held_out_items", "val/score": "val/score"}


@dataclass(frozen=True)
class Training:
    """What the stages of one supervised training share."""

    runtime: Runtime
    folder: ModelFolder
    settings: TuningSettings
    split: Split
    targets: Mapping[str, np.ndarray]  # By their key in a batch, with a row for each item.
    weights: np.ndarray  # (items,): how much each counts in the loss.


@dataclass(frozen=True)
class Stage:
    """One resumable fit, whose checkpoint is NAME.ckpt in the model folder."""

    name: str
    epochs: int
    inputs: str = ""  # A digest of what it starts from. A checkpoint from anything else is ignored.
    callbacks: Sequence[Callback] = ()
    options: dict[str, Any] = field(default_factory=dict)  # For the Trainer.
    scales_loss: bool = False  # For fp16.


def fit(
    runtime: Runtime,
    folder: ModelFolder,
    stage: Stage,
    module: LightningModule,
    feed: Feed,
    held: Feed | None = None,
) -> None:
    """Train the module in place, from the stage's checkpoint if there is one.

    Args:
        feed: the training batches.
        held: the batches to validate on after each epoch.
    """
    path = folder.path / f"{stage.name}.ckpt"
    header = {"task": folder.task, "inputs": stage.inputs, "format": FORMAT}
    checkpoint_io = checkpoints.WholeFiles(header, folder.upgrade_stage)
    epochs_done = 0
    if path.exists():
        epochs_done = _resume(checkpoint_io.load_checkpoint(path), stage, module)
    if epochs_done == stage.epochs:
        module.eval()
        return

    plugins: list[object] = [checkpoint_io]
    if stage.scales_loss:
        device_type = runtime.device.type
        plugins.append(_LossScaling("16-mixed", device_type, torch.GradScaler(device_type)))
    if held is not None and not len(held.rows):
        held = None

    steps = (stage.epochs - epochs_done) * len(feed)
    cards = [runtime.device] if runtime.device.type == "cuda" else []
    with (
        progress(f"Training ({stage.name}), steps", steps) as advance,
        torch.random.fork_rng(cards),  # Each step is seeded, and the caller's seed must survive.
    ):
        trainer = runtime.trainer(
            together=feed.world > 1,
            max_epochs=stage.epochs,
            callbacks=[
                _Repeatable(runtime.settings.seed),
                *stage.callbacks,
                _EpochEnd(folder, stage, advance),
            ],
            plugins=plugins,
            num_sanity_val_steps=0,
            limit_val_batches=None if held else 0,
            **stage.options,
        )
        feed.epoch = lambda: trainer.current_epoch
        try:
            trainer.fit(module.train(), feed, held, ckpt_path=path if epochs_done else None)
        except OSError as error:  # From the loggers.
            raise unwritable(folder.path, error) from None

    module.eval()
    module.zero_grad()
    if feed.world > 1:
        share_weights(module)


@torch.no_grad()
def predict(runtime: Runtime, module: LightningModule, arrays: Arrays) -> np.ndarray:
    """Return the outputs of the module's `predict_step`, for each row of the arrays."""
    count = len(next(iter(arrays.values())))
    with runtime.hosting(module):
        on_device = DeviceArrays(arrays, runtime)
        feed = Feed(on_device, np.arange(count), on_device.batch_size)
        outputs = [module.predict_step(batch).cpu() for batch in feed]
    return torch.cat(outputs).numpy()


def _resume(checkpoint: checkpoints.Checkpoint, stage: Stage, module: LightningModule) -> int:
    """Load a checkpoint that belongs to this stage, and return its epochs; otherwise return 0."""
    if checkpoint.get("inputs") != stage.inputs:
        return 0
    epochs_done = checkpoint["epoch"] + 1
    if epochs_done > stage.epochs:
        note(f"The {stage.name} had gone past {stage.epochs} epochs, and starts again")
        return 0

    note(f"Resuming from epoch {epochs_done} of {stage.epochs} ({stage.name})")
    # Lightning would load these too, but not if no epoch is left.
    module.load_state_dict(checkpoint["state_dict"])
    for callback in stage.callbacks:
        if callback.state_key in checkpoint["callbacks"]:
            callback.load_state_dict(checkpoint["callbacks"][callback.state_key])
    return epochs_done


class _LossScaling(MixedPrecision):
    """Scales the loss, without autocast: backbones do their own, and heads stay in float32."""

    def autocast_context_manager(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


class _Repeatable(Callback):
    """Seeds each step from the seed, epoch and step, so a resumed stage repeats an unbroken one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Fused Adam wants its moments laid out like the weights. A GPU's weights are channels-last,
        # and a checkpoint from a CPU has moments that are not.
        for weights, state in trainer.optimizers[0].state.items():
            for name, value in state.items():
                is_moment = torch.is_tensor(value) and value.shape == weights.shape
                if is_moment and value.stride() != weights.stride():
                    state[name] = torch.empty_like(weights).copy_(value)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        # Python's hash of whole numbers is the same in every process.
        seed = hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(seed)


class _EpochEnd(Callback):
    """Logs each epoch's figures, and saves the stage's checkpoint."""

    def __init__(self, folder: ModelFolder, stage: Stage, advance: Callable[[int], None]) -> None:
        self.folder = folder
        self.stage = stage
        self.advance = advance
        self.log_file = CSVLogger(folder.path / "logs", stage.name)
        # A running sum. A tensor kept from each step would pin the freed logits around it, and
        # memory would grow.
        self.total_loss: Tensor | float = 0.0
        self.steps = 0
        self.saved_at = time.monotonic()
        self.saving_seconds = 0.0

    def on_train_batch_end(
        self, trainer: Trainer, module: object, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self.total_loss += outputs["mean_loss"].double()
        self.steps += 1
        self.advance(1)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        self._log(trainer, epoch)
        self._save_if_due(trainer, epoch)

    def _log(self, trainer: Trainer, epoch: int) -> None:
        train_loss = float(self.total_loss) / self.steps
        self.total_loss = 0.0
        self.steps = 0
        if not np.isfinite(train_loss):
            raise InputError(
                f"training diverged in epoch {epoch}; lower lr or backbone_lr, with a new --out"
            )

        figures = {"epoch": epoch, "train_loss": train_loss}
        for key, column in _LOGGED.items():
            if key in trainer.callback_metrics:
                figures[column] = float(trainer.callback_metrics[key])
        if "val/score" in figures:
            note(
                f"Epoch {epoch} of {self.stage.epochs} ({self.stage.name}): "
                f"train_loss {train_loss:.4g}, held_out_loss {figures['held_out_loss']:.4g}, "
                f"val/score {figures['val/score']:.4g}"
            )
        self.log_file.log_metrics(dict(figures), trainer.global_step)
        self.log_file.save()
        self.folder.tracker.log(self.stage.name, figures)

    def _save_if_due(self, trainer: Trainer, epoch: int) -> None:
        now = time.monotonic()
        affordable_seconds = max(QUICK_SAVE, SAVING_SHARE * (now - self.saved_at))
        is_due = self.saving_seconds < affordable_seconds or epoch == self.stage.epochs
        if not trainer.strategy.broadcast(is_due):  # All processes must take part, or none.
            return
        trainer.save_checkpoint(self.folder.path / f"{self.stage.name}.ckpt", weights_only=False)
        if self.folder.tracker.kind != "none":
            self.folder.describe()  # It records the tracker's step.
        self.saved_at = time.monotonic()
        self.saving_seconds = self.saved_at - now
