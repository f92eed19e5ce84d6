"""PlantCLEF 2014: a species head on photo features, then the fusion rule that validation prefers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, hash_and_check, refuse_bad
from firstrun.datasets.plants import runs
from firstrun.datasets.plants.records import Photo, observations, read_folder
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.datasets.splits import Split, stratified_group_folds
from firstrun.engine import devices, training
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.engine.images import Branch, Training, describe_backbone, head_logits, present
from firstrun.errors import FileError, InputError
from firstrun.io.files import natural
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import load_backbone, restore_backbone, store_backbone
from firstrun.models.baseline import Model, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.models.learner import Schedule, seeded
from firstrun.models.plants import decision
from firstrun.models.plants.module import Fusion, Species
from firstrun.models.plants.network import AttentionPooling
from firstrun.models.plants.settings import RULES, PlantSettings
from firstrun.models.plants.validation import TEST_2014, TestShape, episodes, inseparable, view_weights

_FUSION_EPOCHS, _SHOWN = 6, 10


def _read(folder: Path, settings: PlantSettings, labelled: bool) -> tuple[list[Photo], Sources]:
    photos, faults = read_folder(folder, labelled, settings.limit)
    sources = hash_and_check([photo.path for photo in photos], PhotoDecoder, settings.workers)
    refuse_bad(faults + sources.faults, settings)
    if not any(sources.digests):
        raise FileError(folder, "holds no photo that can be read; name the folder where N.xml lies beside N.jpg")
    return photos, sources


def _views(photos: Sequence[Photo]) -> np.ndarray:
    return np.array([decision.VIEW_CODES[photo.view] for photo in photos])


def _fused(runtime: devices.Runtime, rule: str, module: Fusion, members: np.ndarray) -> np.ndarray:
    if rule == "attention":
        return softmax(training.predict(runtime, module, {"members": members}).astype(np.float64), 1)
    return decision.fuse(rule, module.evidence.cpu().numpy(), module.prior.cpu().numpy(), members)


def _vote_weights(photos: Sequence[Photo], settings: PlantSettings) -> np.ndarray:
    """A photo without a vote counts as a middling one, and is never filtered out."""
    weights = np.array([max(photo.vote or 3, 1) / 3 if settings.vote_weights else 1.0 for photo in photos])
    weights *= [not photo.vote or photo.vote >= settings.least_vote for photo in photos]
    if not weights.any():
        raise InputError(f"no photo has a vote of {settings.least_vote} or more; lower least_vote")
    return weights


def _fit_fusion(
    runtime: devices.Runtime,
    folder: ModelFolder,
    fusion: Any,
    photos: Sequence[Photo],
    labels: np.ndarray,
    shape: TestShape,
) -> tuple[AttentionPooling, dict[str, float]]:
    """The attention pooling, and each rule's score. Attention is judged on observations that it did not learn from."""
    seed = runtime.settings.seed
    drawn = episodes(photos, shape, seed)
    truth = labels[drawn.members[:, 0]]
    weights = (drawn.weights * len(truth)).astype(np.float32)
    table = DeviceArrays({"members": drawn.members, "label": truth, "weight": weights}, runtime)

    def fitted(stage: str, marks: np.ndarray) -> Fusion:
        module = fusion(seeded(AttentionPooling, seed))
        module.plan(Schedule.plain(module.network, _FUSION_EPOCHS, 0.02, seed))
        if marks.any():
            feed = Feed(table, np.flatnonzero(marks), 128, seed)
            training.fit(runtime, folder, stage, module, feed, None, digest_of(float(module.evidence.abs().sum())))
        return module

    final = fitted("fusion", np.ones(len(truth), bool))
    ranks = {rule: decision.true_ranks(_fused(runtime, rule, final, drawn.members), truth) for rule in RULES}
    for half in np.unique(drawn.source % 2):
        judged = drawn.source % 2 == half
        fused = _fused(runtime, "attention", fitted(f"fusion-half{half}", ~judged), drawn.members[judged])
        ranks["attention"][judged] = decision.true_ranks(fused, truth[judged])
    return final.network, {rule: float(drawn.weights @ reciprocal(found)) for rule, found in ranks.items()}


