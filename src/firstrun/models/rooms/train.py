"""Training for rooms and objects: heads on photo and depth features, stacked on held-out frames."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor, nn

from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import exit_unless_rank_zero, is_rank_zero
from firstrun.datasets.rooms.frame import Labels
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.rooms.scoring import score
from firstrun.datasets.splits import SPLIT, Labelled, Split, read_split, scene_split, write_held_out, write_split
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch
from firstrun.engine.folder import ModelFolder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.bank import Bank
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning, features_for_heads
from firstrun.models.common.heads import Logistic, fit_logistic, is_present
from firstrun.models.common.learner import Classifier
from firstrun.models.common.loading import store_backbone
from firstrun.models.common.stacking import fit_stack
from firstrun.models.common.text import TextTower
from firstrun.models.rooms import decision, svm
from firstrun.models.rooms.model import (
    Features,
    OrganisersRooms,
    PlainRooms,
    RoomObjectClassifier,
    Stack,
    StackedRooms,
    subsets,
    tell_missing_depth,
)
from firstrun.models.rooms.settings import RoomSettings
from firstrun.vectors import unit


class RoomsAndObjects(Classifier):
    """The heads' loss: cross-entropy over the rooms, and a binary one for each object."""

    def __init__(self, network: nn.Module, rooms: int, objects: int, lr: float = 0.01) -> None:
        super().__init__(network, lr)
        self.rooms, self.objects = rooms, objects

    @property
    def parts(self) -> list[int]:
        return [self.rooms, self.objects]

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        rooms, objects = output.split(self.parts, -1)
        seen = batch["objects"][:, None, None].expand_as(objects)
        for_objects = F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(-1, keepdim=True)
        return torch.cat([super().loss(rooms, batch), for_objects], -1)


def _split(
    runtime: Runtime,
    labelled: LabelledFrames,
    folder: ModelFolder,
    first: Branch,
    sources: Sources,
    settings: RoomSettings,
) -> Split:
    """A folder keeps the split that its stages were trained with."""
    path = folder.path / SPLIT
    if folder.earlier and path.exists():
        return read_split(path, labelled.numbers, labelled.validation, settings.refit)
    if folder.earlier.get("split_by_features") and not labelled.validation:
        split = scene_split(first.features(runtime, sources).all(), first.backbone.blocks, labelled.rooms, settings)
    else:
        split = labelled.split(settings)
    if is_rank_zero():
        write_split(path, labelled.numbers, split)
    return split


def _plain(tokens: np.ndarray, labelled: LabelledFrames, rows: np.ndarray) -> Logistic:
    """One regression for the rooms, and one for each object, whose logit is that of present against absent."""
    rooms = fit_logistic(tokens[rows], labelled.rooms[rows], len(labelled.vocabulary.rooms))
    objects = [fit_logistic(tokens[rows], seen.astype(int), 2) for seen in labelled.objects[rows].T]
    return {
        "weights": np.vstack([rooms["weights"], *(np.diff(own["weights"], axis=0) for own in objects)]),
        "bias": np.hstack([rooms["bias"], *(np.diff(own["bias"]) for own in objects)]),
    }


def _name_prior(runtime: Runtime, backbone: Backbone, vocabulary: Labels, photos: np.ndarray) -> dict[str, Any]:
    """The labels' names in the photo backbone's space, and the spread of their cosines with the training photos."""

    def words(name: str) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)

    prompts = [f"a photo of a {words(room)}." for room in vocabulary.rooms]
    prompts += [f"a photo of a room with a {words(thing)}." for thing in vocabulary.objects]
    vectors = TextTower(backbone.blueprint["name"], backbone.digest(), runtime.device)(prompts)
    matches = unit(photos[:, : vectors.shape[1]]) @ vectors.T
    return {"vectors": vectors, "mean": matches.mean(0), "spread": matches.std(0).mean() + 1e-6}


def _prior_logits(rooms: np.ndarray, objects: np.ndarray, room_count: int) -> np.ndarray:
    shares = (np.bincount(rooms, minlength=room_count) + 0.5) / (len(rooms) + room_count / 2)
    return np.concatenate([np.log(shares), logit((objects.sum(0) + 0.5) / (len(objects) + 1))])


def _calibrate(
    stack: Stack, logits: Features, features: Features, rooms: np.ndarray, objects: np.ndarray
) -> dict[str, Any]:
    """The weights of the sources for each set of inputs, fitted on the held-out frames that have those."""
    stacks = {}
    for inputs in subsets(list(logits)):
        rows = np.all([np.ones(len(rooms), bool), *(is_present(features[name])[:, 0].numpy() for name in inputs)], 0)
        sources = stack.sources(logits, features, inputs).double().numpy()[rows]
        start = np.array([1.0] + [1 / max(1, sources.shape[2] - 1)] * (sources.shape[2] - 1))
        for_rooms, for_objects = np.split(sources, [stack.rooms], 1)
        mixes = fit_stack(for_rooms, rooms[rows], start), fit_stack(for_objects, objects[rows], start)
        stacks["+".join(inputs)] = np.stack(mixes)
    return {"stacks": stacks}


