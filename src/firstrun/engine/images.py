"""The steps that the image tasks share: tune the backbones if asked, extract features, and fit heads on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources, decoded
from firstrun.config import ImageSettings
from firstrun.datasets.splits import Split
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import extract
from firstrun.engine.feed import DeviceArrays, Feed, as_tensor
from firstrun.engine.folder import ModelFolder
from firstrun.engine.training import fit, predict
from firstrun.errors import InputError
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.augment import VIEWS
from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.heads import Heads, Tunable
from firstrun.models.learner import Classifier, Schedule

STRENGTHS = (3.0, 15.0, 75.0, 400.0)  # Inverse penalties to choose from, as scikit-learn's C on features of length 1.
Features = dict[str, np.ndarray]


def stored_size(size: int, finetune: bool) -> int:
    """Fine-tuning keeps a margin, so that its random crops stay sharp."""
    return size * 5 // 4 if finetune else size


def present(features: np.ndarray) -> np.ndarray:
    return np.asarray(features.any(axis=1))


@dataclass
class Branch:
    """One kind of input, with the encoder that reads it."""

    runtime: Runtime
    encoder: PhotoEncoder
    sources: Sources
    decoder: Decoder
    keeps_pixels: bool = False

    @classmethod
    def of_photos(
        cls, runtime: Runtime, backbone: Backbone, sources: Sources, tuned: bool, crop: bool = False
    ) -> "Branch":
        return cls(runtime, PhotoEncoder(backbone), sources, PhotoDecoder(stored_size(backbone.size, tuned), crop=crop))

    @cached_property
    def pixels(self) -> CachedArray:
        self.keeps_pixels = True
        return decoded(self.sources, self.decoder, self.runtime.settings)

    def features(self, tta: int = 1) -> np.ndarray:
        pixels = self.pixels if self.keeps_pixels else None
        return extract(self.runtime, self.encoder, self.sources, self.decoder, list(VIEWS)[:tta], pixels).all()

    def adapt(self, rows: np.ndarray) -> None:
        """Lets a backbone that learns without gradients see some training photos."""
        backbone, seed = self.encoder.backbone, self.runtime.settings.seed
        if hasattr(backbone.net, "adapt"):
            drawn = np.random.default_rng(seed).permutation(rows)[:600]
            sample = Sources([self.sources.paths[n] for n in drawn], [self.sources.digests[n] for n in drawn])
            pixels = decoded(sample, self.decoder, self.runtime.settings)
            usable = np.flatnonzero(pixels.present)
            pictures = (
                self.encoder.prepare(as_tensor(pixels.take(r))) for r in np.array_split(usable, len(usable) // 16 + 1)
            )
            backbone.net.adapt(((picture - backbone.mean) / backbone.std for picture in pictures), len(usable), seed)


@dataclass
class Training:
    """`learner` wraps a network in the task's Lightning module, whose loss reads `targets`."""

    runtime: Runtime
    folder: ModelFolder
    settings: ImageSettings
    branches: Mapping[str, Branch]
    learner: Callable[[nn.Module], Classifier]
    outputs: int
    targets: Mapping[str, np.ndarray]
    weights: np.ndarray
    split: Split

    def _weights(self, usable: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """(items, branches, heads), from which branches each item has and which heads it counts for."""
        weights = self.weights[:, None, None] * usable[:, :, None] * marks.T[:, None, :]
        return (weights / np.maximum(weights.mean(0), 1e-12)).astype(np.float32)

    def tune(self, network: Tunable, stage: str, marks: np.ndarray, epochs: int, held_rows: np.ndarray) -> None:
        runtime, settings, rows = self.runtime, self.settings, np.flatnonzero(marks)
        pixels = {name: branch.pixels for name, branch in self.branches.items()}
        usable = np.stack([rows.present for rows in pixels.values()], 1)
        weights = {"weight": self._weights(usable, np.ones((1, len(marks))))}
        weights["held_weight"] = weights["weight"]
        table = DeviceArrays({**pixels, **self.targets, **weights}, runtime)
        inputs = digest_of([branch.encoder.recipe for branch in self.branches.values()])
        module = self.learner(network)
        module.plan(Schedule(epochs, network.parameter_groups(settings), settings.seed, settings.averaging, clip=5.0))
        for tunable in filter(None, (module.network, module.average)):
            for encoder in tunable.encoders.values():
                runtime.prepare(encoder.backbone)
        feed = Feed(table, rows, settings.batch_size, settings.seed, runtime.rank, runtime.world)
        held = Feed(table, held_rows, settings.batch_size, None, runtime.rank, runtime.world)
        fit(runtime, self.folder, stage, module, feed, held, inputs)
        network.load_state_dict(module.result.state_dict())

    def tune_first(self) -> Tunable:
        """Tunes the backbones, in place, on the items that are not held out."""
        encoders = {name: branch.encoder for name, branch in self.branches.items()}
        if not all(list(encoder.parameters()) for encoder in encoders.values()):
            raise InputError(f"the backbone {self.settings.backbone} has nothing to fine-tune; add finetune=false")
        network = Tunable(encoders, self.outputs, self.settings.augment)
        self.tune(network, "backbone", self.split.fit[0], self.settings.epochs, self.split.held_rows)
        return network

    def encode(self) -> tuple[Features, Features]:
        """Features for validation, from backbones that never saw the held-out items; and the final backbones'."""
        settings, split = self.settings, self.split

        def features() -> Features:
            return {name: branch.features(settings.tta) for name, branch in self.branches.items()}

        if not settings.finetune:
            return (frozen := features()), frozen
        network = self.tune_first()
        tuned = features()
        if not settings.refit:
            return tuned, tuned
        self.tune(network, "backbone-refit", split.final, max(1, settings.epochs // 3), np.empty(0, int))
        return tuned, features()

    def _bank(self, stage: str, features: Features, marks: np.ndarray, judged: np.ndarray) -> Heads:
        """A head for each row of `marks` and each strength of penalty."""
        settings, rows = self.settings, np.flatnonzero(marks.any(0))
        marks, judged = (np.repeat(part, len(STRENGTHS), 0) for part in (marks, judged))
        decay = 1 / np.resize(STRENGTHS, len(marks)) / np.maximum(marks.sum(1), 1)
        blocks = {name: branch.encoder.backbone.blocks for name, branch in self.branches.items()}
        bank = Heads(blocks, self.outputs, decay.tolist())
        usable = np.stack([present(array) for array in features.values()], 1)
        for (name, array), has in zip(features.items(), usable.T, strict=True):
            if len(sample := np.flatnonzero(has & marks[-1])):
                bank.standardise(name, torch.from_numpy(array[sample[:: len(sample) // 8192 + 1]]))
        weights = {"weight": self._weights(usable, marks), "held_weight": self._weights(usable, judged)}
        table = DeviceArrays({**features, **self.targets, **weights}, self.runtime)
        module = self.learner(bank)
        epochs = settings.head_epochs if settings.finetune else settings.epochs
        module.plan(Schedule.plain(bank, epochs, settings.lr, settings.seed))
        feed = Feed(table, rows, int(np.clip(len(rows) // 16, 8, 1024)), settings.seed)
        inputs = digest_of([float(array[:: len(array) // 64 + 1].sum(dtype=np.float64)) for array in features.values()])
        fit(self.runtime, self.folder, stage, module, feed, Feed(table, np.flatnonzero(judged.any(0)), 1024), inputs)
        return bank

    def heads(self, features: Features, final_features: Features) -> tuple[Heads, np.ndarray]:
        """The final heads, and logits for the held-out items as (items, branches, outputs).

        Each branch, and each part of the loss, gets the penalty that does best on the held-out items.
        """
        split, folds, count = self.split, len(self.split.fit), len(STRENGTHS)
        judged = split.held == np.arange(folds + 1)[:, None]
        bank = self._bank("heads", features, np.vstack([split.fit, split.final]), judged)
        rows = split.held_rows
        logits = np.zeros((len(rows), len(features), count, self.outputs), np.float32)
        for fold in np.unique(split.held[rows]):
            heads = bank.sliced(fold * count, (fold + 1) * count)
            logits[split.held[rows] == fold] = predict(
                self.runtime, self.learner(heads), features, rows[split.held[rows] == fold]
            )
        module = self.learner(bank)
        losses = module.loss(torch.from_numpy(logits), {k: as_tensor(v[rows]) for k, v in self.targets.items()})
        usable = torch.from_numpy(np.stack([present(array[rows]) for array in features.values()], 1))
        best = (
            (losses * usable[..., None, None]).sum(0).argmin(1)
            if len(rows)
            else torch.ones(len(features), len(module.parts)).long()
        )
        sizes = [self.outputs if size < 0 else size for size in module.parts]
        choice = best.repeat_interleave(torch.tensor(sizes), 1)
        if final_features is not features:
            bank, folds = self._bank("heads-refit", final_features, split.final[None], judged[-1:]), 0
        final = bank.picked(dict(zip(features, choice + folds * count, strict=True)))
        return final, np.take_along_axis(logits, choice.numpy()[None, :, None], 2)[:, :, 0]


def head_logits(
    runtime: Runtime, learner: Callable[[nn.Module], Classifier], stored: Any, features: Features
) -> np.ndarray:
    """(items, branches, outputs)."""
    return predict(runtime, learner(Heads.restored(stored)), features)[:, :, 0]


def describe_backbone(stored: Mapping[str, Any], tuned: bool) -> str:
    blueprint = stored["blueprint"]
    origin = "pretrained" if blueprint["pretrained"] else "no pretrained weights"
    return f"{blueprint['name']} ({origin}, {'trained end to end' if tuned else 'frozen'}, {blueprint['size']} px)"
