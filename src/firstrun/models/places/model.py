"""The Lightning modules for places: one around your own network, and the baseline of Robot Vision 2009.

The baseline: a frame's regions are matched with a memory of each training room's. A frame is in an unknown room, UK,
if no room stands out. The optional run filters those probabilities forward in time.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.places.editions import ROBOT2009
from firstrun.datasets.places.records import UNKNOWN, listed_rooms, read_sequence
from firstrun.datasets.room_points import room_points
from firstrun.datasets.writing import Prediction
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.io.arrays import name_of
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.common.heads import Affine, is_present
from firstrun.models.common.loading import backbone_of, restore_backbone
from firstrun.models.common.module import Items, MakeOptimizer, cached_features
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.places import boundary, decision
from firstrun.models.places.memory import RegionEncoder, likeness
from firstrun.models.places.settings import GRID, PLAIN_UNKNOWN_BELOW, Method, PlaceSettings

SCALE = 16.0  # From a cosine to a logit, as is usual for a cosine classifier.


class PlaceRecognizer(Supervised[None]):
    """Trains `network`, any module from frames to (B, D) embeddings, against a learned prototype for each room.

    A prediction has a column for each of `classes`, and a last one for UK, whose logit is that of the cosine
    `unknown_cosine`. `val/score` is the official score of the obligatory task. `loss(logits, labels)` replaces the
    cross-entropy. The network is called once on a frame of `image_size`, to find D.
    """

    benchmark = ROBOT2009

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
        self.label_smoothing, self.unknown_cosine, self.image_size = label_smoothing, unknown_cosine, image_size
        self.remember(
            classes=self.classes,
            label_smoothing=label_smoothing,
            unknown_cosine=unknown_cosine,
            image_size=image_size,
            gives_logits=gives_logits,
        )
        self.prototypes = None if gives_logits else nn.Linear(self._width(image_size), len(classes), bias=False)

    def _width(self, size: int) -> int:
        modes = [(part, part.training) for part in self.network.modules()]
        frame = torch.zeros(1, 3, size, size, device=next(self.network.parameters(), torch.empty(0)).device)
        with torch.no_grad():
            shape = tuple(self.network.eval()(frame).shape)
        for part, training in modes:
            part.training = training
        if len(shape) != 2:
            raise ValueError(f"the network must give (B, D) embeddings, not {shape}")
        return shape[1]

    def encode(self, images: Tensor) -> Tensor:
        """(B, D) features."""
        return self.network(images)

    def classify(self, features: Tensor) -> Tensor:
        """With `gives_logits`, the network has a head of its own, and UK has a logit of 0."""
        if self.prototypes is None:
            return F.pad(features, (0, 1))
        cosines = F.normalize(features) @ F.normalize(self.prototypes.weight).T
        return SCALE * F.pad(cosines, (0, 1), value=self.unknown_cosine)

    def forward(self, images: Any = None, features: Tensor | None = None) -> Tensor:
        """(B, rooms + 1) logits, from pixels or from their features."""
        return self.classify(self.encode(images) if features is None else features)

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """UK takes part, so that a known room's cosine is pushed above it."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.cross_entropy(outputs, batch["label"], reduction="none", label_smoothing=self.label_smoothing)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each room, and then of UK."""
        return outputs.softmax(1)

    def score(self, gathered: Gathered) -> float:
        """The sum of the frames' points."""
        truths = np.array([*self.classes, UNKNOWN])[gathered["label"]].tolist()
        return sum(map(room_points, decision.decide(gathered["probabilities"], self.classes), truths))

    @classmethod
    def read(cls, data: Path, settings: Any) -> Items[None]:
        photos = read_sequence(data).photos[: settings.limit]
        return Items(ROBOT2009, data, None, {"photo": check_or_raise(photos, PhotoDecoder, settings)})

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        """The probabilities of the obligatory run, and of the optional one."""
        return outputs, decision.forward_filter(outputs, Method().stay)

    def run(self, items: Items[None], *arrays: np.ndarray) -> Prediction:
        alone, over_time = arrays
        return decision.run(items.folder, items.sources["photo"].paths, self.classes, alone, over_time)

    @classmethod
    def new_branches(cls, settings: PlaceSettings) -> dict[str, Branch]:
        return {"photo": METHODS[settings.method].branch_of(backbone_of(settings))}

    @classmethod
    def restore(cls, stored: Mapping[str, Any], settings: PlaceSettings) -> "RegionMemory":
        return METHODS[stored["method"]](restore_backbone(stored["backbone"], settings.backbone), stored, settings)

    @classmethod
    def feature_table(cls, data: Path, branches: Mapping[str, Branch], settings: PlaceSettings) -> dict[str, Any]:
        """With the memory, a frame's features are those of its 16 regions, side by side."""
        sequence, sources = read_sequence(data), cls.read(data, settings).sources
        rooms, times = listed_rooms(sequence)[: settings.limit], sequence.times[: settings.limit]
        columns = {"item": range(1, len(rooms) + 1), **cached_features(branches, sources, settings), "time": times}
        return columns | ({"label": rooms} if all(rooms) else {})