def train(
    data: Path,
    folder: ModelFolder,
    settings: PlantSettings,
    validation: Path | None = None,
    like: Path | None = None,
) -> Model:
    photos, sources = _read(data, settings, labelled=True)
    species, count = sorted({photo.species for photo in photos}, key=natural), len(photos)
    shape = TestShape.of(read_folder(like)[0]) if like else TEST_2014
    if validation:
        named, more = _read(validation, settings, labelled=True)
        seen, known = {*sources.digests, *(photo.observation for photo in photos)}, set(species)
        kept = [
            (p, d)
            for p, d in zip(named, more.digests, strict=True)
            if p.species in known and not {d, p.observation} & seen
        ]
        if len(kept) < len(named):
            warn(f"{validation}: passed over {len(named) - len(kept)} photo(s) also in training, or of other species")
        photos += [photo for photo, _ in kept]
        sources = Sources([photo.path for photo in photos], sources.digests + [digest for _, digest in kept])
    codes = {name: code for code, name in enumerate(species)}
    labels = np.array([codes[photo.species] for photo in photos])
    marks = [(photo.observation, photo.species, photo.view, photo.author, photo.vote) for photo in photos]
    folder.begin(digest_of(sources.fingerprint, marks, count, shape.sizes.tolist(), dict(shape.views)))
    if validation:
        split = Split.named(count, len(photos) - count, settings)
    else:
        split = Split.of_folds(
            stratified_group_folds(inseparable(photos, sources.digests), labels, settings.folds, settings.seed),
            settings,
        )
    weights = _vote_weights(photos, settings)
    prior = decision.log_shares(labels[split.final], weights[split.final], len(species))

    runtime = devices.start(settings)
    backbone = load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
    branch = Branch.of_photos(runtime, backbone, sources, settings.finetune, crop=True)
    branch.keeps_pixels = settings.finetune
    branch.adapt(np.arange(count))
    learner = partial(Species, prior=prior)
    steps = Training(
        runtime, folder, settings, {"photo": branch}, learner, len(species), {"label": labels}, weights, split
    )
    features, final_features = steps.encode()
    devices.dismiss_followers()
    heads, logits = steps.heads(features, final_features)

    held, truth = [photos[row] for row in split.held_rows], labels[split.held_rows]
    by_image = shares(held) * view_weights(held, shape)
    views = _views(photos)
    tables = np.stack(
        [decision.view_logs(views[rows], labels[rows], len(species)) for rows in (*split.fit, split.final)]
    )
    by_view = tables[split.held[split.held_rows], views[split.held_rows]]
    calibration = decision.calibrate(logits[:, 0], by_view, prior, truth, by_image)
    evidence = decision.evidence(logits[:, 0], by_view, present(features["photo"])[split.held_rows], calibration)
    pooling, figures = seeded(AttentionPooling, settings.seed), {"held_out_photos": len(held), "rule": RULES[0]}
    if held:
        fusion = partial(Fusion, evidence=evidence, views=_views(held), prior=calibration["prior"])
        pooling, scores = _fit_fusion(runtime, folder, fusion, held, truth, shape)
        single = reciprocal(decision.true_ranks(evidence + calibration["prior"], truth))
        figures |= {"rule": max(scores, key=lambda rule: round(scores[rule], 6)), "observation_score": scores}
        figures["image_score"] = float(np.average(single, weights=by_image))
    else:
        warn("no species has two observations, so nothing was validated or calibrated")
    names = {photo.species: photo.species_name for photo in photos}
    return {
        "species": species,
        "species_names": [names[name] for name in species],
        "backbone": store_backbone(backbone, settings.finetune),
        "heads": heads.stored(),
        "calibration": calibration,
        "view_logs": tables[-1],
        "pooling": {"state_dict": dict(pooling.state_dict())},
        "tuned": settings.finetune,
        "tta": settings.tta,
        "validation": figures,
    }


def _rule(model: Model, settings: PlantSettings) -> str:
    return model["validation"]["rule"] if settings.rule == "auto" else settings.rule


def _method(model: Model, settings: PlantSettings) -> str:
    return (
        f"Each photo is described by {describe_backbone(model['backbone'], model['tuned'])} and classified by a linear "
        f"head with a balanced softmax. An observation's photos are fused by the {_rule(model, settings)} rule. "
        "Temperature and prior were set on held-out observations."
    )


def predict(data: Path, models: Sequence[tuple[Model, PlantSettings]], settings: PlantSettings) -> Prediction:
    refuse_mixed([model for model, _ in models], "species")
    photos, sources = _read(data, settings, labelled=False)
    groups, species = observations(photos), models[0][0]["species"]
    # In order of content, so that not even the rounding of a sum depends on the files' names.
    members = decision.padded([sorted(group, key=lambda row: sources.digests[row] or "") for group in groups.values()])
    runtime = devices.start(settings)
    by_photo, by_observation = np.zeros((len(photos), len(species))), np.zeros((len(groups), len(species)))
    for model, own in models:
        backbone = restore_backbone(model["backbone"], own.backbone)
        features = Branch.of_photos(runtime, backbone, sources, model["tuned"], crop=True).features(model["tta"])
        prior, pooling = model["calibration"]["prior"], AttentionPooling()
        logits = head_logits(runtime, partial(Species, prior=prior), model["heads"], {"photo": features})[:, 0]
        evidence = decision.evidence(
            logits, model["view_logs"][_views(photos)], present(features), model["calibration"]
        )
        pooling.load_state_dict(model["pooling"]["state_dict"])
        by_photo += softmax(evidence + prior.astype(np.float64), 1) / len(models)
        by_observation += _fused(
            runtime, _rule(model, own), Fusion(pooling, evidence, _views(photos), prior), members
        ) / len(models)
    devices.dismiss_followers()
    best = np.argsort(-by_observation, axis=1, kind="stable")[:, :_SHOWN]
    return Prediction(
        files={
            ".run": runs.text(list(groups), species, by_observation, settings.top),
            "_image.run": runs.text([photo.name for photo in photos], species, by_photo, settings.top),
        },
        details={
            "observations": list(groups),
            "members": members.astype(np.int32),
            "photos": relative((photo.path for photo in photos), data),
            "views": [photo.view for photo in photos],
            "species": species,
            "species_names": models[0][0]["species_names"],
            "best": best,
            "probabilities": np.take_along_axis(by_observation, best, 1).astype(np.float32),
        },
        method=ensemble_method([_method(model, own) for model, own in models]),
        fingerprint=sources.fingerprint,
        pretrained=any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models),
    )
