"""Training for plants: features, folds, a linear head, its calibration, and the rule of fusion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from firstrun.cache.arrays import CachedArray, Rows
from firstrun.datasets.plants.labelled import LabelledPhotos, score_keys
from firstrun.datasets.plants.records import Photo
from firstrun.datasets.plants.scoring import reciprocal
from firstrun.datasets.splits import HELD_OUT
from firstrun.engine import devices
from firstrun.engine.feed import Batch
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import InputError
from firstrun.io.terminal import warn
from firstrun.models.common.bank import Bank, held_out_logits
from firstrun.models.common.branches import Branch
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import Head, fit_logistic, refuse_constant
from firstrun.models.common.learner import class_loss
from firstrun.models.common.projection import WIDEST, Scatter
from firstrun.models.plants import decision, validation
from firstrun.models.plants.custom import PlantClassifier
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.plot_model import PlotBaseline
from firstrun.models.plants.settings import PlantSettings, PlotSettings
from firstrun.models.plants.validation import TestShape

# Photos of one plant are near copies, so n of them weigh as n ** (1 - PLANT_DISCOUNT) do. From cross-validation on the
# training set of 2011.
PLANT_DISCOUNT = 0.5


def train(data: tuple[LabelledPhotos, TestShape], folder: ModelFolder, settings: PlantSettings) -> PlantBaseline:
    """Train the baseline of the editions that judge single plants."""
    labelled, shape = data
    labels, weights = labelled.labels, _vote_weights(labelled.photos, settings)
    split = folder.kept_split(labelled.names, labelled.validation, partial(labelled.split, settings))
    prior = decision.log_shares(labels[split.final], weights[split.final], len(labelled.species))

    # For each fold, and last for all photos: the heads whose logits are added up.
    with devices.running(settings) as runtime:
        training = Training(runtime, folder, settings, split, {"label": labels}, weights)
        branch, tested, kept = _features(training, labelled, prior)
        blocks, features = branch.backbone.blocks, tested.all()
        last = features if kept is tested else kept.all()
        if settings.method == "plain":
            heads = _logistic_heads(training, features[:, : blocks[0]], last[:, : blocks[0]], len(prior))
        elif settings.lda:
            by_plant = weights * plant_sizes(labelled.photos) ** -PLANT_DISCOUNT
            heads = lda_heads(features, last, blocks, labels, by_plant, split.train_masks, runtime.device)
        else:
            heads = [[head] for head in _trained_heads(training, features, last, blocks, prior)]

    # The held-out photos set the weight of each head, of the view and of the prior.
    rows = split.held_rows
    held = [labelled.photos[row] for row in rows]
    sources = np.dstack([held_out_logits(own, features, split.held).numpy() for own in zip(*heads, strict=True)])
    sources *= features[rows].any(1)[:, None, None]
    views = decision.view_codes(labelled.photos, settings.views)
    tables = np.stack([decision.view_logs(views[mask], labels[mask], len(prior)) for mask in split.train_masks])
    by_view = tables[split.held[rows], views[rows]]
    scales, view_weight, power = np.ones(1), 0.0, 0.0
    if settings.method != "plain":
        shares = validation.view_weights(held, shape) / plant_sizes(held)
        scales, view_weight, power = decision.calibrate(sources, by_view, prior, labels[rows], shares)
    evidence, prior = sources @ scales + view_weight * by_view, power * prior

    # They also choose the rule of fusion.
    if held:
        scores = validation.rule_scores(held, labels[rows], evidence, prior, shape, settings.seed)
    else:
        warn("no species has two observations, so nothing was validated or calibrated")
        scores = {"product": 0.0}
    rule = "product" if settings.method == "plain" else validation.best_rule(scores)

    head = Head.weighted_sum(heads[-1], scales.tolist())
    model = PlantBaseline(branch.backbone, settings, labelled.species, labelled.species_names, head, folder.task, rule)
    model.class_prior.copy_(torch.from_numpy(prior))
    model.view_logs.copy_(torch.from_numpy(view_weight * tables[-1]))
    model.sureness.fit(tested, kept, blocks[0], labels, split, evidence + prior)
    model.validation = {"held_out_photos": len(held), "rule": rule}
    if held:
        by_photo = softmax(evidence + prior, 1)
        fused = decision.fuse(model.rule, evidence, prior, decision.members_of(held))
        labelled.write_held_out(folder.path / HELD_OUT, rows, split.held[rows], by_photo, fused[decision.owners(held)])
        model.validation |= {
            "official_observation_score": decision.official_scores(held, labels[rows], by_photo, fused).score,
            "official_image_score": decision.official_scores(held, labels[rows], by_photo, None).score,
            "observation_score": scores,
            "note": "official_*: as `score` counts the held-out photos; each rule's: at the test's sizes and views",
        }
    return model


def train_for_plots(labelled: LabelledPhotos, folder: ModelFolder, settings: PlotSettings) -> PlotBaseline:
    """Train the baseline of PlantCLEF 2025. Its features are too many for memory, and are streamed from the cache."""
    labels, weights = labelled.labels, np.ones(len(labelled.photos))
    split = folder.kept_split(labelled.names, 0, lambda: labelled.split(settings).thinned(settings.split_seed))
    prior, rows = decision.log_shares(labels, weights, len(labelled.species)), split.held_rows
    with devices.running(settings) as runtime:
        training = Training(runtime, folder, settings, split, {"label": labels}, weights)
        branch, tested, kept = _features(training, labelled, prior)
        heads = _trained_heads(training, tested, kept, branch.backbone.blocks, prior)

    model = PlotBaseline(branch.backbone, settings, labelled.species, labelled.species_names, heads[-1])
    logits = held_out_logits(heads, tested, split.held).numpy()
    model.sureness.fit(tested, kept, branch.backbone.blocks[0], labels, split, logits)
    model.validation = {"held_out_photos": len(rows)}
    if len(rows):
        labelled.write_held_out(folder.path / HELD_OUT, rows, split.held[rows], softmax(logits, 1), None)
        ranks = decision.true_ranks(logits, labels[rows])
        model.validation |= {
            "accuracy": float(np.mean(ranks == 1)),
            "mean_reciprocal_rank": float(np.mean(reciprocal(ranks))),
            "note": "of single plants; the training set has no labelled plot, so F1 cannot be validated",
        }
    return model


def plant_sizes(photos: Sequence[Photo]) -> np.ndarray:
    """Return, for each photo, how many of these photos its observation has."""
    sizes = Counter(photo.observation for photo in photos)
    return np.array([sizes[photo.observation] for photo in photos], float)


def lda_heads(
    features: np.ndarray,
    last: np.ndarray,
    blocks: Sequence[int],
    labels: np.ndarray,
    weights: np.ndarray,
    masks: np.ndarray,
    device: torch.device,
) -> list[list[Head]]:
    """Fit LDA for each mask, and for the last on the features `last`: on the first block alone, and on all of them.

    Earlier layers tell similar leaves apart, but also remember each plant's background. Which weighs more depends on
    the data, so calibration mixes the two.
    """
    if features.shape[1] > WIDEST:
        raise InputError(f"LDA takes at most {WIDEST:,} features, not {features.shape[1]:,}; add lda=false")
    widths, scatter = sorted({blocks[0], sum(blocks)}), Scatter(features, blocks, labels, weights, device)
    heads = [scatter.heads(mask, widths) for mask in masks[:-1]]
    scatter = scatter if last is features else Scatter(last, blocks, labels, weights, device)
    return [*heads, scatter.heads(masks[-1], widths)]


def _vote_weights(photos: Sequence[Photo], settings: PlantSettings) -> np.ndarray:
    """Return each photo's weight. One without a vote counts as a middling one, and is never filtered out."""
    weights = np.array([max(photo.vote or 3, 1) / 3 if settings.vote_weights else 1.0 for photo in photos])
    weights *= [not photo.vote or photo.vote >= settings.least_vote for photo in photos]
    if not weights.any():
        raise InputError(f"no photo has a vote of {settings.least_vote} or more; lower least_vote")
    return weights


