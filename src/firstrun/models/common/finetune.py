"""Fine-tuning: backbones with linear heads, trained inside a family's public Lightning module from the fast feed."""

import gc
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import exit_unless_rank_zero
from firstrun.config import TuningSettings
from firstrun.engine import memory
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.fitting import Stage, Training, fit
from firstrun.errors import InputError
from firstrun.io.files import require_space
from firstrun.io.terminal import note
from firstrun.models.common.augment import CHANCES, random_colour, random_geometry
from firstrun.models.common.branches import Branch, PhotoEncoder, stored_size
from firstrun.models.common.module import BATCH_KEYS

GRADIENT_CLIP = 5.0
T = TypeVar("T")


def _layers(encoder: nn.Module) -> list[list[nn.Parameter]]:
    """Group the parameters into layers, in the order of the forward pass. A numbered block is a layer."""
    layers: list[list[nn.Parameter]] = []
    current = None
    for name, parameter in encoder.named_parameters():
        block = re.match(r".*?\.\d+\.", name)
        layer = block[0] if block else ""
        if layer != current:
            layers.append([])
            current = layer
        layers[-1].append(parameter)
    return layers


class Tunable(nn.Module):
    """Each branch (photo, depth) has its own backbone, head and loss, so that depth cannot disturb the photo's."""

    def __init__(self, encoders: Mapping[str, PhotoEncoder], outputs: int, augment: float) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleDict(dict(encoders))
        self.heads: Any = nn.ModuleDict(
            {name: nn.Linear(e.width, outputs) for name, e in encoders.items()}
        )
        self.augment = augment
        self.chance: Tensor | None = (
            None  # The next batch's random numbers, if they are not to be drawn afresh.
        )
        for parameter in self.heads.parameters():
            nn.init.zeros_(
                parameter
            )  # A random head's first gradients would damage pretrained features.

    def set_checkpointing(self, on: bool) -> None:
        """Turn gradient checkpointing on or off, for the backbones that have it."""
        for encoder in self.encoders.values():
            encoder.backbone.set_checkpointing(on)

    @contextmanager
    def accelerated(self, runtime: Runtime) -> Iterator[None]:
        """Put the network on the device for the while, with its backbones in the precision of tuning."""
        with runtime.hosting(self), ExitStack() as stack:
            for encoder in self.encoders.values():
                stack.enter_context(runtime.accelerating(encoder.backbone, tuning=True))
            yield

    def plan(self, runtime: Runtime, settings: TuningSettings) -> memory.Plan:
        """Find batches that fit on the device, and turn gradient checkpointing on if they need it."""

        def loss(tried: memory.Plan) -> Tensor:
            self.set_checkpointing(tried.checkpointing)
            inputs = {}
            for name, encoder in self.encoders.items():
                side = stored_size(encoder.backbone.size, True)
                channels, dtype = (3, torch.uint8) if name == "photo" else (1, torch.int16)
                inputs[name] = torch.ones(
                    (tried.batch, side, side, channels), dtype=dtype, device=runtime.device
                )
            return self(**inputs).sum()

        # Each size that is tried would be compiled anew, and compiling needs no more memory than this.
        with self.accelerated(replace(runtime, settings=replace(settings, compile=False))):
            plan = memory.plan(runtime, settings, self, loss)
        self.set_checkpointing(plan.checkpointing)
        return plan

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return a random geometry and colour for each item, while training."""
        if not (self.training and self.augment):
            return None, None
        chance = (
            torch.rand(len(stored), CHANCES, device=stored.device)
            if self.chance is None
            else self.chance
        )
        return random_geometry(chance, self.augment), random_colour(chance, self.augment)

    def forward(self, photo: Tensor | None = None, depth: Tensor | None = None) -> Tensor:
        """Return logits as (items, outputs); with two branches, as (items, branches, outputs)."""
        inputs = {
            name: stored
            for name, stored in (("photo", photo), ("depth", depth))
            if stored is not None
        }
        changes = self.changes(next(iter(inputs.values())))
        logits = []
        for name, encoder in self.encoders.items():
            blocks = encoder(inputs[name], *changes).split(encoder.backbone.blocks, 1)
            logits.append(
                self.heads[name](torch.cat([F.layer_norm(b, b.shape[1:]) for b in blocks], 1))
            )
        return torch.stack(logits, 1).squeeze(1)

    def parameter_groups(self, settings: TuningSettings) -> list[dict[str, Any]]:
        """Return AdamW's groups: layer-wise decay of the rate (Clark et al. 2020), and no decay on biases and norms."""
        # One group for each pair of values, since the optimiser launches its kernels once for each group.
        groups = {(settings.lr / 10, 0.0): list(self.heads.parameters())}
        for encoder in self.encoders.values():
            for depth, parameters in enumerate(reversed(_layers(encoder))):
                rate = settings.backbone_lr * settings.layer_decay**depth
                for decays in (True, False):
                    chosen = [p for p in parameters if (p.ndim > 1 and p.shape[0] > 1) == decays]
                    groups.setdefault((rate, settings.weight_decay * decays), []).extend(chosen)
        return [
            {"params": own, "lr": rate, "weight_decay": decay}
            for (rate, decay), own in groups.items()
            if own
        ]


def weight_averaging(device: torch.device, span: float) -> WeightAveraging:
    """Return a plain mean of the weights for `span` steps, and then their exponential moving average."""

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
        self._validated = {
            name: value.to("cpu", copy=True) for name, value in module.state_dict().items()
        }

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        logged = trainer.callback_metrics
        if "val/score" not in logged:
            return
        merit = [float(logged["val/score"]), -float(logged["val/loss"])]
        if not self.best or merit >= self.best["merit"]:
            self.best = {
                "merit": merit,
                "epoch": trainer.current_epoch + 1,
                "weights": self._validated,
            }

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict


