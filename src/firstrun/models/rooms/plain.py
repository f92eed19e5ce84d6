"""The plain recipe for rooms and objects, which the baseline is measured against.

Logistic regressions on the class token of one input, which is the photo unless the settings ask
for depth. There are no patch heads, no names and no calibration.
"""

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import Rows
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import Split
from firstrun.engine import devices
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.bank import held_out_logits
from firstrun.models.common.branches import present
from firstrun.models.common.heads import Head, fit_logistic, is_present
from firstrun.models.rooms import train as steps
from firstrun.models.rooms.features import TrainingFeatures
from firstrun.models.rooms.held_out import score_held_out
from firstrun.models.rooms.model import Features, RoomBaseline
from firstrun.models.rooms.pipeline import PlainPipeline
from firstrun.models.rooms.settings import RoomSettings

UNREADABLE_LOGIT = -30  # For every label, so that such a frame claims no object.


class PlainRooms(RoomBaseline):
    """The baseline's layers, of which only one input's head is used."""

    pipeline_class = PlainPipeline
    implements = "plain"
    stored_as = "RoomBaseline"

    def classify(self, features: Features) -> Tensor:
        """Return the head's (B, R + O) logits, which are not calibrated."""
        name = self.inputs[0]
        logits = self.heads[name](features[name])
        return torch.where(is_present(features[name]), logits, UNREADABLE_LOGIT)


def train(data: steps.RoomTraining, folder: ModelFolder, settings: RoomSettings) -> RoomBaseline:
    """Fit the regressions on all frames; and on each fold, only to report a held-out score."""
    labelled, all_sources = data
    name = next(iter(all_sources))
    sources = {name: all_sources[name]}
    steps.refuse_degrade(settings)
    split = steps.split_by_scene(labelled, folder, settings)
    prior = steps.prior_logits(labelled, split)

    with devices.running(settings) as runtime:
        training = steps.new_training(runtime, folder, settings, split, labelled)
        branches = steps.prepare_branches(labelled, sources, settings)
        features = steps.extract_features(training, labelled, sources, branches)
        heads = fit_logistic_heads(features, name, labelled, split)
        model = steps.build_model(PlainRooms, data, settings, features, {name: heads[-1]}, prior)

    logits = held_out_logits(heads, features.validation.frames[name], split.held)
    model.validation = score_held_out(model, {name: logits}, labelled, split, folder.path)
    return model.eval()


def fit_logistic_heads(
    features: TrainingFeatures, name: str, labelled: LabelledFrames, split: Split
) -> list[Head]:
    """Return a head on this input's class token for each fold, and last for all frames."""
    token_width = features.branches[name].backbone.blocks[0]
    *fold_masks, final_mask = split.train_masks
    heads = []
    for mask in fold_masks:
        heads.append(_fit_head(features.validation.frames[name], token_width, labelled, mask))
    heads.append(_fit_head(features.final.frames[name], token_width, labelled, final_mask))
    return heads


def _fit_head(features: Rows, token_width: int, labelled: LabelledFrames, mask: np.ndarray) -> Head:
    """Fit one regression for the rooms and one for each object, and join them into one head."""
    rows = np.flatnonzero(mask & present(features))
    tokens = features[rows][:, :token_width]

    rooms = fit_logistic(tokens, labelled.rooms[rows], len(labelled.vocabulary.rooms)).linear
    weights: list[Tensor] = [rooms.weight]
    biases: list[Tensor] = [rooms.bias]
    for is_seen in labelled.objects[rows].T:
        linear = fit_logistic(tokens, is_seen.astype(int), 2).linear
        # The object's logit is that of "present", less that of "absent".
        weights.append(linear.weight.diff(dim=0))
        biases.append(linear.bias.diff())
    return Head.with_weights(torch.cat(weights), torch.cat(biases))
