"""Training for rooms and objects: heads on photo and depth features, stacked on held-out frames."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers, is_leader
from firstrun.datasets.rooms.frame import Labels
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.rooms.scoring import score
from firstrun.datasets.splits import SPLIT, Split, read_split, scene_split, write_held_out, write_split
from firstrun.engine import devices
from firstrun.engine.bank import Bank
from firstrun.engine.branches import Branch, present
from firstrun.engine.devices import Runtime
from firstrun.engine.folder import ModelFolder
from firstrun.engine.tuning import Tuning
from firstrun.models.backbones import Backbone
from firstrun.models.loading import load_backbone, store_backbone
from firstrun.models.plain import Logistic, fit_logistic
from firstrun.models.rooms import decision, prediction, svm
from firstrun.models.rooms.learners import RoomsAndObjects
from firstrun.models.rooms.module import RoomObjectClassifier
from firstrun.models.rooms.prediction import BACKBONE_KEYS, NamePrior, RoomModel
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.text import TextTower


def _branches(runtime: Runtime, sources: Mapping[str, Sources], settings: RoomSettings) -> dict[str, Branch]:
    sizes, branches = {"photo": settings.image_size, "depth": settings.depth_size}, {}
    for name, files in sources.items():
        key = BACKBONE_KEYS[name]
        backbone = load_backbone(
            getattr(settings, key), sizes[name], settings.pretrained, settings.seed, key, settings.layers
        )
        branches[name] = prediction.branch_of(runtime, name, backbone, files, settings.finetune, settings.depth_unit)
    return branches


def _split(labelled: LabelledFrames, folder: ModelFolder, first: Branch, settings: RoomSettings) -> Split:
    """A folder keeps the split that its stages were trained with. Format 1 took that from the backbone's features."""
    path = folder.path / SPLIT
    if folder.earlier and path.exists():
        return read_split(path, labelled.numbers, labelled.validation, settings.refit)
    if folder.earlier.get("format") == 1 and not labelled.validation:
        split = scene_split(first.features(settings.tta), first.encoder.backbone.blocks, labelled.rooms, settings)
    else:
        split = labelled.split(settings)
    if is_leader():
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


def _name_prior(runtime: Runtime, backbone: Backbone, vocabulary: Labels, photos: np.ndarray) -> NamePrior:
    def words(name: str) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)

    prompts = [f"a photo of a {words(room)}." for room in vocabulary.rooms]
    prompts += [f"a photo of a room with a {words(thing)}." for thing in vocabulary.objects]
    vectors = TextTower(backbone.blueprint["name"], backbone.digest(), runtime.device)(prompts)
    matches = prediction.name_matches(photos, vectors)
    return {"vectors": vectors, "mean": matches.mean(0), "spread": matches.std(0).mean() + 1e-6}


def _validation(
    model: RoomModel, evidence: decision.BranchLogits, labelled: LabelledFrames, rows: np.ndarray
) -> dict[str, Any]:
    truth = {n: true for n, row in enumerate(rows) if (true := labelled.frames[row].truth)}
    vocabulary, scores = labelled.vocabulary, {}
    for inputs in evidence.subsets()[1:] if truth else []:
        some = replace(evidence, present={name: has & (name in inputs) for name, has in evidence.present.items()})
        answers = decision.decide(*decision.probabilities(some, model["calibration"]), vocabulary)
        metrics = score(dict(enumerate(answers)), truth, vocabulary.rooms, vocabulary.objects).metrics
        scores["+".join(inputs)] = {key: metrics[key] for key in ("rooms", "objects", "total", "maximum")}
    return {"held_out_frames": len(rows), "held_out_score": scores}


def train(
    labelled: LabelledFrames, sources: Mapping[str, Sources], folder: ModelFolder, settings: RoomSettings
) -> RoomModel:
    rooms, objects = list(labelled.vocabulary.rooms), list(labelled.vocabulary.objects)
    count = len(labelled.frames) - labelled.validation
    named_digests = next(iter(sources.values())).digests[count:]
    model: RoomModel = {
        "rooms": rooms,
        "objects": objects,
        "inputs": list(sources),
        "calibrated_on": list(filter(None, named_digests)),
    }
    with devices.running(settings) as runtime:
        if settings.method == "svm":
            histograms = np.hstack(list(prediction.histograms(sources, settings).values()))
            dismiss_followers()
            final = Split.named(count, labelled.validation, settings).final
            model["svm"] = svm.fit(histograms[final], labelled.rooms[final], labelled.objects[final], len(rooms))
            return model

        tuned = _branches(runtime, sources, settings)
        for branch in tuned.values():
            branch.adapt(np.arange(count))
        branches = {name: branch.for_heads(settings) for name, branch in tuned.items()}
        first = next(iter(branches.values()))
        split = _split(labelled, folder, first, settings)
        outputs, weights = len(rooms) + len(objects), np.ones(len(labelled.frames))
        targets = {"label": labelled.rooms, "objects": labelled.objects}
        refitted = None
        if settings.finetune:
            module = partial(
                RoomObjectClassifier, rooms=rooms, objects=objects, label_smoothing=settings.label_smoothing
            )
            tuning = Tuning(runtime, folder, settings, tuned, module, outputs, targets, weights, split)
            network = tuning.first()
        features = {name: branch.features(settings.tta, settings.finetune) for name, branch in branches.items()}
        if settings.finetune and settings.refit:
            tuning.refit(network)
            refitted = {name: branch.features(settings.tta, True) for name, branch in branches.items()}
        dismiss_followers()
        prediction.tell_missing_depth(features)

        backbones = {name: branch.encoder.backbone for name, branch in branches.items()}
        model["backbones"] = {name: store_backbone(backbone, settings.finetune) for name, backbone in backbones.items()}
        model["tuned"], model["tta"] = settings.finetune, settings.tta
        if settings.method == "plain":
            tokens = next(iter((refitted or features).values()))[:, : first.encoder.backbone.blocks[0]]
            model["logistic"] = _plain(tokens, labelled, split.final & present(tokens))
            model["inputs"] = model["inputs"][:1]
            model["backbones"] = {name: model["backbones"][name] for name in model["inputs"]}
            return model
        learner = partial(RoomsAndObjects, rooms=len(rooms), objects=len(objects))
        bank = Bank(runtime, folder, settings, learner, outputs, targets, weights, split)
        heads, logits = bank.heads(features, {name: backbone.blocks for name, backbone in backbones.items()}, refitted)
        model["heads"] = heads.stored()

        model["prior"] = decision.prior_logits(labelled.rooms[split.final], labelled.objects[split.final], len(rooms))
        published = settings.pretrained and not settings.finetune
        if "photo" in backbones and backbones["photo"].reads_text and settings.name_prior and published:
            photos = features["photo"][split.final & present(features["photo"])]
            model["names"] = _name_prior(runtime, backbones["photo"], labelled.vocabulary, photos)
    held = split.held_rows
    evidence = prediction.branch_logits(model, {name: array[held] for name, array in features.items()}, logits)
    model["calibration"] = decision.calibrate(evidence, model["prior"], labelled.rooms[held], labelled.objects[held])
    model["validation"] = _validation(model, evidence, labelled, held)
    chances = np.hstack(decision.probabilities(evidence, model["calibration"]))
    write_held_out(folder.path, [labelled.numbers[row] for row in held], [*rooms, *objects], chances)
    return model
