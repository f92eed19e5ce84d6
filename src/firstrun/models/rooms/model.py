"""The baseline of Robot Vision 2014: which room is this frame in, and which objects does it show?

1. `encode`: the photo and the depth each have a backbone, which gives pooled features and a token
   for each patch.
2. `classify` gathers logits from several sources. Each input has a linear head on its pooled
   features, and a `PatchHead` that looks for objects patch by patch. An image-text backbone also
   matches the photo with the labels' names, zero-shot.
3. The `Stack` adds the sources up, with weights that were fitted on held-out frames.
4. A last head tells how far the photo can be trusted, so that depth takes over in the dark.

In shapes, B is the batch, D the width of the features, P the number of patches, R the number of
rooms and O that of objects. Logits have the rooms first, and then the objects.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.precision import true_float32
from firstrun.media.clouds import DepthDecoder
from firstrun.media.degraded import DegradedDecoder
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.encoders import DepthEncoder, PhotoEncoder, stored_size
from firstrun.models.common.heads import Fitted, Head, HeadSpec, is_present, zero_linear
from firstrun.models.common.loading import load_backbone, restore_backbone
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.pipeline import RoomBaselinePipeline
from firstrun.models.rooms.settings import RoomSettings

# (B, D) under "photo" and "depth"; (B, P, token width) under "photo_patches" and "depth_patches".
Features = dict[str, Tensor]

INPUTS = ("photo", "depth")
# What the stack adds up. "more" and "fewer" are the constants 1 and -1: weights are never negative,
# so it takes two sources to shift the logits either way.
SOURCES = ("prior", "more", "fewer", "photo", "names", "photo_patches", "depth", "depth_patches")


class RoomBaseline(Baseline, RoomObjectClassifier):
    """A backbone and heads for each input, and a stack that makes calibrated logits of them all.

    `train` calls this with live objects. A checkpoint calls it with their specs, and then loads
    the `state_dict`; so whatever a new layer needs to be rebuilt goes to `save_arguments`.

    Args:
        settings: a `RoomSettings`.
        rooms: the R names.
        objects: the O names.
        heads: each input's head, from (B, D) to (B, R + O); and perhaps "trust", from the photo's
            (B, D) to (B, 1).
        backbone: the network for the photo, or None if the model does not look at it.
        depth_backbone: the same for the depth.
        patches: the token width of each input that has a patch head.
        calibrated_on: the digests of the --validation frames.
    """

    settings_class = RoomSettings
    pipeline_class: ClassVar[type[RoomBaselinePipeline]] = RoomBaselinePipeline
    implements: ClassVar[str | None] = "network"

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
        typed = self.typed_settings(settings)
        branches = {}
        if backbone:
            backbone = restore_backbone(backbone, typed.backbone, "backbone")
            branches["photo"] = self.make_branch(backbone, typed, "photo")
        if depth_backbone:
            depth_backbone = restore_backbone(
                depth_backbone, typed.depth_backbone, "depth_backbone"
            )
            branches["depth"] = self.make_branch(depth_backbone, typed, "depth")
        super().__init__(nn.ModuleDict(branches), rooms, objects)  # The branches are `network`.
        self.inputs = list(branches)
        self.calibrated_on = list(calibrated_on)

        self.heads: Any = nn.ModuleDict({name: Head.of(head) for name, head in heads.items()})
        token_widths = dict(patches or {})
        self.patch_heads: Any = nn.ModuleDict()
        for name, width in token_widths.items():
            self.patch_heads[name] = PatchHead(width, len(objects))
        # The (R + O, width) text embeddings of the labels' names, and the mean and spread of their
        # cosines with the training photos. They stay empty if the backbone reads no text.
        self.names = Fitted("vectors", "mean", "spread")
        self.stack = Stack(len(rooms), len(objects))

        self.save_arguments(
            typed,
            rooms=self.rooms,
            objects=self.objects,
            heads={name: head.spec for name, head in self.heads.items()},
            patches=token_widths,
            calibrated_on=self.calibrated_on,
        )

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: RoomSettings, name: str = "photo") -> Branch:
        """Return one input's backbone with its decoder. Depth is drawn as normals and distance."""
        size = stored_size(backbone.size, settings.finetune)
        if name == "depth":
            depth_decoder = DepthDecoder(size, settings.depth_unit)
            return Branch(DepthEncoder(backbone), depth_decoder, settings.tta)

        decoder = PhotoDecoder(size)
        if settings.degrade:
            decoder = DegradedDecoder(size, change=settings.degrade)
        return Branch(PhotoEncoder(backbone), decoder, settings.tta)

    @classmethod
    def new_branches(cls, settings: RoomSettings) -> dict[str, Branch]:
        """Return an untrained branch for each input that the setting `inputs` names."""
        sizes = {"photo": settings.image_size, "depth": settings.depth_size}
        branches = {}
        for name, key in BACKBONE_KEYS.items():
            if settings.inputs not in ("both", name):
                continue
            backbone_name = getattr(settings, key)
            backbone = load_backbone(
                backbone_name, sizes[name], settings.pretrained, settings.seed, key, settings.layers
            )
            branches[name] = cls.make_branch(backbone, settings, name)
        return branches

    @property
    def branches(self) -> dict[str, Branch]:
        return dict(self.network.items())

    def encode(  # type: ignore[override]
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Features:
        """Describe each input that is given. The commands keep the result in the cache.

        Args:
            photo: (B, 3, H, W) floats, normalised as for ImageNet; or (B, H, W, 3) uint8.
            depth: (B, 1, H, W) floats in metres; or (B, H, W, 1) whole millimetres. 0 is a hole.
            points: not used by the baseline.

        Returns:
            Each input's pooled features and patch tokens. The features are zeros for a file that
            could not be read, and for empty depth.
        """
        features = {}
        for name, images in (("photo", photo), ("depth", depth)):
            if images is None or name not in self.inputs:
                continue
            if name in self.patch_heads:
                pooled, patches = self.network[name].with_patches(images)
                features[name] = pooled  # (B, D)
                features[f"{name}_patches"] = patches  # (B, P, token width)
            else:
                features[name] = self.network[name](images)
        return features

    def classify(self, features: Features) -> Tensor:
        """Return (B, R + O) calibrated logits, from the features of one input or of both."""
        given = [name for name in self.inputs if name in features]
        logits = {}
        for name in given:
            logits[name] = self.heads[name](features[name])  # (B, R + O)
            if name in self.patch_heads:
                key = f"{name}_patches"
                logits[key] = self.patch_heads[name](features[key])  # (B, O)
        if "photo" in given:
            logits |= self.name_logits(features["photo"])  # (B, R + O)

        # How far each frame can rely on each input, as (B,) from 0 to 1.
        zeros = torch.zeros_like(next(iter(logits.values()))[:, 0])
        trust = {"photo": zeros, "depth": zeros}
        for name in given:
            trust[name] = is_present(features[name])[:, 0] + zeros
        if "photo" in given and "trust" in self.heads:
            trust["photo"] = trust["photo"] * self.heads["trust"](features["photo"])[:, 0].sigmoid()

        sources = self.stack.sources(logits)  # (B, R + O, SOURCES)
        return self.stack(sources, trust["photo"], trust["depth"])

    def name_logits(self, photo_features: Tensor) -> dict[str, Tensor]:
        """Match (B, D) photos with the labels' names, zero-shot.

        Returns:
            (B, R + O) standardised cosines under "names"; or nothing, if the model has no names.
        """
        vectors = self.names["vectors"]
        if not len(vectors):
            return {}
        embeddings = F.normalize(photo_features[:, : vectors.shape[1]])
        cosines = embeddings @ vectors.T
        return {"names": (cosines - self.names["mean"]) / self.names["spread"]}

    def forward(  # type: ignore[override]
        self,
        photo: Tensor | None = None,
        depth: Tensor | None = None,
        features: Features | None = None,
        points: Tensor | None = None,
    ) -> Tensor:
        """Return (B, R + O) logits, from the inputs or from the `features` that `encode` gave them.

        A softmax makes probabilities of the rooms' logits, and a sigmoid of each object's.
        """
        if features is None:
            features = self.encode(photo, depth, points)
        with true_float32():  # Scores in bf16 would tie.
            logits = self.classify(features)
        self.check_logits(logits)
        return logits


class PatchHead(nn.Module):
    """Gives each patch token a logit for each object, and pools them over the frame."""

    def __init__(self, width: int, objects: int) -> None:
        super().__init__()
        self.linear = zero_linear(width, objects)

    def forward(self, patches: Tensor) -> Tensor:
        """Return (B, O) logits, from (B, P, width) tokens."""
        logits = self.linear(patches.to(self.linear.weight))  # (B, P, O)
        return log_mean_exp(logits)

    def maps(self, patches: Tensor) -> Tensor:
        """Return (B, O, rows, columns) heat maps: each patch's weight in the pooling, at most 1."""
        logits = self.linear(patches.to(self.linear.weight)).mT  # (B, O, P)
        weights = (logits - logits.amax(dim=2, keepdim=True)).exp()
        side = math.isqrt(patches.shape[1])
        return weights.unflatten(2, (side, side))


def log_mean_exp(logits: Tensor) -> Tensor:
    """Pool (B, P, ...) logits over the patches, by a soft maximum (Pinheiro and Collobert 2015).

    Unlike a mean, it lets an object count that fills only a few patches.
    """
    return logits.logsumexp(dim=1) - math.log(logits.shape[1])


class Stack(nn.Module):
    """A weighted sum of the `SOURCES` of logits.

    Rooms and objects have separate weights. So has each set of inputs that a frame may have: with
    or without its photo, and with or without its depth. A frame that has neither gets the prior.
    """

    prior: Tensor  # (R + O,): each room's log share of the frames, and each object's log-odds.
    weights: Tensor  # (has a photo, has depth, rooms or objects, SOURCES)

    def __init__(self, rooms: int, objects: int) -> None:
        super().__init__()
        self.rooms = rooms
        self.register_buffer("prior", torch.zeros(rooms + objects))
        self.register_buffer("weights", torch.zeros(2, 2, 2, len(SOURCES)))

    def set_weights(self, inputs: Sequence[str], sources: Sequence[str], weights: Tensor) -> None:
        """Set the (rooms or objects, sources) weights for the frames that have just `inputs`."""
        for_inputs = self.weights[int("photo" in inputs), int("depth" in inputs)]
        columns = [SOURCES.index(name) for name in sources]
        for_inputs[:, columns] = weights

    def sources(self, logits: Mapping[str, Tensor]) -> Tensor:
        """Return (B, R + O, SOURCES): the prior, and what each source of `logits` adds to it.

        A source that is absent has zeros.
        """
        pooled_logits = next(values for name, values in logits.items() if name in INPUTS)
        zeros = torch.zeros_like(pooled_logits)
        terms = {"prior": zeros + self.prior, "more": zeros + 1, "fewer": zeros - 1}
        for name, values in logits.items():
            if name == "names":  # Cosines have learned no prior.
                terms[name] = values
            elif name.endswith("_patches"):  # A patch head says nothing about the rooms.
                terms[name] = F.pad(values - self.prior[self.rooms :], (self.rooms, 0))
            else:
                terms[name] = values - self.prior
        return torch.stack([terms.get(name, zeros) for name in SOURCES], dim=2)

    def forward(self, sources: Tensor, photo: Tensor, depth: Tensor) -> Tensor:
        """Add the sources up, blending the weights of the four sets of inputs.

        Args:
            sources: (B, R + O, SOURCES).
            photo: (B,) from 0 to 1, how far each frame can rely on its photo.
            depth: the same for its depth.

        Returns:
            (B, R + O) logits.
        """
        by_photo = torch.stack([1 - photo, photo], dim=1)  # (B, 2)
        by_depth = torch.stack([1 - depth, depth], dim=1)  # (B, 2)
        shares = (by_photo[:, :, None] * by_depth[:, None]).flatten(1)  # (B, 4), adding up to 1.
        weights = shares @ self.weights.reshape(4, -1)
        weights = weights.unflatten(1, (2, -1))  # (B, rooms or objects, SOURCES)

        room_terms = sources[:, : self.rooms] * weights[:, :1]
        object_terms = sources[:, self.rooms :] * weights[:, 1:]
        return torch.cat([room_terms, object_terms], dim=1).sum(dim=2)
