from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.special import softmax

from firstrun.config import ImageSettings
from firstrun.datasets.plants.labelled import inseparable
from firstrun.datasets.plants.records import Photo
from firstrun.datasets.rooms.frame import Answer, Labels
from firstrun.datasets.splits import scene_split, stratified_group_folds
from firstrun.models.common.stacking import fit_stack
from firstrun.models.places import decision as places
from firstrun.models.places.memory import likeness
from firstrun.models.places.settings import Method
from firstrun.models.plants import decision as plants
from firstrun.models.plants.fusion import AttentionPooling, Fusion
from firstrun.models.plants.validation import TEST_2014, episodes
from firstrun.models.rooms.decision import decide


def test_2014_answers_above_a_third_and_claims_above_a_sixth():
    rooms, objects = np.array([[0.34, 0.33, 0.33, 0], [0.33, 0.3, 0.3, 0.07]]), np.array([[0.17, 0.16]] * 2)
    assert decide(rooms, objects, Labels("ABCD", "xy")) == [Answer("A", frozenset("x")), Answer(None, frozenset("x"))]


def test_stacking_finds_the_temperature_and_ignores_noise():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (4000, 5))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    mix = fit_stack(np.dstack([4 * logits, generator.normal(size=logits.shape)]), labels, np.ones(2))
    assert mix == pytest.approx([0.25, 0], abs=0.04)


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


def test_the_fixed_fusion_rules_on_paper():
    evidence, members = np.log([[0.8, 0.2], [0.4, 0.6]]), np.array([[0, 1], [1, -1]])
    fused = {rule: plants.fuse(rule, evidence, np.zeros(2), members)[:, 0] for rule in ("product", "mean", "max")}
    assert fused["product"] == pytest.approx([0.32 / 0.44, 0.4])
    assert fused["mean"] == pytest.approx([0.6, 0.4])
    assert fused["max"] == pytest.approx([0.8 / 1.4, 0.4])


def test_attention_knows_views_and_not_order():
    torch.manual_seed(0)
    network, evidence = AttentionPooling(), np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    torch.nn.init.normal_(network.attention.weight)

    def fused(views):
        module = Fusion(
            network, evidence, np.array([plants.VIEW_CODES[view] for view in views]), np.zeros(5, np.float32)
        )
        return module({"members": torch.tensor([[*order, -1] for order in permutations(range(3))])})

    outputs = fused(["Leaf", "", "Flower"])
    torch.testing.assert_close(outputs, outputs[:1].expand(6, 5))
    assert not torch.allclose(outputs, fused(["Stem", "", "Flower"]), atol=1e-3)


def photo(observation, view="Leaf"):
    return Photo(None, None, "1.jpg", str(observation), view, "Ann", "7", "", None)


def test_shared_bytes_keep_observations_in_one_fold():
    groups = inseparable([photo(n) for n in (1, 1, 2, 2, 3, 4)], list("abbcde"))
    folds = stratified_group_folds(groups, np.zeros(6, int), 3, 0)
    assert len({*folds[:4]}) == 1 and len({*folds}) == 3


