"""The baseline of Robot Vision 2014.

The photo and the depth each have a frozen backbone, a linear head on its pooled features, and a head that looks for
objects patch by patch. Their logits, and zero-shot matches with the labels' names, are added up with weights that were
fitted on held-out frames. A last head tells how far the photo can be trusted, so that depth takes over in the dark.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.frame import Frame
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.datasets.writing import Prediction
from firstrun.engine import fitting
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder, is_depth, read_points
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.degraded import DegradedDecoder
from firstrun.media.photos import PhotoDecoder, read_photo
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import (
    BACKBONE_KEYS,
    Answer,
    Baseline,
    Columns,
    GivenSettings,
    cached_features,
    estimate,
)
from firstrun.models.common.branches import Branch, DepthEncoder, PhotoEncoder, stored_size
from firstrun.models.common.heads import Fitted, Head, HeadSpec, is_present
from firstrun.models.common.loading import load_backbone, restore_backbone
from firstrun.models.common.module import Items
from firstrun.models.rooms import decision
from firstrun.models.rooms.custom import Features, Frames, RoomObjectClassifier, tell_missing_depth
from firstrun.models.rooms.layers import PatchHead, Stack
from firstrun.models.rooms.settings import RoomSettings


class RoomBaseline(Baseline, RoomObjectClassifier):
    """The baseline for rooms and objects. Its logits are calibrated; with `method=plain`, those of one head.

    `heads` has each input's head, and perhaps `trust`. `patches` has the token width of each input with a patch head.
    """

    schema = RoomSettings

    def __init__(
        self,
        settings: GivenSettings,
        rooms: Sequence[str],
        objects: Sequence[str],
        heads: Mapping[str, Head | HeadSpec],
        backbone: Backbone | BackboneSpec | None = None,
        depth_backbone: Backbone | BackboneSpec | None = None,
        patches: Mapping[str, int] | None = None,
        calibrated_on: Sequence[str] = (),
    ) -> None:
        own, branches, patches = self.settings_of(settings), {}, dict(patches or {})
        for (name, key), given in zip(BACKBONE_KEYS.items(), (backbone, depth_backbone), strict=True):
            if given:
                branches[name] = self.branch_of(restore_backbone(given, getattr(own, key), key), own, name)
        super().__init__(nn.ModuleDict(branches), rooms, objects)
        self.inputs, self.calibrated_on, self.plain = list(branches), list(calibrated_on), own.method == "plain"
        self.heads: Any = nn.ModuleDict({name: Head.of(head) for name, head in heads.items()})
        self.patch_heads: Any = nn.ModuleDict({name: PatchHead(width, len(objects)) for name, width in patches.items()})
        self.names = Fitted("vectors", "mean", "spread")  # Of the labels' names, and of their cosines with photos.
        self.stack = Stack(len(rooms), len(objects))
        self.seen = self.inputs  # The inputs that the last prediction had.
        self.maps: np.ndarray | None = None  # Where its objects were.
        specs = {name: head.spec for name, head in self.heads.items()}
        labels = {"rooms": self.rooms, "objects": self.objects}
        self.keep_arguments(own, **labels, heads=specs, patches=patches, calibrated_on=self.calibrated_on)

    @property
    def branches(self) -> dict[str, Branch]:
        return dict(self.network.items())

    def encode(self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None) -> Features:  # type: ignore[override]
        """Return each input's (B, D) features and patch tokens, as the cache keeps them. Empty depth gives zeros."""
        features = {}
        for name, images in {"photo": photo, "depth": depth}.items():
            if images is not None and name in self.patch_heads:
                features[name], features[f"{name}_patches"] = self.network[name].with_patches(images)
            elif images is not None and name in self.inputs:
                features[name] = self.network[name](images)
        return features

    def name_logits(self, photos: Tensor) -> dict[str, Tensor]:
        """Return the standardised cosines between photos and the labels' names, if the backbone reads text."""
        if not len(vectors := self.names["vectors"]):
            return {}
        cosines = F.normalize(photos[:, : vectors.shape[1]]) @ vectors.T
        return {"names": (cosines - self.names["mean"]) / self.names["spread"]}

    def classify(self, features: Features) -> Tensor:
        """Return the rooms' logits, and then the objects'. A frame that could not be read claims no object."""
        logits = {name: self.heads[name](features[name]) for name in self.inputs if name in features}
        has = {name: is_present(features[name]) for name in logits}
        if self.plain:
            return torch.where(has[self.inputs[0]], logits[self.inputs[0]], -30)
        for name in self.patch_heads.keys() & has.keys():
            logits[f"{name}_patches"] = self.patch_heads[name](features[f"{name}_patches"])
        absent = torch.zeros_like(next(iter(logits.values()))[:, 0])
        photo, depth = (has[name][:, 0] + absent if name in has else absent for name in ("photo", "depth"))
        if "photo" in has:
            logits |= self.name_logits(features["photo"])
            photo = photo * self.heads["trust"](features["photo"])[:, 0].sigmoid() if "trust" in self.heads else photo
        return self.stack(self.stack.sources(logits), photo, depth)

    def example_inputs(self, count: int) -> tuple[Tensor, ...]:
        sizes = {name: branch.decoder.shape[-2] for name, branch in self.branches.items()}
        photo, depth = (sizes.get(name, sizes[self.inputs[0]]) for name in BACKBONE_KEYS)
        return torch.ones(count, 3, photo, photo), torch.ones(count, 1, depth, depth)

    @torch.no_grad()
    def predict_cached(self, runtime: Runtime, items: Frames) -> np.ndarray:
        features = cached_inputs(runtime, self.branches, items.sources, list(self.patch_heads))
        pooled = {name: features[name].all() for name in self.inputs}
        tell_missing_depth(pooled)
        self.seen = [name for name, rows in pooled.items() if rows.any()]
        if "photo" in self.patch_heads:
            patches, head = features["photo_patches"], self.patch_heads["photo"]
            parts = np.array_split(np.arange(len(patches)), len(patches) // 64 + 1)
            self.maps = torch.cat([head.maps(torch.from_numpy(patches[rows])) for rows in parts]).half().cpu().numpy()
        return fitting.predict(runtime, self, {f"{name}_features": rows for name, rows in features.items()})

    def run(self, items: Frames, *arrays: np.ndarray) -> Prediction:
        prediction = super().run(items, *arrays)
        if self.maps is not None and len(self.maps) == len(arrays[0]):
            prediction.details["object_maps"], self.maps = self.maps, None
        return prediction

    def describe(self, items: Frames) -> str:
        inputs = " and ".join(f"{name} by {self.network[name].describe()}" for name in self.seen)
        changed = f" The photos were changed on purpose ({self.settings.degrade})." if self.settings.degrade else ""
        if self.plain:
            return f"Logistic regressions on the class token of the {inputs}.{changed}"
        patches = ", linear heads on its patch tokens with log-mean-exp pooling" * bool(self.patch_heads)
        names = ", and zero-shot matches between the photo and the labels' names," * bool(len(self.names["vectors"]))
        trust = " The photo counts as far as a head trained on degraded copies trusts it." * ("trust" in self.heads)
        return (
            f"Features of the {inputs}. Linear room and object heads for each input{patches}{names} are stacked into "
            f"calibrated probabilities on held-out frames.{trust}{changed}"
        )

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        """Return the room and the objects of one frame, from its photo and, if there is one, its depth."""
        answers, frame = identify_frame(self, files)
        for answer in answers if self.maps is not None else ():
            if answer["kind"] == "object" and answer["probability"] > WORTH_CLAIMING:
                heat = self.maps[0, self.objects.index(answer["name"])].astype(float)  # type: ignore[index]
                points = None if frame.cloud == NO_DEPTH else read_points(frame.cloud, self.settings.depth_unit)
                answer["pixel"], answer["position"] = decision.locate(heat, read_photo(frame.photo).size, points)
                answer["heat_map"] = heat.round(4).tolist()
        return answers

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: RoomSettings, name: str = "photo") -> Branch:
        size = stored_size(backbone.size, settings.finetune)
        if name == "depth":
            return Branch(DepthEncoder(backbone), DepthDecoder(size, settings.depth_unit), settings.tta)
        decoder = DegradedDecoder(size, change=settings.degrade) if settings.degrade else PhotoDecoder(size)
        return Branch(PhotoEncoder(backbone), decoder, settings.tta)

    @classmethod
    def new_branches(cls, settings: RoomSettings) -> dict[str, Branch]:
        branches, sizes = {}, {"photo": settings.image_size, "depth": settings.depth_size}
        for name, key in BACKBONE_KEYS.items():
            if settings.inputs in ("both", name):
                named = getattr(settings, key)
                backbone = load_backbone(named, sizes[name], settings.pretrained, settings.seed, key, settings.layers)
                branches[name] = cls.branch_of(backbone, settings, name)
        return branches

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: RoomSettings,
        labels: Path | None = None,
        part: str = "test",
    ) -> Columns:
        """Return each input's features. For training frames, `objects` has a 0 or 1 for each of `object_names`."""
        if part not in ("test", "training"):
            raise InputError(f"part must be test or training, not {part}")
        labelled = read_labelled(data, labels, None, settings.limit) if part == "training" else None
        frames = labelled.frames if labelled else read_test(data, labels)[1][: settings.limit]
        columns: Columns = {"item": [each.number for each in frames]}
        columns |= cached_features(branches, checked_sources(frames, list(branches), settings), settings)
        if labelled:
            columns["label"] = np.take(labelled.vocabulary.rooms, labelled.rooms)
            columns["fold"] = labelled.split(settings).held
            columns |= {"objects": labelled.objects, "object_names": labelled.vocabulary.objects}
        return columns


