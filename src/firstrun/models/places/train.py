"""Training the baseline for places. `train` names the steps, and they follow it in order.

Nothing is learned by gradient, unless the backbone is fine-tuned first. The model remembers the
training frames. No frame of an unknown room is at hand, so each room plays the unknown one in turn:
that sets the scale of familiarity, and gives the score that `train` prints.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero, is_rank_zero
from firstrun.datasets.places.labelled import Frames
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.splits import SPLIT, Split, count_held_out, write_split
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.loading import backbone_of
from firstrun.models.places import decision
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import NO_MATCH, Memory
from firstrun.models.places.model import PlaceBaseline, margins, open_set_logits
from firstrun.models.places.settings import LEAD, PlaceSettings

PlaceTraining = tuple[Frames, Sources]  # The labelled frames, and their checked files.

MATCHED_AT_ONCE = 512  # Frames.
MIN_GAP = 1e-3  # Between the two levels. Familiarity is divided by it.
NOT_COVERED = (
    "other light than these frames have, and rooms unlike any in training; expect less on a test"
)


def train(data: PlaceTraining, folder: ModelFolder, settings: PlaceSettings) -> PlaceBaseline:
    """Remember the training frames' regions, and set the levels of known and unknown rooms."""
    frames, sources = data
    split = split_by_sequence(frames, folder, settings)

    with devices.running(settings) as runtime:
        backbone = prepare_backbone(runtime, data, split, folder, settings)
        model = PlaceBaseline(backbone, settings, frames.rooms)
        features = extract_features(runtime, model.network, sources, folder)

    masks = readable_frames(features, frames, split)
    labels = torch.from_numpy(frames.labels)
    likeness = held_out_likeness(features, frames, masks.training)
    levels = leave_one_room_out(likeness[masks.readable], labels[masks.readable])

    model.memory.fit(torch.from_numpy(features)[masks.final], labels[masks.final], levels)
    model.validation = score_held_out(model, likeness, frames, masks)
    return model


# The split, and the features.


def split_by_sequence(frames: Frames, folder: ModelFolder, settings: PlaceSettings) -> Split:
    """Hold out the sequence of --validation, if there is one, and write the split down."""
    split = Split.named(frames.trains.sum(), (~frames.trains).sum(), settings)
    if is_rank_zero():
        write_split(folder.path / SPLIT, [photo.name for photo in frames.photos], split)
    return split


def prepare_backbone(
    runtime: Runtime,
    data: PlaceTraining,
    split: Split,
    folder: ModelFolder,
    settings: PlaceSettings,
) -> Backbone:
    """Load the backbone, and tune it to classify the rooms if the settings ask for that."""
    backbone = backbone_of(settings)
    if not settings.finetune:
        return backbone

    frames, sources = data
    weights = np.ones(len(frames.labels))
    training = Training(runtime, folder, settings, split, {"label": frames.labels}, weights)
    branches = {"photo": Branch.of_photos(backbone, tuned=True)}
    make_module = partial(
        PlaceRecognizer,
        classes=frames.rooms,
        label_smoothing=settings.label_smoothing,
        gives_logits=True,
    )
    tuning = Tuning(training, branches, {"photo": sources}, make_module, len(frames.rooms))
    # On the training frames only, even with `refit`. Otherwise validation would judge frames that
    # the backbone knows.
    tuning.finetune()
    return backbone


def extract_features(
    runtime: Runtime, branch: Branch, sources: Sources, folder: ModelFolder
) -> np.ndarray:
    """Return the (frames, width) features of all frames. Only the first process returns."""
    features = branch.features(runtime, sources).all()
    exit_unless_rank_zero()
    folder.samples["photo"] = FeatureSample.of(sources, features)
    return features


@dataclass(frozen=True)
class FrameMasks:
    """Which frames serve for what, each as (frames,) booleans. All are of readable frames only."""

    readable: np.ndarray
    training: np.ndarray  # Those of the training sequences.
    validation: np.ndarray  # Those of the sequence that --validation names.
    final: np.ndarray  # Those that the model learns from.


