"""The baseline of Robot Vision 2014.

The photo and the depth each have a frozen backbone, a linear head on its pooled features, and a head that looks for
objects patch by patch. Their logits, and zero-shot matches with the labels' names, are added up with weights that were
fitted on held-out frames. A last head tells how far the photo can be trusted, so that depth takes over in the dark.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.media.clouds import DepthDecoder
from firstrun.media.degraded import DegradedDecoder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline, GivenSettings
from firstrun.models.common.branches import Branch, DepthEncoder, PhotoEncoder, stored_size
from firstrun.models.common.heads import Fitted, Head, HeadSpec, is_present
from firstrun.models.common.loading import load_backbone, restore_backbone
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.layers import PatchHead, Stack
from firstrun.models.rooms.pipeline import Features, RoomBaselinePipeline
from firstrun.models.rooms.settings import RoomSettings


class RoomBaseline(Baseline, RoomObjectClassifier):
    """The baseline for rooms and objects. Its logits are calibrated; with `method=plain`, those of one head.

    `heads` has each input's head, and perhaps `trust`. `patches` has the token width of each input with a patch head.
    """

    settings_class = RoomSettings
    pipeline_class = RoomBaselinePipeline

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
        own, branches, patches = self.typed_settings(settings), {}, dict(patches or {})
        for (name, key), given in zip(
            BACKBONE_KEYS.items(), (backbone, depth_backbone), strict=True
        ):
            if given:
                branches[name] = self.make_branch(
                    restore_backbone(given, getattr(own, key), key), own, name
                )
        super().__init__(nn.ModuleDict(branches), rooms, objects)
        self.inputs, self.calibrated_on, self.plain = (
            list(branches),
            list(calibrated_on),
            own.method == "plain",
        )
        self.heads: Any = nn.ModuleDict({name: Head.of(head) for name, head in heads.items()})
        self.patch_heads: Any = nn.ModuleDict(
            {name: PatchHead(width, len(objects)) for name, width in patches.items()}
        )
        self.names = Fitted(
            "vectors", "mean", "spread"
        )  # Of the labels' names, and of their cosines with photos.
        self.stack = Stack(len(rooms), len(objects))
        specs = {name: head.spec for name, head in self.heads.items()}
        labels = {"rooms": self.rooms, "objects": self.objects}
        self.save_arguments(
            own, **labels, heads=specs, patches=patches, calibrated_on=self.calibrated_on
        )

    @property
    def branches(self) -> dict[str, Branch]:
        return dict(self.network.items())

    def encode(  # type: ignore[override]
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Features:
        """Return each input's (B, D) features and patch tokens, as the cache keeps them. Empty depth gives zeros."""
        features = {}
        for name, images in {"photo": photo, "depth": depth}.items():
            if images is not None and name in self.patch_heads:
                features[name], features[f"{name}_patches"] = self.network[name].with_patches(
                    images
                )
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
        logits = {
            name: self.heads[name](features[name]) for name in self.inputs if name in features
        }
        has = {name: is_present(features[name]) for name in logits}
        if self.plain:
            return torch.where(has[self.inputs[0]], logits[self.inputs[0]], -30)
        for name in self.patch_heads.keys() & has.keys():
            logits[f"{name}_patches"] = self.patch_heads[name](features[f"{name}_patches"])
        absent = torch.zeros_like(next(iter(logits.values()))[:, 0])
        photo, depth = (
            has[name][:, 0] + absent if name in has else absent for name in ("photo", "depth")
        )
        if "photo" in has:
            logits |= self.name_logits(features["photo"])
            photo = (
                photo * self.heads["trust"](features["photo"])[:, 0].sigmoid()
                if "trust" in self.heads
                else photo
            )
        return self.stack(self.stack.sources(logits), photo, depth)

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: RoomSettings, name: str = "photo") -> Branch:
        size = stored_size(backbone.size, settings.finetune)
        if name == "depth":
            return Branch(
                DepthEncoder(backbone), DepthDecoder(size, settings.depth_unit), settings.tta
            )
        decoder = (
            DegradedDecoder(size, change=settings.degrade)
            if settings.degrade
            else PhotoDecoder(size)
        )
        return Branch(PhotoEncoder(backbone), decoder, settings.tta)

    @classmethod
    def new_branches(cls, settings: RoomSettings) -> dict[str, Branch]:
        branches, sizes = {}, {"photo": settings.image_size, "depth": settings.depth_size}
        for name, key in BACKBONE_KEYS.items():
            if settings.inputs in ("both", name):
                named = getattr(settings, key)
                backbone = load_backbone(
                    named, sizes[name], settings.pretrained, settings.seed, key, settings.layers
                )
                branches[name] = cls.make_branch(backbone, settings, name)
        return branches
