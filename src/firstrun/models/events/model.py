"""The baseline of MediaEval SEM 2015: how far each gallery's clock is ahead of the reference's.

A gallery holds one person's photos, videos and sound recordings of an event, stamped by a clock
that may be wrong by any amount. Two files that show the same moment tie two clocks together.

1. `encode`: a frozen backbone, DINOv2-S by default, describes each photo and video key frame.
2. `solve` takes the whole event at once:
   a. It links recordings whose sound or motion correlates, and pictures whose features are alike.
      A link says "the second starts `lag` seconds after the first", and has four cues.
   b. A logistic model for each kind of link turns the cues into the log-odds that it is real.
      These 15 weights are all that `train.py` learns, and they work without training.
   c. One robust solution over all links and time stamps gives each file's start and each clock's
      offset (`clocks.py`). Galleries that it leaves apart are joined if they took alike photos at
      about the same times, again and again (`outings.py`).
3. `decision.py` cuts the corrected timeline into sub-events, and writes the run.

In shapes, B is the batch, P the event's number of pictures and D the width of the features.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.datasets.benchmark import Benchmark
from firstrun.engine.devices import Runtime
from firstrun.engine.precision import true_float32
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import restore_backbone
from firstrun.models.events.custom import NO_PICTURES, GallerySynchronizer, frozen_branch
from firstrun.models.events.decision import Solved
from firstrun.models.events.matches import arrays_on
from firstrun.models.events.media import Media
from firstrun.models.events.pipeline import EventBaselinePipeline, picture_features
from firstrun.models.events.settings import EventSettings


class EventBaseline(Baseline, GallerySynchronizer):
    """A frozen backbone (`network`), a logistic model of links (`scorer`), and the clock solver.

    Nothing that the model learns depends on the backbone, so the settings may choose another at
    any time. It is built only when it is needed: an event without pictures never loads it.

    Args:
        settings: an `EventSettings`.
        backbone: a checkpoint's spec of its backbone. It counts only if a Trainer has tuned it.
    """

    settings_class = EventSettings
    pipeline_class = EventBaselinePipeline

    def __init__(self, settings: GivenSettings, backbone: BackboneSpec | None = None) -> None:
        typed = self.typed_settings(settings)
        network: nn.Module = nn.Identity()  # Until `load_weights` replaces it.
        if backbone and backbone.get("tuned"):
            network = frozen_branch(restore_backbone(backbone, typed.backbone))
        super().__init__(network)  # This adds `scorer`, a `MatchModel`.
        self.save_arguments(typed)

    def encode(self, images: Tensor) -> Tensor:
        """Describe each photo or key frame. The commands keep the result in the cache.

        Args:
            images: (B, 3, H, W) floats, normalised as for ImageNet; or (B, H, W, 3) uint8.

        Returns:
            (B, D) features. With a vision transformer, they start with the class token.
        """
        return self.network(images)

    @torch.no_grad()
    @true_float32()
    def solve(self, media: Media, features: np.ndarray, device: torch.device) -> Solved:
        """Find every clock's offset, from the pictures' features and the recordings.

        Args:
            media: the event's files, with their time stamps, GPS positions, sound and motion.
            features: (P, D) from `encode`: the photos, and then each video's key frames. A picture
                that could not be read has zeros.
            device: where recordings are correlated. The rest runs on the CPU.

        Returns:
            The solution. Its (galleries,) `offsets` are the seconds by which each clock is ahead of
            the reference's, or NaN for a gallery that nothing reliable ties to the reference.
        """
        # (3, 5): for sound, motion and pictures, a constant and then a weight for each cue.
        # A link's log-odds of being real are `weights[kind] @ [1, *cues]`.
        weights = self.match_weights()

        # The readable pictures, with (P, D) features of length 1.
        pictures = self.pictures(media, features)

        # Sound is cross-correlated, and GCC-PHAT refines the lag and finds the drift. Videos that
        # sound leaves apart are correlated by their motion. The cues tell how clear the peak is.
        recording_links = media.recording_links(arrays_on(device), weights)

        # Each picture is linked to its nearest neighbours on other clocks. The cues are their
        # cosine, how far that stands out, and whether GPS puts them near or far apart.
        picture_links = media.picture_links(pictures)

        # Files and clocks are the nodes of a graph, whose edges are the links and the time stamps.
        # The edges vote with their log-odds, and a robust fit to the winners places each node.
        return self.solve_clocks(media, pictures, recording_links, picture_links, weights)

    # The backbone: building it, and its way through the cache.

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: EventSettings) -> Self:
        return cls(settings)

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: EventSettings) -> Branch:
        return frozen_branch(backbone)

    @property
    def branches(self) -> dict[str, Branch]:
        """The pictures' branch, once it has been built."""
        if isinstance(self.network, Branch):
            return super().branches
        return {}

    def load_weights(self) -> Self:
        """Build the backbone that the settings name, unless there is one, and load its weights."""
        if not self.branches:
            self.network = self.new_branches(self.settings)["photo"].to(self.device)
            self.network.backbone.named = True  # So a checkpoint leaves its weights out.
        return super().load_weights()

    def cached_pictures(self, runtime: Runtime, media: Media) -> np.ndarray:
        """Return the (P, D) features that `solve` takes, through the cache."""
        if not (media.photo_sources.paths or media.videos):
            return NO_PICTURES
        self.load_weights()
        return picture_features(runtime, self.network, media)
