"""The Lightning module for events, around your own network or the usual one.

Recordings are linked by sound or motion, and pictures by their embeddings. A logistic model weighs
each link, and `clocks.solve` finds one solution for all links and time stamps. `model.py` tells the
method in full.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from firstrun.datasets.events import scoring
from firstrun.datasets.events.datamodule import EventDataset
from firstrun.datasets.events.editions import SEM2015
from firstrun.datasets.loading import file_key
from firstrun.engine.feed import Batch
from firstrun.engine.precision import true_float32
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import backbone_of
from firstrun.models.common.module import MakeOptimizer, TaskModule
from firstrun.models.common.nets import embeddings_of
from firstrun.models.common.outputs import Outputs
from firstrun.models.common.supervised import Loss
from firstrun.models.events import clocks
from firstrun.models.events.decision import Solved
from firstrun.models.events.matches import MatchModel, arrays_on, balanced, examples_of, link_arrays
from firstrun.models.events.media import Media
from firstrun.models.events.outings import PLAIN, Recipe
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.pipeline import EventPipeline
from firstrun.models.events.settings import EventSettings
from firstrun.sync.matching import Link
from firstrun.sync.method import MATCH_WEIGHTS, SURE
from firstrun.sync.recordings import without_gaps
from firstrun.vectors import unit, unit_parts

SAME_MOMENT = 120.0  # Two pictures within so many seconds are a positive pair.
TEMPERATURE = 0.1  # Of the contrastive loss, as in SimCLR.
WEIGHT_DECAY = 0.01
NO_PICTURES = np.empty((0, 1), np.float32)  # The features of an event that has only sound.


def frozen_branch(backbone: Backbone) -> Branch:
    """Return the backbone with the decoder for photos, and with no weight that can learn."""
    return Branch.of_photos(backbone).requires_grad_(False)


def contrastive(embeddings: Tensor, same: Tensor) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al. 2020).

    Args:
        embeddings: (B, D), of any length.
        same: (B, B) booleans that mark the positive pairs, with False on the diagonal.
    """
    points = F.normalize(embeddings)
    logits = points @ points.T / TEMPERATURE  # (B, B)
    # No picture may choose itself. A mask of -inf would give NaN in the product below.
    logits = logits - 1e4 * torch.eye(len(points), device=points.device)
    positive_logs = logits.log_softmax(dim=1) * same
    return -positive_logs.sum() / same.sum().clamp(min=1)


