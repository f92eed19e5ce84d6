import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.plants.records import Photo
from firstrun.models.plants import calibration, fusion, held_out
from firstrun.models.plants import decision as plants
from firstrun.models.plants.reading import view_codes
from firstrun.models.plants.validation import TEST_2014, view_weights


def test_the_fixed_fusion_rules_on_paper():
    evidence, members = np.log([[0.8, 0.2], [0.4, 0.6]]), np.array([[0, 1], [1, -1]])
    fused = {
        rule: fusion.fuse(rule, evidence, np.zeros(2), members)[:, 0]
        for rule in ("product", "mean", "max")
    }
    assert fused["product"] == pytest.approx([0.32 / 0.44, 0.4])
    assert fused["mean"] == pytest.approx([0.6, 0.4])
    assert fused["max"] == pytest.approx([0.8 / 1.4, 0.4])


def test_the_plant_prior_counts_once_and_with_its_sign():
    evidence, prior = np.log([[0.6, 0.4], [0.6, 0.4]]), np.log([0.2, 0.8])
    fused = {
        rule: fusion.fuse(rule, evidence, prior, np.array([[0, 1]]))[0, 0]
        for rule in ("product", "mean")
    }
    assert fused == pytest.approx(
        {"product": 0.072 / (0.072 + 0.128), "mean": 0.12 / (0.12 + 0.32)}
    )
    assert np.exp(calibration.log_class_prior(np.array([0, 0, 0]), np.ones(3), 2)) == pytest.approx(
        [3.5 / 4, 0.5 / 4]
    )


def test_the_calibrated_prior_follows_the_training_shares():
    """With logits that say nothing, 900 photos against 100 are best explained by the prior to the power of 1."""
    labels, prior = np.arange(1000) // 900, np.log([0.9, 0.1])
    fitted = calibration.fit_calibration(
        np.zeros((1000, 2, 1)), np.zeros((1000, 2)), prior, labels, np.ones(1000)
    )
    assert fitted.prior_weight == pytest.approx(1, rel=0.01)


def test_the_prior_of_species_adds_half_a_photo_to_each():
    logs = calibration.log_class_prior(np.array([0, 0, 1]), np.array([1, 1, 0.5]), 3)
    assert np.exp(logs) == pytest.approx(np.array([2.5, 1, 0.5]) / 4)


def test_a_view_tells_of_the_species_on_paper():
    """Each species gets 8 more photos, spread as the views are overall: 20 / 7 of them show a branch."""
    branch, entire, none = 0, 1, 7
    logs = calibration.log_view_given_species(
        np.array([branch, branch, entire, none]), np.array([0, 0, 1, 1]), 2
    )
    assert (
        np.exp(logs[branch]) == pytest.approx([(2 + 20 / 7) / 10, 20 / 7 / 9])
        and not logs[none].any()
    )


def test_a_tie_counts_against_the_true_species():
    assert held_out.true_ranks(
        np.array([[0.4, 0.4, 0.2], [0.5, 0.3, 0.2]]), np.array([0, 0])
    ).tolist() == [2, 1]


def test_validation_has_the_tests_sizes_and_views():
    photos = [Photo(None, None, "1.jpg", "1", view=view) for view in ("LeafScan", "Flower")]
    assert view_weights(photos, TEST_2014) == pytest.approx([2 * 696 / 13146, 2 * 4559 / 13146])
    assert TEST_2014.sizes @ np.arange(1, 13) == pytest.approx(13146 / 8163, abs=0.01)


def test_calibration_finds_the_weights_that_made_the_labels():
    generator = np.random.default_rng(0)
    logits, by_view = generator.normal(size=(6000, 3, 2)), generator.normal(size=(6000, 3))
    prior = np.log([0.7, 0.2, 0.1])
    labels = (logits @ [2, 0.5] + by_view + 0.8 * prior + generator.gumbel(size=(6000, 3))).argmax(
        1
    )
    labels[:1000] = 2  # These have no weight.
    fitted = calibration.fit_calibration(logits, by_view, prior, labels, np.arange(6000) >= 1000)
    assert [*fitted.head_weights, fitted.view_weight, fitted.prior_weight] == pytest.approx(
        [2, 0.5, 1, 0.8], abs=0.1
    )
    assert calibration.fit_calibration(
        -logits, by_view, prior, labels, np.ones(6000)
    ).head_weights.tolist() == [0.05, 0.05]


def test_without_held_out_photos_calibration_keeps_its_start():
    fitted = calibration.fit_calibration(
        np.zeros((0, 3, 2)), np.zeros((0, 3)), np.zeros(3), np.zeros(0), np.zeros(0)
    )
    assert [*fitted.head_weights, fitted.view_weight, fitted.prior_weight] == [0.5, 0.5, 0.3, 0.5]


def test_an_empty_tag_has_the_last_code():
    photos = [Photo(None, None, "1.jpg", "1", view=view) for view in ("Entire", "")]
    assert view_codes(photos).tolist() == [1, 7]


BY_PHOTO = np.array([[0.75, 0.25], [0.125, 0.875], [0.25, 0.75]])  # Of observations 1, 1 and 2.
HELD = {
    "items": ["1.jpg", "2.jpg", "3.jpg"],
    "classes": ["7", "8"],
    "labels": [1, 1, 0],
    "probabilities": BY_PHOTO,
}
OBSERVED = {
    "observation": ["1", "1", "2"],
    "author": ["Ann"] * 3,
    "view": ["Leaf", "Stem", ""],
    "names": ["a", "b"],
}
SCANS = OBSERVED | {"type": ["scan"] * 3}


