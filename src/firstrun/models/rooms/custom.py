"""The Lightning module around your own network, for the rooms and objects of Robot Vision 2014."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.loading import PathLike
from firstrun.datasets.room_labels import Labels
from firstrun.datasets.rooms.datamodule import RoomDataModule
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.labels import relabelled, required_positions
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.nets import tensor_of
from firstrun.models.common.outputs import Predictions
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.rooms import decision
from firstrun.models.rooms.pipeline import RoomPipeline


class RoomObjectClassifier(Supervised):
    """Trains a network that tells a frame's room and objects. `val/score` is the official total.

    Args:
        network: is called as `network(photo, depth)`; or, with a DataModule that has `points=True`,
            as `network(photo, depth, points)`. It gives (B, R) room logits and (B, O) object
            logits, as a pair or side by side.
        rooms: the R names.
        objects: the O names.
        lr: the peak learning rate of AdamW.
        loss: `loss(room_logits, object_logits, rooms, objects)` replaces the sum of the rooms'
            cross-entropy and the objects' binary ones.
        optimizer: `optimizer(parameters)` replaces AdamW.
        weight_decay: of AdamW.
        label_smoothing: of the rooms' cross-entropy.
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
        self.rooms = [str(name) for name in rooms]
        self.objects = [str(name) for name in objects]
        self.vocabulary = Labels(self.rooms, self.objects)
        self.classes = [*self.rooms, *self.objects]
        self.label_smoothing = label_smoothing
        self.save_plain_hyperparameters(
            rooms=self.rooms, objects=self.objects, label_smoothing=label_smoothing
        )

    def encode(
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Any:
        """Return the features. Those of your own network are its logits."""
        if points is None:
            return self.network(photo, depth)
        return self.network(photo, depth, points)

    def classify(self, features: Any) -> Tensor:
        """Return the rooms' logits, and then the objects'."""
        if isinstance(features, tuple | list) and not hasattr(features, "logits"):
            features = torch.cat(list(features), dim=-1)
        logits = tensor_of(features, "logits")
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def forward(  # type: ignore[override]
        self,
        photo: Tensor | None = None,
        depth: Tensor | None = None,
        features: Any = None,
        points: Tensor | None = None,
    ) -> Tensor:
        """Return (B, R + O) logits. A network of several branches may give (B, branches, R + O)."""
        if features is None:
            features = self.encode(photo, depth, points)
        with true_float32():  # Scores in bf16 would tie.
            logits = self.classify(features)
        self.check_logits(logits)
        return logits

    def check_logits(self, logits: Tensor) -> None:
        """Refuse logits that are not one for each room and object."""
        if logits.shape[-1] != len(self.classes):
            wanted = f"{len(self.rooms)} room and {len(self.objects)} object logits"
            raise ValueError(f"the network must give {wanted}, not {tuple(logits.shape)}")

    def outputs(self, batch: Batch) -> Tensor:
        """Return a batch's logits: from its `image`, `depth` and `points`, or cached features."""
        features = {}
        for key, values in batch.items():
            if key.endswith("_features"):
                features[key.removesuffix("_features")] = values
        if features:
            return self(features=features)
        return self(batch.get("image"), batch.get("depth"), points=batch.get("points"))

    def matched_labels(self, batch: Batch, source: Any) -> Batch:
        """Return the batch's rooms and objects in the module's order."""
        if not hasattr(source, "rooms"):  # The user's own dataset does not tell them apart.
            return {}
        rooms = required_positions(self.rooms, source.rooms, "rooms")
        objects = required_positions(self.objects, source.objects, "objects")
        return {
            "label": relabelled(batch["label"], rooms, len(self.rooms)),
            "objects": relabelled(batch["objects"], objects, len(self.objects)),
        }

    def example_inputs(self, count: int) -> dict[str, Any]:
        planes = torch.ones(count, 3, self.image_size, self.image_size)
        examples: dict[str, Tensor | None] = {
            "photo": torch.ones(count, *self.image_shape),
            "depth": planes[:, :1].clone(),
        }
        if self.points:
            examples |= {"features": None, "points": planes}
        return examples

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the rooms' cross-entropy plus the objects' binary ones, as (B, branches)."""
        room_logits, object_logits = outputs.split([len(self.rooms), len(self.objects)], dim=-1)
        if self.loss:
            return self.loss(room_logits, object_logits, batch["label"], batch["objects"])

        if outputs.ndim == 2:  # A network of one branch.
            room_logits = room_logits[:, None]
            object_logits = object_logits[:, None]
        rooms = batch["label"][:, None].expand(room_logits.shape[:2])
        objects = batch["objects"].to(object_logits)[:, None].expand_as(object_logits)

        room_losses = F.cross_entropy(
            room_logits.mT, rooms, reduction="none", label_smoothing=self.label_smoothing
        )
        object_losses = F.binary_cross_entropy_with_logits(object_logits, objects, reduction="none")
        return room_losses + object_losses.sum(dim=-1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the (B, R + O) probabilities. The logits of several branches are averaged."""
        logits = outputs.mean(dim=1) if outputs.ndim == 3 else outputs
        rooms = logits[:, : len(self.rooms)].softmax(dim=1)
        objects = logits[:, len(self.rooms) :].sigmoid()
        return torch.cat([rooms, objects], dim=1)

    def score(self, gathered: Gathered) -> float:
        """Return the official total."""
        scores = decision.score_probabilities(
            gathered["probabilities"], gathered["label"], gathered["objects"], self.vocabulary
        )
        return scores.score

    def write_held_out(self, outputs: Predictions, data: RoomDataModule, path: PathLike) -> None:
        """Write what `Trainer.predict(self, data.val_dataloader())` returned, for `compare`."""
        self.pipeline_class(self).write_held_out(outputs, data, path)
