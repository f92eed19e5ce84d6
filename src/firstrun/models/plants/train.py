"""Training the plant baseline. `train` names the steps, and they follow it in order.

Every photo is held out once, with its whole observation, and is then classified by heads that have
not seen it. Those held-out answers set the calibration and choose the rule of fusion. The model
keeps the heads that were fitted on all photos.

`plain.py` and `plot_train.py` borrow some of these steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import CachedArray, Rows
from firstrun.datasets.plants.labelled import LabelledPhotos, score_keys
from firstrun.datasets.plants.photo import NO_VIEW, Photo
from firstrun.datasets.splits import Split
from firstrun.engine import devices
from firstrun.engine.feed import Batch
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import InputError
from firstrun.models.common.bank import Bank, held_out_logits
from firstrun.models.common.branches import Branch
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import Head, check_features_vary
from firstrun.models.common.lda import MAX_WIDTH, Scatter
from firstrun.models.common.learner import class_loss
from firstrun.models.plants import validation
from firstrun.models.plants.calibration import (
    Calibration,
    fit_calibration,
    log_class_prior,
    log_view_given_species,
)
from firstrun.models.plants.custom import PlantClassifier
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.reading import PlantTraining, observation_sizes, view_codes
from firstrun.models.plants.settings import PlantSettings
from firstrun.models.plants.validation import HeldOut, TestShape

# Photos of one plant are near duplicates, so each gets the weight 1 / n ** PLANT_DISCOUNT, where n
# is that plant's number of photos. From cross-validation on the training set of 2011.
PLANT_DISCOUNT = 0.5
MIDDLING_VOTE = 3  # Of the quality votes, from 1 to 5.
CHECKED_PHOTOS = 256  # So many are looked at to see that the features vary at all.


def train(data: PlantTraining, folder: ModelFolder, settings: PlantSettings) -> PlantBaseline:
    """Extract features, fit the heads on each fold, and calibrate them on the held-out photos."""
    labelled = data.labelled
    split = split_by_observation(labelled, folder, settings)
    weights = vote_weights(labelled.photos, settings)
    log_prior = training_prior(labelled, split, weights)

    with devices.running(settings) as runtime:
        training = Training(runtime, folder, settings, split, {"label": labelled.labels}, weights)
        features = extract_features(training, labelled, log_prior)
        heads = fit_heads(training, labelled, features, log_prior, settings)

    logits = predict_held_out(heads, features, split)
    views = count_views(labelled, split, settings)
    calibration = calibrate(logits, views, log_prior, labelled, split, data.test_shape)
    held_out = HeldOut(
        labelled,
        split,
        logits @ calibration.head_weights + calibration.view_weight * views.held_out,
        calibration.prior_weight * log_prior,
    )
    rule_scores = validation.score_rules(held_out, data.test_shape, settings.split_seed)

    model = PlantBaseline(
        features.branch.backbone,
        settings,
        labelled.species,
        labelled.species_names,
        head=merge_heads(heads, calibration),
        task=folder.task,
        rule=validation.best_rule(rule_scores),
    )
    model.class_prior.copy_(torch.from_numpy(held_out.log_prior))
    model.view_logs.copy_(torch.from_numpy(calibration.view_weight * views.final))
    fit_confidence(model, features, labelled, split, held_out.logits)
    model.validation = validation.summarise(model, held_out, rule_scores, folder.path)
    return model


# The split, and what each photo weighs.


def split_by_observation(
    labelled: LabelledPhotos, folder: ModelFolder, settings: PlantSettings
) -> Split:
    """Return folds that keep each observation whole. A training that resumes keeps its own.

    Returns:
        A Split, which has
        - `fit`, a (folds, photos) mask of what each fold's heads learn from;
        - `final`, a (photos,) mask of what the model's own heads learn from;
        - `train_masks`, those two stacked;
        - `held`, the (photos,) number of the fold that holds each out, or -1;
        - `held_rows`, the rows of the photos that some fold holds out.
    """
    return folder.kept_split(labelled.names, labelled.validation, partial(labelled.split, settings))


def vote_weights(photos: Sequence[Photo], settings: PlantSettings) -> np.ndarray:
    """Return each photo's weight: 1, unless the settings ask to heed its quality vote."""
    weights = np.ones(len(photos))
    for row, photo in enumerate(photos):
        if not photo.vote:  # It counts as a middling one, and is never filtered out.
            continue
        if photo.vote < settings.least_vote:
            weights[row] = 0
        elif settings.vote_weights:
            weights[row] = max(photo.vote, 1) / MIDDLING_VOTE
    if not weights.any():
        raise InputError(f"no photo has a vote of {settings.least_vote} or more; lower least_vote")
    return weights