class RegionMemory(PlaceRecognizer):
    """The default method. Its logits are log-probabilities, and have no gradients."""

    encoder: type[PhotoEncoder] = RegionEncoder

    def __init__(self, backbone: Backbone, stored: Mapping[str, Any], settings: PlaceSettings) -> None:
        super().__init__(self.branch_of(backbone), stored["rooms"], gives_logits=True)
        self.branches, self.stored, self.settings = {"photo": self.network}, stored, settings
        self.method = Method(boundary=settings.boundary)
        self.eval()

    @classmethod
    def branch_of(cls, backbone: Backbone) -> Branch:
        return Branch(cls.encoder(backbone), PhotoDecoder(backbone.size))

    def classify(self, features: Tensor) -> Tensor:
        regions = features.detach().cpu().numpy().reshape(len(features), GRID**2, -1)
        return torch.from_numpy(self.region_logits(regions)).log_softmax(1).to(features)

    def region_logits(self, regions: np.ndarray) -> np.ndarray:
        """From (frames, regions, values) to (frames, rooms + 1)."""
        cosines = likeness(self.stored["memory"], regions, len(self.classes))
        cosines[~present(regions[:, 0])] = np.nan
        return decision.logits(
            cosines, decision.Levels(*self.stored["levels"]), self.method, self.settings.unknown_share
        )

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        return outputs, decision.over_time(outputs, self.method, self.settings.unknown_share)

    def to_onnx(self, *args: Any, **options: Any) -> Any:
        raise InputError("a robot2009 model does not export to ONNX; the plant and robot2014 models do")

    def describe(self, items: Items[None]) -> str:
        return (
            f"Each frame's regions, described by {self.network.describe(self.stored['tuned'])}, are matched with "
            "those of each training room. The boundary of unknown rooms was set by leaving out one room at a time. "
            "The optional run filters forward in time."
        )


class PlainPlaces(RegionMemory):
    """The plain recipe: logistic regression on the class token. Both runs are alike."""

    encoder = PhotoEncoder

    def __init__(self, backbone: Backbone, stored: Mapping[str, Any], settings: PlaceSettings) -> None:
        super().__init__(backbone, stored, settings)
        self.head = Affine(stored["logistic"]).eval()

    def classify(self, features: Tensor) -> Tensor:
        """All of a frame's probability goes to UK if no room reaches one half."""
        rooms = self.head(features).softmax(1)
        unknown = rooms.amax(1, keepdim=True) < PLAIN_UNKNOWN_BELOW
        return torch.cat([rooms * ~unknown, unknown], 1).clamp(min=1e-30).log() * is_present(features)

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        return outputs, outputs

    def describe(self, items: Items[None]) -> str:
        backbone = self.network.describe(self.stored["tuned"])
        return f"Logistic regression on the class token of {backbone}; UK below a probability of 0.5, in both runs."


class LearnedBoundary(RegionMemory):
    """A boundary around each room's features. Stored models may have this method; `train` makes the others."""

    encoder = boundary.EvenLightEncoder

    def region_logits(self, regions: np.ndarray) -> np.ndarray:
        return boundary.logits(self.stored, regions, self.settings.unknown_share)

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        """Its filter compares each frame with the one before."""
        regions = self.photo_features(items).reshape(len(outputs), GRID**2, -1)
        return outputs, boundary.over_time(self.stored, regions, self.settings.unknown_share)


METHODS: dict[str, type[RegionMemory]] = {"memory": RegionMemory, "plain": PlainPlaces, "boundary": LearnedBoundary}
