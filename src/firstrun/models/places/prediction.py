"""Prediction for places: each frame's probabilities, alone and over time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers
from firstrun.engine import devices
from firstrun.engine.branches import describe_backbone, present
from firstrun.models.backbones import Backbone
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.loading import restore_backbone
from firstrun.models.places import decision, legacy
from firstrun.models.places.decision import Levels
from firstrun.models.places.memory import likeness
from firstrun.models.places.method import GRID, PLAIN_UNKNOWN_BELOW, Method
from firstrun.models.places.network import RegionEncoder
from firstrun.models.places.settings import PlaceSettings
from firstrun.models.places.training import PlaceModel, class_tokens, regions_of
from firstrun.models.plain import Logistic, logistic_probabilities
from firstrun.models.trained import PhotoFeatures


def plain_probabilities(model: Logistic, tokens: np.ndarray) -> np.ndarray:
    """Both runs alike: all of a frame's probability goes to UK if no room reaches one half."""
    chances = logistic_probabilities(model, tokens)
    unknown = (chances.max(1) < PLAIN_UNKNOWN_BELOW)[:, None]
    both = np.hstack([chances * ~unknown, unknown]) * present(tokens)[:, None]
    return np.stack([both, both])


def method(model: PlaceModel) -> str:
    backbone = describe_backbone(model["backbone"], model["tuned"])
    if "logistic" in model:
        return f"Logistic regression on the class token of {backbone}; UK below a probability of 0.5, in both runs."
    optional = "with room transitions counted in training" if "boundary" in model else "and adapts to the light"
    return (
        f"Each frame's regions, described by {backbone}, are matched with those of each training room. The boundary "
        f"of unknown rooms was set by leaving out one room at a time. The optional run filters forward {optional}. An "
        "answer is given above a probability of 1/3."
    )


def _encoder(model: PlaceModel, backbone: Backbone) -> PhotoEncoder:
    return legacy.EvenLightEncoder(backbone) if "boundary" in model else RegionEncoder(backbone)


def _from_regions(model: PlaceModel, regions: np.ndarray, settings: PlaceSettings) -> np.ndarray:
    if "boundary" in model:
        return legacy.probabilities(model, regions, settings.unknown_share)
    cosines = likeness(model["memory"], regions, len(model["rooms"]))
    cosines[~present(regions[:, 0])] = np.nan
    return decision.probabilities(
        cosines, Levels(*model["levels"]), Method(boundary=settings.boundary), settings.unknown_share
    )


def probabilities(
    models: Sequence[tuple[PlaceModel, PlaceSettings]], sources: Sources, settings: PlaceSettings
) -> np.ndarray:
    """(2, frames, states), for the obligatory run and the optional one, as the mean over the models."""
    each = []
    with devices.running(settings) as runtime:
        for model, own in models:
            backbone = restore_backbone(model["backbone"], own.backbone)
            if "logistic" in model:
                each.append(plain_probabilities(model["logistic"], class_tokens(runtime, backbone, sources)))
            else:
                each.append(_from_regions(model, regions_of(runtime, _encoder(model, backbone), sources), own))
        dismiss_followers()
    return np.mean(each, 0)


class TrainedPlaces(nn.Module):
    """A stored model: from normalised frames to the logits of `classes` and then of UK. It has no gradients."""

    def __init__(self, model: PlaceModel, settings: PlaceSettings) -> None:
        super().__init__()
        self.model, self.settings, self.classes = model, settings, model["rooms"]
        backbone = restore_backbone(model["backbone"], settings.backbone)
        self.features = PhotoFeatures(PhotoEncoder(backbone) if "logistic" in model else _encoder(model, backbone))

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        if "logistic" in self.model:
            both = plain_probabilities(self.model["logistic"], self.features(images).cpu().numpy())
        else:
            regions = self.features.encoder.backbone.regions(self.features.pictures(images)[0], GRID)
            both = _from_regions(self.model, regions.cpu().numpy(), self.settings)
        return torch.from_numpy(both[0]).clamp(min=1e-30).log().to(images)
