"""Training for rooms and objects: heads on photo and depth, their stack, and how far a photo can be trusted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import logit
from torch import Tensor, nn

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import HELD_OUT, Split
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.media.degraded import DegradedDecoder
from firstrun.models.common.bank import Bank, held_out_logits
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.finetune import Tuning, kept_split, tune_and_extract
from firstrun.models.common.heads import Head, fit_logistic, is_present, refuse_constant, unit_blocks
from firstrun.models.common.learner import Learner, class_loss, presence_loss
from firstrun.models.common.stacking import fit_stack
from firstrun.models.common.text import TextTower
from firstrun.models.rooms import decision
from firstrun.models.rooms.custom import Features, RoomObjectClassifier, tell_missing_depth
from firstrun.models.rooms.layers import SOURCES, PatchHeads, subsets
from firstrun.models.rooms.model import RoomBaseline, cached_inputs
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.rooms.svm import OrganisersBaseline

# For the patch heads' AdamW. On `kinect`, a rate of 0.002 with a decay of 5 scores alike.
PATCH_LR, PATCH_DECAY, PATCH_EPOCHS, PATCH_BATCH = 0.004, 2.0, 25, 32
MOST_DEGRADED = 500  # Held-out frames that get a dark, glaring or blurred copy. Each costs a pass of the backbone.
TRUST_PENALTY = 0.1  # Of the ridge regression on features of length 1; 0.03 to 0.3 score alike.
USUAL_TRUST = (10.0, -3.0)  # The slope and the bias from which the fit starts: half at a fidelity of 0.3.

Heads = Sequence[Mapping[str, nn.Module]]  # For each fold, and last for all frames: a head for each kind of features.


def train(
    data: tuple[LabelledFrames, dict[str, Sources]], folder: ModelFolder, settings: RoomSettings
) -> Baseline[Any]:
    labelled, sources = data
    if settings.degrade:
        raise InputError("degrade is for testing a model, so give it to `predict`")
    rooms, objects = list(labelled.vocabulary.rooms), list(labelled.vocabulary.objects)
    first, count = next(iter(sources)), len(labelled.frames) - labelled.validation
    calibrated_on = list(filter(None, sources[first].digests[count:]))
    if settings.method == "svm":
        return _train_svm(labelled, sources, settings, calibrated_on)

    plain, outputs = settings.method == "plain", len(rooms) + len(objects)
    targets, weights = {"label": labelled.rooms, "objects": labelled.objects}, np.ones(len(labelled.frames))
    split = kept_split(folder, labelled.numbers, labelled.validation, partial(labelled.split, settings))
    prior = _prior_logits(labelled.rooms[split.final], labelled.objects[split.final], len(rooms))
    with devices.running(settings) as runtime:
        # Features: of each input, and of degraded copies of some held-out photos.
        branches = RoomBaseline.new_branches(replace(settings, inputs=first if plain or len(sources) == 1 else "both"))
        for name, branch in branches.items():
            branch.adapt(sources[name], count, settings)
        patches = [
            name for name, own in branches.items() if not plain and objects and own.backbone.spec["name"] != "fisher"
        ]
        copied = split.held_rows[:: len(split.held_rows) // (MOST_DEGRADED + 1) + 1][
            : None if first == "photo" and not plain else 0
        ]
        module = partial(RoomObjectClassifier, rooms=rooms, objects=objects, label_smoothing=settings.label_smoothing)
        tuning = Tuning(runtime, folder, settings, branches, sources, module, outputs, targets, weights, split)
        extract = partial(_extracted, runtime, branches, sources, patches, copied)
        (features, degraded), refitted = tune_and_extract(tuning, extract)
        last, last_degraded = refitted or (features, degraded)

        # Heads, for each fold and for all frames.
        bank = Bank(
            runtime, folder, settings, partial(_loss, len(rooms)), [len(rooms), len(objects)], targets, weights, split
        )
        if plain:
            heads = _plain_heads(first, branches[first], features[first], last[first], labelled, split)
        else:
            blocks = {name: branch.backbone.blocks for name, branch in branches.items()}
            pooled, again = ({name: own[name] for name in branches} for own in (features, last))
            heads = bank.heads(pooled, blocks, again if refitted else None)
            for own, more in zip(heads, _patch_heads(bank, features, last, patches, prior[len(rooms) :]), strict=True):
                own.update(more)

        backbones = {BACKBONE_KEYS[name]: branch.backbone for name, branch in branches.items()}
        final, widths = (
            {name: heads[-1][name] for name in branches},
            {name: features[f"{name}_patches"].shape[1] for name in patches},
        )
        model = RoomBaseline(settings, rooms, objects, final, patches=widths, calibrated_on=calibrated_on, **backbones)
        model.patch_heads.update({name: heads[-1][f"{name}_patches"] for name in patches})
        model.stack.prior.copy_(prior)
        if (
            first == "photo"
            and not plain
            and settings.name_prior
            and model.network[first].backbone.named
            and not settings.finetune
        ):
            _fit_names(runtime, model, features["photo"][np.flatnonzero(split.final)])

    # The held-out frames set the stack's weights, and their copies the trust in a photo.
    rows = split.held_rows
    logits, has = _held_out(model, heads, features, split.held)
    if plain:
        by_inputs = {first: logits[first]}
    else:
        by_inputs = _fit_stack(model, logits, has, labelled.rooms[rows], labelled.objects[rows])
    if len(copied):
        _fit_trust(model, heads, (features, degraded), (last, last_degraded), copied, split, targets)

    probabilities = {name: model.probabilities(own).numpy() for name, own in by_inputs.items()}
    scores = {
        name: decision.score_probabilities(
            own, labelled.rooms[rows], labelled.objects[rows], labelled.vocabulary
        ).metrics
        for name, own in probabilities.items()
        if len(rows)
    }
    shown = {name: {key: own[key] for key in ("rooms", "objects", "total", "maximum")} for name, own in scores.items()}
    model.validation = {"held_out_frames": len(rows), "held_out_score": shown}
    labelled.write_held_out(folder.path / HELD_OUT, rows, split.held[rows], probabilities["+".join(model.inputs)])
    return model.eval()


def _train_svm(
    labelled: LabelledFrames, sources: Mapping[str, Sources], settings: RoomSettings, calibrated_on: Sequence[str]
) -> OrganisersBaseline:
    model = OrganisersBaseline(
        settings, labelled.vocabulary.rooms, labelled.vocabulary.objects, list(sources), calibrated_on
    )
    histograms = np.hstack(list(model.histograms(sources).values()))
    exit_unless_rank_zero()
    rows = Split.named(len(labelled.frames) - labelled.validation, labelled.validation, settings).final
    model.fit(histograms[rows], labelled.rooms[rows], labelled.objects[rows])
    return model


def _prior_logits(rooms: np.ndarray, objects: np.ndarray, room_count: int) -> Tensor:
    shares = (np.bincount(rooms, minlength=room_count) + 0.5) / (len(rooms) + room_count / 2)
    return torch.tensor([*np.log(shares), *logit((objects.sum(0) + 0.5) / (len(objects) + 1))]).float()


def _loss(rooms: int, output: Tensor, batch: Batch) -> Tensor:
    """Return the rooms' cross-entropy, and the sum of the objects' binary ones, along a last axis."""
    return torch.cat([class_loss(output[..., :rooms], batch), presence_loss(output[..., rooms:], batch)], -1)


def _extracted(
    runtime: Runtime,
    branches: Mapping[str, Branch],
    sources: Mapping[str, Sources],
    patches: Sequence[str],
    copied: np.ndarray,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the frames' features; and those of the frames `copied`, with their photos degraded."""
    features: dict[str, Any] = cached_inputs(
        runtime, branches, sources, patches, getattr(runtime.settings, "finetune", False)
    )
    features |= {name: features[name].all() for name in branches}
    tell_missing_depth(features)
    refuse_constant(next(iter(features.values())))
    if not len(copied):
        return features, {}
    photo, files = branches["photo"], sources["photo"]
    changed = {"photo": Branch(photo.encoder, DegradedDecoder(photo.decoder.shape[0]), photo.views)}
    some = {"photo": Sources([files.paths[row] for row in copied], [files.digests[row] for row in copied])}
    return features, cached_inputs(runtime, changed, some, [name for name in patches if name == "photo"])


