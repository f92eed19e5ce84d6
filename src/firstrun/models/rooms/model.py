"""The Lightning modules for rooms and objects: one around your own network, and the baseline of Robot Vision 2014.

The baseline: a backbone and linear heads for the photo, and the same for the depth. Their logits, and zero-shot matches
with the labels' names, are added up with weights that were fitted on held-out frames, for each set of inputs.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.sources import decoded
from firstrun.datasets.loading import DataModule, FileDataset, Transform, read_decoded
from firstrun.datasets.rooms import frame
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.frame import VISIO_SPELLINGS, Frame, Labels
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import score
from firstrun.datasets.writing import Prediction
from firstrun.engine import fitting
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import note, warn
from firstrun.media.clouds import DepthDecoder, is_depth
from firstrun.media.decoder import NO_DEPTH
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.encoders import DepthEncoder, stored_size
from firstrun.models.common.heads import Affine, Head, is_present
from firstrun.models.common.loading import load_backbone, restore_backbone
from firstrun.models.common.module import BATCH_KEYS, Answer, Items, MakeOptimizer, cached_features, estimate
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.rooms import decision, svm
from firstrun.models.rooms.settings import RoomSettings

BACKBONE_KEYS = {"photo": "backbone", "depth": "depth_backbone"}
Features = dict[str, Tensor]  # By input: photo, depth.
Frames = Items[tuple[Labels | None, list[Frame]]]


class RoomObjectClassifier(Supervised[tuple[Labels | None, list[Frame]]]):
    """Trains `network(photo, depth)`, which gives room logits and object logits, as a pair or side by side.

    `val/score` is the official total. `loss(room_logits, object_logits, rooms, objects)` replaces the sum of the rooms'
    cross-entropy and the objects' binary ones, and `optimizer(parameters)` AdamW.
    """

    benchmark = ROBOT2014
    inputs: Sequence[str] = ("photo", "depth")
    scored_keys = ("label", "objects")

    def __init__(
        self,
        network: nn.Module,
        rooms: Sequence[str],
        objects: Sequence[str],
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(network, lr, weight_decay, loss, optimizer)
        self.rooms, self.objects = [str(name) for name in rooms], [str(name) for name in objects]
        self.classes, self.label_smoothing = [*self.rooms, *self.objects], label_smoothing
        self.remember(rooms=self.rooms, objects=self.objects, label_smoothing=label_smoothing)

    def encode(self, photo: Tensor | None, depth: Tensor | None = None) -> Any:
        """The features. Those of your own network are its logits."""
        return self.network(photo, depth)

    def classify(self, features: Any) -> Tensor:
        """The rooms' logits, and then the objects'."""
        return torch.cat(list(features), -1) if isinstance(features, tuple | list) else features

    def forward(self, photo: Tensor | None = None, depth: Tensor | None = None, features: Any = None) -> Tensor:
        """(B, rooms + objects) logits. A network of several branches may give (B, branches, rooms + objects)."""
        logits = self.classify(self.encode(photo, depth) if features is None else features)
        if logits.shape[-1] != len(self.classes):
            wanted = f"{len(self.rooms)} room and {len(self.objects)} object logits"
            raise ValueError(f"the network must give {wanted}, not {tuple(logits.shape)}")
        return logits

    def outputs(self, batch: Batch) -> Tensor:
        """From the batch's `image` and `depth`, or from their cached features."""
        if features := {name: batch[f"{name}_features"] for name in self.inputs if f"{name}_features" in batch}:
            return self(features=features)
        return self(batch.get("image"), batch.get("depth"))

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each branch has a loss of its own."""
        rooms, objects = outputs.split([len(self.rooms), len(self.objects)], -1)
        if self.loss:
            return self.loss(rooms, objects, batch["label"], batch["objects"])
        if outputs.ndim == 2:
            rooms, objects = rooms[:, None], objects[:, None]
        labels, seen = batch["label"][:, None].expand(rooms.shape[:2]), batch["objects"][:, None].expand_as(objects)
        for_rooms = F.cross_entropy(rooms.mT, labels, reduction="none", label_smoothing=self.label_smoothing)
        return for_rooms + F.binary_cross_entropy_with_logits(objects, seen, reduction="none").sum(-1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each room, and then of each object."""
        logits = outputs.mean(1) if outputs.ndim == 3 else outputs
        return torch.cat([logits[:, : len(self.rooms)].softmax(1), logits[:, len(self.rooms) :].sigmoid()], 1)

    def score(self, gathered: Gathered) -> float:
        """With the answers that have the highest expected score."""
        rooms, objects = np.split(gathered["probabilities"], [len(self.rooms)], 1)
        said = decision.decide(rooms, objects, Labels(self.rooms, self.objects))
        true = [
            frame.Answer(self.rooms[room], frozenset(self.objects[n] for n in np.flatnonzero(seen)))
            for room, seen in zip(gathered["label"], gathered["objects"], strict=True)
        ]
        return score(dict(enumerate(said)), dict(enumerate(true)), self.rooms, self.objects).score

    @classmethod
    def read(cls, data: Path, settings: Any, labels: Path | None = None) -> Frames:
        """The files are checked later, since each model of an ensemble may read other inputs."""
        listed, frames = read_test(data, labels)
        return Items(ROBOT2014, data, (listed, frames[: settings.limit]), {}, {"labels": labels} if labels else {})

    def check_items(self, items: Frames) -> None:
        listed, frames = items.records
        if self.visio_name not in VISIO_SPELLINGS:
            raise InputError(f"visio_name is not a known spelling; {suggestion(self.visio_name, VISIO_SPELLINGS)}")
        if listed and ({*listed.rooms} != {*self.rooms} or {*listed.objects} != {*self.objects}):
            warn(f"{items.folder} lists other rooms or objects than the model knows; the run uses the model's")
        items.sources |= checked_sources(
            frames, [name for name in self.inputs if name not in items.sources], self.settings
        )
        if any({*self.stored.get("calibrated_on", ())} & {*own.digests} for own in items.sources.values()):
            warn("the model was calibrated on some of these frames (--validation), so their score will be too high")

    @property
    def visio_name(self) -> str:
        return getattr(self.settings, "visio_name", VISIO_SPELLINGS[0])

    def count_of(self, items: Frames) -> int:
        return len(items.records[1])

    def items_datamodule(self, items: Frames, size: int, transform: Transform) -> DataModule:
        module = super().items_datamodule(items, size, transform)
        if not self.stored:
            module.test_set.files["depth"] = items.sources["depth"].paths, partial(read_decoded, DepthDecoder(size))
        return module

    def run(self, items: Frames, *arrays: np.ndarray) -> Prediction:
        return decision.run(
            items.folder, items.records[1], Labels(self.rooms, self.objects), arrays[0], self.visio_name
        )

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        """The files are one frame's photo and, if there is one, its depth."""
        depths = [path for path in files if is_depth(path)]
        photos = [path for path in files if path not in depths]
        if len(photos) != 1 or len(depths) > 1 or ("photo" not in self.inputs and not depths):
            raise InputError("name one frame: its photo, and its depth (a PCD or a 16-bit PNG) if the model uses that")
        items: Frames = Items(ROBOT2014, Path(), (None, [Frame(1, photos[0], next(iter(depths), NO_DEPTH))]), {})
        probabilities = estimate([self], items)[0][0].tolist()
        kinds = ["room"] * len(self.rooms) + ["object"] * len(self.objects)
        answers = [
            Answer(name=n, probability=p, kind=k) for n, p, k in zip(self.classes, probabilities, kinds, strict=True)
        ]
        return sorted(answers, key=lambda answer: -answer["probability"])

    @classmethod
    def new_branches(cls, settings: RoomSettings) -> dict[str, Branch]:
        branches, sizes = {}, {"photo": settings.image_size, "depth": settings.depth_size}
        for name, key in BACKBONE_KEYS.items():
            if settings.inputs in ("both", name):
                backbone = load_backbone(
                    getattr(settings, key), sizes[name], settings.pretrained, settings.seed, key, settings.layers
                )
                branches[name] = _branch(name, backbone, settings.finetune, settings.tta, settings)
        return branches

    @classmethod
    def restore(cls, stored: Mapping[str, Any], settings: RoomSettings) -> "RoomObjectClassifier":
        if stored["method"] == "svm":
            return OrganisersRooms(stored, settings)
        branches = {}
        for name, own in stored["backbones"].items():
            backbone = restore_backbone(own, getattr(settings, BACKBONE_KEYS[name]), BACKBONE_KEYS[name])
            branches[name] = _branch(name, backbone, stored["tuned"], stored["tta"], settings)
        return METHODS[stored["method"]](branches, stored, settings)

    @classmethod
    def feature_table(
        cls,
        data: Path,
        branches: Mapping[str, Branch],
        settings: RoomSettings,
        labels: Path | None = None,
        part: str = "test",
    ) -> dict[str, Any]:
        """`objects` has a 0 or 1 for each of `object_names`."""
        if part not in ("test", "training"):
            raise InputError(f"part must be test or training, not {part}")
        labelled = read_labelled(data, labels, None, settings.limit) if part == "training" else None
        frames = labelled.frames if labelled else read_test(data, labels)[1][: settings.limit]
        columns: dict[str, Any] = {"item": [each.number for each in frames]}
        columns |= cached_features(branches, checked_sources(frames, list(branches), settings), settings)
        if labelled:
            columns["label"], columns["fold"] = (
                np.take(labelled.vocabulary.rooms, labelled.rooms),
                labelled.split(settings).held,
            )
            columns["objects"], columns["object_names"] = labelled.objects, labelled.vocabulary.objects
        return columns


