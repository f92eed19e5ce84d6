"""The methods for Robot Vision 2009 that `train` no longer makes, and that stored models still use.

Their numbers are those that the models were released with, and must not change. In shapes, B is the
batch and R the number of known rooms. The states are those rooms, and last UK.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from firstrun.engine.precision import true_float32
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.common.filtering import MIN_LIKELIHOOD, forward_filter
from firstrun.models.common.heads import Fitted
from firstrun.models.common.prediction import cached_features
from firstrun.models.places.memory import NO_MATCH, RegionEncoder, grey_world
from firstrun.models.places.model import IMPOSSIBLE, PlaceBaseline, unknown_shift
from firstrun.models.places.pipeline import PlaceBaselinePipeline, PlaceItems
from firstrun.models.places.settings import GRID, SHARPNESS, PlaceSettings

# Formats 2 and 3.

_USUAL_FAMILIARITY = 0.6
_ADAPTATION = 0.4  # The boundary moves by this share of the earlier frames' mean excess over that.
_PRIOR_FRAMES = 10  # The mean starts as if so many frames had had no excess.


class AdaptingPlaces(PlaceBaseline):
    """A model of format 2 or 3, whose optional run moves the boundary with the light so far."""

    def filter_over_time(self, probabilities: np.ndarray) -> np.ndarray:
        """Move the boundary by how familiar the earlier frames were, and then filter as today."""
        boundary = self.settings.boundary
        logs = np.log(probabilities.astype(float).clip(min=1e-300))
        is_readable = np.ptp(probabilities, axis=1) > 0

        # This undoes `open_set_logits`.
        unknown_lead = logs[:, -1] - logs[:, :-1].max(axis=1)
        shift = unknown_shift(self.settings.unknown_share)
        familiarity = boundary - (unknown_lead - shift) / SHARPNESS

        excess = np.where(is_readable, np.maximum(familiarity, boundary) - _USUAL_FAMILIARITY, 0)
        earlier_excess = np.cumsum(excess) - excess
        earlier_count = np.cumsum(is_readable) - is_readable + _PRIOR_FRAMES
        logs[:, -1] += is_readable * SHARPNESS * _ADAPTATION * earlier_excess / earlier_count
        return forward_filter(softmax(logs, axis=1))


# Format 1.

_SMALLEST_SMOOTHED = 112  # Pixels. A smaller frame is not smoothed.
_NEAREST_FRAMES = 2
_PSEUDO_COUNT = 0.1  # Added to counts of moves, so that no move is impossible.


class EvenLightEncoder(RegionEncoder):
    """Evens out a frame's noise, colour cast and exposure."""

    def picture(self, planes: Tensor, colour: Tensor | None) -> Tensor:
        planes = PhotoEncoder.picture(self, planes, colour)
        if planes.shape[-1] >= _SMALLEST_SMOOTHED:
            planes = F.avg_pool2d(planes, 3, stride=1, padding=1, count_include_pad=False)
        return grey_world(planes)


@dataclass(frozen=True)
class _Evidence:
    """What a `LearnedBoundary` makes of some frames."""

    log_likelihoods: Tensor  # (B, R + 1), with zeros for a frame that could not be read.
    prior: Tensor  # (R + 1,) probabilities.
    regions: Tensor  # (B, regions, width), whitened and of length 1.


class _LearnedPipeline(PlaceBaselinePipeline):
    def aggregate(self, outputs: np.ndarray, items: PlaceItems) -> tuple[np.ndarray, ...]:
        """Return both runs' probabilities. This model's filter needs the features too."""
        model = self.model
        features = cached_features(model.branches, items.sources, model.settings)["photo"]
        return outputs, model.filter_features(features)


