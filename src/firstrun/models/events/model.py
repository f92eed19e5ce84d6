"""The baseline of SEM 2015: the module for events, with frozen DINOv2-S and a way through the cache."""

from typing import Self

import numpy as np
from torch import nn

from firstrun.datasets.benchmark import Benchmark
from firstrun.engine.devices import Runtime
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import restore_backbone
from firstrun.models.events.custom import NO_PICTURES, GallerySynchronizer, frozen_branch
from firstrun.models.events.media import Media
from firstrun.models.events.pipeline import EventBaselinePipeline, picture_features
from firstrun.models.events.settings import EventSettings


class EventBaseline(Baseline, GallerySynchronizer):
    """The baseline for events. Its settings choose the backbone, unless that was tuned: nothing else depends on it."""

    settings_class = EventSettings
    pipeline_class = EventBaselinePipeline

    def __init__(self, settings: GivenSettings, backbone: BackboneSpec | None = None) -> None:
        own = self.typed_settings(settings)
        network: nn.Module = nn.Identity()  # An event without pictures never loads the backbone.
        if backbone and backbone.get("tuned"):
            network = frozen_branch(restore_backbone(backbone, own.backbone))
        super().__init__(network)
        self.save_arguments(own)

    @property
    def branches(self) -> dict[str, Branch]:
        return super().branches if isinstance(self.network, Branch) else {}

    def load_weights(self) -> Self:
        if not self.branches:
            self.network = self.new_branches(self.settings)["photo"].to(self.device)
            self.network.backbone.named = True
        return super().load_weights()

    def cached_pictures(self, runtime: Runtime, media: Media) -> np.ndarray:
        if not (media.photo_sources.paths or media.videos):
            return NO_PICTURES
        return picture_features(runtime, self.load_weights().network, media)

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: EventSettings) -> Self:
        return cls(settings)

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: EventSettings) -> Branch:
        return frozen_branch(backbone)