def _branch(name: str, backbone: Backbone, tuned: bool, tta: int, settings: RoomSettings) -> Branch:
    if name == "photo":
        return Branch.of_photos(backbone, tuned, tta)
    return Branch(DepthEncoder(backbone), DepthDecoder(stored_size(backbone.size, tuned), settings.depth_unit), tta)


def tell_missing_depth(features: Mapping[str, np.ndarray]) -> None:
    if "depth" in features:
        missing = int(np.sum(~present(features["depth"])))
        (warn if missing else note)(f"{missing} of {len(features['depth'])} frame(s) have no usable depth")


def subsets(inputs: Sequence[str]) -> list[tuple[str, ...]]:
    """Every set of inputs that a frame may have, from none to all."""
    return [some for count in range(len(inputs) + 1) for some in combinations(inputs, count)]


class Stack(nn.Module):
    """Each input's branch and head, and the weights that add their logits up."""

    def __init__(self, branches: Mapping[str, Branch], stored: Mapping[str, Any]) -> None:
        super().__init__()
        plain, self.rooms = stored["method"] == "plain", len(stored["rooms"])
        self.features: Any = nn.ModuleDict(dict(branches))
        self.heads: Any = nn.ModuleDict(
            {n: Affine(stored["logistic"]) if plain else Head(stored["heads"], n) for n in branches}
        )
        arrays = {} if plain else {"prior": stored["prior"], **stored.get("names", {})}
        arrays |= {f"mix {inputs}": mix for inputs, mix in stored.get("calibration", {}).get("stacks", {}).items()}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array).float())

    def sources(self, logits: Features, features: Features, inputs: Sequence[str]) -> Tensor:
        """What is added up, as (B, outputs, sources): the prior, and what each head and the names add to it."""
        prior = self.get_buffer("prior")
        parts = [prior.expand_as(next(iter(logits.values())))]
        for name in inputs:
            parts.append(logits[name] - prior)
            if name == "photo" and hasattr(self, "vectors"):
                vectors = self.get_buffer("vectors")
                matches = F.normalize(features["photo"][:, : vectors.shape[1]]) @ vectors.T
                parts.append((matches - self.get_buffer("mean")) / self.get_buffer("spread"))
        return torch.stack(parts, -1)

    def calibrated(self, logits: Features, features: Features) -> Tensor:
        """Each frame takes the weights for the inputs that it has."""
        total = torch.zeros_like(next(iter(logits.values())))
        for inputs in subsets(list(logits)):
            for_rooms, for_objects = self.get_buffer(f"mix {'+'.join(inputs)}")
            sources = self.sources(logits, features, inputs)
            mixed = torch.cat([sources[:, : self.rooms] @ for_rooms, sources[:, self.rooms :] @ for_objects], 1)
            # Larger sets come later, so the largest that a frame has is what remains.
            has_all = torch.ones_like(total[:, :1], dtype=torch.bool)
            for name in inputs:
                has_all = has_all & is_present(features[name])
            total = torch.where(has_all, mixed, total)
        return total

    def encode(self, photo: Tensor | None, depth: Tensor | None) -> Features:
        inputs = {"photo": photo, "depth": depth}
        return {name: branch(inputs[name]) for name, branch in self.features.items() if inputs[name] is not None}

    def classify(self, features: Features) -> Tensor:
        logits = {name: self.heads[name](own) for name, own in features.items()}
        return self.calibrated(logits, features) if hasattr(self, "prior") else next(iter(logits.values()))

    def forward(self, photo: Tensor | None, depth: Tensor | None = None) -> Tensor:
        return self.classify(self.encode(photo, depth))


