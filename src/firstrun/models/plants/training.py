"""Training for plants: a species head on photo features, then the fusion rule that validation prefers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, cast

import numpy as np
from scipy.special import softmax

from firstrun.cache import digest_of
from firstrun.datasets.plants.labelled import LabelledPhotos
from firstrun.datasets.plants.records import Photo, observations
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.datasets.splits import Split, write_held_out
from firstrun.engine import devices, training
from firstrun.engine.branches import present
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.io.terminal import warn
from firstrun.models.learner import seeded
from firstrun.models.plain import fit_logistic
from firstrun.models.plants import decision
from firstrun.models.plants.learners import Fusion, fused
from firstrun.models.plants.network import AttentionPooling
from firstrun.models.plants.settings import RULES, PlantSettings
from firstrun.models.plants.species import SpeciesModel, embed
from firstrun.models.plants.validation import TestShape, episodes, view_weights
from firstrun.models.projection import WIDEST, Projection

_FUSION_EPOCHS, _FUSION_LR = 6, 0.02
_WHICH_IS_WHICH = (
    "official_*: as `score` counts the held-out photos; the others: reweighted to the test's sizes and views"
)


class PlantModel(SpeciesModel):
    """What `train` stores. The plain recipe has none of these parts."""

    projection: NotRequired[Projection]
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
    with devices.running(settings) as runtime:
        embedded = embed(runtime, folder, settings, labelled, split, weights)
        model, prior, blocks = cast(PlantModel, embedded.model), embedded.prior, {"photo": embedded.blocks}
        features = embedded.features.all()
        refitted = None if embedded.refitted is None else {"photo": embedded.refitted.all()}
        if settings.method == "plain":
            rows = split.final & present(features) & (weights > 0)
            tokens = (refitted["photo"] if refitted else features)[rows, : embedded.blocks[0]]
            model["logistic"] = fit_logistic(tokens, labelled.labels[rows], len(species))
            return model
        if settings.lda and features.shape[1] > WIDEST:
            warn(f"lda: no effect, since the backbone's {features.shape[1]:,} features are more than {WIDEST:,}")
        if settings.lda and features.shape[1] <= WIDEST:
            projections, heads, logits = embedded.bank.projected_heads({"photo": features}, blocks, refitted)
            model["projection"] = projections["photo"]
        else:
            heads, logits = embedded.bank.heads({"photo": features}, blocks, refitted)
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