class GallerySynchronizer(TaskModule):
    """Predicts each gallery's offset in seconds, or NaN. `val/score` is the official precision.

    With a truth, the scorer learns from the event's matches, and the network from its pictures.

    Args:
        network: maps pictures to (B, D) embeddings. By default it is frozen DINOv2-S.
        scorer: maps a dict of `kind` (B,) and `cues` (B, 4) to the (B,) log-odds that each match is
            real. By default it is a logistic model.
        lr: the learning rate.
        loss: the network's `loss(embeddings, same)`, where `same` (B, B) marks the pairs of
            pictures of one moment. By default it is `contrastive`.
        optimizer: makes the optimiser, in place of the usual one.
        photo_window: the seconds that two photos of one view typically lie apart.
        batch_size: the number of pictures that the network takes at once.
    """

    benchmark = SEM2015
    recipe = Recipe()  # The constants for joining galleries by alike photos.
    pipeline_class: ClassVar[type[Any]] = EventPipeline

    def __init__(
        self,
        network: nn.Module | None = None,
        scorer: nn.Module | None = None,
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        photo_window: float = 20.0,
        batch_size: int = 32,
    ) -> None:
        settings = EventSettings(photo_window=photo_window, batch_size=batch_size)
        if network is None:
            network = frozen_branch(backbone_of(settings))
        super().__init__(network, lr, WEIGHT_DECAY, optimizer)
        self.settings = settings
        self.save_hyperparameters(
            {"lr": lr, "photo_window": photo_window, "batch_size": batch_size}
        )

        self.scorer: Any = MatchModel() if scorer is None else scorer
        self.loss = loss or contrastive
        self._matches: Batch = {}  # This epoch's examples for the scorer.

    def encode(self, images: Tensor) -> Tensor:
        """Return (B, D) embeddings."""
        return embeddings_of(self.network(images))

    def forward(self, images: Tensor) -> Tensor:
        """Return the embeddings. The other half of the method, `solve`, takes a whole event."""
        return self.encode(images)

    def offsets(self, event: EventDataset) -> dict[str, float | None]:
        """Return each gallery's offset against the first, in seconds; None if it is not placed."""
        media, features = self._embed(event)
        return self.solve(media, features, self.device).solution.offsets

    @torch.no_grad()
    @true_float32()
    def solve(self, media: Media, features: np.ndarray, device: torch.device) -> Solved:
        """Find every clock's offset, from the (pictures, D) features and the recordings."""
        weights = self.match_weights()
        pictures = self.pictures(media, features)
        recording_links = media.recording_links(arrays_on(device), weights)
        picture_links = media.picture_links(pictures)
        return self.solve_clocks(media, pictures, recording_links, picture_links, weights)

    # The steps of `solve`.

    def match_weights(self) -> np.ndarray:
        """Return the (kinds, 1 + cues) logistic weights: the scorer's, or else the usual ones."""
        if isinstance(self.scorer, MatchModel):
            return self.scorer.weights.float().cpu().numpy()
        return MATCH_WEIGHTS

    def pictures(self, media: Media, features: np.ndarray) -> Pictures:
        """Return the readable pictures, with features of length 1.

        Each block of a backbone's features, such as the class token, gets the same weight.
        """
        if isinstance(self.network, Branch) and len(features):
            blocks = self.network.backbone.blocks
        else:
            blocks = [features.shape[1]]
        normalised = unit(unit_parts(features, blocks))
        return media.pictures(normalised, token_width=blocks[0])

    def solve_clocks(
        self,
        media: Media,
        pictures: Pictures,
        recording_links: list[Link],
        picture_links: list[Link],
        weights: np.ndarray,
    ) -> Solved:
        """Weigh the links, and find the one solution that they and the time stamps support."""
        if not isinstance(self.scorer, MatchModel):
            recording_links = self._rescore(recording_links)
            picture_links = self._rescore(picture_links)
        # A recording that was paused has several lags. The solver needs that of its start.
        recording_links, gaps = without_gaps(recording_links, weights, len(media.items))

        solution = clocks.solve(
            media.items,
            media.reference,
            recording_links,
            pictures,
            picture_links,
            weights,
            window=self.settings.photo_window,
            fallback=self.settings.fallback,
            recipe=PLAIN if self.settings.method == "plain" else self.recipe,
        )
        # A Trainer passes on only the offsets, so the pipeline finds the rest here.
        media.solved = Solved(solution, pictures, weights, gaps)
        return media.solved

    @torch.no_grad()
    def _rescore(self, links: Sequence[Link]) -> list[Link]:
        """Give each link the `opinion` that brings its log-odds to those of the user's scorer."""
        if not links:
            return []
        scores = self.scorer(self._on_device(link_arrays(links))).tolist()
        usual_scores = [link.match_odds(MATCH_WEIGHTS) for link in links]
        opinions = np.minimum(scores, SURE) - usual_scores
        return [
            replace(link, opinion=float(opinion))
            for link, opinion in zip(links, opinions, strict=True)
        ]

    # A Trainer's steps. Each batch is a whole event.

    def training_step(self, event: EventDataset, batch_idx: int) -> Tensor | None:
        """Learn from the event's matches, which are found afresh in each epoch's first step."""
        if batch_idx == 0 or not self._matches:
            self._matches = self._labelled_matches(event)

        losses = []
        if len(self._matches["real"]):
            losses.append(self._scorer_loss(self._matches))
        network_learns = any(parameter.requires_grad for parameter in self.network.parameters())
        if len(event) > 1 and network_learns:
            losses.append(self._network_loss(event))
        if not any(loss.requires_grad for loss in losses):
            return None

        loss = torch.stack(losses).sum()
        self.log("train/loss", loss, batch_size=1)
        return loss

    def validation_step(self, event: EventDataset) -> None:
        """Log `val/score`."""
        if event.truth is None or self.trainer.sanity_checking:
            return
        reference = event.event.galleries[0]
        scores = scoring.score(self.offsets(event), event.truth, reference)
        self.log("val/score", scores.score, batch_size=1, prog_bar=True)

    def predict_step(self, event: EventDataset) -> Tensor:
        """Return the (galleries,) offsets in float64, in the order of `firstrun.items`."""
        media, features = self._embed(event)
        offsets = torch.from_numpy(self.solve(media, features, self.device).offsets)
        folders = [event.event.folder / gallery for gallery in event.event.galleries]
        keys = torch.tensor([file_key(folder) for folder in folders])
        return Outputs.of(offsets, {"index": torch.arange(len(keys)), "key": keys})

    @torch.no_grad()
    def _embed(self, event: EventDataset) -> tuple[Media, np.ndarray]:
        """Return the event's media, which are read only once, and its (pictures, D) embeddings."""
        if event.media is None:
            event.media = Media(event.event)
        batches = []
        for batch in DataLoader(event, self.settings.batch_size):
            embeddings = self(batch["image"].to(self.device, self.dtype))
            batches.append(embeddings.float().cpu().numpy())
        if not batches:
            return event.media, NO_PICTURES
        return event.media, np.concatenate(batches)

    def _labelled_matches(self, event: EventDataset) -> Batch:
        """Find the event's links, and label each as real or false by the true offsets."""
        media, features = self._embed(event)
        pictures = self.pictures(media, features)
        examples = examples_of(media, pictures, arrays_on(self.device), event.truth or {})
        _, arrays = balanced(examples)
        return self._on_device(arrays)

    def _scorer_loss(self, matches: Batch) -> Tensor:
        log_odds = self.scorer(matches).float()
        return F.binary_cross_entropy_with_logits(log_odds, matches["real"], matches["weight"])

    def _network_loss(self, event: EventDataset) -> Tensor:
        """Return the loss on a random batch of the event's pictures."""
        rows = torch.randperm(len(event))[: self.settings.batch_size].tolist()
        batch = default_collate([event[row] for row in rows])
        seconds_apart = (batch["time"][:, None] - batch["time"]).abs()  # (B, B)
        same = seconds_apart < SAME_MOMENT
        same.fill_diagonal_(False)
        embeddings = self(batch["image"].to(self.device, self.dtype))
        return self.loss(embeddings.float(), same.to(self.device))

    def _on_device(self, arrays: dict[str, np.ndarray]) -> Batch:
        return {name: torch.from_numpy(values).to(self.device) for name, values in arrays.items()}
