"""The Lightning module around your own network, for the rooms and objects of Robot Vision 2014."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.arrays import CachedArray
from firstrun.datasets.loading import DataModule, PathLike, Transform
from firstrun.datasets.rooms.datamodule import RoomDataModule, RoomDataset
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.frame import VISIO_SPELLINGS, Frame, Labels
from firstrun.datasets.rooms.labelled import checked_sources
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.writing import Prediction
from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import note, warn
from firstrun.models.common.branches import present
from firstrun.models.common.module import Items, MakeOptimizer, Predictions, in_item_order
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.rooms import decision

Features = dict[str, Tensor]  # By input: photo, depth.
Frames = Items[tuple[Labels | None, list[Frame]]]


class RoomObjectClassifier(Supervised[tuple[Labels | None, list[Frame]]]):
    """Trains `network(photo, depth)`, which gives room logits and object logits, as a pair or side by side.

    With a DataModule that has `points=True`, it is called as `network(photo, depth, points)`.

    `val/score` is the official total. `loss(room_logits, object_logits, rooms, objects)` replaces the sum of the rooms'
    cross-entropy and the objects' binary ones, and `optimizer(parameters)` AdamW.
    """

    benchmark = ROBOT2014
    inputs: Sequence[str] = ("photo", "depth")
    scored_keys = ("label", "objects")
    calibrated_on: Sequence[str] = ()  # The digests of the --validation frames.
    points = False  # Whether the DataModule that it was fitted on gave them.
    remembered = ("image_size", "points")

    def __init__(
        self,
        network: nn.Module,
        rooms: Sequence[str],
        objects: Sequence[str],
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(network, lr, weight_decay, loss, optimizer)
        self.rooms, self.objects = [str(name) for name in rooms], [str(name) for name in objects]
        self.vocabulary = Labels(self.rooms, self.objects)
        self.classes, self.label_smoothing = [*self.rooms, *self.objects], label_smoothing
        self.keep_hyperparameters(rooms=self.rooms, objects=self.objects, label_smoothing=label_smoothing)

    def encode(self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None) -> Any:
        """Return the features. Those of your own network are its logits."""
        return self.network(photo, depth) if points is None else self.network(photo, depth, points)

    def classify(self, features: Any) -> Tensor:
        """Return the rooms' logits, and then the objects'."""
        return torch.cat(list(features), -1) if isinstance(features, tuple | list) else features

    def forward(  # type: ignore[override]
        self,
        photo: Tensor | None = None,
        depth: Tensor | None = None,
        features: Any = None,
        points: Tensor | None = None,
    ) -> Tensor:
        """Return (B, rooms + objects) logits. A network of several branches may give (B, branches, rooms + objects)."""
        features = self.encode(photo, depth, points) if features is None else features
        with true_float32():  # Scores in bf16 would tie.
            logits = self.classify(features)
        if logits.shape[-1] != len(self.classes):
            wanted = f"{len(self.rooms)} room and {len(self.objects)} object logits"
            raise ValueError(f"the network must give {wanted}, not {tuple(logits.shape)}")
        return logits

    def outputs(self, batch: Batch) -> Tensor:
        """Return the logits, from the batch's `image`, `depth` and `points`, or from their cached features."""
        if features := {key.removesuffix("_features"): own for key, own in batch.items() if key.endswith("_features")}:
            return self(features=features)
        return self(batch.get("image"), batch.get("depth"), points=batch.get("points"))

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the rooms' cross-entropy plus the objects' binary ones, for each branch by itself."""
        rooms, objects = outputs.split([len(self.rooms), len(self.objects)], -1)
        if self.loss:
            return self.loss(rooms, objects, batch["label"], batch["objects"])
        if outputs.ndim == 2:
            rooms, objects = rooms[:, None], objects[:, None]
        labels, seen = batch["label"][:, None].expand(rooms.shape[:2]), batch["objects"][:, None].expand_as(objects)
        for_rooms = F.cross_entropy(rooms.mT, labels, reduction="none", label_smoothing=self.label_smoothing)
        return for_rooms + F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(-1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the probability of each room, and then of each object."""
        logits = outputs.mean(1) if outputs.ndim == 3 else outputs
        return torch.cat([logits[:, : len(self.rooms)].softmax(1), logits[:, len(self.rooms) :].sigmoid()], 1)

    def score(self, gathered: Gathered) -> float:
        """Return the official total."""
        truth = gathered["label"], gathered["objects"]
        return decision.score_probabilities(gathered["probabilities"], *truth, self.vocabulary).score

    def write_held_out(self, outputs: Predictions, data: RoomDataModule, path: PathLike) -> None:
        """Write what `Trainer.predict(self, data.val_dataloader())` returned, for `firstrun compare`."""
        rows, frames = data.held_rows, [data.labelled.frames[row] for row in data.held_rows]
        items: Frames = Items(ROBOT2014, Path("the validation set"), (None, frames), {})
        self.check_outputs(values := in_item_order(outputs, self.item_files(items), items.folder, rows), items)
        data.labelled.write_held_out(Path(path), rows, np.full(len(rows), data.fold), values)

    def read(self, data: Path, labels: Path | None = None) -> Frames:
        """Read the frames. Their files are checked later, since each model of an ensemble may read other inputs."""
        listed, frames = read_test(data, labels)
        return Items(ROBOT2014, data, (listed, frames[: self.settings.limit]), {}, {"labels": labels} if labels else {})

    def check_items(self, items: Frames) -> None:
        listed, frames = items.records
        if self.visio_name not in VISIO_SPELLINGS:
            raise InputError(f"visio_name is not a known spelling; {suggestion(self.visio_name, VISIO_SPELLINGS)}")
        if listed and ({*listed.rooms} != {*self.rooms} or {*listed.objects} != {*self.objects}):
            warn(f"{items.folder} lists other rooms or objects than the model knows; the run uses the model's")
        unchecked = [name for name in self.inputs if name not in items.sources]
        items.sources |= checked_sources(frames, unchecked, self.settings)
        if any({*self.calibrated_on} & {*own.digests} for own in items.sources.values()):
            warn("the model was calibrated on some of these frames (--validation), so their score will be too high")

    @property
    def visio_name(self) -> str:
        return getattr(self.settings, "visio_name", VISIO_SPELLINGS[0])

    def item_files(self, items: Frames) -> Sequence[Path]:
        return [frame.photo for frame in items.records[1]]

    def items_datamodule(self, items: Frames, size: int, transform: Transform) -> DataModule:
        frames = [replace(own, truth=None) for own in items.records[1]]
        dataset = RoomDataset((self.vocabulary, frames), transform, depth_size=size, points=self.points)
        return DataModule.of_test(dataset, self.settings.batch_size)

    def run(self, items: Frames, *arrays: np.ndarray) -> Prediction:
        return decision.run(items.folder, items.records[1], self.vocabulary, arrays[0], self.visio_name)


def tell_missing_depth(features: Mapping[str, np.ndarray | CachedArray]) -> None:
    if "depth" in features:
        missing = int(np.sum(~present(features["depth"])))
        (warn if missing else note)(f"{missing} of {len(features['depth'])} frame(s) have no usable depth")