class _Augmentation(Callback):
    """Gives each item random numbers that follow from the seed and the epoch, however the batches are cut."""

    def __init__(self, network: Tunable, items: int, seed: int) -> None:
        self.network, self.items, self.seed = network, items, seed

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            generator = np.random.default_rng([self.seed, trainer.current_epoch, 1])
            self.table = torch.from_numpy(generator.random((self.items, CHANCES), np.float32)).to(
                module.device
            )
        self.network.chance = self.table[batch["index"]]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.network.chance = None


@dataclass(frozen=True)
class Tuning:
    """Fine-tunes the branches. `module(network, optimizer=...)` makes the family's module, for so many `outputs`."""

    training: Training
    branches: Mapping[str, Branch]
    sources: Mapping[str, Sources]
    module: Callable[..., LightningModule]
    outputs: int

    def finetune(self) -> Tunable:
        """Tune the backbones, in place, on the items that are not held out."""
        settings, split = self.training.settings, self.training.split
        encoders = {name: branch.encoder for name, branch in self.branches.items()}
        if not all(list(encoder.parameters()) for encoder in encoders.values()):
            raise InputError(
                f"the backbone {settings.backbone} has nothing to fine-tune; add finetune=false"
            )
        with torch.random.fork_rng([]):
            network = Tunable(encoders, self.outputs, settings.augment)
        self._stage(network, "backbone", settings.epochs, split.fit[0], split.held_rows)
        gc.collect()  # Lightning's objects refer to each other, and hold the optimiser's state on the GPU.
        return network

    def features(self, extract: Callable[[], T]) -> tuple[T, T]:
        """Fine-tune if the settings ask for it, and return what `extract` gives. Only rank 0 returns.

        Second comes the same from the backbones that are kept. With `refit`, they are tuned on, with the held-out
        items too; without, it is the same object.
        """
        settings, split = self.training.settings, self.training.split
        network = self.finetune() if settings.finetune else None
        tested = kept = extract()
        if network is not None and settings.refit:
            self._stage(
                network,
                "backbone-refit",
                max(1, settings.epochs // 3),
                split.final,
                np.empty(0, int),
            )
            gc.collect()
            kept = extract()
        exit_unless_rank_zero()
        return tested, kept

    def _arrays(self, room: float) -> DeviceArrays:
        pixels = {
            BATCH_KEYS[name]: decoded(self.sources[name], branch.decoder, self.training.settings)
            for name, branch in self.branches.items()
        }
        weights = self.training.weights[:, None] * np.stack(
            [rows.present for rows in pixels.values()], 1
        )
        weights = (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)
        arrays = {
            **pixels,
            **self.training.targets,
            "weight": weights,
            "index": np.arange(len(weights)),
        }
        return DeviceArrays(arrays, self.training.runtime, room)

    def _stage(
        self, network: Tunable, name: str, epochs: int, train_mask: np.ndarray, held: np.ndarray
    ) -> None:
        runtime, folder, settings = (
            self.training.runtime,
            self.training.folder,
            self.training.settings,
        )
        inputs = digest_of([branch.encoder.recipe for branch in self.branches.values()])
        # The weights, their average, the best epoch's and Adam's two moments; and the same again while it is written.
        require_space(
            folder.path, 2 * 5 * 4 * sum(p.numel() for p in network.parameters()), "the checkpoints"
        )
        plan = network.plan(runtime, settings)
        arrays = self._arrays(plan.for_pixels)
        feed = Feed(
            arrays,
            np.flatnonzero(train_mask),
            plan.step,
            settings.seed,
            runtime.rank,
            runtime.world,
        )
        feed.parts = min(plan.accumulate, feed.smallest)
        if feed.parts > 1 or plan.checkpointing:
            checkpointing = ", with gradient checkpointing" if plan.checkpointing else ""
            note(
                f"Each step adds up {feed.parts} batch(es) of at most {plan.batch} on each device{checkpointing}"
            )
        held_feed = Feed(arrays, held, plan.batch, None, runtime.rank, runtime.world)

        scales_loss = runtime.tuning_precision == "fp16"
        # Lightning cannot clip the scaled gradients of a fused optimiser. `fused=False` would turn off `foreach` too.
        kernels: dict[str, Any] = {"foreach": True} if scales_loss else {"fused": True}
        optimizer = torch.optim.AdamW(network.parameter_groups(settings), **kernels)
        module = self.module(network, optimizer=lambda _: optimizer)
        steps = epochs * feed.steps
        averaging = (
            weight_averaging(runtime.device, settings.averaging * steps)
            if settings.averaging
            else None
        )
        best = BestEpoch()
        options = {"gradient_clip_val": GRADIENT_CLIP, "accumulate_grad_batches": feed.parts}
        callbacks = [
            _Augmentation(network, len(train_mask), settings.seed),
            *filter(None, [averaging]),
            best,
        ]
        stage = Stage(name, epochs, inputs, callbacks, options, scales_loss)
        try:
            with network.accelerated(runtime):
                fit(runtime, folder, stage, module, feed, held_feed)
        finally:
            arrays.release()
        if best.best:
            module.load_state_dict(best.best["weights"])
            note(f"Keeping epoch {best.best['epoch']}, which scored best on the held-out items")
        network.set_checkpointing(False)
