"""One resumable stage of training, run by Lightning; and prediction on arrays."""

import math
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
from lightning.pytorch.utilities.types import OptimizerLRScheduler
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

WARM_UP = 0.08  # Of all steps.
SAVING_SHARE, QUICK_SAVE = (
    0.1,
    1.0,
)  # Saving takes at most this share of the time, unless it takes under a second.


def with_schedule(
    optimizer: torch.optim.Optimizer, module: LightningModule
) -> OptimizerLRScheduler:
    """Add a linear warm-up and a cosine decay. They follow the epochs, so a resumed training may change its batch."""
    trainer = module.trainer

    def factor(step: int) -> float:
        batches, epochs = trainer.num_training_batches, trainer.max_epochs or -1
        if trainer.max_steps > 0:
            done = (step + 0.5) / trainer.estimated_stepping_batches
        elif epochs > 0 and math.isfinite(batches):
            within = trainer.fit_loop.epoch_loop.batch_progress.current.ready if step else 0
            taken, steps = (
                math.ceil(count / trainer.accumulate_grad_batches) for count in (within, batches)
            )
            done = (trainer.current_epoch + (taken + 0.5) / steps) / epochs
        else:
            return 1.0
        return min(done / WARM_UP, (1 + math.cos(math.pi * min(done, 1))) / 2)

    _ = (
        trainer.estimated_stepping_batches
    )  # Asking makes Lightning count the batches, which it would do only later.
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


@dataclass(frozen=True)
class Training:
    """What the stages of one supervised training share. `targets` and `weights` have a row for each item."""

    runtime: Runtime
    folder: ModelFolder
    settings: TuningSettings
    split: Split
    targets: Mapping[str, np.ndarray]
    weights: np.ndarray


@dataclass(frozen=True)
class Stage:
    """One resumable fit. `inputs` is a digest of what it starts from; a checkpoint from anything else is ignored."""

    name: str
    epochs: int
    inputs: str = ""
    callbacks: Sequence[Callback] = ()
    options: dict[str, Any] = field(default_factory=dict)  # For the Trainer.
    scales_loss: bool = False  # For fp16.


