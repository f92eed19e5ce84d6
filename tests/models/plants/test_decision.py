import numpy as np
import pytest

from firstrun.datasets.plants.records import Photo
from firstrun.models.plants import decision as plants
from firstrun.models.plants.validation import TEST_2014, view_weights


def test_the_fixed_fusion_rules_on_paper():
    evidence, members = np.log([[0.8, 0.2], [0.4, 0.6]]), np.array([[0, 1], [1, -1]])
    fused = {rule: plants.fuse(rule, evidence, np.zeros(2), members)[:, 0] for rule in ("product", "mean", "max")}
    assert fused["product"] == pytest.approx([0.32 / 0.44, 0.4])
    assert fused["mean"] == pytest.approx([0.6, 0.4])
    assert fused["max"] == pytest.approx([0.8 / 1.4, 0.4])


def test_the_plant_prior_counts_once_and_with_its_sign():
    evidence, prior = np.log([[0.6, 0.4], [0.6, 0.4]]), np.log([0.2, 0.8])
    fused = {rule: plants.fuse(rule, evidence, prior, np.array([[0, 1]]))[0, 0] for rule in ("product", "mean")}
    assert fused == pytest.approx({"product": 0.072 / (0.072 + 0.128), "mean": 0.12 / (0.12 + 0.32)})
    assert np.exp(plants.log_shares(np.array([0, 0, 0]), np.ones(3), 2)) == pytest.approx([3.5 / 4, 0.5 / 4])


def test_the_calibrated_prior_follows_the_training_shares():
    """With logits that say nothing, 900 photos against 100 are best explained by the prior to the power of 1."""
    labels, prior = np.arange(1000) // 900, np.log([0.9, 0.1])
    fitted = plants.calibrate(np.zeros((1000, 2, 1)), np.zeros((1000, 2)), prior, labels, np.ones(1000))
    assert fitted[2] == pytest.approx(1, rel=0.01)


def test_the_prior_of_species_adds_half_a_photo_to_each():
    logs = plants.log_shares(np.array([0, 0, 1]), np.array([1, 1, 0.5]), 3)
    assert np.exp(logs) == pytest.approx(np.array([2.5, 1, 0.5]) / 4)


def test_a_view_tells_of_the_species_on_paper():
    """Each species gets 8 more photos, spread as the views are overall: 20 / 7 of them show a branch."""
    branch, entire, none = 0, 1, 7
    logs = plants.view_logs(np.array([branch, branch, entire, none]), np.array([0, 0, 1, 1]), 2)
    assert np.exp(logs[branch]) == pytest.approx([(2 + 20 / 7) / 10, 20 / 7 / 9]) and not logs[none].any()


def test_a_tie_counts_against_the_true_species():
    assert plants.true_ranks(np.array([[0.4, 0.4, 0.2], [0.5, 0.3, 0.2]]), np.array([0, 0])).tolist() == [2, 1]


def test_validation_has_the_tests_sizes_and_views():
    photos = [Photo(None, None, "1.jpg", "1", view=view) for view in ("LeafScan", "Flower")]
    assert view_weights(photos, TEST_2014) == pytest.approx([2 * 696 / 13146, 2 * 4559 / 13146])
    assert TEST_2014.sizes @ np.arange(1, 13) == pytest.approx(13146 / 8163, abs=0.01)
