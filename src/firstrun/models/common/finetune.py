"""Fine-tuning: a `Tunable` network is trained inside a family's public Lightning module.

The pixels are decoded once into the cache, and augmented on the device. The weights are averaged
over the last steps, and the epoch with the best official score on the held-out items is kept.
"""

import gc
from collections.abc import Callable, Mapping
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
from firstrun.cluster import exit_unless_rank_zero
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.fitting import Stage, Training, fit
from firstrun.engine.memory import Plan
from firstrun.errors import InputError
from firstrun.io.files import require_space
from firstrun.io.terminal import note
from firstrun.models.common.augment import DRAWS
from firstrun.models.common.branches import Branch
from firstrun.models.common.module import BATCH_KEYS
from firstrun.models.common.tunable import Tunable

T = TypeVar("T")
GRADIENT_CLIP = 5.0
# A checkpoint has five float32 values for each parameter: the weight, its average, the best epoch's
# and Adam's two moments. While one is written, the earlier one is still there.
CHECKPOINT_BYTES_PER_PARAMETER = 2 * 5 * 4


@dataclass(frozen=True)
class Tuning:
    """Fine-tunes a training's branches."""

    training: Training
    branches: Mapping[str, Branch]  # By input: photo, depth.
    sources: Mapping[str, Sources]  # Likewise.
    module: Callable[..., LightningModule]  # `module(network, optimizer=...)`: the family's.
    outputs: int  # The number of logits.

    def features(self, extract: Callable[[], T]) -> tuple[T, T]:
        """Fine-tune if the settings ask for it, and extract the features. Only rank 0 returns.

        Returns:
            What `extract` gives with backbones that have not seen the held-out items; and what it
            gives with those that the model keeps. With `refit`, these are tuned on, with the
            held-out items too. Without, the two are the same object.
        """
        settings = self.training.settings
        network = self.finetune() if settings.finetune else None
        validation_features = extract()

        final_features = validation_features
        if network is not None and settings.refit:
            epochs = max(1, settings.epochs // 3)
            no_rows = np.empty(0, int)
            self._stage(network, "backbone-refit", epochs, self.training.split.final, no_rows)
            gc.collect()
            final_features = extract()
        exit_unless_rank_zero()
        return validation_features, final_features

    def finetune(self) -> Tunable:
        """Tune the backbones, in place, on the items that are not held out."""
        settings = self.training.settings
        split = self.training.split
        encoders = {name: branch.encoder for name, branch in self.branches.items()}
        if not all(list(encoder.parameters()) for encoder in encoders.values()):
            raise InputError(
                f"the backbone {settings.backbone} has nothing to fine-tune; add finetune=false"
            )
        with torch.random.fork_rng([]):
            network = Tunable(encoders, self.outputs, settings.augment)
        self._stage(network, "backbone", settings.epochs, split.fit[0], split.held_rows)
        gc.collect()  # Lightning's objects refer to each other, and hold Adam's state on the GPU.
        return network

    def _stage(
        self,
        network: Tunable,
        name: str,
        epochs: int,
        train_mask: np.ndarray,
        held_rows: np.ndarray,
    ) -> None:
        """Train the network for some epochs, and leave it with the weights of the best."""
        runtime = self.training.runtime
        folder = self.training.folder
        settings = self.training.settings
        inputs = digest_of([branch.encoder.recipe for branch in self.branches.values()])
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        checkpoint_bytes = CHECKPOINT_BYTES_PER_PARAMETER * parameter_count
        require_space(folder.path, checkpoint_bytes, "the checkpoints")

        plan = network.plan(runtime, settings)
        arrays = self._arrays(plan.for_pixels)
        feed = self._training_feed(arrays, train_mask, plan)
        held_feed = Feed(arrays, held_rows, plan.batch, None, runtime.rank, runtime.world)

        scales_loss = runtime.tuning_precision == "fp16"
        groups = network.parameter_groups(settings)
        if scales_loss:
            # Lightning cannot clip the scaled gradients of a fused optimiser.
            optimizer = torch.optim.AdamW(groups, foreach=True)
        else:
            optimizer = torch.optim.AdamW(groups, fused=True)
        module = self.module(network, optimizer=lambda _: optimizer)

        callbacks: list[Callback] = [_Augmentation(network, len(train_mask), settings.seed)]
        if settings.averaging:
            span = settings.averaging * (epochs * feed.steps)
            callbacks.append(weight_averaging(runtime.device, span))
        best_epoch = BestEpoch()
        callbacks.append(best_epoch)  # After the averaging, whose weights it must see.

        options = {"gradient_clip_val": GRADIENT_CLIP, "accumulate_grad_batches": feed.parts}
        stage = Stage(name, epochs, inputs, callbacks, options, scales_loss)
        try:
            with network.accelerated(runtime):
                fit(runtime, folder, stage, module, feed, held_feed)
        finally:
            arrays.release()

        if best_epoch.best:
            module.load_state_dict(best_epoch.best["weights"])
            epoch = best_epoch.best["epoch"]
            note(f"Keeping epoch {epoch}, which scored best on the held-out items")
        network.set_checkpointing(False)

    def _arrays(self, room: float) -> DeviceArrays:
        """Return all that a batch holds, of which so many bytes may stay on a GPU."""
        training = self.training
        pixels = {}
        for name, branch in self.branches.items():
            pixels[BATCH_KEYS[name]] = decoded(
                self.sources[name], branch.decoder, training.settings
            )

        # (items, branches). An input that could not be read has no weight in its branch's loss.
        is_present = np.stack([array.present for array in pixels.values()], axis=1)
        weights = training.weights[:, None] * is_present
        weights = (weights / np.maximum(weights.mean(axis=0), 1e-12)).astype(np.float32)

        arrays = {**pixels, **training.targets, "weight": weights, "index": np.arange(len(weights))}
        return DeviceArrays(arrays, training.runtime, room)

    def _training_feed(self, arrays: DeviceArrays, train_mask: np.ndarray, plan: Plan) -> Feed:
        runtime = self.training.runtime
        rows = np.flatnonzero(train_mask)
        seed = self.training.settings.seed
        feed = Feed(arrays, rows, plan.step, seed, runtime.rank, runtime.world)
        feed.parts = min(plan.accumulate, feed.smallest)  # So that no piece is empty.
        if feed.parts > 1 or plan.checkpointing:
            how = ", with gradient checkpointing" if plan.checkpointing else ""
            note(
                f"Each step adds up {feed.parts} batch(es) "
                f"of at most {plan.batch} on each device{how}"
            )
        return feed


def weight_averaging(device: torch.device, span: float) -> WeightAveraging:
    """Average the weights: plainly for `span` steps, and then with an exponential moving mean."""

    def update(averages: list[Tensor], weights: list[Tensor], count: Tensor) -> None:
        averaged_steps = max(1.0, min(float(count) + 1, span))
        get_ema_multi_avg_fn(decay=1 - 1 / averaged_steps)(averages, weights, count)

    return WeightAveraging(device, use_buffers=False, multi_avg_fn=update)


class BestEpoch(Callback):
    """Remembers the weights with the highest `val/score`. Of equal scores, the lower loss wins."""

    def __init__(self) -> None:
        self.best: dict[str, Any] = {}  # Its `merit`, `epoch` and `weights`.
        self._validated_weights: dict[str, Tensor] = {}

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # WeightAveraging comes earlier among the callbacks, and has swapped the average in.
        self._validated_weights = {
            name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()
        }

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        logged = trainer.callback_metrics
        if "val/score" not in logged:
            return
        merit = [float(logged["val/score"]), -float(logged["val/loss"])]
        if not self.best or merit >= self.best["merit"]:
            epoch = trainer.current_epoch + 1
            self.best = {"merit": merit, "epoch": epoch, "weights": self._validated_weights}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict


class _Augmentation(Callback):
    """Gives each item random numbers that follow from the seed and the epoch alone.

    So an item is changed in the same way on any number of devices, and in batches of any size.
    """

    def __init__(self, network: Tunable, item_count: int, seed: int) -> None:
        self.network = network
        self.item_count = item_count
        self.seed = seed

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            # The last number sets these apart from the Feed's shuffling, which has the same two.
            rng = np.random.default_rng([self.seed, trainer.current_epoch, 1])
            draws = rng.random((self.item_count, DRAWS), np.float32)
            self.epoch_draws = torch.from_numpy(draws).to(module.device)
        self.network.draws = self.epoch_draws[batch["index"]]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.network.draws = None
