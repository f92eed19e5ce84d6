"""The baseline of Robot Vision 2009: which room is this frame in, or is it in an unknown one (UK)?

1. `encode`: a pretrained backbone describes each of a frame's 4 x 4 regions.
2. `classify`: each region finds its best match among the remembered regions of each training room.
   The mean cosine of those matches is the frame's *likeness* to that room.
3. `open_set_logits`: the likest room wins if it stands out from the others, and otherwise UK does.
4. `filter_over_time`: for the optional run, a hidden Markov model follows the robot's route.

In shapes, B is the batch, D the width of one region's features and R the number of known rooms.
Logits have a column for each of those rooms, and a last one for UK.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from firstrun.engine.precision import true_float32
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.filtering import STAY, forward_filter
from firstrun.models.common.heads import is_present
from firstrun.models.common.loading import restore_backbone
from firstrun.models.places.custom import PlaceRecognizer
from firstrun.models.places.memory import NO_MATCH, Memory, RegionEncoder
from firstrun.models.places.pipeline import PlaceBaselinePipeline
from firstrun.models.places.settings import (
    LEAD,
    SHARPNESS,
    USUAL_UNKNOWN_SHARE,
    PlaceSettings,
)

IMPOSSIBLE = -1e4  # The logit of a room of which nothing is remembered.


class PlaceBaseline(Baseline, PlaceRecognizer):
    """A backbone, and a memory of the training frames' regions. Its logits are log-probabilities.

    `train` calls this with a live backbone, and then fills the memory. A checkpoint calls it with
    the backbone's spec, and then loads the `state_dict`.

    Args:
        backbone: the network that describes a frame.
        settings: a `PlaceSettings`.
        rooms: the R names, without UK.
    """

    settings_class = PlaceSettings
    pipeline_class: ClassVar[type[PlaceBaselinePipeline]] = PlaceBaselinePipeline
    implements = "memory"
    not_exportable = (
        "it searches a memory of frames; the plant, robot2014, lifelog and SEM models export"
    )

    def __init__(
        self, backbone: Backbone | BackboneSpec, settings: GivenSettings, rooms: Sequence[str]
    ) -> None:
        typed = self.typed_settings(settings)
        backbone = restore_backbone(backbone, typed.backbone)
        branch = self.make_branch(backbone, typed)
        super().__init__(branch, rooms, gives_logits=True)  # The branch is `network`.
        self.memory = Memory(len(rooms))
        self.save_arguments(typed, rooms=list(rooms))

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        """Return the backbone with its decoder: the whole frame is squeezed into a square."""
        return Branch(RegionEncoder(backbone), PhotoDecoder(backbone.size))

    def encode(self, images: Tensor) -> Tensor:
        """Describe each frame's regions. The commands keep the result in the cache.

        Args:
            images: (B, 3, H, W) floats, normalised as for ImageNet; or (B, H, W, 3) uint8.

        Returns:
            (B, 16 D): the mean patch token of each region, side by side. They are zeros for a frame
            that could not be read.
        """
        return self.network(images)

    def classify(self, features: Tensor) -> Tensor:
        """Return (B, R + 1) log-probabilities, from (B, 16 D) features."""
        likeness = self.memory(features)  # (B, R)
        logits = open_set_logits(
            likeness, self.memory["levels"], self.settings.boundary, self.settings.unknown_share
        )
        # A frame that could not be read is no evidence: all its logits are alike.
        logits = logits * is_present(features)
        return logits.log_softmax(dim=1)

    def forward(self, images: Tensor | None = None, features: Tensor | None = None) -> Tensor:
        """Return (B, R + 1) logits, from `images` or from the `features` of `encode`."""
        if features is None:
            assert images is not None, "give images or features"
            features = self.encode(images)
        if features.dtype in (torch.bfloat16, torch.float16):
            features = features.float()
        with true_float32():  # Scores in bf16 would tie.
            return self.classify(features)

    def filter_over_time(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the optional run's probabilities, which take the earlier frames into account.

        The robot stays where it is with the probability `STAY`, and moves to any other room, or to
        UK, with equal shares of the rest. Each frame multiplies that expectation by its evidence.

        Args:
            probabilities: (frames, R + 1), the softmax of `forward`, in the order of time.

        Returns:
            (frames, R + 1). No row depends on a later frame, as the task's rules demand.
        """
        return forward_filter(probabilities, STAY)


def open_set_logits(
    likeness: Tensor, levels: Tensor, boundary: float, unknown_share: float, lead: float = LEAD
) -> Tensor:
    """Turn the likenesses to the known rooms into logits for those rooms and for UK.

    A frame's *familiarity* is its margin on a scale that training has measured: 0 is typical of a
    room that the memory lacks, and 1 of a room that it has.

    Args:
        likeness: (B, R) mean cosines, or `NO_MATCH`.
        levels: (2,) the margin at a familiarity of 0, and how much higher it is at 1.
        boundary: UK wins below this familiarity, if `unknown_share` is the usual one.
        unknown_share: the share of frames that are expected in unknown rooms.
        lead: as for `margins`.

    Returns:
        (B, R + 1) logits, with 0 for the likest room.
    """
    unknown_level, gap = levels
    familiarity = (margins(likeness, lead) - unknown_level) / gap  # (B,)
    unknown = SHARPNESS * (boundary - familiarity) + float(unknown_shift(unknown_share))

    rooms = SHARPNESS * (likeness - likeness.amax(dim=1, keepdim=True)) / gap  # (B, R)
    rooms = rooms.masked_fill(likeness <= NO_MATCH, IMPOSSIBLE)
    return torch.cat([rooms, unknown[:, None]], dim=1)


def margins(likeness: Tensor, lead: float = LEAD) -> Tensor:
    """Return how far the likest room stands out: its likeness, less `lead` times the others' mean.

    Bad light lowers every likeness at once, and so lowers this margin much less.

    Args:
        likeness: (B, R). A room with `NO_MATCH` does not count among the others.

    Returns:
        (B,) margins. Where there is no other room, the likest stands in for their mean.
    """
    is_known = likeness > NO_MATCH
    other_count = is_known.sum(dim=1) - 1
    best = likeness.amax(dim=1)
    others = ((likeness * is_known).sum(dim=1) - best) / other_count.clamp(min=1)
    return best - lead * torch.where(other_count > 0, others, best)


def unknown_shift(unknown_share: float) -> float:
    """Return what UK's logit gains if this share of frames is expected there, and not the usual."""
    return logit(unknown_share) - logit(USUAL_UNKNOWN_SHARE)
