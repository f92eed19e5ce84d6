"""The Lightning module around your own network, for the rooms and objects of Robot Vision 2014."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.loading import PathLike
from firstrun.datasets.rooms.datamodule import RoomDataModule
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.frame import Labels
from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.outputs import Predictions
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.rooms import decision
from firstrun.models.rooms.pipeline import RoomPipeline


class RoomObjectClassifier(Supervised):
    """Trains `network(photo, depth)`, which gives room logits and object logits, as a pair or side by side.

    With a DataModule that has `points=True`, it is called as `network(photo, depth, points)`.

    `val/score` is the official total. `loss(room_logits, object_logits, rooms, objects)` replaces the sum of the rooms'
    cross-entropy and the objects' binary ones, and `optimizer(parameters)` AdamW.
    """

    benchmark = ROBOT2014
    pipeline_class: ClassVar[type[Any]] = RoomPipeline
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
        self.save_plain_hyperparameters(
            rooms=self.rooms, objects=self.objects, label_smoothing=label_smoothing
        )

    def encode(
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Any:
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
        if features := {
            key.removesuffix("_features"): own
            for key, own in batch.items()
            if key.endswith("_features")
        }:
            return self(features=features)
        return self(batch.get("image"), batch.get("depth"), points=batch.get("points"))

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the rooms' cross-entropy plus the objects' binary ones, for each branch by itself."""
        rooms, objects = outputs.split([len(self.rooms), len(self.objects)], -1)
        if self.loss:
            return self.loss(rooms, objects, batch["label"], batch["objects"])
        if outputs.ndim == 2:
            rooms, objects = rooms[:, None], objects[:, None]
        labels, seen = (
            batch["label"][:, None].expand(rooms.shape[:2]),
            batch["objects"][:, None].expand_as(objects),
        )
        for_rooms = F.cross_entropy(
            rooms.mT, labels, reduction="none", label_smoothing=self.label_smoothing
        )
        return for_rooms + F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(
            -1
        )

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the probability of each room, and then of each object."""
        logits = outputs.mean(1) if outputs.ndim == 3 else outputs
        return torch.cat(
            [logits[:, : len(self.rooms)].softmax(1), logits[:, len(self.rooms) :].sigmoid()], 1
        )

    def score(self, gathered: Gathered) -> float:
        """Return the official total."""
        truth = gathered["label"], gathered["objects"]
        return decision.score_probabilities(
            gathered["probabilities"], *truth, self.vocabulary
        ).score

    def write_held_out(self, outputs: Predictions, data: RoomDataModule, path: PathLike) -> None:
        """Write what `Trainer.predict(self, data.val_dataloader())` returned, for `compare`."""
        self.pipeline_class(self).write_held_out(outputs, data, path)