def cached_inputs(
    runtime: Runtime,
    branches: Mapping[str, Branch],
    sources: Mapping[str, Sources],
    patches: Sequence[str],
    from_pixels: bool = False,
) -> dict[str, CachedArray]:
    """Return each input's features, and the patch tokens of those in `patches`, as `encode` names them."""
    patches = [name for name in patches if name in branches]
    tokens = {f"{name}_patches": branches[name].patches(runtime, sources[name], from_pixels) for name in patches}
    return {name: branch.features(runtime, sources[name], from_pixels) for name, branch in branches.items()} | tokens


def identify_frame(model: Any, files: Sequence[Path]) -> tuple[list[Answer], Frame]:
    """Return a model's answers for one frame's files, best first; and the frame."""
    depths = [path for path in files if is_depth(path)]
    photos = [path for path in files if path not in depths]
    if len(photos) != 1 or len(depths) > 1 or ("photo" not in model.inputs and not depths):
        raise InputError("name one frame: its photo, and its depth (a PCD or a 16-bit PNG) if the model uses that")
    frame = Frame(1, photos[0], next(iter(depths), NO_DEPTH))
    probabilities = estimate([model], Items(ROBOT2014, Path(), (None, [frame]), {}))[0][0].tolist()
    kinds = ["room"] * len(model.rooms) + ["object"] * len(model.objects)
    answers = [Answer(name=name, probability=probabilities[n], kind=kinds[n]) for n, name in enumerate(model.classes)]
    return sorted(answers, key=lambda answer: -answer["probability"]), frame