def training_prior(labelled: LabelledPhotos, split: Split, weights: np.ndarray) -> np.ndarray:
    """Return the (species,) log shares among the photos that the final heads learn from."""
    rows = split.final
    return log_class_prior(labelled.labels[rows], weights[rows], len(labelled.species))


# Features.


@dataclass
class Features:
    """The (photos, D) features of all training photos, and the branch that gave them.

    The two arrays are one object, except with `finetune` and `refit`. The backbone is then tuned
    on after validation, with the held-out photos too, and `final` comes from that one.
    """

    branch: Branch
    for_folds: CachedArray  # For the folds' heads, and so for validation.
    final: CachedArray  # For the heads that the model keeps.

    @cached_property
    def fold_array(self) -> np.ndarray:
        """`for_folds`, read into memory."""
        return self.for_folds.all()

    @cached_property
    def final_array(self) -> np.ndarray:
        """`final`, read into memory."""
        if self.final is self.for_folds:
            return self.fold_array
        return self.final.all()


def extract_features(
    training: Training, labelled: LabelledPhotos, log_prior: np.ndarray
) -> Features:
    """Describe every photo, after fine-tuning the backbone if the settings ask for that."""
    settings = training.settings
    sources = labelled.sources
    branch = PlantBaseline.new_branches(settings)["photo"]
    # Fisher vectors learn their vocabulary here, and never from a named validation set.
    branch.adapt(sources, len(labelled.photos) - labelled.validation, settings)

    if settings.finetune:
        # The best epoch is chosen by the official score, which groups photos by these keys.
        training = replace(training, targets={**training.targets, **score_keys(labelled.photos)})
    make_module = partial(
        PlantClassifier,
        classes=labelled.species,
        class_prior=log_prior.tolist(),
        label_smoothing=settings.label_smoothing,
    )
    tuning = Tuning(
        training, {"photo": branch}, {"photo": sources}, make_module, len(labelled.species)
    )
    extract = partial(branch.features, training.runtime, sources, from_pixels=settings.finetune)
    features = Features(branch, *tuning.features(extract))

    step = len(labelled.photos) // CHECKED_PHOTOS + 1
    check_features_vary(features.for_folds[np.arange(0, len(labelled.photos), step)])
    training.folder.samples["photo"] = FeatureSample.of(sources, features.final)
    return features


# Heads.


@dataclass(frozen=True)
class FoldHeads:
    """One kind of head, fitted several times. Each maps (B, D) features to (B, C) logits."""

    by_fold: list[Head]  # Head k has learned from the photos `split.fit[k]`.
    final: Head  # It has learned from `split.final`.


def fit_heads(
    training: Training,
    labelled: LabelledPhotos,
    features: Features,
    log_prior: np.ndarray,
    settings: PlantSettings,
) -> list[FoldHeads]:
    """Fit each kind of head that the model mixes. Calibration finds the weight of each kind.

    A head of your own is any module on the CPU that maps (B, D) features to (B, C) log-likelihoods,
    without the prior, and that has a `spec` of plain values. Fit it here, seeded by
    `settings.seed`; scale it in `merge_heads`; and rebuild it in `PlantBaseline.__init__`.
    """
    if settings.lda:
        return fit_lda_heads(training, labelled, features)
    blocks = features.branch.backbone.blocks
    return [
        fit_softmax_heads(training, features.fold_array, features.final_array, blocks, log_prior)
    ]


def fit_lda_heads(
    training: Training, labelled: LabelledPhotos, features: Features
) -> list[FoldHeads]:
    """Fit two kinds of LDA: on the last layer's class token alone, and on all the features.

    Earlier layers tell similar leaves apart, but also remember each plant's background. Which of
    the two matters more depends on the data.
    """
    blocks = features.branch.backbone.blocks
    if sum(blocks) > MAX_WIDTH:
        raise InputError(
            f"LDA takes at most {MAX_WIDTH:,} features, not {sum(blocks):,}; add lda=false"
        )
    widths = sorted({blocks[0], sum(blocks)})  # One kind, if the backbone has only one block.
    weights = training.weights * observation_sizes(labelled.photos) ** -PLANT_DISCOUNT
    device = training.runtime.device

    scatter = Scatter(features.fold_array, blocks, labelled.labels, weights, device)
    by_fold = [scatter.heads(train_mask, widths) for train_mask in training.split.fit]
    if features.final is not features.for_folds:
        scatter = Scatter(features.final_array, blocks, labelled.labels, weights, device)
    final = scatter.heads(training.split.final, widths)

    kinds = []
    for kind in range(len(widths)):
        kinds.append(FoldHeads([heads[kind] for heads in by_fold], final[kind]))
    return kinds


