"""The public Lightning module for rooms and objects."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.rooms.frame import Answer, Labels
from firstrun.datasets.rooms.scoring import score
from firstrun.models.rooms.decision import decide
from firstrun.models.supervised import Batch, Gathered, Loss, MakeOptimizer, Supervised


class RoomObjectClassifier(Supervised):
    """Trains `network(photo, depth)`, which gives room logits and object logits, as a pair or side by side.

    `val/score` is the official total. `loss(room_logits, object_logits, rooms, objects)` replaces the sum of the rooms'
    cross-entropy and the objects' binary ones, and `optimizer(parameters)` AdamW.
    """

    scored_keys = ("label", "objects")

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
        self.classes, self.label_smoothing = [*self.rooms, *self.objects], label_smoothing
        self.remember(rooms=self.rooms, objects=self.objects, label_smoothing=label_smoothing)

    def forward(self, photo: Tensor | None, depth: Tensor | None = None) -> Tensor:
        """(B, rooms + objects) logits. A network of several branches may give (B, branches, rooms + objects)."""
        logits = self.network(photo, depth)
        logits = torch.cat(list(logits), -1) if isinstance(logits, tuple | list) else logits
        if logits.shape[-1] != len(self.classes):
            wanted = f"{len(self.rooms)} room and {len(self.objects)} object logits"
            raise ValueError(f"the network must give {wanted}, not {tuple(logits.shape)}")
        return logits

    def outputs(self, batch: Batch) -> Tensor:
        """From the batch's `image` and `depth`."""
        return self(batch.get("image"), batch.get("depth"))

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each branch has a loss of its own."""
        rooms, objects = outputs.split([len(self.rooms), len(self.objects)], -1)
        if self.loss:
            return self.loss(rooms, objects, batch["label"], batch["objects"])
        if outputs.ndim == 2:
            rooms, objects = rooms[:, None], objects[:, None]
        labels, seen = batch["label"][:, None].expand(rooms.shape[:2]), batch["objects"][:, None].expand_as(objects)
        for_rooms = F.cross_entropy(rooms.mT, labels, reduction="none", label_smoothing=self.label_smoothing)
        return for_rooms + F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(-1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each room, and then of each object."""
        logits = outputs.mean(1) if outputs.ndim == 3 else outputs
        return torch.cat([logits[:, : len(self.rooms)].softmax(1), logits[:, len(self.rooms) :].sigmoid()], 1)

    def score(self, gathered: Gathered) -> float:
        """With the answers that have the highest expected score."""
        rooms, objects = np.split(gathered["probabilities"], [len(self.rooms)], 1)
        said = decide(rooms, objects, Labels(self.rooms, self.objects))
        true = [
            Answer(self.rooms[room], frozenset(self.objects[n] for n in np.flatnonzero(seen)))
            for room, seen in zip(gathered["label"], gathered["objects"], strict=True)
        ]
        return score(dict(enumerate(said)), dict(enumerate(true)), self.rooms, self.objects).score
