"""Training the baseline for rooms and objects. `train` names the steps, which follow it in order.

Frames are held out scene by scene, and are then classified by heads that have not seen them. Those
held-out logits set the weights of the stack. Degraded copies of their photos teach the model when
to distrust a photo. The model keeps the heads that were fitted on all frames.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import Split
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import InputError
from firstrun.media.degraded import DegradedDecoder
from firstrun.models.common.bank import Bank
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import Head, check_features_vary
from firstrun.models.common.text import TextTower
from firstrun.models.rooms.calibration import fit_stack_weights, frame_loss, predict_held_out
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.features import (
    Extracted,
    TrainingFeatures,
    cached_inputs,
    warn_missing_depth,
)
from firstrun.models.rooms.held_out import held_out_maps, score_held_out
from firstrun.models.rooms.model import PatchHead, RoomBaseline
from firstrun.models.rooms.patch_training import fit_patch_heads
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.rooms.trust import fit_trust

RoomTraining = tuple[LabelledFrames, dict[str, Sources]]  # The frames, and each input's files.

# At most so many held-out photos get a degraded copy. Each costs a pass of the backbone.
MAX_DEGRADED = 500
# An underscore, or the place between a small letter and a capital, as in "ProfessorOffice".
WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


def train(data: RoomTraining, folder: ModelFolder, settings: RoomSettings) -> RoomBaseline:
    """Extract features, fit the heads on each fold, and stack them on the held-out frames."""
    labelled, sources = data
    refuse_degrade(settings)
    split = split_by_scene(labelled, folder, settings)
    prior = prior_logits(labelled, split)

    with devices.running(settings) as runtime:
        training = new_training(runtime, folder, settings, split, labelled)
        branches = prepare_branches(labelled, sources, settings)
        patch_inputs = inputs_with_patches(branches, labelled)
        features = extract_features(
            training, labelled, sources, branches, patch_inputs, degrade="photo" in sources
        )

        bank = new_bank(training, labelled)
        heads = fit_heads(bank, features)
        patch_heads = fit_patch_heads(bank, features, prior[len(labelled.vocabulary.rooms) :])

        model = build_model(RoomBaseline, data, settings, features, heads[-1], prior)
        add_patch_heads(model, patch_heads[-1])
        if "photo" in sources and settings.name_prior and not settings.finetune:
            fit_names(model, features, split, runtime.device)

    by_fold = [pooled | patches for pooled, patches in zip(heads, patch_heads, strict=True)]
    held_out = predict_held_out(model, by_fold, features.validation.frames, split.held)
    stacked_logits = fit_stack_weights(model, held_out, labelled, split)
    if features.validation.copies:
        fit_trust(model, by_fold, features, training)

    maps = None
    if "photo" in model.patch_heads:
        fold_heads = [by_key["photo_patches"] for by_key in patch_heads]
        maps = held_out_maps(fold_heads, features.validation.frames["photo_patches"], split)
    model.validation = score_held_out(model, stacked_logits, labelled, split, folder.path, maps)
    return model.eval()


def refuse_degrade(settings: RoomSettings) -> None:
    """Refuse to train on photos that the setting `degrade` has changed."""
    if settings.degrade:
        raise InputError("degrade is for testing a model, so give it to `predict`")


# The split, and the targets.


def split_by_scene(labelled: LabelledFrames, folder: ModelFolder, settings: RoomSettings) -> Split:
    """Return folds that keep alike frames together. A training that resumes keeps its own."""
    new_split = partial(labelled.split, settings)
    return folder.kept_split(labelled.numbers, labelled.validation, new_split)


def prior_logits(labelled: LabelledFrames, split: Split) -> Tensor:
    """Return (R + O,): each room's log share of the training frames, and each object's log-odds.

    Every count is raised by a half, so that a label which never occurs has a finite logit.
    """
    rooms = labelled.rooms[split.final]
    room_count = len(labelled.vocabulary.rooms)
    room_shares = (np.bincount(rooms, minlength=room_count) + 0.5) / (len(rooms) + room_count / 2)

    objects = labelled.objects[split.final]
    object_shares = (objects.sum(axis=0) + 0.5) / (len(objects) + 1)
    return torch.tensor([*np.log(room_shares), *logit(object_shares)]).float()


def new_training(
    runtime: Runtime,
    folder: ModelFolder,
    settings: RoomSettings,
    split: Split,
    labelled: LabelledFrames,
) -> Training:
    """Return what every fit shares. All frames weigh the same."""
    targets = {"label": labelled.rooms, "objects": labelled.objects}
    weights = np.ones(len(labelled.frames))
    return Training(runtime, folder, settings, split, targets, weights)


# Features.


def prepare_branches(
    labelled: LabelledFrames, sources: Mapping[str, Sources], settings: RoomSettings
) -> dict[str, Branch]:
    """Load a backbone for each input that there are files of."""
    inputs = "both" if len(sources) > 1 else next(iter(sources))
    branches = RoomBaseline.new_branches(replace(settings, inputs=inputs))
    for name, branch in branches.items():
        # Fisher vectors learn their vocabulary here, and never from a named validation set.
        branch.adapt(sources[name], len(labelled.frames) - labelled.validation, settings)
    return branches


def inputs_with_patches(branches: Mapping[str, Branch], labelled: LabelledFrames) -> list[str]:
    """Return the inputs that get a patch head. Fisher vectors have no patch tokens."""
    if not labelled.vocabulary.objects:
        return []
    return [name for name, branch in branches.items() if branch.backbone.spec["name"] != "fisher"]


def extract_features(
    training: Training,
    labelled: LabelledFrames,
    sources: Mapping[str, Sources],
    branches: dict[str, Branch],
    patch_inputs: Sequence[str] = (),
    degrade: bool = False,
) -> TrainingFeatures:
    """Describe every frame, after fine-tuning the backbones if the settings ask for that.

    Args:
        patch_inputs: the inputs whose patch tokens are wanted too.
        degrade: whether to describe dark, glaring and blurred copies of held-out photos too.
    """
    rooms = labelled.vocabulary.rooms
    objects = labelled.vocabulary.objects
    make_module = partial(
        RoomObjectClassifier,
        rooms=rooms,
        objects=objects,
        label_smoothing=training.settings.label_smoothing,
    )
    tuning = Tuning(training, branches, sources, make_module, len(rooms) + len(objects))
    validation, final = tuning.features(partial(_extract, tuning, patch_inputs, degrade))

    for name in branches:
        training.folder.samples[name] = FeatureSample.of(sources[name], final.frames[name])
    return TrainingFeatures(branches, patch_inputs, validation, final)


def _extract(tuning: Tuning, patch_inputs: Sequence[str], degrade: bool) -> Extracted:
    """Describe the frames, and perhaps their degraded copies, with the present backbones."""
    training = tuning.training
    cached = cached_inputs(
        training.runtime,
        tuning.branches,
        tuning.sources,
        patch_inputs,
        from_pixels=training.settings.finetune,
    )
    # The pooled features are read into memory. The patch tokens are far larger, and are streamed.
    pooled = {name: cached[name].all() for name in tuning.branches}
    warn_missing_depth(pooled)
    check_features_vary(next(iter(pooled.values())))

    held_rows = training.split.held_rows
    step = len(held_rows) // (MAX_DEGRADED + 1) + 1
    copied_rows = held_rows[::step]
    copies = {}
    if degrade and len(copied_rows):
        photo = tuning.branches["photo"]
        degrading = Branch(photo.encoder, DegradedDecoder(photo.decoder.shape[0]), photo.views)
        files = tuning.sources["photo"].take(copied_rows)
        copies = cached_inputs(
            training.runtime, {"photo": degrading}, {"photo": files}, patch_inputs
        )
    return Extracted({**cached, **pooled}, copies, copied_rows)


# Heads. Each list of them has an entry for each fold, and a last one for all frames.


def new_bank(training: Training, labelled: LabelledFrames) -> Bank:
    """Return the bank that fits the heads of all folds at once, for rooms and objects together."""
    room_count = len(labelled.vocabulary.rooms)
    object_count = len(labelled.vocabulary.objects)
    return Bank(training, partial(frame_loss, room_count), [room_count, object_count])


def fit_heads(bank: Bank, features: TrainingFeatures) -> list[dict[str, Head]]:
    """Fit each input's linear head, from its (B, D) pooled features to (B, R + O) logits."""
    validation = {name: features.validation.frames[name] for name in features.branches}
    final = {name: features.final.frames[name] for name in features.branches}
    blocks = {name: branch.backbone.blocks for name, branch in features.branches.items()}
    return bank.heads(validation, final, blocks)


