"""The baseline of SEM 2015: the module for events, with frozen DINOv2-S and a way through the cache."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from torch import nn

from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.events.records import picture_rows
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.media.video import KeyFrameDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, Columns, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import restore_backbone
from firstrun.models.common.module import Items
from firstrun.models.events.custom import NO_PICTURES, GallerySynchronizer, frozen_branch
from firstrun.models.events.media import Media, dated_event
from firstrun.models.events.settings import EventSettings


def picture_features(runtime: Runtime, branch: Branch, media: Media) -> np.ndarray:
    """Return cached features for each photo, and then for each video's key frames. No bad file stops it."""
    runtime = replace(runtime, settings=replace(runtime.settings, skip_bad=True))
    kinds = (media.photo_sources, branch.decoder), (media.video_sources, KeyFrameDecoder(branch.backbone.size))
    parts = [Branch(branch.encoder, decoder).features(runtime, sources).all() for sources, decoder in kinds]
    return np.concatenate([part.reshape(-1, branch.encoder.width) for part in parts])


class EventBaseline(Baseline[Media], GallerySynchronizer):
    """The baseline for events. Its settings choose the backbone, unless that was tuned: nothing else depends on it."""

    schema = EventSettings

    def __init__(self, settings: GivenSettings, backbone: BackboneSpec | None = None) -> None:
        own = self.settings_of(settings)
        network: nn.Module = nn.Identity()  # An event without pictures never loads the backbone.
        if backbone and backbone.get("tuned"):
            network = frozen_branch(restore_backbone(backbone, own.backbone))
        super().__init__(network)
        self.keep_arguments(own)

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

    def predict_cached(self, runtime: Runtime, items: Items[Media]) -> np.ndarray:
        features = self.cached_pictures(runtime, items.records)
        exit_unless_rank_zero()
        return self.solve(items.records, features, runtime.device).offsets

    items_datamodule = GallerySynchronizer.items_datamodule  # A batch is a whole event.

    def is_benchmark(self, items: Items[Media]) -> bool:
        return False  # The layout is the same for anyone's photos, so nothing tells.

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: EventSettings) -> Self:
        return cls(settings)

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: EventSettings) -> Branch:
        return frozen_branch(backbone)

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: EventSettings
    ) -> Columns:
        """Return a row for each photo and key frame. `time` is in seconds since 1970, by the gallery's own clock."""
        media = Media(dated_event(data, settings.limit), settings.workers)
        with devices.running(settings) as runtime:
            features = picture_features(runtime, branches["photo"], media)
            exit_unless_rank_zero()
        files, within = picture_rows(media.event)
        names = [media.items[row].name for row in files]
        return {"item": names, "photo": features, "time": media.readings[files] + within}