def _features(
    training: Training, labelled: LabelledPhotos, prior: np.ndarray
) -> tuple[Branch, CachedArray, CachedArray]:
    """Return the branch, fine-tuned if the settings ask for that; the features to validate on; and those to keep."""
    settings, sources, species = training.settings, labelled.sources, labelled.species
    branch = PlantBaseline.new_branches(settings)["photo"]
    branch.adapt(sources, len(labelled.photos) - labelled.validation, settings)
    smoothing = settings.label_smoothing
    module = partial(PlantClassifier, classes=species, class_prior=prior.tolist(), label_smoothing=smoothing)
    if settings.finetune:
        training = replace(training, targets={**training.targets, **score_keys(labelled.photos)})
    tuning = Tuning(training, {"photo": branch}, {"photo": sources}, module, len(species))
    tested, kept = tuning.features(partial(branch.features, training.runtime, sources, settings.finetune))
    refuse_constant(tested[np.arange(0, len(tested), len(tested) // 256 + 1)])
    training.folder.samples["photo"] = FeatureSample.of(sources, kept)
    return branch, tested, kept


def _logistic_heads(training: Training, tested: np.ndarray, kept: np.ndarray, species: int) -> list[list[Head]]:
    """Fit the plain recipe for each fold, and for all photos."""
    masks = training.split.train_masks & tested.any(1) & (training.weights > 0)
    tokens, labels = [tested] * (len(masks) - 1) + [kept], training.targets["label"]
    return [[fit_logistic(own[mask], labels[mask], species)] for own, mask in zip(tokens, masks, strict=True)]


def _trained_heads(training: Training, tested: Rows, kept: Rows, blocks: list[int], prior: np.ndarray) -> list[Head]:
    """Train with a balanced softmax (Ren et al. 2020): it adds the prior, so the logits need not learn it."""
    on_device = torch.from_numpy(prior).to(training.runtime.device)

    def loss(output: Tensor, batch: Batch) -> Tensor:
        return class_loss(output + on_device.to(output.device), batch)

    heads = Bank(training, loss, [len(prior)]).heads({"photo": tested}, {"photo": kept}, {"photo": blocks})
    return [own["photo"] for own in heads]
