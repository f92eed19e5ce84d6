"""Splits keep near duplicates on one side."""

import numpy as np

from firstrun.config import ImageSettings
from firstrun.datasets.plants.labelled import split_groups
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.splits import scene_split, stratified_group_folds


def test_near_duplicates_never_straddle_a_split():
    """The frames of a camera's path are shuffled. On both sides of any cut, they look alike."""
    rng = np.random.default_rng(0)
    times = rng.permutation(400)
    # A frame's features are a bump around its time, so they overlap those of its neighbours.
    distances = times[:, None] - np.arange(400)
    features = np.exp(-((distances / 6.0) ** 2))
    rooms = times // 200

    split = scene_split(features, [400], rooms, ImageSettings())

    assert (split.held >= 0).all()
    for fold, is_fitted in enumerate(split.fit):
        is_held = split.held == fold
        gaps = abs(times[is_fitted, None] - times[is_held])
        assert gaps.min() > 2
        # Only a few frames are given up for that gap.
        assert is_fitted.sum() > 0.85 * (~is_held).sum()


def test_copies_keep_observations_in_one_fold():
    photos = [Photo(None, None, "1.jpg", str(observation)) for observation in (1, 1, 2, 2, 3, 4)]
    copies = np.array([[1, 2]])  # These two rows tie the first two observations together.
    groups = split_groups(photos, copies)

    folds = stratified_group_folds(groups, labels=np.zeros(6, int), count=3, seed=0)

    assert len(set(folds[:4])) == 1
    assert len(set(folds)) == 3