@pytest.mark.parametrize(
    ("more", "answers", "expected"),
    [
        ({}, None, (1 / 2 + 1 + 1 / 2) / 3),
        (OBSERVED, None, (1 + 1 / 2) / 2),
        (OBSERVED, "photo", ((1 / 2 + 1) / 2 + 1 / 2) / 2),
        (OBSERVED | {"fused": [[0, 1], [0, 1], [1, 0]]}, "observation", 1),
        (SCANS, None, ((0 + 1) / 2 + 0) / 2),
        (SCANS, "observation", (1 + 0) / 2),
    ],
)
def test_held_out_photos_score_as_their_edition_does(more, answers, expected):
    scores = held_out.score_held_out(
        {name: np.array(own) for name, own in (HELD | more).items()}, answers
    )
    assert scores.score == pytest.approx(expected)


def test_held_out_items_keep_what_compare_splits_by():
    held = {name: np.array(own) for name, own in (HELD | OBSERVED).items()}
    keys = ("query", "author", "species", "species_name", "view", "photos")
    assert [*map(held_out.score_held_out(held).items[0].get, keys)] == [
        "1",
        "Ann",
        "8",
        "b",
        "Leaf+Stem",
        2,
    ]
    assert [*map(held_out.score_held_out(held, "photo").items[1].get, keys)] == [
        "2.jpg",
        "Ann",
        "8",
        "b",
        "Stem",
        2,
    ]
    with pytest.raises(firstrun.InputError, match="photo or observation, not plant"):
        held_out.score_held_out(held, "plant")


@pytest.fixture
def photos(tmp_path):
    for number, (observation, view) in enumerate([(1, "Leaf"), (1, "Stem"), (2, "")], 1):
        tags = f"<ObservationId>{observation}</ObservationId><Content>{view}</Content>"
        written(tmp_path, f"{number}.xml", f"<Image>{tags}</Image>")
    return tmp_path


def texts(prediction):
    return {ending: "".join(text).splitlines() for ending, text in prediction.files.items()}


@pytest.mark.parametrize(("rule", "best"), [(None, 0.7), ("mean", 0.5625)])
def test_the_runs_of_a_users_probabilities(rule, best, photos):
    prediction = plants.write_run(BY_PHOTO, photos, ["7", "8"], rule)
    files = texts(prediction)
    assert files[".run"] == [f"1;8;1;{best:g}", f"1;7;2;{1 - best:g}", "2;8;1;0.75", "2;7;2;0.25"]
    assert files["_image.run"][:3] == ["1.jpg;7;1;0.75", "1.jpg;8;2;0.25", "2.jpg;8;1;0.875"]
    details = {name: np.array(own).tolist() for name, own in prediction.details.items()}
    assert details.pop("probabilities")[0] == pytest.approx([best, 1 - best])
    queries = {"observations": ["1", "2"], "members": [[0, 1], [2, -1]], "best": [[1, 0], [1, 0]]}
    each = {"photos": ["1.jpg", "2.jpg", "3.jpg"], "views": ["Leaf", "Stem", ""]}
    assert details == queries | each | {"species": ["7", "8"], "species_names": ["7", "8"]}
    assert f"by the {rule or 'product'} rule" in prediction.method


def test_rows_of_observations_give_no_image_run_and_show_the_ten_best(photos):
    values = np.random.default_rng(0).dirichlet(np.ones(30), 2)
    prediction = plants.write_run(values, photos, list(map(str, range(30))))
    assert list(prediction.files) == [".run"] and "as a whole" in prediction.method
    assert prediction.details["best"].tolist() == np.argsort(-values)[:, :10].tolist()


def test_2011_answers_each_picture_alone(tmp_path):
    for number in (1, 2):
        written(
            tmp_path,
            f"{number}.xml",
            "<Image><IndividualPlantId>5</IndividualPlantId><Type>Scan</Type></Image>",
        )
    prediction = plants.write_run(BY_PHOTO[:2], tmp_path, ["Acer a", "Acer b"], year=2011)
    assert texts(prediction)[".txt"][::2] == ["1.jpg Acer a 1 0.75", "2.jpg Acer b 1 0.875"]
    assert (prediction.details["observations"], prediction.method) == (["1.jpg", "2.jpg"], "")
    assert prediction.details["best"].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(firstrun.InputError, match="judges each picture alone"):
        plants.write_run(BY_PHOTO[:1], tmp_path, ["Acer a", "Acer b"], year=2011)


@pytest.mark.parametrize(
    ("rows", "classes", "rule", "cause"),
    [
        (3, None, None, "each of the 2 columns"),
        (3, ["7"], None, "each of the 2 columns"),
        (3, ["7", "8"], "meen", "the rule meen is unknown here; did you mean mean"),
        (2, ["7", "8"], "max", "nothing to fuse"),
    ],
)
def test_what_makes_no_run_is_refused(rows, classes, rule, cause, photos):
    with pytest.raises(firstrun.InputError, match=cause):
        plants.write_run(BY_PHOTO[:rows], photos, classes, rule)
