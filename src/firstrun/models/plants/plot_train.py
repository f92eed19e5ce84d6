"""Training the baseline of PlantCLEF 2025: a classifier of single plants, for the plots' tiles.

It takes the steps of `train.py`, less LDA and calibration. The training set has 1.4 million photos,
so the features stay in the cache and are streamed.
"""

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants.labelled import LabelledPhotos
from firstrun.datasets.plants.scoring import reciprocal
from firstrun.datasets.splits import HELD_OUT, Split, count_held_out
from firstrun.engine import devices
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.bank import held_out_logits
from firstrun.models.plants import train as steps
from firstrun.models.plants.held_out import true_ranks
from firstrun.models.plants.plot_model import PlotBaseline
from firstrun.models.plants.settings import PlotSettings


def train(labelled: LabelledPhotos, folder: ModelFolder, settings: PlotSettings) -> PlotBaseline:
    """Extract features, train a linear head, and measure it on held-out single plants."""

    def make_split() -> Split:
        return labelled.split(settings).thinned(settings.split_seed)

    split = folder.kept_split(labelled.names, 0, make_split)
    weights = np.ones(len(labelled.photos))
    log_prior = steps.training_prior(labelled, split, weights)

    with devices.running(settings) as runtime:
        training = Training(runtime, folder, settings, split, {"label": labelled.labels}, weights)
        features = steps.extract_features(training, labelled, log_prior)
        backbone = features.branch.backbone
        heads = steps.fit_softmax_heads(
            training, features.for_folds, features.final, backbone.blocks, log_prior
        )

    logits = held_out_logits([*heads.by_fold, heads.final], features.for_folds, split.held).numpy()
    model = PlotBaseline(backbone, settings, labelled.species, labelled.species_names, heads.final)
    steps.fit_confidence(model, features, labelled, split, logits)
    model.validation = summarise(labelled, split, logits, folder)
    return model


def summarise(
    labelled: LabelledPhotos, split: Split, logits: np.ndarray, folder: ModelFolder
) -> dict[str, object]:
    """Write the held-out photos' probabilities, and return the figures that `train` prints."""
    rows = split.held_rows
    if not len(rows):
        return {"held_out_photos": 0}

    probabilities = softmax(logits, axis=1)
    labelled.write_held_out(folder.path / HELD_OUT, rows, split.held[rows], probabilities, None)
    ranks = true_ranks(logits, labelled.labels[rows])
    return {
        "held_out_photos": len(rows),
        **count_held_out(labelled.labels[rows], len(labelled.species), "species"),
        "accuracy": float(np.mean(ranks == 1)),
        "mean_reciprocal_rank": float(np.mean(reciprocal(ranks))),
        "note": (
            "of single plants; the training set has no labelled plot, so F1 cannot be validated"
        ),
    }
