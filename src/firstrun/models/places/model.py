"""The baseline of Robot Vision 2009.

A frame's regions are matched with a memory of each training room's. A frame is in an unknown room, UK, if no room
stands out. The optional run filters those probabilities forward in time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch, PhotoEncoder
from firstrun.models.common.heads import Head, is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import Memory, RegionEncoder
from firstrun.models.places.pipeline import PlaceBaselinePipeline
from firstrun.models.places.settings import PLAIN_UNKNOWN_BELOW, PlaceSettings


class PlaceBaseline(Baseline, PlaceRecognizer):
    """The default method, or with `method=plain` a logistic regression. Its logits are log-probabilities."""

    settings_class = PlaceSettings
    pipeline_class = PlaceBaselinePipeline
    not_exportable = (
        "it searches a memory of frames; the plant, robot2014, lifelog and SEM models export"
    )

    def __init__(
        self, backbone: Backbone | BackboneSpec, settings: GivenSettings, rooms: Sequence[str]
    ) -> None:
        own = self.typed_settings(settings)
        backbone = restore_backbone(backbone, own.backbone)
        super().__init__(self.make_branch(backbone, own), rooms, gives_logits=True)
        self.plain = own.method == "plain"
        self.head = Head(backbone.blocks[:1], len(rooms), unit=False) if self.plain else None
        self.memory = Memory(len(rooms))
        self.save_arguments(own, rooms=list(rooms))

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, rooms + 1) logits. They are all alike for a frame that could not be read."""
        if self.head:  # All of a frame's probability goes to UK if no room reaches one half.
            rooms = self.head(features).softmax(1)
            unknown = rooms.amax(1, keepdim=True) < PLAIN_UNKNOWN_BELOW
            return torch.cat([rooms * ~unknown, unknown], 1).clamp(min=1e-30).log() * is_present(
                features
            )
        logits = self.memory.logits(
            self.memory(features), self.settings.boundary, self.settings.unknown_share
        )
        return (logits * is_present(features)).log_softmax(1)

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        encoder = PhotoEncoder if settings.method == "plain" else RegionEncoder
        return Branch(encoder(backbone), PhotoDecoder(backbone.size))
