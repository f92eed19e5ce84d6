"""Robot Vision 2009: a memory of the training frames, a boundary set by leaving rooms out, and a forward filter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from firstrun.datasets.robot2009 import UNKNOWN, read_rooms, read_sequence
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import Feed, Table
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import Backbone, load_backbone, restore_backbone, store_backbone
from firstrun.models.learner import Classifier, Schedule
from firstrun.models.robot2009 import decision
from firstrun.models.robot2009.memory import likeness, novelty, remember
from firstrun.models.robot2009.module import OpenRooms
from firstrun.models.robot2009.network import LIGHTINGS, Boundary, LitEncoder, RegionEncoder
from firstrun.models.robot2009.rehearsal import Rehearsal, folds_of, rehearse
from firstrun.pipelines import Model, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.pipelines.images import Branch, Training, describe_backbone, present, stored_size
from firstrun.pipelines.splits import Split
from firstrun.runs import robot2009 as runs
from firstrun.scoring.rooms import room_points
from firstrun.store import digest_of
from firstrun.store.sources import Sources, screened
from firstrun.tasks.robot2009 import Robot2009Settings
from firstrun.terminal import warn


def _regions(place: devices.Place, backbone: Backbone, sources: Sources, lighting: str = "as filmed") -> np.ndarray:
    """(frames, regions, values)."""
    features = extract(place, RegionEncoder(backbone, lighting), sources, PhotoDecoder(backbone.size)).all()
    return features.reshape(len(features), -1, backbone.region_width)


def _labelled(folder: Path, settings: Robot2009Settings) -> list[tuple[Path, str]]:
    sequence = read_sequence(folder)
    return list(zip(sequence.photos, read_rooms(sequence), strict=True))[: settings.limit]


def _fit_boundary(
    place: devices.Place, folder: ModelFolder, rehearsal: Rehearsal, settings: Robot2009Settings
) -> Boundary:
    count, network = rehearsal.seen.shape[1], Boundary()
    found = np.concatenate([rehearsal.seen, rehearsal.unseen])
    labels = np.concatenate([rehearsal.rooms, np.full(len(rehearsal.rooms), count)])
    # Every left-out room weighs the same: the corridor is half of the frames, and least like a room that is new.
    sizes = np.bincount(rehearsal.rooms)[rehearsal.rooms]
    weights = np.concatenate([np.ones(len(sizes)), 1 / sizes / np.mean(1 / sizes)]).astype(np.float32)
    answerable = np.append(
        ~np.isnan(rehearsal.seen[np.arange(len(sizes)), rehearsal.rooms, 0]), np.ones(len(sizes), bool)
    )
    network.standardise(torch.from_numpy(found))
    module, epochs = OpenRooms(network), settings.head_epochs if settings.finetune else settings.epochs
    module.plan(Schedule.plain(network, epochs, settings.lr, settings.seed))
    table = Table({"likeness": found, "label": labels, "weight": weights}, place)
    feed = Feed(table, np.flatnonzero(answerable), max(8, len(labels) // 16), settings.seed)
    training.fit(place, folder, "boundary", module, feed, None, digest_of(float(np.nansum(found))))
    return network


def _evidence(place: devices.Place, model: Model, found: np.ndarray, usable: np.ndarray) -> np.ndarray:
    network = Boundary()
    network.load_state_dict(model["boundary"]["state_dict"])
    return decision.evidence(training.predict(place, OpenRooms(network), {"likeness": found}), model["shares"], usable)


def _probabilities(
    model: Model, evidence: np.ndarray, new: np.ndarray, unknown_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Frame by frame, and over time. A repeated view repeats its mistake, so over time only its new part counts."""
    start, matrix = decision.prior(model["shares"], unknown_share), decision.transitions(model["moves"], unknown_share)
    alone = decision.alone(evidence, model["shares"], unknown_share)
    return alone, decision.filtered(evidence * new[:, None], start, matrix, decision.urge(model["urge"], new))


def _validate(
    place: devices.Place, model: Model, rehearsal: Rehearsal, new: np.ndarray, unknown_share: float
) -> dict[str, Any]:
    """Drives through the held-out frames with each room unknown in turn."""
    rooms, frames = model["rooms"], len(rehearsal.rooms)
    found, labels = zip(*map(rehearsal.without, range(len(rooms))), strict=True)
    drives = np.split(_evidence(place, model, np.concatenate(found), np.ones(frames * len(rooms))), len(rooms))
    table = {}
    for room, drive, true in zip(rooms, drives, labels, strict=True):
        truths = [[*rooms, UNKNOWN][label] for label in true]
        points = (
            sum(map(room_points, decision.decide(p, rooms), truths))
            for p in _probabilities(model, drive, new, unknown_share)
        )
        table[room] = dict(zip(("obligatory", "optional"), points, strict=True))
    return {"held_out_frames": frames, "score_with_this_room_unknown": table}