class StackedRooms(RoomObjectClassifier):
    """The default method. Its logits are calibrated."""

    def __init__(self, branches: Mapping[str, Branch], stored: Mapping[str, Any], settings: RoomSettings) -> None:
        super().__init__(Stack(branches, stored), stored["rooms"], stored["objects"])
        self.branches, self.stored, self.settings, self.inputs = branches, stored, settings, stored["inputs"]
        photo, depth = (branches.get(name, branches[next(iter(branches))]).decoder.shape[-2] for name in BATCH_KEYS)
        self.example_input_array = torch.zeros(1, 3, photo, photo), torch.ones(1, 1, depth, depth)
        self.seen = list(branches)  # The inputs that the last prediction had.
        self.eval()

    def encode(self, photo: Tensor | None, depth: Tensor | None = None) -> Features:
        """(B, D) features for each input, as the cache keeps them. Depth with next to no measurement gives zeros."""
        return self.network.encode(photo, depth)

    def classify(self, features: Features) -> Tensor:
        return self.network.classify(features)

    def predict_cached(self, runtime: Runtime, items: Frames) -> np.ndarray:
        features = {name: branch.features(runtime, items.sources[name]).all() for name, branch in self.branches.items()}
        tell_missing_depth(features)
        self.seen = [name for name, rows in features.items() if rows.any()]
        return fitting.predict(runtime, self, {f"{name}_features": rows for name, rows in features.items()})

    def described_inputs(self) -> str:
        return " and ".join(f"{name} by {self.branches[name].describe(self.stored['tuned'])}" for name in self.seen)

    def describe(self, items: Frames) -> str:
        names = ", and zero-shot matches between the photo and the labels' names," if "names" in self.stored else ""
        return (
            f"Features of the {self.described_inputs()}. Linear room and object heads for each input{names} are "
            "stacked into calibrated probabilities on held-out frames."
        )


