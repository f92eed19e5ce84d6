"""The Lightning module around your own network, for Robot Vision 2009."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.places.editions import ROBOT2009
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.io.arrays import name_of
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.places import decision
from firstrun.models.places.pipeline import PlacePipeline

SCALE = 16.0  # From a cosine to a logit, as is usual for a cosine classifier.


class PlaceRecognizer(Supervised):
    """Trains `network`, any module from frames to (B, D) embeddings, against a learned prototype for each room.

    A prediction has a column for each of `classes`, and a last one for UK, whose logit is that of the cosine
    `unknown_cosine`. `val/score` is the official score of the obligatory task. `loss(logits, labels)` replaces the
    cross-entropy, in which UK takes part. The network is called once on a frame of `image_size`, to find D.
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
        self.classes = list(map(name_of, classes))
        self.label_smoothing, self.unknown_cosine, self.image_size = (
            label_smoothing,
            unknown_cosine,
            image_size,
        )
        self.save_plain_hyperparameters(
            classes=self.classes,
            label_smoothing=label_smoothing,
            unknown_cosine=unknown_cosine,
            image_size=image_size,
            gives_logits=gives_logits,
        )
        self.prototypes = (
            None if gives_logits else nn.Linear(self._width(image_size), len(classes), bias=False)
        )

    def _width(self, size: int) -> int:
        modes = [(part, part.training) for part in self.network.modules()]
        frame = torch.zeros(
            1, 3, size, size, device=next(self.network.parameters(), torch.empty(0)).device
        )
        with torch.no_grad():
            shape = tuple(self.network.eval()(frame).shape)
        for part, training in modes:
            part.training = training
        if len(shape) != 2:
            raise ValueError(f"the network must give (B, D) embeddings, not {shape}")
        return shape[1]

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, rooms + 1) logits. With `gives_logits`, the network has a head of its own, and UK's is 0."""
        if self.prototypes is None:
            return F.pad(features, (0, 1))
        cosines = F.normalize(features) @ F.normalize(self.prototypes.weight).T
        return SCALE * F.pad(cosines, (0, 1), value=self.unknown_cosine)

    def score(self, gathered: Gathered) -> float:
        """Return the sum of the frames' points."""
        truths = np.array([*self.classes, UNKNOWN])[gathered["label"]].tolist()
        return sum(
            map(room_points, decision.decide(gathered["probabilities"], self.classes), truths)
        )
