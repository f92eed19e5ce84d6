"""Fine-tuning: a family's public Lightning module around a Tunable network, with the fast feed as its loader."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import exit_unless_rank_zero, is_rank_zero
from firstrun.config import TuningSettings
from firstrun.datasets.splits import SPLIT, Split, read_split, write_split
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.fitting import Stage, fit
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.io.files import require_space
from firstrun.io.terminal import note
from firstrun.models.common.augment import CHANCES
from firstrun.models.common.branches import Branch
from firstrun.models.common.module import BATCH_KEYS
from firstrun.models.common.tunable import Tunable

GRADIENT_CLIP = 5.0
T = TypeVar("T")


def weight_averaging(device: torch.device, span: float) -> WeightAveraging:
    """Return a plain mean of the weights for `span` steps, and then their exponential moving average (Polyak
    averaging).
    """

    def update(averages: list[Tensor], weights: list[Tensor], count: Tensor) -> None:
        decay = 1 - 1 / max(1.0, min(float(count) + 1, span))
        get_ema_multi_avg_fn(decay)(averages, weights, count)

    return WeightAveraging(device, use_buffers=False, multi_avg_fn=update)


class BestEpoch(Callback):
    """Remembers the weights with the highest `val/score`. Of equal scores, the lower loss wins."""

    def __init__(self) -> None:
        self.best: dict[str, Any] = {}
        self._validated: dict[str, Tensor] = {}

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # WeightAveraging comes earlier among the callbacks, and has swapped the average in.
        self._validated = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        logged = trainer.callback_metrics
        if "val/score" not in logged:
            return
        merit = [float(logged["val/score"]), -float(logged["val/loss"])]
        if not self.best or merit >= self.best["merit"]:
            self.best = {"merit": merit, "epoch": trainer.current_epoch + 1, "weights": self._validated}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict


class _Augmentation(Callback):
    """Gives each item random numbers that follow from the seed and the epoch, however the batches are cut."""

    def __init__(self, network: Tunable, items: int, seed: int) -> None:
        self.network, self.items, self.seed = network, items, seed

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Batch, batch_idx: int) -> None:
        if batch_idx == 0:
            drawn = np.random.default_rng([self.seed, trainer.current_epoch, 1]).random(
                (self.items, CHANCES), np.float32
            )
            self.table = torch.from_numpy(drawn).to(module.device)
        self.network.chance = self.table[batch["index"]]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.network.chance = None


@dataclass(frozen=True)
class Tuning:
    """`module(network, optimizer=...)` makes the family's module. `targets` are the other entries of its batches."""

    runtime: Runtime
    folder: ModelFolder
    settings: TuningSettings
    branches: Mapping[str, Branch]
    sources: Mapping[str, Sources]
    module: Callable[..., LightningModule]
    outputs: int
    targets: Mapping[str, np.ndarray]
    weights: np.ndarray
    split: Split

    def finetune(self) -> Tunable:
        """Tune the backbones, in place, on the items that are not held out."""
        encoders = {name: branch.encoder for name, branch in self.branches.items()}
        if not all(list(encoder.parameters()) for encoder in encoders.values()):
            raise InputError(f"the backbone {self.settings.backbone} has nothing to fine-tune; add finetune=false")
        with torch.random.fork_rng([]):
            network = Tunable(encoders, self.outputs, self.settings.augment)
        self._stage(network, "backbone", self.settings.epochs, self.split.fit[0], self.split.held_rows)
        gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state on the GPU.
        return network

    def refit(self, network: Tunable) -> None:
        """Tune on, for a third as many epochs, with the held-out items too."""
        self._stage(network, "backbone-refit", max(1, self.settings.epochs // 3), self.split.final, np.empty(0, int))
        gc.collect()

    def _arrays(self, room: float) -> DeviceArrays:
        pixels = {
            BATCH_KEYS[name]: decoded(self.sources[name], branch.decoder, self.settings)
            for name, branch in self.branches.items()
        }
        weights = self.weights[:, None] * np.stack([rows.present for rows in pixels.values()], 1)
        weights = (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)
        arrays = {**pixels, **self.targets, "weight": weights, "index": np.arange(len(weights))}
        return DeviceArrays(arrays, self.runtime, room)

    def _stage(self, network: Tunable, name: str, epochs: int, train_mask: np.ndarray, held: np.ndarray) -> None:
        runtime, settings = self.runtime, self.settings
        inputs = digest_of([branch.encoder.recipe for branch in self.branches.values()])
        # The weights, their average, the best epoch's and Adam's two moments; and the same again while it is written.
        require_space(self.folder.path, 2 * 5 * 4 * sum(p.numel() for p in network.parameters()), "the checkpoints")
        plan = network.plan(runtime, settings)
        arrays = self._arrays(plan.for_pixels)
        feed = Feed(arrays, np.flatnonzero(train_mask), plan.step, settings.seed, runtime.rank, runtime.world)
        feed.parts = min(plan.accumulate, feed.smallest)
        if feed.parts > 1 or plan.checkpointing:
            checkpointing = ", with gradient checkpointing" if plan.checkpointing else ""
            note(f"Each step adds up {feed.parts} batch(es) of at most {plan.batch} on each device{checkpointing}")
        held_feed = Feed(arrays, held, plan.batch, None, runtime.rank, runtime.world)

        scales_loss = runtime.tuning_precision == "fp16"
        # Lightning cannot clip the scaled gradients of a fused optimiser.
        optimizer = torch.optim.AdamW(network.parameter_groups(settings), fused=not scales_loss)
        module = self.module(network, optimizer=lambda _: optimizer)
        steps = epochs * feed.steps
        averaging = weight_averaging(runtime.device, settings.averaging * steps) if settings.averaging else None
        best = BestEpoch()
        options = {"gradient_clip_val": GRADIENT_CLIP, "accumulate_grad_batches": feed.parts}
        callbacks = [_Augmentation(network, len(self.weights), settings.seed), *filter(None, [averaging]), best]
        stage = Stage(name, epochs, inputs, callbacks, options, scales_loss)
        try:
            fit(runtime, self.folder, stage, module, feed, held_feed)
        finally:
            arrays.release()
        if best.best:
            module.load_state_dict(best.best["weights"])
            note(f"Keeping epoch {best.best['epoch']}, which scored best on the held-out items")
        network.set_checkpointing(False)


def tune_and_extract(tuning: Tuning, extract: Callable[[], T]) -> tuple[T, T | None]:
    """Fine-tune if the settings ask for it, and return what `extract` gives. Only rank 0 returns.

    Second comes the same after `refit`, which has seen the held-out items too; or None.
    """
    network = tuning.finetune() if tuning.settings.finetune else None
    features, refitted = extract(), None
    if network is not None and tuning.settings.refit:
        tuning.refit(network)
        refitted = extract()
    exit_unless_rank_zero()
    return features, refitted


def kept_split(folder: ModelFolder, items: Sequence[object], validation: int, make: Callable[[], Split]) -> Split:
    """Return the split that the folder's stages were trained with; or else make one, and write it there."""
    path = folder.path / SPLIT
    if folder.earlier and path.exists():
        return read_split(path, items, validation, getattr(folder.settings, "refit", False))
    split = make()
    if is_rank_zero():
        write_split(path, items, split)
    return split
