import numpy as np

from firstrun.config import ImageSettings
from firstrun.datasets.plants.labelled import inseparable
from firstrun.datasets.plants.records import Photo
from firstrun.datasets.splits import scene_split, stratified_group_folds


def test_near_duplicates_never_straddle_a_split():
    """A camera's path, in shuffled frames: wherever it is cut, the frames on both sides of the cut look alike."""
    generator = np.random.default_rng(0)
    moments = generator.permutation(400)
    features = np.exp(-(((moments[:, None] - np.arange(400)) / 6.0) ** 2))
    split = scene_split(features, [400], moments // 200, ImageSettings())
    assert (split.held >= 0).all()
    for fold, fits in enumerate(split.fit):
        assert abs(moments[fits, None] - moments[split.held == fold]).min() > 2
        assert fits.sum() > 0.85 * (split.held != fold).sum()


def test_copies_keep_observations_in_one_fold():
    photos = [Photo(None, None, "1.jpg", str(n)) for n in (1, 1, 2, 2, 3, 4)]
    folds = stratified_group_folds(inseparable(photos, np.array([[1, 2]])), np.zeros(6, int), 3, 0)
    assert len({*folds[:4]}) == 1 and len({*folds}) == 3
