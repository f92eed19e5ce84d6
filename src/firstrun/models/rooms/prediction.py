"""Prediction for rooms and objects, from whichever inputs each frame has."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy.special import expit, softmax

from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import dismiss_followers
from firstrun.engine import devices
from firstrun.engine.bank import InMemory, head_logits
from firstrun.engine.branches import Branch, describe_backbone, present, stored_size
from firstrun.engine.devices import Runtime
from firstrun.io.terminal import note, warn
from firstrun.media.clouds import DepthDecoder
from firstrun.models.backbones import Backbone
from firstrun.models.encoders import DepthEncoder
from firstrun.models.loading import StoredBackbone, restore_backbone
from firstrun.models.plain import Logistic
from firstrun.models.rooms import decision, svm
from firstrun.models.rooms.settings import RoomSettings
from firstrun.vectors import unit

BACKBONE_KEYS = {"photo": "backbone", "depth": "depth_backbone"}


class NamePrior(TypedDict):
    """The labels' names in the photo backbone's space, and how their cosines with training photos are spread."""

    vectors: np.ndarray
    mean: np.ndarray
    spread: float


class RoomModel(TypedDict):
    """What `train` stores: `svm`; or `backbones`, with `logistic` or with `heads` and their calibration."""

    rooms: list[str]
    objects: list[str]
    inputs: list[str]
    calibrated_on: list[str]
    svm: NotRequired[dict[str, Any]]
    backbones: NotRequired[dict[str, StoredBackbone]]
    tuned: NotRequired[bool]
    tta: NotRequired[int]
    logistic: NotRequired[Logistic]
    heads: NotRequired[dict[str, Any]]
    prior: NotRequired[np.ndarray]
    names: NotRequired[NamePrior]
    calibration: NotRequired[dict[str, Any]]
    validation: NotRequired[dict[str, Any]]


def branch_of(
    runtime: Runtime, name: str, backbone: Backbone, sources: Sources, tuned: bool, depth_unit: str
) -> Branch:
    if name == "photo":
        return Branch.of_photos(runtime, backbone, sources, tuned)
    return Branch(runtime, DepthEncoder(backbone), sources, DepthDecoder(stored_size(backbone.size, tuned), depth_unit))


def tell_missing_depth(features: InMemory) -> None:
    if "depth" in features:
        missing = int(np.sum(~present(features["depth"])))
        (warn if missing else note)(f"{missing} of {len(features['depth'])} frame(s) have no usable depth")


def histograms(sources: Mapping[str, Sources], settings: RoomSettings) -> InMemory:
    decoders = {"photo": svm.GreyHistogram(), "depth": svm.DepthHistogram(unit=settings.depth_unit)}
    features = {name: decoded(files, decoders[name], settings, "features").all() for name, files in sources.items()}
    tell_missing_depth(features)
    return features


def name_matches(photos: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return unit(photos[:, : vectors.shape[1]]) @ vectors.T


def branch_logits(model: RoomModel, features: InMemory, logits: np.ndarray) -> decision.BranchLogits:
    """`logits` are the heads', as (frames, branches, outputs)."""
    sources = {name: logits[:, n, :, None] for n, name in enumerate(features)}
    if names := model.get("names"):
        matches = (name_matches(features["photo"], names["vectors"]) - names["mean"]) / names["spread"]
        sources["photo"] = np.dstack([sources["photo"], matches + model["prior"]])
    return decision.BranchLogits(sources, {name: present(array) for name, array in features.items()})


def _network_features(
    runtime: Runtime, model: RoomModel, sources: Mapping[str, Sources], settings: RoomSettings
) -> InMemory:
    features = {}
    for name, stored in model["backbones"].items():
        backbone = restore_backbone(stored, getattr(settings, BACKBONE_KEYS[name]), BACKBONE_KEYS[name])
        branch = branch_of(runtime, name, backbone, sources[name], model["tuned"], settings.depth_unit)
        features[name] = branch.features(model["tta"])
    tell_missing_depth(features)
    return features


def _estimate(
    runtime: Runtime, model: RoomModel, sources: Mapping[str, Sources], settings: RoomSettings
) -> tuple[np.ndarray, str]:
    if "svm" in model:
        features = histograms({name: sources[name] for name in model["inputs"]}, settings)
        method = (
            f"An approximation of the organisers' baseline: histograms of the {' and '.join(features)}, and "
            "scikit-learn SVMs with an exponential chi-square kernel, one for each room and each object."
        )
        return np.hstack(svm.classify(model["svm"], np.hstack(list(features.values())))), method
    features = _network_features(runtime, model, sources, settings)
    used = {name: stored for name, stored in model["backbones"].items() if features[name].any()}
    seen = " and ".join(f"{name} by {describe_backbone(stored, model['tuned'])}" for name, stored in used.items())
    if "logistic" in model:
        tokens = next(iter(features.values()))[:, : model["logistic"]["weights"].shape[1]]
        rooms, objects = np.split(
            tokens @ model["logistic"]["weights"].T + model["logistic"]["bias"], [len(model["rooms"])], 1
        )
        chances = np.hstack([softmax(rooms, 1), expit(objects)]) * present(tokens)[:, None]
        return chances, f"Logistic regressions on the class token of the {seen}. {decision.RULE}"
    evidence = branch_logits(model, features, head_logits(runtime, model["heads"], features))
    names = ", and zero-shot matches between the photo and the labels' names," if "names" in model else ""
    method = (
        f"Features of the {seen}. Linear room and object heads for each input{names} are stacked into calibrated "
        f"probabilities on held-out frames. {decision.RULE}"
    )
    return np.hstack(decision.probabilities(evidence, model["calibration"])), method


def probabilities(
    models: Sequence[tuple[RoomModel, RoomSettings]], sources: Mapping[str, Sources], settings: RoomSettings
) -> tuple[np.ndarray, Sequence[str]]:
    """(frames, rooms + objects), as the mean over the models; and what each model did."""
    with devices.running(settings) as runtime:
        chances, methods = zip(*[_estimate(runtime, model, sources, own) for model, own in models], strict=True)
        dismiss_followers()
    return np.mean(chances, 0), methods
