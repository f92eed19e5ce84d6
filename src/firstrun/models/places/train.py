"""Training for places: a memory of the training frames, and a boundary that is set by leaving rooms out."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero, is_rank_zero
from firstrun.datasets.places.labelled import Frames
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.datasets.splits import SPLIT, Split, write_split
from firstrun.engine import devices
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.loading import backbone_of
from firstrun.models.places import decision
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import NO_MATCH, Memory, leave_one_room_out
from firstrun.models.places.model import PlaceBaseline
from firstrun.models.places.settings import PlaceSettings

_NOT_COVERED = (
    "other light than these frames have, and rooms unlike any in training; expect less on a test"
)


def train(
    data: tuple[Frames, Sources], folder: ModelFolder, settings: PlaceSettings
) -> PlaceBaseline:
    """Train the baseline: remember each training frame's regions, and set the levels of known and unknown rooms."""
    frames, sources = data
    split = Split.named(frames.trains.sum(), (~frames.trains).sum(), settings)
    if is_rank_zero():
        write_split(folder.path / SPLIT, [photo.name for photo in frames.photos], split)

    with devices.running(settings) as runtime:
        backbone = backbone_of(settings)
        if settings.finetune:
            # On the training frames only, even with `refit`, or validation would judge frames that the backbone knows.
            training = Training(
                runtime,
                folder,
                settings,
                split,
                {"label": frames.labels},
                np.ones(len(frames.labels)),
            )
            smoothing, branches = (
                settings.label_smoothing,
                {"photo": Branch.of_photos(backbone, tuned=True)},
            )
            module = partial(
                PlaceRecognizer, classes=frames.rooms, label_smoothing=smoothing, gives_logits=True
            )
            Tuning(training, branches, {"photo": sources}, module, len(frames.rooms)).finetune()
        model = PlaceBaseline(backbone, settings, frames.rooms)
        features = model.network.features(runtime, sources).all()
        exit_unless_rank_zero()
    folder.samples["photo"] = FeatureSample.of(sources, features)

    usable, points, labels = (
        present(features),
        torch.from_numpy(features),
        torch.from_numpy(frames.labels),
    )
    final, taught, named = split.final & usable, frames.trains & usable, ~frames.trains & usable
    if model.plain:
        model.head = fit_logistic(
            features[final, : backbone.blocks[0]], frames.labels[final], len(frames.rooms)
        )
        return model.eval()

    # Each frame is matched with the training frames, without those right beside it.
    hidden = torch.from_numpy(decision.neighbours(frames.sequence)[:, taught])
    trial = Memory(len(frames.rooms)).fit(points[taught], labels[taught], torch.zeros(2))
    likeness = torch.cat(
        [trial(*part) for part in zip(points.split(512), hidden.split(512), strict=True)]
    )
    model.memory.fit(
        points[final], labels[final], leave_one_room_out(likeness[usable], labels[usable])
    )

    judged = named if named.any() else taught
    scores = _scores_by_unknown_room(model, likeness[judged], frames.labels[judged].tolist())
    model.validation = {"held_out_frames": int(judged.sum()), "not_covered": _NOT_COVERED}
    model.validation |= {"score_with_this_room_unknown": scores}
    return model


def _scores_by_unknown_room(
    model: PlaceBaseline, likeness: Tensor, labels: Sequence[int]
) -> dict[str, dict[str, float]]:
    """Return the score of both runs on held-out likenesses, with each room unknown in turn."""
    rooms, settings, scores = model.classes, model.settings, {}
    for left_out, room in enumerate(rooms):
        without = likeness.index_fill(1, torch.tensor(left_out), NO_MATCH)
        truths = [UNKNOWN if label == left_out else rooms[label] for label in labels]
        alone = (
            model.memory.logits(without, settings.boundary, settings.unknown_share)
            .softmax(1)
            .numpy()
        )
        both = {"obligatory": alone, "optional": decision.forward_filter(alone)}
        scores[room] = {
            name: sum(map(room_points, decision.decide(own, rooms), truths))
            for name, own in both.items()
        }
    return scores
