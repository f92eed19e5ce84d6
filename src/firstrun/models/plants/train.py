"""Training for plants: a species head on photo features; and for 2014, its calibration and the rule of fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.cluster import is_rank_zero
from firstrun.config import ImageSettings
from firstrun.datasets.plants.labelled import LabelledPhotos, score_keys
from firstrun.datasets.plants.records import Photo, observations
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.datasets.splits import SPLIT, Labelled, Split, write_held_out, write_split
from firstrun.engine import devices, fitting
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch, DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.io.terminal import warn
from firstrun.models.common.bank import Bank
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning, features_for_heads
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.learner import Classifier, seeded
from firstrun.models.common.loading import store_backbone
from firstrun.models.common.projection import WIDEST
from firstrun.models.plants import decision
from firstrun.models.plants.fusion import AttentionPooling, Fusion
from firstrun.models.plants.model import METHODS, PlantClassifier, StoredPlants
from firstrun.models.plants.novelty import known_photos
from firstrun.models.plants.plot_model import PlotModel
from firstrun.models.plants.settings import RULES, PlantSettings, PlotSettings
from firstrun.models.plants.validation import TestShape, episodes, view_weights

_FUSION_EPOCHS, _FUSION_LR = 6, 0.02
_WHICH_IS_WHICH = (
    "official_*: as `score` counts the held-out photos; the others: reweighted to the test's sizes and views"
)


class BalancedSoftmax(Classifier):
    """The heads' loss. It adds the class prior, so the logits need not learn it."""

    prior: Tensor

    def __init__(self, network: nn.Module, prior: np.ndarray, lr: float = 0.01) -> None:
        super().__init__(network, lr)
        self.register_buffer("prior", torch.from_numpy(prior), persistent=False)

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return super().loss(output + self.prior, batch)


@dataclass(frozen=True)
class _Start:
    """A model that still lacks its head, and the `bank` that fits one. `refitted` are the features after `refit`."""

    stored: dict[str, Any]
    branch: Branch
    features: CachedArray
    refitted: CachedArray | None
    prior: np.ndarray
    bank: Bank


def _start(
    runtime: Runtime,
    folder: ModelFolder,
    settings: ImageSettings,
    labelled: LabelledPhotos,
    split: Split,
    weights: np.ndarray,
) -> _Start:
    """The steps that both editions share. Only rank 0 returns."""
    species, targets = labelled.species, {"label": labelled.labels}
    prior = decision.log_shares(labelled.labels[split.final], weights[split.final], len(species))
    if is_rank_zero():
        write_split(folder.path / SPLIT, labelled.names, split)
    branches, sources = PlantClassifier.new_branches(settings), {"photo": labelled.sources}
    branches["photo"].adapt(labelled.sources, len(labelled.photos) - labelled.validation, settings)
    module = partial(
        PlantClassifier, classes=species, class_prior=prior.tolist(), label_smoothing=settings.label_smoothing
    )
    scored = targets | score_keys(labelled.photos) if settings.finetune else targets
    tuning = Tuning(runtime, folder, settings, branches, sources, module, len(species), scored, weights, split)
    branches, features, refitted = features_for_heads(tuning)

    names = {photo.species: photo.species_name for photo in labelled.photos}
    stored = {
        "method": "heads",
        "species": species,
        "species_names": [names[name] for name in species],
        "backbone": store_backbone(branches["photo"].backbone, settings.finetune),
        "tuned": settings.finetune,
        "tta": settings.tta,
        "validation": {},
        "known": known_photos(
            features["photo"], (refitted or features)["photo"], branches["photo"].backbone.blocks, split
        ),
    }
    bank = Bank(runtime, folder, settings, partial(BalancedSoftmax, prior=prior), len(species), targets, weights, split)
    return _Start(stored, branches["photo"], features["photo"], refitted["photo"] if refitted else None, prior, bank)


def _write_held_out(
    folder: ModelFolder, labelled: LabelledPhotos, split: Split, stored: dict[str, Any], probabilities: np.ndarray
) -> None:
    photos = [labelled.photos[row] for row in split.held_rows]
    names = [name or code for name, code in zip(stored["species_names"], labelled.species, strict=True)]
    truth = Labelled([photo.path for photo in photos], labelled.labels[split.held_rows], names)
    write_held_out(folder.path, [photo.name for photo in photos], labelled.species, probabilities, truth)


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
            stage = fitting.Stage(name, _FUSION_EPOCHS, digest_of(float(module.evidence.abs().sum())))
            fitting.fit(runtime, folder, stage, module, Feed(arrays, np.flatnonzero(train_mask), 128, seed))
        return module.cpu()

    final = fitted("fusion", np.ones(len(truth), bool))
    ranks = {rule: decision.true_ranks(final.probabilities(rule, drawn.members), truth) for rule in RULES}
    for half in np.unique(drawn.source % 2):
        judged = drawn.source % 2 == half
        probabilities = fitted(f"fusion-half{half}", ~judged).probabilities("attention", drawn.members[judged])
        ranks["attention"][judged] = decision.true_ranks(probabilities, truth[judged])
    return final.network, {rule: float(drawn.weights @ reciprocal(own)) for rule, own in ranks.items()}