# The model.


def build_model(
    model_class: type[RoomBaseline],
    data: RoomTraining,
    settings: RoomSettings,
    features: TrainingFeatures,
    heads: Mapping[str, Head],
    prior: Tensor,
) -> RoomBaseline:
    """Return the model with its backbones, its final heads and its prior, and nothing else."""
    labelled, sources = data
    backbones = {name: branch.backbone for name, branch in features.branches.items()}
    token_widths = {}
    for name in features.patch_inputs:
        token_widths[name] = features.validation.frames[f"{name}_patches"].shape[1]

    model = model_class(
        settings,
        labelled.vocabulary.rooms,
        labelled.vocabulary.objects,
        heads,
        backbone=backbones.get("photo"),
        depth_backbone=backbones.get("depth"),
        patches=token_widths,
        calibrated_on=labelled.calibrated_on(sources),
    )
    model.stack.prior.copy_(prior)
    return model


def add_patch_heads(model: RoomBaseline, patch_heads: Mapping[str, PatchHead]) -> None:
    """Give the model its final patch heads, which come under the keys of their tokens."""
    for key, head in patch_heads.items():
        model.patch_heads[key.removesuffix("_patches")] = head


def fit_names(
    model: RoomBaseline, features: TrainingFeatures, split: Split, device: torch.device
) -> None:
    """Embed the labels' names, if the backbone reads text, and standardise their cosines."""
    backbone = model.branches["photo"].backbone
    if not (backbone.named and backbone.reads_text):
        return

    prompts = [f"a photo of a {name}." for name in model.rooms]
    prompts += [f"a photo of a room with a {name}." for name in model.objects]
    prompts = [WORD_BOUNDARY.sub(" ", prompt) for prompt in prompts]
    vectors = torch.from_numpy(TextTower(backbone, device)(prompts))  # (R + O, width)

    photos = features.validation.frames["photo"][np.flatnonzero(split.final)]
    embeddings = torch.from_numpy(photos[present(photos), : vectors.shape[1]])
    cosines = F.normalize(embeddings) @ vectors.T  # (photos, R + O)
    # Each name has its own mean, but all share one spread.
    spread = cosines.std(dim=0, correction=0).mean() + 1e-6
    model.names.fill(vectors=vectors, mean=cosines.mean(dim=0), spread=spread)
