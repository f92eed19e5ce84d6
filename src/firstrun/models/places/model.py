"""The baseline of Robot Vision 2009.

A frame's regions are matched with a memory of each training room's. A frame is in an unknown room, UK, if no room
stands out. The optional run filters those probabilities forward in time.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.places.records import listed_rooms, read_sequence
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, Columns, GivenSettings, cached_features
from firstrun.models.common.branches import Branch, PhotoEncoder
from firstrun.models.common.heads import Head, is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.common.module import Items
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import Memory, RegionEncoder
from firstrun.models.places.settings import PLAIN_UNKNOWN_BELOW, PlaceSettings


class PlaceBaseline(Baseline[None], PlaceRecognizer):
    """The default method, or with `method=plain` a logistic regression. Its logits are log-probabilities."""

    schema = PlaceSettings
    not_exportable = "it searches a memory of frames; the plant, robot2014, lifelog and SEM models export"

    def __init__(self, backbone: Backbone | BackboneSpec, settings: GivenSettings, rooms: Sequence[str]) -> None:
        own = self.settings_of(settings)
        backbone = restore_backbone(backbone, own.backbone)
        super().__init__(self.branch_of(backbone, own), rooms, gives_logits=True)
        self.plain = own.method == "plain"
        self.head = Head(backbone.blocks[:1], len(rooms), unit=False) if self.plain else None
        self.memory = Memory(len(rooms))
        self.keep_arguments(own, rooms=list(rooms))

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, rooms + 1) logits. They are all alike for a frame that could not be read."""
        if self.head:  # All of a frame's probability goes to UK if no room reaches one half.
            rooms = self.head(features).softmax(1)
            unknown = rooms.amax(1, keepdim=True) < PLAIN_UNKNOWN_BELOW
            return torch.cat([rooms * ~unknown, unknown], 1).clamp(min=1e-30).log() * is_present(features)
        logits = self.memory.logits(self.memory(features), self.settings.boundary, self.settings.unknown_share)
        return (logits * is_present(features)).log_softmax(1)

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        return (outputs, outputs) if self.plain else super().aggregate(outputs, items)

    def describe(self, items: Items[None]) -> str:
        backbone = self.network.describe()
        if self.plain:
            return f"Logistic regression on the class token of {backbone}; UK below a probability of 0.5, in both runs."
        return (
            f"Each frame's regions, described by {backbone}, are matched with those of each training room. The "
            "boundary of unknown rooms was set by leaving out one room at a time. The optional run filters forward in "
            "time."
        )

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        encoder = PhotoEncoder if settings.method == "plain" else RegionEncoder
        return Branch(encoder(backbone), PhotoDecoder(backbone.size))

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: PlaceSettings
    ) -> Columns:
        """Return the frames' features: with the memory, those of a frame's 16 regions, side by side."""
        sequence = read_sequence(data)
        sources = check_or_raise(sequence.photos[: settings.limit], PhotoDecoder, settings)
        rooms, times = listed_rooms(sequence)[: settings.limit], sequence.times[: settings.limit]
        features = cached_features(branches, {"photo": sources}, settings)
        labels = {"label": np.array(rooms)} if all(rooms) else {}
        return {"item": range(1, len(rooms) + 1), **features, "time": times, **labels}
