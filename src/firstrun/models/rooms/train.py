"""Training for rooms and objects: features of photo and depth, heads for each fold, and their calibration."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor, nn

from firstrun.cache.arrays import Rows
from firstrun.cache.sources import Sources
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import HELD_OUT
from firstrun.engine import devices
from firstrun.engine.fitting import Stage, Training
from firstrun.engine.folder import ModelFolder
from firstrun.engine.samples import FeatureSample
from firstrun.errors import InputError
from firstrun.media.degraded import DegradedDecoder
from firstrun.models.common.bank import Bank
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning
from firstrun.models.common.heads import Head, check_features_vary, fit_logistic
from firstrun.models.common.learner import Learner, presence_loss
from firstrun.models.common.text import TextTower
from firstrun.models.rooms import calibration, decision, svm
from firstrun.models.rooms.calibration import Extracted
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.layers import PatchHeads, frame_loss
from firstrun.models.rooms.model import RoomBaseline
from firstrun.models.rooms.pipeline import cached_inputs, warn_missing_depth
from firstrun.models.rooms.settings import RoomSettings

# For the patch heads' AdamW. On `kinect`, a rate of 0.002 with a decay of 5 scores alike.
PATCH_LR, PATCH_DECAY, PATCH_EPOCHS, PATCH_BATCH = 0.004, 2.0, 25, 32
MAX_DEGRADED = 500  # Held-out frames that get a dark, glaring or blurred copy. Each costs a pass of the backbone.


def train(
    data: tuple[LabelledFrames, dict[str, Sources]], folder: ModelFolder, settings: RoomSettings
) -> Baseline:
    """Train the baseline that the settings name."""
    labelled, sources = data
    if settings.degrade:
        raise InputError("degrade is for testing a model, so give it to `predict`")
    if settings.method == "svm":
        return svm.train(labelled, sources, settings)
    plain, first = settings.method == "plain", next(iter(sources))
    rooms, objects = labelled.vocabulary.rooms, labelled.vocabulary.objects
    targets = {"label": labelled.rooms, "objects": labelled.objects}
    split = folder.kept_split(
        labelled.numbers, labelled.validation, partial(labelled.split, settings)
    )
    prior = _prior_logits(labelled.rooms[split.final], labelled.objects[split.final], len(rooms))

    with devices.running(settings) as runtime:
        # Features: of each input, and of degraded copies of some held-out photos.
        training = Training(
            runtime, folder, settings, split, targets, np.ones(len(labelled.frames))
        )
        branches = RoomBaseline.new_branches(
            replace(settings, inputs=first if plain or len(sources) == 1 else "both")
        )
        for name, branch in branches.items():
            branch.adapt(sources[name], len(labelled.frames) - labelled.validation, settings)
        with_patches = [
            name for name, own in branches.items() if own.backbone.spec["name"] != "fisher"
        ]
        with_patches = with_patches if objects and not plain else []
        module = partial(
            RoomObjectClassifier,
            rooms=rooms,
            objects=objects,
            label_smoothing=settings.label_smoothing,
        )
        tuning = Tuning(training, branches, sources, module, len(prior))
        tested, kept = tuning.features(
            partial(_extract, tuning, with_patches, first == "photo" and not plain)
        )
        for name in branches:
            folder.samples[name] = FeatureSample.of(sources[name], kept.frames[name])

        # Heads, for each fold and last for all frames.
        bank = Bank(training, partial(frame_loss, len(rooms)), [len(rooms), len(objects)])
        blocks = {name: branch.backbone.blocks for name, branch in branches.items()}
        pooled, last = ({name: own.frames[name] for name in branches} for own in (tested, kept))
        heads = (
            _plain_heads(bank, pooled, last, blocks) if plain else bank.heads(pooled, last, blocks)
        )
        patch_heads = _patch_heads(
            bank, tested.frames, kept.frames, with_patches, prior[len(rooms) :]
        )

        backbones = {BACKBONE_KEYS[name]: branch.backbone for name, branch in branches.items()}
        widths = {name: tested.frames[f"{name}_patches"].shape[1] for name in with_patches}
        digests = labelled.calibrated_on(sources)
        model = RoomBaseline(
            settings, rooms, objects, heads[-1], patches=widths, calibrated_on=digests, **backbones
        )
        model.patch_heads.update(
            {name: patch_heads[-1][f"{name}_patches"] for name in with_patches}
        )
        model.stack.prior.copy_(prior)
        if first == "photo" and settings.name_prior and not (plain or settings.finetune):
            _fit_names(model, tested.frames["photo"][np.flatnonzero(split.final)], runtime.device)

    # The held-out frames set the stack's weights, and their copies the trust in a photo.
    by_fold, rows = (
        [{**own, **more} for own, more in zip(heads, patch_heads, strict=True)],
        split.held_rows,
    )
    truth = labelled.rooms[rows], labelled.objects[rows]
    logits, has = calibration.held_out(model, by_fold, tested.frames, split.held)
    by_inputs = (
        {first: logits[first]} if plain else calibration.fit_weights(model, logits, has, *truth)
    )
    if tested.copies:
        calibration.fit_trust(model, by_fold, tested, kept, training)

    probabilities, scores = (
        {name: model.probabilities(own).numpy() for name, own in by_inputs.items()},
        {},
    )
    for name, own in probabilities.items() if len(rows) else ():
        metrics = decision.score_probabilities(own, *truth, labelled.vocabulary).metrics
        scores[name] = {key: metrics[key] for key in ("rooms", "objects", "total", "maximum")}
    model.validation = {"held_out_frames": len(rows), "held_out_score": scores}
    labelled.write_held_out(
        folder.path / HELD_OUT, rows, split.held[rows], probabilities["+".join(model.inputs)]
    )
    return model.eval()


def _prior_logits(rooms: np.ndarray, objects: np.ndarray, room_count: int) -> Tensor:
    shares = (np.bincount(rooms, minlength=room_count) + 0.5) / (len(rooms) + room_count / 2)
    return torch.tensor(
        [*np.log(shares), *logit((objects.sum(0) + 0.5) / (len(objects) + 1))]
    ).float()


def _extract(tuning: Tuning, with_patches: Sequence[str], degrade: bool) -> Extracted:
    """Return the frames' features; and with `degrade`, those of dark, glaring or blurred copies of held-out photos."""
    runtime, held = tuning.training.runtime, tuning.training.split.held_rows
    cached = cached_inputs(
        runtime, tuning.branches, tuning.sources, with_patches, tuning.training.settings.finetune
    )
    pooled = {name: cached[name].all() for name in tuning.branches}
    warn_missing_depth(pooled)
    check_features_vary(next(iter(pooled.values())))
    copied, copies = held[:: len(held) // (MAX_DEGRADED + 1) + 1], {}
    if degrade and len(copied):
        photo = tuning.branches["photo"]
        branches = {
            "photo": Branch(photo.encoder, DegradedDecoder(photo.decoder.shape[0]), photo.views)
        }
        copies = cached_inputs(
            runtime, branches, {"photo": tuning.sources["photo"].take(copied)}, with_patches
        )
    return Extracted({**cached, **pooled}, copies, copied)


def _plain_heads(
    bank: Bank,
    tested: Mapping[str, Rows],
    kept: Mapping[str, Rows],
    blocks: Mapping[str, Sequence[int]],
) -> list[dict[str, Head]]:
    """Fit one regression for the rooms, and one for each object, whose logit is that of present against absent."""
    [name], masks, targets, heads = (
        tested,
        bank.training.split.train_masks,
        bank.training.targets,
        [],
    )
    for features, mask in zip([tested[name]] * (len(masks) - 1) + [kept[name]], masks, strict=True):
        rows = np.flatnonzero(mask & present(features))
        tokens = features[rows][:, : blocks[name][0]]
        rooms = fit_logistic(tokens, targets["label"][rows], bank.parts[0]).linear
        objects = [
            fit_logistic(tokens, seen.astype(int), 2).linear for seen in targets["objects"][rows].T
        ]
        weight = torch.cat([rooms.weight, *(linear.weight.diff(dim=0) for linear in objects)])
        bias = torch.cat([rooms.bias, *(linear.bias.diff() for linear in objects)])
        heads.append({name: Head.with_weights(weight, bias)})
    return heads


def _patch_heads(
    bank: Bank,
    tested: Mapping[str, Rows],
    kept: Mapping[str, Rows],
    inputs: Sequence[str],
    prior: Tensor,
) -> list[dict[str, nn.Module]]:
    """Fit each input's patch head for each fold, and for all frames. The tokens are streamed from the cache."""

    def fit(
        name: str, features: Mapping[str, Rows], train: np.ndarray, held: np.ndarray
    ) -> list[dict[str, nn.Module]]:
        tokens = {f"{own}_patches": features[f"{own}_patches"] for own in inputs}
        usable, samples = np.stack([present(features[own]) for own in inputs], 1), {}
        for key, mask in zip(tokens, usable.T & train[-1], strict=True):
            rows = np.flatnonzero(mask) if mask.any() else np.arange(1)
            samples[key] = torch.from_numpy(tokens[key][rows[:: len(rows) // 128 + 1]])
        network = PatchHeads(samples, len(train), prior)
        learner = Learner(network, presence_loss, PATCH_LR, PATCH_DECAY)
        bank.train(
            Stage(name, min(PATCH_EPOCHS, bank.epochs)),
            learner,
            tokens,
            train,
            held,
            PATCH_BATCH,
            usable,
        )
        return [
            {key: network.cpu().head(key, number) for key in tokens} for number in range(len(train))
        ]

    train, held = bank.training.split.train_masks, bank.training.split.held_masks
    if not inputs:
        return [{}] * len(train)
    heads = fit("patches", tested, train, held)
    return (
        heads if kept is tested else heads[:-1] + fit("patches-refit", kept, train[-1:], held[-1:])
    )


def _fit_names(model: RoomBaseline, photos: np.ndarray, device: torch.device) -> None:
    """Embed the labels' names, if the backbone reads text, and measure their cosines with the training photos."""
    backbone = model.branches["photo"].backbone
    if backbone.named and backbone.reads_text:
        prompts = [f"a photo of a {name}." for name in model.rooms]
        prompts += [f"a photo of a room with a {name}." for name in model.objects]
        in_words = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", prompt) for prompt in prompts]
        vectors = torch.from_numpy(TextTower(backbone, device)(in_words))
        matches = (
            F.normalize(torch.from_numpy(photos[present(photos), : vectors.shape[1]])) @ vectors.T
        )
        model.names.fill(
            vectors=vectors, mean=matches.mean(0), spread=matches.std(0, correction=0).mean() + 1e-6
        )
