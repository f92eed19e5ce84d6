"""Training for vegetation plots: species heads on single plants, whose features are streamed from the cache."""

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants.labelled import LabelledPhotos
from firstrun.datasets.plants.scoring import reciprocal
from firstrun.datasets.splits import write_held_out
from firstrun.engine import devices
from firstrun.engine.folder import ModelFolder
from firstrun.models.plants.decision import true_ranks
from firstrun.models.plants.settings import PlotSettings
from firstrun.models.plants.species import SpeciesModel, embed


def train(labelled: LabelledPhotos, folder: ModelFolder, settings: PlotSettings) -> SpeciesModel:
    split = labelled.split(settings).thinned(settings.split_seed)
    with devices.running(settings) as runtime:
        embedded = embed(runtime, folder, settings, labelled, split, np.ones(len(labelled.photos)))
        refitted = None if embedded.refitted is None else {"photo": embedded.refitted}
        heads, logits = embedded.bank.heads({"photo": embedded.features}, {"photo": embedded.blocks}, refitted)
    model, rows = embedded.model, split.held_rows
    model["heads"] = heads.stored()
    model["validation"] = {"held_out_photos": len(rows)}
    chances = softmax(logits[:, 0], 1)
    write_held_out(folder.path, [labelled.photos[row].name for row in rows], model["species"], chances)
    if len(rows):
        ranks = true_ranks(chances, labelled.labels[rows])
        model["validation"] |= {
            "accuracy": float(np.mean(ranks == 1)),
            "mean_reciprocal_rank": float(np.mean(reciprocal(ranks))),
            "note": "of single plants; the training set has no labelled plot, so F1 cannot be validated",
        }
    return model