def train(
    data: Sequence[Path], folder: ModelFolder, settings: Robot2009Settings, validation: Path | None = None
) -> Model:
    drives = [_labelled(place, settings) for place in data]
    rooms = sorted({room for drive in drives for _, room in drive} - {UNKNOWN})
    if not rooms:
        raise FileError(data[0], f"every frame's room is {UNKNOWN}; train on a sequence of known rooms")
    if len(rooms) == 1:
        warn(f"all training frames are in {rooms[0]}, so the boundary of unknown rooms is a guess")
    named = _labelled(validation, settings) if validation else []
    if strays := sum(room not in rooms for _, room in named):
        warn(f"{validation}: passed over {strays} frame(s) in rooms that training lacks")
    frames = [
        (n, photo, rooms.index(room))
        for n, drive in enumerate([*drives, named])
        for photo, room in drive
        if room in rooms
    ]
    drive, labels = np.array([(n, label) for n, _, label in frames]).T
    trains = drive < len(drives)
    sources = screened([photo for _, photo, _ in frames], PhotoDecoder, settings)
    folder.begin(digest_of(sources.fingerprint, labels.tolist(), drive.tolist(), rooms))

    place = devices.start(settings)
    backbone = load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
    split = Split.named(trains.sum(), (~trains).sum(), settings)
    if settings.finetune:
        # Tuned on the training frames only, even with `refit`, or the boundary would be set on frames that it knows.
        branch = Branch(place, LitEncoder(backbone), sources, PhotoDecoder(stored_size(backbone.size, True)))
        targets, weights = {"label": labels}, np.ones(len(labels))
        steps = Training(place, folder, settings, {"photo": branch}, Classifier, len(rooms), targets, weights, split)
        steps.tune_first()
    remembered = Sources(
        sources.paths, [d if kept else None for d, kept in zip(sources.digests, split.final, strict=True)]
    )
    relit = [_regions(place, backbone, remembered, name) for name in list(LIGHTINGS)[1 : 1 + settings.relight]]
    copies = np.stack([_regions(place, backbone, sources), *relit])
    devices.dismiss_followers()

    usable = present(copies[0, :, 0])
    if not (usable & trains).any():
        raise FileError(data[0], "holds no frame that can be read; copy it again")
    held = np.where(trains, -1, 0) if (usable & ~trains).any() else folds_of(drive, settings.folds)
    rehearsal, final = rehearse(copies[:, usable], labels[usable], len(rooms), held[usable]), split.final & usable
    memory = remember(np.concatenate(copies[:, final]), np.tile(labels[final], len(copies)))
    new, steps_on = novelty(memory, copies[0], usable), final[1:] & final[:-1] & (np.diff(drive) == 0)
    model: Model = {
        "rooms": rooms,
        "shares": (np.bincount(labels[final], minlength=len(rooms)) + 1) / (final.sum() + len(rooms)),
        "moves": decision.count_moves([labels[split.final & (drive == n)] for n in np.unique(drive)], len(rooms)),
        "urge": decision.fit_urge(new[1:][steps_on], np.diff(labels)[steps_on] != 0),
        "memory": memory,
        "boundary": {"state_dict": dict(_fit_boundary(place, folder, rehearsal, settings).state_dict())},
        "backbone": store_backbone(backbone, settings.finetune),
        "tuned": settings.finetune,
    }
    model["validation"] = _validate(place, model, rehearsal, new[usable & (held >= 0)], settings.unknown_share)
    return model


def _method(model: Model) -> str:
    return (
        f"Each frame's lighting is evened out. Its regions, described by "
        f"{describe_backbone(model['backbone'], model['tuned'])}, are matched with those of each training room. The "
        "boundary of unknown rooms was learned by leaving out one room at a time. The optional run filters forward "
        "with room transitions counted in training, and weighs each frame by how new its view is. An answer is given "
        "above a probability of 1/3."
    )


def predict(data: Path, models: Sequence[tuple[Model, Robot2009Settings]], settings: Robot2009Settings) -> Prediction:
    refuse_mixed([model for model, _ in models], "rooms")
    sequence, rooms = read_sequence(data), models[0][0]["rooms"]
    sources = screened(sequence.photos[: settings.limit], PhotoDecoder, settings)
    place, estimates = devices.start(settings), []
    for model, own in models:
        backbone = restore_backbone(model["backbone"], own.backbone)
        regions = _regions(place, backbone, sources)
        memory, usable = model["memory"], present(regions[:, 0])
        evidence = _evidence(place, model, likeness(memory, regions, len(rooms)), usable)
        estimates.append(_probabilities(model, evidence, novelty(memory, regions, usable), own.unknown_share))
    devices.dismiss_followers()
    alone, over_time = np.mean(estimates, 0)
    return Prediction(
        files={
            ".results": runs.text(decision.decide(alone, rooms)),
            "_optional.results": runs.text(decision.decide(over_time, rooms)),
        },
        details={
            "photos": relative(sources.paths, data),
            "rooms": rooms,
            "obligatory": alone.astype(np.float32),
            "optional": over_time.astype(np.float32),
        },
        method=ensemble_method([_method(model) for model, _ in models]),
        fingerprint=sources.fingerprint,
        pretrained=any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models),
        notes={"known_rooms": rooms},
    )