def _validate(
    runtime: Runtime, folder: ModelFolder, held: _HeldOut, shape: TestShape, wanted_rule: str
) -> tuple[AttentionPooling, dict[str, Any]]:
    pooling, scores = _fit_fusion(runtime, folder, held, shape)
    rule = max(scores, key=lambda rule: round(scores[rule], 6))
    members = decision.padded(list(observations(held.photos).values()))
    whole = held.fusion(pooling).probabilities(rule if wanted_rule == "auto" else wanted_rule, members)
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
    scale, view_weight = calibration["mix"]
    evidence = decision.with_views(scale * logits * readable[rows, None], by_view, view_weight)
    return calibration, tables[-1], _HeldOut(photos, labels[rows], views[rows], evidence, calibration["prior"])


def train(data: tuple[LabelledPhotos, TestShape], folder: ModelFolder, settings: PlantSettings) -> StoredPlants:
    """PlantCLEF 2014."""
    labelled, shape = data
    split, weights = labelled.split(settings), _vote_weights(labelled.photos, settings)
    with devices.running(settings) as runtime:
        start = _start(runtime, folder, settings, labelled, split, weights)
        stored, blocks = start.stored | {"method": settings.method}, start.branch.backbone.blocks
        features, refitted = start.features.all(), start.refitted.all() if start.refitted else None
        if settings.method == "plain":
            rows = split.final & present(features) & (weights > 0)
            tokens = (features if refitted is None else refitted)[rows, : blocks[0]]
            stored["logistic"] = fit_logistic(tokens, labelled.labels[rows], len(labelled.species))
            return METHODS["plain"](start.branch, stored, settings)

        if settings.lda and features.shape[1] > WIDEST:
            warn(f"lda: no effect, since the backbone's {features.shape[1]:,} features are more than {WIDEST:,}")
        if settings.lda and features.shape[1] <= WIDEST:
            stored["projection"], heads, logits = start.bank.projected_heads(features, blocks, refitted)
        else:
            again = None if refitted is None else {"photo": refitted}
            heads, logits = start.bank.heads({"photo": features}, {"photo": blocks}, again)
        stored["heads"] = heads.stored()

        stored["calibration"], stored["view_logs"], held = _calibrate(
            labelled, split, logits[:, 0], present(features), start.prior, shape, settings
        )
        _write_held_out(folder, labelled, split, stored, softmax(held.evidence + held.prior, 1))
        if held.photos:
            pooling, stored["validation"] = _validate(runtime, folder, held, shape, settings.rule)
        else:
            warn("no species has two observations, so nothing was validated or calibrated")
            pooling = seeded(AttentionPooling, settings.seed)
            stored["validation"] = {"held_out_photos": 0, "rule": RULES[0]}
    stored["pooling"] = {"state_dict": dict(pooling.state_dict())}
    return METHODS["heads"](start.branch, stored, settings)


def train_for_plots(labelled: LabelledPhotos, folder: ModelFolder, settings: PlotSettings) -> PlotModel:
    """PlantCLEF 2025. Its features are too many for memory, and are streamed from the cache."""
    split = labelled.split(settings).thinned(settings.split_seed)
    with devices.running(settings) as runtime:
        start = _start(runtime, folder, settings, labelled, split, np.ones(len(labelled.photos)))
        refitted = {"photo": start.refitted} if start.refitted else None
        heads, logits = start.bank.heads({"photo": start.features}, {"photo": start.branch.backbone.blocks}, refitted)
    rows, probabilities = split.held_rows, softmax(logits[:, 0], 1)
    _write_held_out(folder, labelled, split, start.stored, probabilities)
    validation: dict[str, Any] = {"held_out_photos": len(rows)}
    if len(rows):
        ranks = decision.true_ranks(probabilities, labelled.labels[rows])
        validation["accuracy"] = float(np.mean(ranks == 1))
        validation["mean_reciprocal_rank"] = float(np.mean(reciprocal(ranks)))
        validation["note"] = "of single plants; the training set has no labelled plot, so F1 cannot be validated"
    return PlotModel(start.branch, start.stored | {"heads": heads.stored(), "validation": validation}, settings)
