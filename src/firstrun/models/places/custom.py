"""The Lightning module around your own network, for Robot Vision 2009."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.places.editions import ROBOT2009
from firstrun.datasets.places.records import UNKNOWN, room_code
from firstrun.engine.feed import Batch
from firstrun.io.arrays import name_of
from firstrun.models.common.filtering import forward_filter
from firstrun.models.common.labels import positions_in, relabelled, required_positions
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.nets import embeddings_of
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.places import decision
from firstrun.models.places.pipeline import PlacePipeline

SCALE = 16.0  # From a cosine to a logit, as is usual for a cosine classifier.


class PlaceRecognizer(Supervised):
    """Trains a network's embeddings against a learned prototype for each room.

    A prediction has a column for each of `classes`, and a last one for UK, the unknown room.
    `val/score` is the official score of the obligatory task.

    Args:
        network: any module from (B, 3, H, W) frames to (B, D) embeddings.
        classes: the rooms' names, without UK.
        lr: the peak learning rate of AdamW.
        loss: `loss(logits, labels)` replaces the cross-entropy, in which UK takes part.
        optimizer: `optimizer(parameters)` replaces AdamW.
        weight_decay: of AdamW.
        label_smoothing: of the cross-entropy.
        unknown_cosine: UK has the logit of this cosine, so it wins if no prototype is as near.
        image_size: the network is called once on a frame of this size, to find D.
        gives_logits: the network has a head of its own, and needs no prototypes. UK's logit is 0.
    """

    benchmark = ROBOT2009
    pipeline_class: ClassVar[type[Any]] = PlacePipeline

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
        unknown_cosine: float = 0.3,
        image_size: int = 224,
        gives_logits: bool = False,
    ) -> None:
        super().__init__(network, lr, weight_decay, loss, optimizer)
        self.classes = [name_of(room) for room in classes]
        self.label_smoothing = label_smoothing
        self.unknown_cosine = unknown_cosine
        self.image_size = image_size
        self.save_plain_hyperparameters(
            classes=self.classes,
            label_smoothing=label_smoothing,
            unknown_cosine=unknown_cosine,
            image_size=image_size,
            gives_logits=gives_logits,
        )
        self.prototypes: nn.Linear | None = None
        if not gives_logits:
            self.prototypes = nn.Linear(self._embedding_width(), len(classes), bias=False)

    def _embedding_width(self) -> int:
        """Find D, by showing the network one blank frame. Its layers keep their modes."""
        weights = next(self.network.parameters(), torch.empty(0))
        frame = weights.new_zeros(1, 3, self.image_size, self.image_size)

        modes = [(layer, layer.training) for layer in self.network.modules()]
        with torch.no_grad():  # In eval mode, so that batch norm learns nothing from it.
            shape = tuple(embeddings_of(self.network.eval()(frame)).shape)
        for layer, was_training in modes:
            layer.training = was_training

        if len(shape) != 2:
            raise ValueError(f"the network must give (B, D) embeddings, not {shape}")
        return shape[1]

    def encode(self, images: Tensor) -> Tensor:
        """Return the network's (B, D) embeddings."""
        return embeddings_of(self.network(images))

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, rooms + 1) logits, from what the network gave."""
        if self.prototypes is None:
            return F.pad(features, (0, 1))
        cosines = F.normalize(features) @ F.normalize(self.prototypes.weight.to(features)).T
        return SCALE * F.pad(cosines, (0, 1), value=self.unknown_cosine)

    def matched_labels(self, batch: Batch, source: Any) -> Batch:
        """Return the batch's rooms in the module's order. UK comes last in both."""
        rooms = [room_code(name_of(room)) for room in source.classes]
        unknown = len(self.classes)
        if self.trainer.training:
            required_positions(self.classes, [room for room in rooms if room != UNKNOWN], "classes")
        # In validation, a room that the module lacks is what the benchmark calls UK.
        positions = [unknown if at is None else at for at in positions_in(self.classes, rooms)]
        return {"label": relabelled(batch["label"], [*positions, unknown], unknown + 1)}

    def filter_over_time(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn a sequence's (frames, rooms + 1) probabilities into those of the optional run."""
        return forward_filter(probabilities)

    def score(self, gathered: Gathered) -> float:
        """Return the sum of the frames' points."""
        names = np.array([*self.classes, UNKNOWN])
        truths = names[gathered["label"]].tolist()
        return decision.score_probabilities(gathered["probabilities"], self.classes, truths)