def _validation(
    model: StackedRooms, logits: Features, features: Features, labelled: LabelledFrames, rows: np.ndarray
) -> dict[str, Any]:
    """The held-out frames' score, from each set of inputs."""
    truth = {n: true for n, row in enumerate(rows) if (true := labelled.frames[row].truth)}
    vocabulary, scores = labelled.vocabulary, {}
    for inputs in subsets(list(logits))[1:] if truth else []:
        probabilities = model.probabilities(model.network.calibrated({name: logits[name] for name in inputs}, features))
        rooms, objects = np.split(probabilities.numpy(), [len(vocabulary.rooms)], 1)
        answers = dict(enumerate(decision.decide(rooms, objects, vocabulary)))
        metrics = score(answers, truth, vocabulary.rooms, vocabulary.objects).metrics
        scores["+".join(inputs)] = {key: metrics[key] for key in ("rooms", "objects", "total", "maximum")}
    return {"held_out_frames": len(rows), "held_out_score": scores}


def _train_svm(
    labelled: LabelledFrames, sources: Mapping[str, Sources], stored: dict[str, Any], settings: RoomSettings
) -> OrganisersRooms:
    decoders = svm.decoders(list(sources), settings.depth_unit)
    histograms = {name: decoded(own, decoders[name], settings, "features").all() for name, own in sources.items()}
    exit_unless_rank_zero()
    tell_missing_depth(histograms)
    rows = Split.named(len(labelled.frames) - labelled.validation, labelled.validation, settings).final
    features = np.hstack(list(histograms.values()))[rows]
    machines = svm.fit(features, labelled.rooms[rows], labelled.objects[rows], len(stored["rooms"]))
    return OrganisersRooms(stored | {"method": "svm", "svm": machines}, settings)


def train(
    data: tuple[LabelledFrames, dict[str, Sources]], folder: ModelFolder, settings: RoomSettings
) -> RoomObjectClassifier:
    labelled, sources = data
    rooms, objects = list(labelled.vocabulary.rooms), list(labelled.vocabulary.objects)
    first, count = next(iter(sources)), len(labelled.frames) - labelled.validation
    stored: dict[str, Any] = {"rooms": rooms, "objects": objects, "inputs": list(sources)}
    stored["calibrated_on"] = list(filter(None, sources[first].digests[count:]))
    with devices.running(settings) as runtime:
        if settings.method == "svm":
            return _train_svm(labelled, sources, stored, settings)

        branches = RoomObjectClassifier.new_branches(replace(settings, inputs="both" if len(sources) > 1 else first))
        for name, branch in branches.items():
            branch.adapt(sources[name], count, settings)
        split = _split(runtime, labelled, folder, branches[first], sources[first], settings)
        outputs, weights = len(rooms) + len(objects), np.ones(len(labelled.frames))
        targets = {"label": labelled.rooms, "objects": labelled.objects}
        module = partial(RoomObjectClassifier, rooms=rooms, objects=objects, label_smoothing=settings.label_smoothing)
        tuning = Tuning(runtime, folder, settings, branches, sources, module, outputs, targets, weights, split)
        branches, cached, refitted = features_for_heads(tuning)
        features = {name: rows.all() for name, rows in cached.items()}
        again = {name: rows.all() for name, rows in refitted.items()} if refitted else None
        tell_missing_depth(features)

        if settings.method == "plain":
            branches, stored["inputs"] = {first: branches[first]}, [first]
        stored["backbones"] = {name: store_backbone(own.backbone, settings.finetune) for name, own in branches.items()}
        stored["tuned"], stored["tta"] = settings.finetune, settings.tta
        if settings.method == "plain":
            tokens = (again or features)[first][:, : branches[first].backbone.blocks[0]]
            stored |= {"method": "plain", "logistic": _plain(tokens, labelled, split.final & present(tokens))}
            return PlainRooms(branches, stored, settings)

        learner = partial(RoomsAndObjects, rooms=len(rooms), objects=len(objects))
        bank = Bank(runtime, folder, settings, learner, outputs, targets, weights, split)
        heads, logits = bank.heads(features, {name: own.backbone.blocks for name, own in branches.items()}, again)
        stored |= {"method": "heads", "heads": heads.stored()}
        stored["prior"] = _prior_logits(labelled.rooms[split.final], labelled.objects[split.final], len(rooms))
        published = settings.pretrained and not settings.finetune
        if first == "photo" and branches[first].backbone.reads_text and settings.name_prior and published:
            photos = features["photo"][split.final & present(features["photo"])]
            stored["names"] = _name_prior(runtime, branches[first].backbone, labelled.vocabulary, photos)

    held = split.held_rows
    held_logits = dict(zip(features, torch.from_numpy(logits).unbind(1), strict=True))
    held_features = {name: torch.from_numpy(rows[held]) for name, rows in features.items()}
    stack = Stack(branches, stored)
    stored["calibration"] = _calibrate(stack, held_logits, held_features, labelled.rooms[held], labelled.objects[held])
    model = StackedRooms(branches, stored, settings)
    stored["validation"] = _validation(model, held_logits, held_features, labelled, held)
    probabilities = model.probabilities(model.network.calibrated(held_logits, held_features)).numpy()
    truth = Labelled([labelled.frames[row].photo for row in held], labelled.rooms[held], rooms)
    write_held_out(folder.path, [labelled.numbers[row] for row in held], model.classes, probabilities, truth)
    return model
