"""Training for places: a memory of the training frames, and a boundary that is set by leaving rooms out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero, is_rank_zero
from firstrun.datasets.places.labelled import Frames
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.datasets.splits import SPLIT, Split, write_split
from firstrun.engine import devices
from firstrun.engine.folder import ModelFolder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.loading import backbone_of, store_backbone
from firstrun.models.places import decision
from firstrun.models.places.decision import Levels
from firstrun.models.places.memory import Memory, RegionEncoder, likeness, remember
from firstrun.models.places.model import METHODS, PlaceRecognizer, PlainPlaces
from firstrun.models.places.settings import CHANGES, GRID, Change, Method, PlaceSettings

_NOT_COVERED = "other light than these frames have, and rooms unlike any in training; expect less on a test"


def regions_of(runtime: devices.Runtime, backbone: Backbone, sources: Sources, change: Change | None) -> np.ndarray:
    """(frames, regions, values)."""
    features = Branch(RegionEncoder(backbone, change), PhotoDecoder(backbone.size)).features(runtime, sources)
    return features.all().reshape(len(features), GRID**2, -1)


def _scores_by_unknown_room(
    held_out: np.ndarray,
    labels: np.ndarray,
    rooms: Sequence[str],
    levels: Levels,
    method: Method,
    unknown_share: float,
) -> dict[str, dict[str, float]]:
    """The score of both runs on the held-out likenesses, with each room unknown in turn."""
    scores = {}
    for left_out, room in enumerate(rooms):
        without = np.where(np.arange(len(rooms)) == left_out, np.nan, held_out)
        truths = [UNKNOWN if label == left_out else rooms[label] for label in labels]
        alone = softmax(decision.logits(without, levels, method, unknown_share), 1)
        both = alone, decision.over_time(alone, method, unknown_share)
        points = [sum(map(room_points, decision.decide(probabilities, rooms), truths)) for probabilities in both]
        scores[room] = dict(zip(("obligatory", "optional"), points, strict=True))
    return scores


def fit_memory(
    copies: np.ndarray, frames: Frames, method: Method, refit: bool, unknown_share: float
) -> tuple[Memory, Levels, dict[str, Any]]:
    """`copies` is (changes, frames, regions, values), starting with the frames as filmed."""
    usable, count = present(copies[0, :, 0]), len(frames.rooms)
    taught, named = frames.trains & usable, ~frames.trains & usable
    # Changed copies would match themselves, so validation's memory holds only the frames as filmed.
    filmed = remember(copies[0, taught], frames.labels[taught])
    hidden = decision.neighbours(frames.sequence)[:, taught]
    held_out = likeness(filmed, copies[0], count, hidden)
    levels = decision.leave_one_room_out(held_out[usable], frames.labels[usable], method)
    judged = named if named.any() else taught
    figures: dict[str, Any] = {"held_out_frames": int(judged.sum()), "not_covered": _NOT_COVERED}
    trials = {"score_with_this_room_unknown": held_out[judged]}
    if len(copies) > 1:
        trials["the_same_in_grey_blur_and_a_step_aside"] = likeness(filmed, copies[1, judged], count, hidden[judged])
    for name, trial in trials.items():
        figures[name] = _scores_by_unknown_room(
            trial, frames.labels[judged], frames.rooms, levels, method, unknown_share
        )
    final = usable if refit else taught
    memory = remember(np.concatenate(copies[:, final]), np.tile(frames.labels[final], len(copies)))
    return memory, levels, figures


def train(data: tuple[Frames, Sources], folder: ModelFolder, settings: PlaceSettings) -> PlaceRecognizer:
    frames, sources = data
    split = Split.named(frames.trains.sum(), (~frames.trains).sum(), settings)
    if is_rank_zero():
        write_split(folder.path / SPLIT, [photo.name for photo in frames.photos], split)
    with devices.running(settings) as runtime:
        backbone = backbone_of(settings)
        if settings.finetune:
            # On the training frames only, even with `refit`, or validation would judge frames that the backbone knows.
            branches, files = {"photo": Branch.of_photos(backbone, tuned=True)}, {"photo": sources}
            module = partial(
                PlaceRecognizer, classes=frames.rooms, label_smoothing=settings.label_smoothing, gives_logits=True
            )
            targets, weights = {"label": frames.labels}, np.ones(len(frames.labels))
            Tuning(
                runtime, folder, settings, branches, files, module, len(frames.rooms), targets, weights, split
            ).finetune()
        stored: dict[str, Any] = {"method": settings.method, "rooms": frames.rooms, "tuned": settings.finetune}
        stored["backbone"] = store_backbone(backbone, settings.finetune)
        if settings.method == "plain":
            tokens = PlainPlaces.branch_of(backbone).features(runtime, sources).all()[:, : backbone.blocks[0]]
            exit_unless_rank_zero()
            rows = split.final & present(tokens)
            stored["logistic"] = fit_logistic(tokens[rows], frames.labels[rows], len(frames.rooms))
        else:
            changes = [None, *CHANGES[: settings.relight]]
            copies = np.stack([regions_of(runtime, backbone, sources, change) for change in changes])
            exit_unless_rank_zero()
            stored["memory"], stored["levels"], stored["validation"] = fit_memory(
                copies, frames, Method(boundary=settings.boundary), settings.refit, settings.unknown_share
            )
    return METHODS[settings.method](backbone, stored, settings)