def _plain_heads(
    name: str, branch: Branch, features: np.ndarray, last: np.ndarray, labelled: LabelledFrames, split: Split
) -> list[dict[str, Any]]:
    """Fit one regression for the rooms, and one for each object, whose logit is that of present against absent."""
    heads = []
    for own, mask in zip([features] * len(split.fit) + [last], [*split.fit, split.final], strict=True):
        rows = mask & present(own)
        tokens = own[rows, : branch.backbone.blocks[0]]
        rooms = fit_logistic(tokens, labelled.rooms[rows], len(labelled.vocabulary.rooms)).linear
        objects = [fit_logistic(tokens, seen.astype(int), 2).linear for seen in labelled.objects[rows].T]
        weight = torch.cat([rooms.weight, *(linear.weight.diff(dim=0) for linear in objects)])
        heads.append(
            {name: Head.with_weights(weight, torch.cat([rooms.bias, *(linear.bias.diff() for linear in objects)]))}
        )
    return heads


def _patch_heads(
    bank: Bank, features: Mapping[str, Any], last: Mapping[str, Any], inputs: Sequence[str], prior: Tensor
) -> list[dict[str, Any]]:
    """Fit each input's patch head for each fold, and for all frames. The tokens are streamed from the cache."""
    split, settings, names = bank.split, bank.settings, [f"{name}_patches" for name in inputs]
    masks, held = np.vstack([split.fit, split.final]), split.held == np.arange(len(split.fit) + 1)[:, None]
    epochs = min(PATCH_EPOCHS, settings.head_epochs if settings.finetune else settings.epochs)

    def fitted(stage: str, own: Mapping[str, Any], train: np.ndarray, judged: np.ndarray) -> list[dict[str, Any]]:
        usable = {name: np.flatnonzero(present(own[name.removesuffix("_patches")]) & train[-1]) for name in names}
        samples = {
            name: torch.from_numpy(own[name][rows[:: len(rows) // 128 + 1] if len(rows) else np.arange(1)])
            for name, rows in usable.items()
        }
        network = PatchHeads(samples, len(train), prior)
        learner = Learner(network, presence_loss, PATCH_LR, PATCH_DECAY)
        has = np.stack([present(own[name]) for name in inputs], 1)
        bank.train(stage, learner, {name: own[name] for name in names}, train, judged, epochs, PATCH_BATCH, has)
        return [{name: network.cpu().head(name, number) for name in names} for number in range(len(train))]

    if not names:
        return [{}] * len(masks)
    heads = fitted("patches", features, masks, held)
    return heads if last is features else heads[:-1] + fitted("patches-refit", last, masks[-1:], held[-1:])


def _fit_names(runtime: Runtime, model: RoomBaseline, photos: np.ndarray) -> None:
    """Embed the labels' names, if the backbone reads text, and measure their cosines with the training photos."""
    backbone = model.network["photo"].backbone
    if backbone.reads_text:
        rooms, objects = (
            [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name) for name in own] for own in (model.rooms, model.objects)
        )
        prompts = [f"a photo of a {name}." for name in rooms] + [
            f"a photo of a room with a {name}." for name in objects
        ]
        vectors = torch.from_numpy(TextTower(backbone, runtime.device)(prompts))
        matches = F.normalize(torch.from_numpy(photos[present(photos), : vectors.shape[1]])) @ vectors.T
        model.names.fill(vectors=vectors, mean=matches.mean(0), spread=matches.std(0, correction=0).mean() + 1e-6)


def _held_out(
    model: RoomBaseline, heads: Heads, features: Mapping[str, Any], folds: np.ndarray
) -> tuple[Features, Features]:
    """Return each source's logits for the frames that a fold holds out; and whether each has each input, as 0 or 1."""
    logits = {name: held_out_logits([own[name] for own in heads], rows, folds) for name, rows in features.items()}
    pooled = {
        name: torch.from_numpy(features[name][np.flatnonzero(folds >= 0)]) for name in features.keys() & model.inputs
    }
    logits |= model.name_logits(pooled["photo"]) if "photo" in pooled else {}
    absent = torch.zeros(int((folds >= 0).sum()))
    return logits, {
        name: is_present(pooled[name])[:, 0].float() if name in pooled else absent for name in BACKBONE_KEYS
    }


def _fit_stack(
    model: RoomBaseline, logits: Features, has: Features, rooms: np.ndarray, objects: np.ndarray
) -> Features:
    """Fit the weights for each set of inputs, on the frames that have those. Returns each set's held-out logits."""
    sources, by_inputs = model.stack.sources(logits), {}
    for inputs in subsets(model.inputs):
        own = [name for name in logits if name.replace("names", "photo").removesuffix("_patches") in inputs]
        # Adding any other source to the photo's patches loses object points on `kinect`.
        for_objects = ["photo_patches"] if "photo_patches" in own else own
        rows = np.all([np.ones(len(rooms)), *(has[name].numpy() for name in inputs)], 0)
        parts = np.split(sources[rows].double().numpy(), [len(model.rooms)], 1)
        weights = torch.zeros(2, len(SOURCES))
        for part, (names, targets) in enumerate([(own, rooms), (for_objects, objects)]):
            used = list(map(SOURCES.index, ["prior", "more", "fewer", *names]))
            start = np.array([1, 0, 0] + [1 / max(1, len(names))] * len(names))
            weights[part, used] = torch.from_numpy(fit_stack(parts[part][..., used], targets[rows], start)).float()
        model.stack.set_weights(inputs, SOURCES, weights)
    for inputs in subsets(model.inputs)[1:]:
        by_inputs["+".join(inputs)] = model.stack(sources, *(has[name] * (name in inputs) for name in BACKBONE_KEYS))
    return by_inputs


def _fidelity_head(clean: Tensor, degraded: Tensor, blocks: Sequence[int], rows: np.ndarray) -> Head:
    """Fit a ridge regression from a photo's features to their cosine with those of the same photo, undamaged."""
    from sklearn.linear_model import Ridge

    points = [unit_blocks(own[rows], blocks) for own in (clean, degraded)]
    centre = unit_blocks(clean, blocks).mean(0)
    fidelity = F.cosine_similarity(points[0] - centre, points[1] - centre)
    fitted = Ridge(TRUST_PENALTY).fit(torch.cat(points).numpy(), np.append(np.ones(len(fidelity)), fidelity.numpy()))
    return Head.with_weights(fitted.coef_[None], np.array([fitted.intercept_]), blocks)


@torch.no_grad()
def _fit_trust(
    model: RoomBaseline,
    heads: Heads,
    tested: tuple[Mapping[str, Any], Mapping[str, Any]],
    kept: tuple[Mapping[str, Any], Mapping[str, Any]],
    copied: np.ndarray,
    split: Split,
    targets: Mapping[str, np.ndarray],
) -> None:
    """Add the head that mixes the answers with and without the photo, by the loss on held-out frames and their copies.

    `tested` has the features of the frames and of their copies; `kept` has the same from the backbone that is kept.
    """
    blocks, folds = model.network["photo"].backbone.blocks, np.full(len(split.held), -1)
    folds[copied] = split.held[copied]
    clean, has = _held_out(model, heads, tested[0], folds)
    changed = clean | _held_out(model, heads, tested[1], folds[copied])[0]
    sources = torch.cat([model.stack.sources(own) for own in (clean, changed)])
    (photos, copies), final = (
        [torch.from_numpy(own[0]["photo"][copied]), torch.from_numpy(own[1]["photo"].all())] for own in (tested, kept)
    )
    usable = has["photo"].bool().numpy()
    # Each half's fidelity comes from a regression on the other half.
    halves = (folds[copied] % 2 if len(split.folds) > 1 else np.arange(len(copied)) * 2 // len(copied)).astype(int)
    if not all((usable & (halves == half)).any() for half in (0, 1)):
        return
    trials = [_fidelity_head(photos, copies, blocks, usable & (halves != half)) for half in (0, 1)]
    fidelity = torch.cat([held_out_logits(trials, own.numpy(), halves)[:, 0] for own in (photos, copies)])
    batch = {name: torch.from_numpy(np.concatenate([own[copied]] * 2)) for name, own in targets.items()}

    def loss(gate: np.ndarray) -> float:
        trust = has["photo"].repeat(2) * (float(gate[0]) * fidelity + float(gate[1])).sigmoid()
        logits = model.stack(sources, trust, has["depth"].repeat(2))[:, None, None].double()
        return float(_loss(len(model.rooms), logits, batch).sum() + 0.1 * np.square(gate - USUAL_TRUST).sum())

    slope, bias = minimize(loss, USUAL_TRUST, method="Nelder-Mead").x
    head = Head.weighted_sum([_fidelity_head(final[0], final[1], blocks, usable)], [slope])
    head.linear.bias.add_(bias)
    model.heads["trust"], model.hparams["heads"]["trust"] = head, head.spec