class LearnedBoundary(PlaceBaseline):
    """A model of format 1: a trained boundary of unknown rooms, and counted moves between rooms.

    The buffers of `boundary`:

    - `mean` and `whitening` whiten a region's features.
    - `centre` and `spread` standardise two likenesses to a room, and `known` weighs them.
    - `unknown` makes UK's logit of the second likeliest room's.
    - `shares` has each room's share of the training frames, and `moves` their (R, R) transitions.
    - `urge` has the slope, intercept and ceiling from a view's novelty to the log-odds of a move.
    """

    pipeline_class = _LearnedPipeline

    def __init__(self, *args: Any, **arguments: Any) -> None:
        super().__init__(*args, **arguments)
        self.boundary = Fitted(
            "mean", "whitening", "centre", "spread", "known", "unknown", "shares", "moves", "urge"
        )

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: PlaceSettings) -> Branch:
        return Branch(EvenLightEncoder(backbone), PhotoDecoder(backbone.size))

    def classify(self, features: Tensor) -> Tensor:
        evidence = self._evidence(features)
        logits = evidence.log_likelihoods + evidence.prior.log()
        return logits.log_softmax(dim=1).float()

    def _evidence(self, features: Tensor) -> _Evidence:
        boundary = self.boundary
        regions = features.unflatten(1, (GRID**2, -1))
        regions = F.normalize((regions - boundary["mean"]) @ boundary["whitening"], dim=2)

        rooms = self._room_logits(regions)
        # With one room there is no runner-up, and UK's logit is only its constant.
        runner_up = F.pad(rooms, (0, 1), value=IMPOSSIBLE).sort(dim=1).values[:, -2:-1]
        has_runner_up = runner_up > IMPOSSIBLE / 10
        constant = boundary["unknown"][0]
        slope = boundary["unknown"][1].sigmoid()
        unknown = constant + slope * runner_up * has_runner_up
        logits = torch.cat([rooms, unknown], dim=1)

        # The logits hold a prior of one half for UK, which is taken out again.
        training_prior = F.pad(boundary["shares"], (0, 1), value=1) / 2
        log_likelihoods = (logits - training_prior.log()) * features.any(dim=1, keepdim=True)
        share = self.settings.unknown_share
        prior = F.pad(boundary["shares"] * (1 - share), (0, 1), value=share)
        return _Evidence(log_likelihoods, prior, regions)

    def _room_logits(self, regions: Tensor) -> Tensor:
        """Return (B, R) logits, from the likeness by regions and that of whole frames."""
        memory = self.memory
        by_regions = memory(regions.flatten(1))  # (B, R)

        wholes = F.normalize(regions.mean(dim=1))
        remembered_wholes = F.normalize(memory["regions"].float().mean(dim=1))
        cosines = wholes @ remembered_wholes.T  # (B, remembered frames)
        by_wholes = by_regions.clone()
        for room in memory["rooms"].unique():
            ascending = cosines[:, memory["rooms"] == room].sort(dim=1).values
            by_wholes[:, room] = ascending[:, -_NEAREST_FRAMES:].mean(dim=1)

        cues = torch.stack([by_regions, by_wholes], dim=2)  # (B, R, 2)
        standardised = (cues - self.boundary["centre"]) / self.boundary["spread"]
        logits = standardised @ self.boundary["known"]
        return logits.masked_fill(by_regions <= NO_MATCH, IMPOSSIBLE)

    @torch.no_grad()
    def filter_features(self, features: np.ndarray) -> np.ndarray:
        """Return the optional run's (frames, R + 1) probabilities, from a sequence's features.

        It is the forward pass of a hidden Markov model. A frame counts by how new its view is, and
        a new view makes a move to another room likelier.
        """
        with true_float32():
            evidence = self._evidence(torch.from_numpy(features).to(self.device))
        novelty = _novelty(evidence.regions.cpu().numpy(), np.asarray(features.any(axis=1)))
        log_likelihoods = evidence.log_likelihoods.cpu().numpy() * novelty[:, None]
        likelihoods = softmax(log_likelihoods, axis=1) + MIN_LIKELIHOOD

        slope, intercept, ceiling = self.boundary["urge"].tolist()
        move_odds = np.exp(np.minimum(slope * novelty + intercept, ceiling))  # (frames,)
        transitions = self._transitions()
        is_staying = np.eye(len(transitions), dtype=bool)

        beliefs = np.empty(likelihoods.shape)
        expected = evidence.prior.cpu().numpy()
        for row, likelihood in enumerate(likelihoods):
            if row > 0:
                step = transitions * np.where(is_staying, 1, move_odds[row])
                expected = (beliefs[row - 1] / step.sum(axis=1)) @ step
            beliefs[row] = expected * likelihood / (expected @ likelihood)
        return beliefs

    def _transitions(self) -> np.ndarray:
        """Return the (R + 1, R + 1) probabilities of going from each state to each."""
        moves = self.boundary["moves"].cpu().numpy()
        stays = np.diag(moves) + 1
        off_diagonal = 1 - np.eye(len(moves))
        crossings = (moves + moves.T) / 2 * off_diagonal  # A door can be passed both ways.
        doors = crossings + _PSEUDO_COUNT / len(moves) * off_diagonal

        # An unknown room is left as often as a typical known one is. It most likely adjoins a room
        # that has many doors, and is entered so often that it gets its share of the frames.
        exits = doors.sum(axis=1) + _PSEUDO_COUNT
        leaving = np.median(exits / (exits + stays))
        hubs = np.count_nonzero(crossings, axis=1) ** 3 + _PSEUDO_COUNT
        share = self.settings.unknown_share
        entering = leaving * share / (1 - share) * stays.sum() * hubs / hubs.sum()

        from_known = np.column_stack([doors + np.diag(stays), np.minimum(entering, stays)])
        from_unknown = np.append(leaving * hubs / hubs.sum(), 1 - leaving)
        counts = np.vstack([from_known, from_unknown])
        return counts / counts.sum(axis=1, keepdims=True)


def _novelty(regions: np.ndarray, is_readable: np.ndarray) -> np.ndarray:
    """Return how unlike each frame is to the readable one before it, as (frames,) from 0 to 1.

    It is 1 for the first readable frame, and 0 for any that could not be read.
    """
    readable = regions[is_readable]
    cosines = readable[1:] @ readable[:-1].swapaxes(1, 2)  # (frames - 1, regions, regions)
    likeness = cosines.max(axis=2).mean(axis=1)

    novelty = is_readable.astype(float)
    novelty[np.flatnonzero(is_readable)[1:]] = (1 - likeness).clip(0, 1)
    return novelty
