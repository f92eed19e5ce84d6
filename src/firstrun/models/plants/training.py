"""Training for plants: a species head on photo features, then the fusion rule that validation prefers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy.special import softmax

from firstrun.cache import digest_of
from firstrun.cluster import dismiss_followers, is_leader
from firstrun.datasets.plants.labelled import LabelledPhotos, score_keys
from firstrun.datasets.plants.records import Photo, observations
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.datasets.splits import SPLIT, Split, write_held_out, write_split
from firstrun.engine import devices, training
from firstrun.engine.bank import Bank
from firstrun.engine.branches import Branch, present
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.engine.tuning import Tuning
from firstrun.errors import InputError
from firstrun.io.terminal import warn
from firstrun.models.learner import seeded
from firstrun.models.loading import StoredBackbone, backbone_of, store_backbone
from firstrun.models.plain import Logistic, fit_logistic
from firstrun.models.plants import decision
from firstrun.models.plants.learners import Fusion, Species, fused
from firstrun.models.plants.module import PlantClassifier
from firstrun.models.plants.network import AttentionPooling
from firstrun.models.plants.settings import RULES, PlantSettings
from firstrun.models.plants.validation import TestShape, episodes, view_weights
from firstrun.models.projection import Projection

_FUSION_EPOCHS, _FUSION_LR = 6, 0.02
_WHICH_IS_WHICH = (
    "official_*: as `score` counts the held-out photos; the others: reweighted to the test's sizes and views"
)


class PlantModel(TypedDict):
    """What `train` stores. The plain recipe has `logistic` in place of the other optional parts."""

    species: list[str]
    species_names: list[str]
    backbone: StoredBackbone
    tuned: bool
    tta: int
    validation: dict[str, Any]
    logistic: NotRequired[Logistic]
    projection: NotRequired[Projection]
    heads: NotRequired[dict[str, Any]]
    calibration: NotRequired[dict[str, np.ndarray]]
    view_logs: NotRequired[np.ndarray]
    pooling: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class _HeldOut:
    """The held-out photos, with their calibrated evidence."""

    photos: list[Photo]
    labels: np.ndarray
    views: np.ndarray
    evidence: np.ndarray
    prior: np.ndarray

    def fusion(self, pooling: AttentionPooling) -> Fusion:
        return Fusion(pooling, self.evidence, self.views, self.prior, _FUSION_LR)


def _vote_weights(photos: Sequence[Photo], settings: PlantSettings) -> np.ndarray:
    """A photo without a vote counts as a middling one, and is never filtered out."""
    weights = np.array([max(photo.vote or 3, 1) / 3 if settings.vote_weights else 1.0 for photo in photos])
    weights *= [not photo.vote or photo.vote >= settings.least_vote for photo in photos]
    if not weights.any():
        raise InputError(f"no photo has a vote of {settings.least_vote} or more; lower least_vote")
    return weights


def _fit_fusion(
    runtime: Runtime, folder: ModelFolder, held: _HeldOut, shape: TestShape
) -> tuple[AttentionPooling, dict[str, float]]:
    """The attention pooling, and each rule's score. Attention is judged on observations that it did not learn from."""
    seed = runtime.settings.seed
    drawn = episodes(held.photos, shape, seed)
    truth = held.labels[drawn.members[:, 0]]
    weights = (drawn.weights * len(truth)).astype(np.float32)
    arrays = DeviceArrays({"members": drawn.members, "label": truth, "weight": weights}, runtime)

    def fitted(name: str, train_mask: np.ndarray) -> Fusion:
        module = held.fusion(seeded(AttentionPooling, seed))
        if train_mask.any():
            stage = training.Stage(name, _FUSION_EPOCHS, digest_of(float(module.evidence.abs().sum())))
            training.fit(runtime, folder, stage, module, Feed(arrays, np.flatnonzero(train_mask), 128, seed))
        return module

    final = fitted("fusion", np.ones(len(truth), bool))
    ranks = {rule: decision.true_ranks(fused(runtime, rule, final, drawn.members), truth) for rule in RULES}
    for half in np.unique(drawn.source % 2):
        judged = drawn.source % 2 == half
        chances = fused(runtime, "attention", fitted(f"fusion-half{half}", ~judged), drawn.members[judged])
        ranks["attention"][judged] = decision.true_ranks(chances, truth[judged])
    return final.network, {rule: float(drawn.weights @ reciprocal(own)) for rule, own in ranks.items()}