def fit_softmax_heads(
    training: Training,
    validation_features: Rows,
    final_features: Rows,
    blocks: Sequence[int],
    log_prior: np.ndarray,
) -> FoldHeads:
    """Train a linear head by gradient descent, with a balanced softmax (Ren et al. 2020).

    The loss adds the prior to the logits, so the head learns log-likelihoods.
    """
    prior = torch.from_numpy(log_prior).to(training.runtime.device)

    def balanced_loss(logits: Tensor, batch: Batch) -> Tensor:
        # The bank also calls this on the CPU, to choose its penalty.
        return class_loss(logits + prior.to(logits.device), batch)

    bank = Bank(training, balanced_loss, parts=[len(log_prior)])
    fitted = bank.heads(
        {"photo": validation_features}, {"photo": final_features}, {"photo": blocks}
    )
    heads = [by_input["photo"] for by_input in fitted]
    return FoldHeads(by_fold=heads[:-1], final=heads[-1])


# Calibration.


def predict_held_out(heads: Sequence[FoldHeads], features: Features, split: Split) -> np.ndarray:
    """Return (held-out photos, C, kinds of head) logits, each from a head that never saw it."""
    array = features.fold_array
    by_kind = []
    for kind in heads:
        by_kind.append(held_out_logits([*kind.by_fold, kind.final], array, split.held).numpy())
    logits = np.dstack(by_kind)
    # As in `classify`, a photo that could not be read is no evidence.
    logits[~array[split.held_rows].any(axis=1)] = 0
    return logits


@dataclass(frozen=True)
class ViewEvidence:
    """Log P(view | species), as counted on the training photos."""

    held_out: np.ndarray  # (held-out photos, C): for each one's view, by its own fold's counts.
    final: np.ndarray  # (views, C): the table that the model keeps.


def count_views(labelled: LabelledPhotos, split: Split, settings: PlantSettings) -> ViewEvidence:
    """Count how often each species is shown in each view, for each fold and for all photos."""
    if settings.views:
        views = view_codes(labelled.photos)
    else:
        views = np.full(len(labelled.photos), NO_VIEW)

    tables = []
    for mask in split.train_masks:
        table = log_view_given_species(views[mask], labelled.labels[mask], len(labelled.species))
        tables.append(table)
    rows = split.held_rows
    held_out = np.stack(tables)[split.held[rows], views[rows]]
    return ViewEvidence(held_out, final=tables[-1])


def calibrate(
    logits: np.ndarray,
    views: ViewEvidence,
    log_prior: np.ndarray,
    labelled: LabelledPhotos,
    split: Split,
    test_shape: TestShape,
) -> Calibration:
    """Fit the weight of each kind of head, of the view and of the prior, on the held-out photos."""
    photos = [labelled.photos[row] for row in split.held_rows]
    # Each observation counts once, and each view as often as the test has it.
    weights = validation.view_weights(photos, test_shape) / observation_sizes(photos)
    labels = labelled.labels[split.held_rows]
    return fit_calibration(logits, views.held_out, log_prior, labels, weights)


def merge_heads(heads: Sequence[FoldHeads], calibration: Calibration) -> Head:
    """Return the model's one head, whose logits are the calibrated sum of the final heads'.

    Linear heads add up weight by weight. A head that is not linear would here take its weight as a
    factor on its last layer.
    """
    final_heads = [kind.final for kind in heads]
    return Head.weighted_sum(final_heads, calibration.head_weights.tolist())


def fit_confidence(
    model: PlantBaseline,
    features: Features,
    labelled: LabelledPhotos,
    split: Split,
    logits: np.ndarray,
) -> None:
    """Teach `identify` when to call an answer sure, from the held-out photos' logits."""
    model.sureness.fit(
        features.for_folds,
        features.final,
        token_width=features.branch.backbone.blocks[0],
        labels=labelled.labels,
        split=split,
        logits=logits,
    )
