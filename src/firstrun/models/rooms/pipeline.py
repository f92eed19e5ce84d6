"""Robot Vision 2014: heads on photo and depth features, stacked on held-out frames."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, decoded, hash_and_check, refuse_bad
from firstrun.datasets.rooms import records as dataset
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import Frame, Labels
from firstrun.datasets.rooms.scoring import score
from firstrun.datasets.splits import Split, scene_split
from firstrun.engine import devices
from firstrun.engine.folder import ModelFolder
from firstrun.engine.images import Branch, Features, Training, describe_backbone, head_logits, present, stored_size
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import warn
from firstrun.media.clouds import DepthDecoder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import Backbone, load_backbone, restore_backbone, store_backbone
from firstrun.models.baseline import Model, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.models.encoders import DepthEncoder
from firstrun.models.heads import unit_blocks
from firstrun.models.rooms import decision, svm
from firstrun.models.rooms.module import RoomsAndObjects
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.text import TextTower

_KEYS = {"photo": "backbone", "depth": "depth_backbone"}


def _sources(frames: Sequence[Frame], inputs: Sequence[str], settings: RoomSettings) -> dict[str, Sources]:
    files = {"photo": ([f.photo for f in frames], PhotoDecoder), "depth": ([f.cloud for f in frames], DepthDecoder)}
    sources = {name: hash_and_check(*files[name], settings.workers) for name in files if name in inputs}  # type: ignore[arg-type]
    refuse_bad([fault for source in sources.values() for fault in source.faults], settings)
    return sources


def _branch(runtime: devices.Runtime, name: str, backbone: Backbone, sources: Sources, tuned: bool) -> Branch:
    if name == "photo":
        return Branch.of_photos(runtime, backbone, sources, tuned)
    return Branch(runtime, DepthEncoder(backbone), sources, DepthDecoder(stored_size(backbone.size, tuned)))


def _histograms(sources: Mapping[str, Sources], settings: RoomSettings) -> np.ndarray:
    decoders = {"photo": svm.GreyHistogram(), "depth": svm.DepthHistogram()}
    return np.hstack([decoded(files, decoders[name], settings, "features").all() for name, files in sources.items()])


def _name_vectors(runtime: devices.Runtime, backbone: Backbone, labels: Labels) -> np.ndarray:
    def words(name: str) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)

    prompts = [f"a photo of a {words(room)}." for room in labels.rooms]
    prompts += [f"a photo of a room with a {words(thing)}." for thing in labels.objects]
    return TextTower(backbone.blueprint["name"], backbone.digest(), runtime.device)(prompts)


def _name_matches(photos: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return unit_blocks(torch.from_numpy(photos), [vectors.shape[1]]).numpy() @ vectors.T


def _evidence(model: Model, features: Features, logits: np.ndarray) -> decision.BranchLogits:
    sources = {name: logits[:, n, :, None] for n, name in enumerate(features)}
    if names := model.get("names"):
        matches = (_name_matches(features["photo"], names["vectors"]) - names["mean"]) / names["spread"]
        sources["photo"] = np.dstack([sources["photo"], matches + model["prior"]])
    return decision.BranchLogits(sources, {name: present(array) for name, array in features.items()})


def _validation(
    model: Model, evidence: decision.BranchLogits, frames: Sequence[Frame], labels: Labels
) -> dict[str, Any]:
    truth = {n: frame.truth for n, frame in enumerate(frames) if frame.truth}
    table = {}
    for inputs in evidence.subsets()[1:] if truth else []:
        some = replace(evidence, present={name: has & (name in inputs) for name, has in evidence.present.items()})
        answers = decision.decide(*decision.probabilities(some, model["calibration"]), labels)
        metrics = score(dict(enumerate(answers)), truth, labels.rooms, labels.objects).metrics
        table["+".join(inputs)] = {key: metrics[key] for key in ("rooms", "objects", "total", "maximum")}
    return {"held_out_frames": len(frames), "held_out_score": table}


def train(
    data: Path,
    folder: ModelFolder,
    settings: RoomSettings,
    labels: Path | None = None,
    validation: Path | None = None,
) -> Model:
    vocabulary, frames = dataset.read_training(data, labels)
    frames = frames[: settings.limit]
    named = dataset.read_validation(validation, vocabulary)[: settings.limit] if validation else []
    truths = [frame.truth for frame in frames + named if frame.truth]
    rooms = np.array([vocabulary.rooms.index(str(truth.room)) for truth in truths])
    objects = np.array([[name in truth.objects for name in vocabulary.objects] for truth in truths], np.float32)
    inputs = list(_KEYS) if settings.inputs == "both" else [settings.inputs]
    sources = _sources(frames + named, inputs, settings)
    marks = [source.fingerprint for source in sources.values()], rooms.tolist(), objects.tolist(), len(named)
    folder.begin(digest_of(marks, vocabulary.rooms, vocabulary.objects))
    model: Model = {"rooms": list(vocabulary.rooms), "objects": list(vocabulary.objects), "inputs": inputs}
    model["calibrated_on"] = [digest for digest in sources[inputs[0]].digests[len(frames) :] if digest]
    runtime = devices.start(settings)
    if settings.method == "svm":
        histograms, final = _histograms(sources, settings), Split.named(len(frames), len(named), settings).final
        devices.dismiss_followers()
        return model | {"svm": svm.fit(histograms[final], rooms[final], objects[final], len(vocabulary.rooms))}

    sizes = {"photo": settings.image_size, "depth": settings.depth_size}
    branches = {}
    for name, files in sources.items():
        backbone = load_backbone(
            getattr(settings, _KEYS[name]), sizes[name], settings.pretrained, settings.seed, _KEYS[name]
        )
        branches[name] = _branch(runtime, name, backbone, files, settings.finetune)
        branches[name].keeps_pixels = settings.finetune
        branches[name].adapt(np.arange(len(frames)))
    first = branches[inputs[0]]
    if named:
        split = Split.named(len(frames), len(named), settings)
    else:
        split = scene_split(first.features(settings.tta), first.encoder.backbone.blocks, rooms, settings)
    learner = partial(RoomsAndObjects, rooms=len(vocabulary.rooms), objects=len(vocabulary.objects))
    outputs, targets = len(vocabulary.rooms) + len(vocabulary.objects), {"label": rooms, "objects": objects}
    training = Training(runtime, folder, settings, branches, learner, outputs, targets, np.ones(len(rooms)), split)
    features, final_features = training.encode()
    devices.dismiss_followers()
    heads, logits = training.heads(features, final_features)

    model["prior"] = decision.prior_logits(rooms[split.final], objects[split.final], len(vocabulary.rooms))
    backbone = first.encoder.backbone
    published = settings.pretrained and not settings.finetune
    if "photo" in inputs and settings.name_prior and backbone.reads_text and published:
        vectors = _name_vectors(runtime, backbone, vocabulary)
        matches = _name_matches(features["photo"][split.final & present(features["photo"])], vectors)
        model["names"] = {"vectors": vectors, "mean": matches.mean(0), "spread": matches.std(0).mean() + 1e-6}
    held = split.held_rows
    evidence = _evidence(model, {name: array[held] for name, array in features.items()}, logits)
    model["calibration"] = decision.calibrate(evidence, model["prior"], rooms[held], objects[held])
    return model | {
        "backbones": {name: store_backbone(b.encoder.backbone, settings.finetune) for name, b in branches.items()},
        "heads": heads.stored(),
        "tuned": settings.finetune,
        "tta": settings.tta,
        "validation": _validation(model, evidence, [(frames + named)[row] for row in held], vocabulary),
    }


def _probabilities(
    runtime: devices.Runtime, model: Model, sources: Mapping[str, Sources], settings: RoomSettings
) -> tuple[np.ndarray, np.ndarray]:
    if "svm" in model:
        return svm.classify(model["svm"], _histograms({name: sources[name] for name in model["inputs"]}, settings))
    features = {}
    for name, stored in model["backbones"].items():
        backbone = restore_backbone(stored, getattr(settings, _KEYS[name]), _KEYS[name])
        features[name] = _branch(runtime, name, backbone, sources[name], model["tuned"]).features(model["tta"])
    learner = partial(RoomsAndObjects, rooms=len(model["rooms"]), objects=len(model["objects"]))
    evidence = _evidence(model, features, head_logits(runtime, learner, model["heads"], features))
    return decision.probabilities(evidence, model["calibration"])


def _method(model: Model) -> str:
    if "svm" in model:
        return (
            "An approximation of the organisers' baseline: grey-level and depth histograms, and scikit-learn SVMs with "
            "an exponential chi-square kernel, one for each room and each object."
        )
    seen = " and ".join(f"{name} by {describe_backbone(b, model['tuned'])}" for name, b in model["backbones"].items())
    names = ", and zero-shot matches between the photo and the labels' names," if "names" in model else ""
    return (
        f"Features of the {seen}. Linear room and object heads for each input{names} are stacked into calibrated "
        "probabilities on held-out frames. A room is named above 1/3 and an object claimed above 1/6, which maximises "
        "the expected score."
    )


def predict(
    data: Path,
    models: Sequence[tuple[Model, RoomSettings]],
    settings: RoomSettings,
    labels: Path | None = None,
) -> Prediction:
    if settings.visio_name not in dataset.VISIO_SPELLINGS:
        raise InputError(
            f"visio_name is not a known spelling; {suggestion(settings.visio_name, dataset.VISIO_SPELLINGS)}"
        )
    members = [model for model, _ in models]
    refuse_mixed(members, "rooms")
    refuse_mixed(members, "objects")
    vocabulary = Labels(members[0]["rooms"], members[0]["objects"])
    listed, frames = dataset.read_test(data, labels)
    if listed and ({*listed.rooms} != {*vocabulary.rooms} or {*listed.objects} != {*vocabulary.objects}):
        warn(f"{data} lists other rooms or objects than the model knows; the run uses the model's")
    frames = frames[: settings.limit]
    sources = _sources(frames, [name for model in members for name in model["inputs"]], settings)
    if any({*model["calibrated_on"]} & {*source.digests} for model in members for source in sources.values()):
        warn("the model was calibrated on some of these frames (--validation), so their score will be too high")
    runtime = devices.start(settings)
    estimates = [_probabilities(runtime, model, sources, own) for model, own in models]
    devices.dismiss_followers()
    rooms, objects = (np.mean(part, 0) for part in zip(*estimates, strict=True))
    answers = dict(zip((frame.number for frame in frames), decision.decide(rooms, objects, vocabulary), strict=True))
    return Prediction(
        files={".results": runs.text(answers, vocabulary.objects, settings.visio_name)},
        details={
            "frames": list(answers),
            "photos": relative((frame.photo for frame in frames), data),
            "clouds": relative((frame.cloud for frame in frames), data),
            "rooms": vocabulary.rooms,
            "objects": vocabulary.objects,
            "room_probabilities": rooms.astype(np.float32),
            "object_probabilities": objects.astype(np.float32),
        },
        method=ensemble_method([_method(model) for model in members]),
        fingerprint=digest_of([source.fingerprint for source in sources.values()]),
        pretrained=any(b["blueprint"]["pretrained"] for m in members for b in m.get("backbones", {}).values()),
    )
