"""The plain recipe for plants, which the baseline is measured against.

Logistic regression on the class token, with no calibration, no prior and no view tags. The photos
of an observation are fused by their product.
"""

import numpy as np

from firstrun.engine import devices
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.heads import Head, fit_logistic
from firstrun.models.plants import fusion, validation
from firstrun.models.plants import train as steps
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.pipeline import PlainPipeline
from firstrun.models.plants.reading import PlantTraining
from firstrun.models.plants.settings import PlantSettings


class PlainPlants(PlantBaseline):
    """The baseline's layers, with a logistic head. Its prior and its table of views stay zero."""

    pipeline_class = PlainPipeline
    implements = "plain"
    stored_as = "PlantBaseline"
    min_probability = fusion.MIN_PROBABILITY  # Its probabilities are too sure to be given a veto.


def train(data: PlantTraining, folder: ModelFolder, settings: PlantSettings) -> PlainPlants:
    """Fit the regression on all photos; and on each fold, only to report a held-out score."""
    labelled = data.labelled
    split = steps.split_by_observation(labelled, folder, settings)
    weights = steps.vote_weights(labelled.photos, settings)

    with devices.running(settings) as runtime:
        training = Training(runtime, folder, settings, split, {"label": labelled.labels}, weights)
        tuning_prior = steps.training_prior(labelled, split, weights)
        features = steps.extract_features(training, labelled, tuning_prior)
        heads = fit_logistic_heads(training, features, len(labelled.species))

    logits = steps.predict_held_out([heads], features, split)[..., 0].astype(np.float64)
    held_out = validation.HeldOut(labelled, split, logits, np.zeros(len(labelled.species)))
    rule_scores = validation.score_rules(held_out, data.test_shape, settings.split_seed)

    model = PlainPlants(
        features.branch.backbone,
        settings,
        labelled.species,
        labelled.species_names,
        heads.final,
        folder.task,
    )
    steps.fit_confidence(model, features, labelled, split, logits)
    model.validation = validation.summarise(model, held_out, rule_scores, folder.path)
    return model


def fit_logistic_heads(
    training: Training, features: steps.Features, species_count: int
) -> steps.FoldHeads:
    """Fit scikit-learn's regression on the class token, for each fold and for all photos."""
    token_width = features.branch.backbone.blocks[0]
    labels = training.targets["label"]
    is_usable = features.fold_array[:, :token_width].any(axis=1) & (training.weights > 0)

    def fit(array: np.ndarray, train_mask: np.ndarray) -> Head:
        rows = train_mask & is_usable
        return fit_logistic(array[rows, :token_width], labels[rows], species_count)

    by_fold = [fit(features.fold_array, train_mask) for train_mask in training.split.fit]
    return steps.FoldHeads(by_fold, final=fit(features.final_array, training.split.final))