def _validate(
    runtime: Runtime, folder: ModelFolder, held: _HeldOut, shape: TestShape, wanted_rule: str
) -> tuple[AttentionPooling, dict[str, Any]]:
    pooling, scores = _fit_fusion(runtime, folder, held, shape)
    rule = max(scores, key=lambda rule: round(scores[rule], 6))
    members = decision.padded(list(observations(held.photos).values()))
    whole = fused(runtime, rule if wanted_rule == "auto" else wanted_rule, held.fusion(pooling), members)
    by_observation = reciprocal(decision.true_ranks(whole, held.labels[members[:, 0]]))
    by_photo = reciprocal(decision.true_ranks(held.evidence + held.prior, held.labels))
    return pooling, {
        "held_out_photos": len(held.photos),
        "rule": rule,
        "official_observation_score": float(shares([held.photos[row] for row in members[:, 0]]) @ by_observation),
        "official_image_score": float(shares(held.photos) @ by_photo),
        "image_score": float(np.average(by_photo, weights=shares(held.photos) * view_weights(held.photos, shape))),
        "observation_score": scores,
        "note": _WHICH_IS_WHICH,
    }


def _calibrate(
    labelled: LabelledPhotos,
    split: Split,
    logits: np.ndarray,
    readable: np.ndarray,
    prior: np.ndarray,
    shape: TestShape,
    settings: PlantSettings,
) -> tuple[dict[str, np.ndarray], np.ndarray, _HeldOut]:
    """The calibration, the final table of views, and the held-out photos' evidence."""
    rows, views = split.held_rows, decision.view_codes(labelled.photos, settings.views)
    photos, labels = [labelled.photos[row] for row in rows], labelled.labels
    tables = np.stack([decision.view_logs(views[mask], labels[mask], len(prior)) for mask in (*split.fit, split.final)])
    by_view = tables[split.held[rows], views[rows]]
    calibration = decision.calibrate(logits, by_view, prior, labels[rows], shares(photos) * view_weights(photos, shape))
    evidence = decision.evidence(logits, by_view, readable[rows], calibration)
    return calibration, tables[-1], _HeldOut(photos, labels[rows], views[rows], evidence, calibration["prior"])


def train(labelled: LabelledPhotos, shape: TestShape, folder: ModelFolder, settings: PlantSettings) -> PlantModel:
    species, split = labelled.species, labelled.split(settings)
    weights = _vote_weights(labelled.photos, settings)
    prior = decision.log_shares(labelled.labels[split.final], weights[split.final], len(species))
    targets = {"label": labelled.labels}
    if is_leader():
        write_split(folder.path / SPLIT, labelled.names, split)
    with devices.running(settings) as runtime:
        backbone = backbone_of(settings)
        branch = Branch.of_photos(runtime, backbone, labelled.sources, settings.finetune, crop=True)
        branch.adapt(np.arange(len(labelled.photos) - labelled.validation))

        refitted = None
        if settings.finetune:
            module = partial(
                PlantClassifier, classes=species, class_prior=prior, label_smoothing=settings.label_smoothing
            )
            scored = targets | score_keys(labelled.photos)
            tuning = Tuning(runtime, folder, settings, {"photo": branch}, module, len(species), scored, weights, split)
            network = tuning.first()
        features = branch.features(settings.tta, from_pixels=settings.finetune)
        if settings.finetune and settings.refit:
            tuning.refit(network)
            refitted = {"photo": branch.features(settings.tta, from_pixels=True)}
        dismiss_followers()

        names = {photo.species: photo.species_name for photo in labelled.photos}
        model: PlantModel = {
            "species": species,
            "species_names": [names[name] for name in species],
            "backbone": store_backbone(backbone, settings.finetune),
            "tuned": settings.finetune,
            "tta": settings.tta,
            "validation": {},
        }
        if settings.method == "plain":
            rows = split.final & present(features) & (weights > 0)
            tokens = (refitted["photo"] if refitted else features)[rows, : backbone.blocks[0]]
            model["logistic"] = fit_logistic(tokens, labelled.labels[rows], len(species))
            return model
        bank = Bank(runtime, folder, settings, partial(Species, prior=prior), len(species), targets, weights, split)
        if settings.lda:
            projections, heads, logits = bank.projected_heads({"photo": features}, {"photo": backbone.blocks}, refitted)
            model["projection"] = projections["photo"]
        else:
            heads, logits = bank.heads({"photo": features}, {"photo": backbone.blocks}, refitted)
        model["heads"] = heads.stored()

        calibration, view_logs, held = _calibrate(
            labelled, split, logits[:, 0], present(features), prior, shape, settings
        )
        model["calibration"], model["view_logs"] = calibration, view_logs
        write_held_out(
            folder.path, [photo.name for photo in held.photos], species, softmax(held.evidence + held.prior, 1)
        )
        if held.photos:
            pooling, model["validation"] = _validate(runtime, folder, held, shape, settings.rule)
        else:
            warn("no species has two observations, so nothing was validated or calibrated")
            pooling, model["validation"] = (
                seeded(AttentionPooling, settings.seed),
                {"held_out_photos": 0, "rule": RULES[0]},
            )
        model["pooling"] = {"state_dict": dict(pooling.state_dict())}
        return model
