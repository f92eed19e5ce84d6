"""Prediction for plants: each photo's probabilities, and each observation's."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers
from firstrun.datasets.plants.records import Photo, observations
from firstrun.engine import devices
from firstrun.engine.bank import head_logits
from firstrun.engine.branches import Branch, describe_backbone, present
from firstrun.engine.devices import Runtime
from firstrun.models.learner import seeded
from firstrun.models.loading import restore_backbone
from firstrun.models.plain import logistic_probabilities
from firstrun.models.plants import decision
from firstrun.models.plants.learners import Fusion, fused
from firstrun.models.plants.network import AttentionPooling
from firstrun.models.plants.settings import PlantSettings
from firstrun.models.plants.training import PlantModel
from firstrun.models.projection import project


def _rule(model: PlantModel, settings: PlantSettings) -> str:
    if "logistic" in model:
        return "product" if settings.rule in ("auto", "attention") else settings.rule
    return model["validation"]["rule"] if settings.rule == "auto" else settings.rule


def method(model: PlantModel, settings: PlantSettings, tagged: bool) -> str:
    """The run's paragraph. `tagged` tells whether any test photo has a view."""
    described = f"Each photo is described by {describe_backbone(model['backbone'], model['tuned'])}"
    fusion = f"An observation's photos are fused by the {_rule(model, settings)} rule."
    if "logistic" in model:
        return f"{described}, and classified by logistic regression on its class token. {fusion}"
    projection = ", projected by shrinkage LDA," if "projection" in model else ""
    sentences = [f"{described}{projection} and classified by a linear head with a balanced softmax.", fusion]
    by_view = model["calibration"]["mix"][1] > 0 and np.ptp(model["view_logs"][:-1], axis=1).max() > 1e-4
    if settings.views and tagged and (by_view or _rule(model, settings) == "attention"):
        sentences.append("Each photo's view tag (Content) is used too, as evidence beside its pixels.")
    if model["validation"]["held_out_photos"]:
        sentences.append("Temperature and prior were set on held-out observations.")
    return " ".join(sentences)


def _fusion(runtime: Runtime, model: PlantModel, features: np.ndarray, views: np.ndarray) -> Fusion:
    pooling = seeded(AttentionPooling, 0)
    if "logistic" in model:
        evidence = decision.logs_of(logistic_probabilities(model["logistic"], features))
        return Fusion(pooling, evidence, views, np.zeros(len(model["species"]), np.float32))
    pooling.load_state_dict(model["pooling"]["state_dict"])
    inputs = project(model["projection"], features) if "projection" in model else features
    logits = head_logits(runtime, model["heads"], {"photo": inputs})[:, 0]
    by_view = model["view_logs"][views] * (views != decision.NO_VIEW)[:, None]
    evidence = decision.evidence(logits, by_view, present(features), model["calibration"])
    return Fusion(pooling, evidence, views, model["calibration"]["prior"])


def probabilities(
    models: Sequence[tuple[PlantModel, PlantSettings]],
    photos: Sequence[Photo],
    sources: Sources,
    settings: PlantSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """By photo and by observation, as the mean over the models."""
    # In order of content, so that not even the rounding of a sum depends on the files' names.
    groups = [sorted(group, key=lambda row: sources.digests[row] or "") for group in observations(photos).values()]
    count = len(models[0][0]["species"])
    by_photo, by_observation = np.zeros((len(photos), count)), np.zeros((len(groups), count))
    with devices.running(settings) as runtime:
        for model, own in models:
            backbone = restore_backbone(model["backbone"], own.backbone)
            features = Branch.of_photos(runtime, backbone, sources, model["tuned"], crop=True).features(model["tta"])
            fusion = _fusion(runtime, model, features, decision.view_codes(photos, own.views))
            by_photo += softmax((fusion.evidence + fusion.prior.double()).numpy(), 1) / len(models)
            by_observation += fused(runtime, _rule(model, own), fusion, decision.padded(groups)) / len(models)
        dismiss_followers()
    return by_photo, by_observation
