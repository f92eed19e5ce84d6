"""The plain recipe for places, which the baseline is measured against.

Logistic regression on the class token. A frame is in an unknown room if no room reaches a
probability of one half. There is no filter over time, so both runs are the same.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from firstrun.engine import devices
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, fit_logistic, is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.places import train as steps
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import Memory
from firstrun.models.places.pipeline import PlainPipeline
from firstrun.models.places.settings import PLAIN_UNKNOWN_BELOW, PlaceSettings

MIN_PROBABILITY = 1e-30  # It keeps the logarithm of an exact zero finite.


class PlainPlaces(Baseline, PlaceRecognizer):
    """A backbone, and a linear head on its class token. The arguments are `PlaceBaseline`'s."""

    settings_class = PlaceSettings
    pipeline_class = PlainPipeline
    implements = "plain"
    stored_as = "PlaceBaseline"

    def __init__(
        self, backbone: Backbone | BackboneSpec, settings: GivenSettings, rooms: Sequence[str]
    ) -> None:
        typed = self.typed_settings(settings)
        backbone = restore_backbone(backbone, typed.backbone)
        super().__init__(self.make_branch(backbone, typed), rooms, gives_logits=True)
        self.head = Head(backbone.blocks[:1], len(rooms), unit=False)
        self.memory = Memory(len(rooms))  # It stays empty, but a checkpoint has its keys.
        self.save_arguments(typed, rooms=list(rooms))

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        return Branch.of_photos(backbone)

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, rooms + 1) logits. They are all alike for a frame that could not be read."""
        rooms = self.head(features).softmax(dim=1)
        # UK gets all of a frame's probability, or none of it.
        is_unknown = rooms.amax(dim=1, keepdim=True) < PLAIN_UNKNOWN_BELOW
        probabilities = torch.cat([rooms * ~is_unknown, is_unknown], dim=1)
        return probabilities.clamp(min=MIN_PROBABILITY).log() * is_present(features)

    def filter_over_time(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probabilities as they are."""
        return probabilities


def train(data: steps.PlaceTraining, folder: ModelFolder, settings: PlaceSettings) -> PlainPlaces:
    """Fit the regression on the readable frames. There is no held-out score."""
    frames, sources = data
    split = steps.split_by_sequence(frames, folder, settings)

    with devices.running(settings) as runtime:
        backbone = steps.prepare_backbone(runtime, data, split, folder, settings)
        model = PlainPlaces(backbone, settings, frames.rooms)
        features = steps.extract_features(runtime, model.network, sources, folder)

    rows = steps.readable_frames(features, frames, split).final
    class_tokens = features[rows, : backbone.blocks[0]]
    model.head = fit_logistic(class_tokens, frames.labels[rows], len(frames.rooms))
    return model.eval()