class PlainRooms(StackedRooms):
    """The plain recipe: logistic regressions on the class token of one input."""

    def classify(self, features: Features) -> Tensor:
        """A frame that could not be read claims no object, and prefers no room."""
        return torch.where(is_present(features[self.inputs[0]]), super().classify(features), -30)

    def describe(self, items: Frames) -> str:
        return f"Logistic regressions on the class token of the {self.described_inputs()}."


class OrganisersRooms(RoomObjectClassifier):
    """The organisers' SVMs. Their decoders give histograms, so `encode` has nothing left to do."""

    def __init__(self, stored: Mapping[str, Any], settings: RoomSettings) -> None:
        super().__init__(nn.Identity(), stored["rooms"], stored["objects"])
        self.stored, self.settings, self.inputs = stored, settings, stored["inputs"]
        self.decoders = svm.decoders(self.inputs, settings.depth_unit)

    def encode(self, photo: Tensor | None, depth: Tensor | None = None) -> Features:
        return {name: own for name, own in (("photo", photo), ("depth", depth)) if own is not None}

    def classify(self, features: Features) -> Tensor:
        """As good as certain, since that baseline never abstains."""
        histograms = torch.cat([features[name] for name in self.inputs], 1)
        answers = np.hstack(svm.classify(self.stored["svm"], histograms.cpu().numpy()))
        return torch.from_numpy(200 * answers - 100).to(histograms)

    def predict_cached(self, runtime: Runtime, items: Frames) -> np.ndarray:
        features = {
            n: decoded(items.sources[n], own, self.settings, "features").all() for n, own in self.decoders.items()
        }
        tell_missing_depth(features)
        return fitting.predict(runtime, self, {f"{name}_features": rows for name, rows in features.items()})

    def items_datamodule(self, items: Frames, size: int, transform: Transform) -> DataModule:
        module = DataModule(self.settings.batch_size, 0)
        readers = {name: partial(read_decoded, decoder) for name, decoder in self.decoders.items()}
        module.test_set = FileDataset(
            {BATCH_KEYS[name]: (items.sources[name].paths, readers[name]) for name in readers}
        )
        return module

    def to_onnx(self, *args: Any, **options: Any) -> Any:
        raise InputError("the organisers' SVMs are no network, and do not export to ONNX")

    def describe(self, items: Frames) -> str:
        return (
            f"An approximation of the organisers' baseline: histograms of the {' and '.join(self.inputs)}, and "
            "scikit-learn SVMs with an exponential chi-square kernel, one for each room and each object."
        )


METHODS: dict[str, type[StackedRooms]] = {"heads": StackedRooms, "plain": PlainRooms}
