"""Validation that resembles the test, which has small observations and its own mix of views."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from firstrun.datasets.plants.labelled import LabelledPhotos
from firstrun.datasets.plants.photo import VIEWS, Photo
from firstrun.datasets.plants.records import observations
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.datasets.splits import HELD_OUT, Split, count_held_out
from firstrun.io.terminal import warn
from firstrun.models.plants import fusion
from firstrun.models.plants.held_out import official_scores, true_ranks

if TYPE_CHECKING:
    from firstrun.models.plants.model import PlantBaseline

RULE_MARGIN = 0.01  # On real observations the rules lie closer together than this.
# A small validation set is drawn from several times, to about so many observations.
WANTED_DRAWS = 6000
MAX_DRAWS_OF_EACH = 16
VIEW_WEIGHT_LIMITS = (0.1, 3)  # So that a few photos of a rare view cannot decide everything.

# The 2014 test has 8,163 observations in 13,146 photos, and these counts of each view.
SINGLE_PHOTO_SHARE_2014 = 8163 / 13146
VIEW_COUNTS_2014 = dict(zip(VIEWS, (731, 2983, 4559, 1184, 2058, 696, 935), strict=True))
MAX_OBSERVATION_SIZE = 12


@dataclass(frozen=True)
class TestShape:
    """What validation copies of a test set."""

    sizes: np.ndarray  # The probability that an observation has 1, 2, 3... photos.
    views: Mapping[str, int]  # The number of photos of each view.

    @classmethod
    def of(cls, photos: Sequence[Photo]) -> "TestShape":
        """Return the shape of these photos."""
        sizes = [len(group) for group in observations(photos).values()]
        counts = np.bincount(sizes)[1:]
        return cls(counts / counts.sum(), Counter(photo.view for photo in photos))


def _shape_of_2014() -> TestShape:
    """Only the mean size of an observation is known, so take the geometric law with that mean."""
    single = SINGLE_PHOTO_SHARE_2014
    sizes = single * np.array([(1 - single) ** more for more in range(MAX_OBSERVATION_SIZE)])
    return TestShape(sizes / sizes.sum(), VIEW_COUNTS_2014)


TEST_2014 = _shape_of_2014()


@dataclass
class HeldOut:
    """The calibrated evidence for each photo that a fold holds out, in the order of their rows."""

    labelled: LabelledPhotos
    split: Split
    log_likelihoods: np.ndarray  # (held-out photos, species), without the prior.
    log_prior: np.ndarray  # (species,)

    @cached_property
    def photos(self) -> list[Photo]:
        return [self.labelled.photos[row] for row in self.split.held_rows]

    @property
    def labels(self) -> np.ndarray:
        return self.labelled.labels[self.split.held_rows]

    @property
    def logits(self) -> np.ndarray:
        return self.log_likelihoods + self.log_prior

    def fuse(self, rule: str, members: np.ndarray) -> np.ndarray:
        """Return the (observations, species) probabilities of some groups of these photos."""
        return fusion.fuse(rule, self.log_likelihoods, self.log_prior, members)


def view_weights(photos: Sequence[Photo], test_shape: TestShape) -> np.ndarray:
    """Return, for each photo, how much commoner its view is in the test than among these."""
    test_total = sum(test_shape.views.values())
    ratios = {"": 1.0}  # Nothing is known of a photo without a tag.
    for view, count in Counter(photo.view for photo in photos).items():
        if view:
            test_share = test_shape.views.get(view, 0) / test_total
            ratios[view] = test_share * len(photos) / count
    weights = np.array([ratios[photo.view] for photo in photos], float)
    return weights.clip(*VIEW_WEIGHT_LIMITS)


def draw_observations(
    photos: Sequence[Photo], test_shape: TestShape, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut each observation at random, several times, to the test's sizes and views.

    Returns:
        The draws' `members`, as `fusion.fuse` takes them; and each draw's weight in the score.
    """
    rng = np.random.default_rng(seed)
    photo_weights = view_weights(photos, test_shape)
    groups = [np.array(group) for group in observations(photos).values()]
    official_weights = shares([photos[group[0]] for group in groups])
    group_weights = official_weights * [photo_weights[group].mean() for group in groups]

    repeats = int(np.clip(WANTED_DRAWS // len(groups), 1, MAX_DRAWS_OF_EACH))
    drawn_groups = np.tile(np.arange(len(groups)), repeats)
    sizes = 1 + rng.choice(len(test_shape.sizes), len(drawn_groups), p=test_shape.sizes)
    draws = []
    for number, size in zip(drawn_groups, sizes, strict=True):
        group = groups[number]
        odds = photo_weights[group] / photo_weights[group].sum()
        draws.append(rng.choice(group, min(size, len(group)), replace=False, p=odds).tolist())
    return fusion.padded(draws), group_weights[drawn_groups]


def score_rules(held_out: HeldOut, test_shape: TestShape, seed: int) -> dict[str, float]:
    """Return the mean reciprocal rank that each rule of fusion should get on the test."""
    if not held_out.photos:
        warn("no species has two observations, so nothing was validated or calibrated")
        return {"product": 0.0}

    members, weights = draw_observations(held_out.photos, test_shape, seed)
    labels = held_out.labels[members[:, 0]]
    scores = {}
    for rule in fusion.RULES:
        ranks = true_ranks(held_out.fuse(rule, members), labels)
        scores[rule] = float(np.average(reciprocal(ranks), weights=weights))
    return scores


def best_rule(scores: Mapping[str, float]) -> str:
    """Return the product, unless another rule is ahead by more than the noise."""
    merits = dict(scores)
    merits["product"] += RULE_MARGIN
    return max(merits, key=merits.__getitem__)


def summarise(
    model: "PlantBaseline", held_out: HeldOut, rule_scores: Mapping[str, float], folder: Path
) -> dict[str, object]:
    """Write the held-out probabilities into the folder, and return the figures of `train`."""
    photos = held_out.photos
    # `rule` is validation's choice, even if the setting of that name puts another in force.
    figures: dict[str, object] = {
        "held_out_photos": len(photos),
        **count_held_out(held_out.labels, len(model.classes), "species"),
        "rule": model.hparams["rule"],
    }
    if not photos:
        return figures

    by_photo = softmax(held_out.logits, axis=1)
    by_observation = held_out.fuse(model.rule, fusion.members_of(photos))
    rows = held_out.split.held_rows
    held_out.labelled.write_held_out(
        folder / HELD_OUT,
        rows,
        held_out.split.held[rows],
        by_photo,
        by_observation[fusion.observation_rows(photos)],
    )

    observation_scores = official_scores(photos, held_out.labels, by_photo, by_observation)
    image_scores = official_scores(photos, held_out.labels, by_photo, None)
    return figures | {
        "official_observation_score": observation_scores.score,
        "official_image_score": image_scores.score,
        "observation_score": rule_scores,
        "note": (
            "official_*: as `score` counts the held-out photos; "
            "each rule's: at the test's sizes and views"
        ),
    }