class _LossScaling(MixedPrecision):
    """Scales the loss, without autocast: the backbones do their own, and heads and losses stay in float32."""

    def autocast_context_manager(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


class _Repeatable(Callback):
    """Seeds each step from the seed, epoch and step alone, so that a resumed stage repeats an unbroken one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Fused Adam wants its moments laid out like the weights, and a GPU's are channels-last where a CPU's are not.
        for weights, state in trainer.optimizers[0].state.items():
            for name, value in state.items():
                if (
                    torch.is_tensor(value)
                    and value.shape == weights.shape
                    and value.stride() != weights.stride()
                ):
                    state[name] = torch.empty_like(weights).copy_(value)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        seed = hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(seed)


class _EpochEnd(Callback):
    """Logs each epoch's figures, and saves."""

    def __init__(self, folder: ModelFolder, stage: Stage, advance: Callable[[int], None]) -> None:
        self.folder, self.stage, self.advance = folder, stage, advance
        self.log_file = CSVLogger(folder.path / "logs", stage.name)
        # A running sum: a tensor kept from each step would pin the freed logits around it, and memory would grow.
        self.total_loss: Tensor | float = 0.0
        self.steps = 0
        self.saved_at, self.saving_took = time.monotonic(), 0.0

    def on_train_batch_end(
        self, trainer: Trainer, module: object, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self.total_loss += outputs["mean_loss"].double()
        self.steps += 1
        self.advance(1)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        epoch, logged = trainer.current_epoch + 1, trainer.callback_metrics
        figures = {"epoch": epoch, "train_loss": float(self.total_loss) / self.steps}
        self.total_loss, self.steps = 0.0, 0
        if not np.isfinite(figures["train_loss"]):
            raise InputError(
                f"training diverged in epoch {epoch}; lower lr or backbone_lr, with a new --out"
            )
        names = {
            "val/loss": "held_out_loss",
            "val/items": "held_out_items",
            "val/score": "val/score",
        }
        figures |= {name: float(logged[key]) for key, name in names.items() if key in logged}
        if "val/score" in figures:
            shown = ", ".join(
                f"{name} {figures[name]:.4g}"
                for name in ("train_loss", "held_out_loss", "val/score")
            )
            note(f"Epoch {epoch} of {self.stage.epochs} ({self.stage.name}): {shown}")
        self.log_file.log_metrics({**figures}, trainer.global_step)
        self.log_file.save()
        self.folder.tracker.log(self.stage.name, figures)
        now = time.monotonic()
        due = (
            self.saving_took < max(QUICK_SAVE, SAVING_SHARE * (now - self.saved_at))
            or epoch == self.stage.epochs
        )
        if trainer.strategy.broadcast(due):
            trainer.save_checkpoint(
                self.folder.path / f"{self.stage.name}.ckpt", weights_only=False
            )
            if self.folder.tracker.kind != "none":
                self.folder.describe()
            self.saved_at = time.monotonic()
            self.saving_took = self.saved_at - now


def _epochs_done(earlier: checkpoints.Checkpoint, stage: Stage, module: LightningModule) -> int:
    """Return how many epochs a checkpoint has done, and load its weights: Lightning does not if no epoch is left."""
    if earlier.get("inputs") != stage.inputs:
        return 0
    done = earlier["epoch"] + 1
    if done > stage.epochs:
        note(f"The {stage.name} had gone past {stage.epochs} epochs, and starts again")
        return 0
    note(f"Resuming from epoch {done} of {stage.epochs} ({stage.name})")
    module.load_state_dict(earlier["state_dict"])
    for callback in stage.callbacks:
        if callback.state_key in earlier["callbacks"]:
            callback.load_state_dict(earlier["callbacks"][callback.state_key])
    return done


def fit(
    runtime: Runtime,
    folder: ModelFolder,
    stage: Stage,
    module: LightningModule,
    feed: Feed,
    held: Feed | None = None,
) -> None:
    """Train the module, from the stage's checkpoint if there is one, and validate it on `held` at each epoch."""
    path = folder.path / f"{stage.name}.ckpt"
    header = {"task": folder.task, "inputs": stage.inputs, "format": FORMAT}
    files = checkpoints.WholeFiles(header, folder.upgrade_stage)
    done = _epochs_done(files.load_checkpoint(path) if path.exists() else {}, stage, module)
    if done == stage.epochs:
        module.eval()
        return
    plugins: list[object] = [files]
    if stage.scales_loss:
        plugins.append(
            _LossScaling("16-mixed", runtime.device.type, torch.GradScaler(runtime.device.type))
        )
    held = held if held is not None and len(held.rows) else None
    steps = (stage.epochs - done) * len(feed)
    cards = [runtime.device] if runtime.device.type == "cuda" else []
    with (
        progress(f"Training ({stage.name}), steps", steps) as advance,
        torch.random.fork_rng(cards),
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
            trainer.fit(module.train(), feed, held, ckpt_path=path if done else None)
        except OSError as error:  # From the loggers.
            raise unwritable(folder.path, error) from None
    module.eval().zero_grad()
    if feed.world > 1:
        share_weights(module)


@torch.no_grad()
def predict(runtime: Runtime, module: LightningModule, arrays: Arrays) -> np.ndarray:
    """Return the outputs of the module's `predict_step`, for each row of the arrays."""
    rows = np.arange(len(next(iter(arrays.values()))))
    with runtime.hosting(module):
        on_device = DeviceArrays(arrays, runtime)
        outputs = [
            module.predict_step(batch).cpu()
            for batch in Feed(on_device, rows, on_device.batch_size)
        ]
    return torch.cat(outputs).numpy()