def readable_frames(features: np.ndarray, frames: Frames, split: Split) -> FrameMasks:
    """Return the parts of the split, without the frames that could not be read."""
    readable = present(features)
    return FrameMasks(
        readable=readable,
        training=frames.trains & readable,
        validation=~frames.trains & readable,
        final=split.final & readable,
    )


# The scale of familiarity.


def held_out_likeness(features: np.ndarray, frames: Frames, is_remembered: np.ndarray) -> Tensor:
    """Return every frame's (frames, R) likeness to a memory of the marked frames.

    A frame is not matched with itself, nor with those right beside it, which show the same view.
    """
    points = torch.from_numpy(features)
    labels = torch.from_numpy(frames.labels)
    memory = Memory(len(frames.rooms))
    memory.fit(points[is_remembered], labels[is_remembered], levels=torch.zeros(2))
    hidden = torch.from_numpy(decision.neighbours(frames.sequence)[:, is_remembered])

    likeness = []
    for start in range(0, len(points), MATCHED_AT_ONCE):
        rows = slice(start, start + MATCHED_AT_ONCE)
        likeness.append(memory(points[rows], hidden[rows]))
    return torch.cat(likeness)


def leave_one_room_out(likeness: Tensor, rooms: Tensor, lead: float = LEAD) -> Tensor:
    """Measure the usual margin of a frame with its own room in the memory, and without it.

    Args:
        likeness: (frames, R), to a memory that lacks those frames and their neighbours.
        rooms: (frames,) the number of each one's true room.
        lead: as for `margins`.

    Returns:
        The (2,) levels: the median margin in an unknown room, and how much higher in a known one.
    """
    without_true_room = likeness.scatter(dim=1, index=rooms[:, None], value=NO_MATCH)
    known_level = _median_margin(likeness, lead) or 1.0
    # With only one room, nothing is left to match, and this level is a guess.
    unknown_level = _median_margin(without_true_room, lead) or known_level / 2
    return torch.tensor([unknown_level, max(known_level - unknown_level, MIN_GAP)])


def _median_margin(likeness: Tensor, lead: float) -> float | None:
    """Return the median margin of the frames that matched any room, or None if none did."""
    matched = likeness[likeness.amax(dim=1) > NO_MATCH]
    if not len(matched):
        return None
    return float(margins(matched, lead).quantile(0.5))


# Validation.


def score_held_out(
    model: PlaceBaseline, likeness: Tensor, frames: Frames, masks: FrameMasks
) -> dict[str, object]:
    """Score both runs with each room unknown in turn, and return the figures that `train` prints.

    The frames are those of the validation sequence, or without one, the training frames.
    """
    is_judged = masks.validation if masks.validation.any() else masks.training
    likeness = likeness[is_judged]
    labels = frames.labels[is_judged].tolist()
    rooms = model.classes
    settings = model.settings

    scores = {}
    for left_out, room in enumerate(rooms):
        truths = [UNKNOWN if label == left_out else rooms[label] for label in labels]
        without_room = likeness.index_fill(dim=1, index=torch.tensor(left_out), value=NO_MATCH)
        logits = open_set_logits(
            without_room, model.memory["levels"], settings.boundary, settings.unknown_share
        )
        obligatory = logits.softmax(dim=1).numpy()
        optional = model.filter_over_time(obligatory)
        scores[room] = {
            "obligatory": decision.score_probabilities(obligatory, rooms, truths),
            "optional": decision.score_probabilities(optional, rooms, truths),
        }

    return {
        "held_out_frames": int(is_judged.sum()),
        **count_held_out(frames.labels[is_judged], len(rooms), "rooms"),
        "not_covered": NOT_COVERED,
        "score_with_this_room_unknown": scores,
    }