def test_validation_has_the_tests_sizes_and_views():
    photos = [photo(n // 12, ("LeafScan", "Flower")[n // 12 % 2]) for n in range(4800)]
    drawn = episodes(photos, TEST_2014, 0)
    assert (drawn.members >= 0).sum(1).mean() == pytest.approx(13146 / 8163, abs=0.05)
    scans = drawn.weights[[photos[row].view == "LeafScan" for row in drawn.members[:, 0]]].sum()
    assert scans == pytest.approx(696 / (696 + 4559), abs=0.01)


def test_the_filter_agrees_with_a_sum_over_all_paths():
    likelihoods, matrix = np.random.default_rng(0).random((4, 3)), 0.1 + 0.7 * np.eye(3)
    totals = np.zeros(3)
    for path in product(range(3), repeat=4):
        totals[path[-1]] += matrix[path[:-1], path[1:]].prod() * likelihoods[range(4), path].prod()
    assert places.forward_filter(likelihoods, 0.8)[-1] == pytest.approx(totals / totals.sum())


def test_each_region_finds_its_match_in_any_frame_of_a_room_that_is_not_hidden():
    a, b, c, d = np.eye(4)
    memory = {"centre": np.zeros(4), "regions": np.array([[a, b], [c, c], [d, a]]), "rooms": np.array([0, 0, 1])}
    cosines = likeness(memory, np.array([[c, a]] * 2), 2, hidden=np.array([[0, 0, 0], [0, 1, 1]], bool))
    np.testing.assert_allclose(cosines, [[1, 0.5], [0.5, np.nan]])


def test_a_known_room_survives_a_fall_of_every_likeness():
    day = np.array([[0.8, 0.4, 0.4], [0.4, 0.8, 0.4], [0.4, 0.4, 0.8]])
    levels = places.leave_one_room_out(day, np.arange(3), Method())
    assert levels == pytest.approx((0.2, 0.4))
    night = np.array([[0.5, 0.2, 0.2], [0.5, 0.48, 0.47], [np.nan] * 3])
    assert places.decide(softmax(places.logits(night, levels, Method(), 0.2), 1), "ABC") == ["A", "UK", None]


def test_2009_abstains_when_nothing_reaches_a_third():
    assert places.decide(softmax([[0.0] * 5, [0, 0, 0, 0, 1]], 1), "abcd") == [None, "UK"]


def test_the_plant_prior_counts_once_and_with_its_sign():
    evidence, prior = np.log([[0.6, 0.4], [0.6, 0.4]]), np.log([0.2, 0.8])
    fused = {rule: plants.fuse(rule, evidence, prior, np.array([[0, 1]]))[0, 0] for rule in ("product", "mean")}
    assert fused == pytest.approx({"product": 0.072 / (0.072 + 0.128), "mean": 0.12 / (0.12 + 0.32)})
    assert np.exp(plants.log_shares(np.array([0, 0, 0]), np.ones(3), 2)) == pytest.approx([3.5 / 4, 0.5 / 4])


def test_the_calibrated_prior_follows_the_training_shares():
    """With logits that say nothing, 900 photos against 100 are best explained by the prior to the power of 1."""
    labels, prior = np.arange(1000) // 900, np.log([0.9, 0.1])
    fitted = plants.calibrate(np.zeros((1000, 2)), np.zeros((1000, 2)), prior, labels, np.ones(1000))
    assert fitted["prior"] == pytest.approx(prior, rel=0.01)


def test_a_view_adds_its_weighted_log_likelihood():
    assert plants.with_views(np.array([[1.0, 0]]), np.array([[-4.0, 0]]), 0.5) == pytest.approx(np.array([[-0.5, 0.5]]))
    logs = plants.view_logs(np.array([0] * 90 + [1] * 90), np.arange(180) // 90, 2)
    assert logs[0, 0] > logs[0, 1] and logs[1, 1] > logs[1, 0] and not logs[plants.NO_VIEW].any()
    assert plants.true_ranks(np.array([[0.2, 0.4, 0.4], [0.5, 0.3, 0.2]]), np.array([1, 0])).tolist() == [2, 1]


def test_the_optional_run_of_2009_outvotes_one_odd_frame():
    """After a sure A, the filter expects 0.9, 0.05 and 0.05. Times 0.3, 0.7 and 0, that is 0.27 against 0.035."""
    alone = np.array([[1, 0, 0], [0.3, 0.7, 0]])
    assert places.over_time(alone, Method(), 0.2)[1] == pytest.approx([0.27 / 0.305, 0.035 / 0.305, 0], abs=1e-6)


def test_the_logits_of_2009_on_paper():
    """The margin is 0.8 - 0.5 * 0.3 = 0.65, so the familiarity is (0.65 - 0.25) / 0.5 = 0.8."""
    likenesses, levels = np.array([[0.8, 0.4, 0.2]] * 2), places.Levels(0.25, 0.5)
    logits = places.logits(likenesses, levels, Method(), 0.5)
    assert logits[0] == pytest.approx([0, -16, -24, 20 * (0.24 - 0.8) + np.log(4)])
    adapted = np.log(places.adapted_to_light(softmax(logits, 1), Method(), 0.5))
    assert adapted[:, -1] - adapted[:, 0] - logits[:, -1] == pytest.approx([0, 20 * 0.4 * (0.8 - 0.6) / 11], abs=1e-9)


def test_the_prior_of_species_adds_half_a_photo_to_each():
    logs = plants.log_shares(np.array([0, 0, 1]), np.array([1, 1, 0.5]), 3)
    assert np.exp(logs) == pytest.approx(np.array([2.5, 1, 0.5]) / 4)


def test_a_view_tells_of_the_species_on_paper():
    """Each species gets 8 more photos, spread as the views are overall: 20 / 7 of them show a branch."""
    branch, entire, none = 0, 1, 7
    logs = plants.view_logs(np.array([branch, branch, entire, none]), np.array([0, 0, 1, 1]), 2)
    assert np.exp(logs[branch]) == pytest.approx([(2 + 20 / 7) / 10, 20 / 7 / 9]) and not logs[none].any()
    assert plants.with_views(np.array([[1.0, 3]]), np.array([[2.0, 0]]), 0.5).tolist() == [[-0.5, 0.5]]


def test_a_tie_counts_against_the_true_species():
    assert plants.true_ranks(np.array([[0.4, 0.4, 0.2], [0.5, 0.3, 0.2]]), np.array([0, 0])).tolist() == [2, 1]
