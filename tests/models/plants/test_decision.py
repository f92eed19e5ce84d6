"""From probabilities to answers, for single plants: fusion, calibration, held-out scores, runs."""

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.plants.photo import Photo
from firstrun.models.plants import calibration, decision, fusion, held_out
from firstrun.models.plants.reading import view_codes
from firstrun.models.plants.validation import TEST_2014, view_weights

# Three photos, of the observations 1, 1 and 2. Their true species have the ranks 2, 1 and 2.
BY_PHOTO = np.array([[0.75, 0.25], [0.125, 0.875], [0.25, 0.75]])
HELD_OUT = {
    "items": ["1.jpg", "2.jpg", "3.jpg"],
    "classes": ["7", "8"],
    "labels": [1, 1, 0],
    "probabilities": BY_PHOTO,
}
# Further columns of a held-out file: those of 2014, and those of 2011.
OBSERVED = {
    "observation": ["1", "1", "2"],
    "author": ["Ann"] * 3,
    "view": ["Leaf", "Stem", ""],
    "names": ["a", "b"],
}
SCANS = OBSERVED | {"type": ["scan"] * 3}


def photos_with_views(*views):
    return [Photo(None, None, name="1.jpg", observation="1", view=view) for view in views]


def held_out_arrays(more_columns):
    return {name: np.array(values) for name, values in (HELD_OUT | more_columns).items()}


def run_lines(prediction):
    return {ending: "".join(text).splitlines() for ending, text in prediction.files.items()}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("product", 0.32 / 0.44),  # 0.8 * 0.4 against 0.2 * 0.6.
        ("mean", 0.6),
        ("max", 0.8 / 1.4),  # 0.8 against 0.6.
    ],
)
def test_the_fixed_fusion_rules_on_paper(rule, expected):
    log_likelihoods = np.log([[0.8, 0.2], [0.4, 0.6]])
    members = np.array([[0, 1], [1, -1]])  # Both photos, and then the second alone.
    fused = fusion.fuse(rule, log_likelihoods, np.zeros(2), members)
    assert fused[:, 0] == pytest.approx([expected, 0.4])


def test_the_plant_prior_counts_once_and_with_its_sign():
    log_likelihoods = np.log([[0.6, 0.4], [0.6, 0.4]])
    log_prior = np.log([0.2, 0.8])
    members = np.array([[0, 1]])

    product = fusion.fuse("product", log_likelihoods, log_prior, members)
    # 0.6 * 0.6 * 0.2 against 0.4 * 0.4 * 0.8.
    assert product[0, 0] == pytest.approx(0.072 / (0.072 + 0.128))
    mean = fusion.fuse("mean", log_likelihoods, log_prior, members)
    # 0.6 * 0.2 against 0.4 * 0.8, in each photo.
    assert mean[0, 0] == pytest.approx(0.12 / (0.12 + 0.32))

    # Three photos against none, and half a photo more for each.
    fitted_prior = calibration.log_class_prior(np.array([0, 0, 0]), np.ones(3), 2)
    assert np.exp(fitted_prior) == pytest.approx([3.5 / 4, 0.5 / 4])


def test_the_calibrated_prior_follows_the_training_shares():
    """If the logits say nothing, the prior to the power of 1 best explains the labels."""
    labels = np.repeat([0, 1], [900, 100])
    log_prior = np.log([0.9, 0.1])
    logits = np.zeros((1000, 2, 1))
    by_view = np.zeros((1000, 2))
    fitted = calibration.fit_calibration(logits, by_view, log_prior, labels, np.ones(1000))
    assert fitted.prior_weight == pytest.approx(1, rel=0.01)


def test_the_prior_of_species_adds_half_a_photo_to_each():
    labels = np.array([0, 0, 1])
    weights = np.array([1, 1, 0.5])  # So the three species have 2, 0.5 and 0 photos.
    log_prior = calibration.log_class_prior(labels, weights, 3)
    assert np.exp(log_prior) == pytest.approx(np.array([2.5, 1, 0.5]) / 4)


def test_a_view_tells_of_the_species_on_paper():
    branch = 0
    entire = 1
    no_view = 7
    views = np.array([branch, branch, entire, no_view])
    labels = np.array([0, 0, 1, 1])
    log_shares = calibration.log_view_given_species(views, labels, 2)

    # Each species gets 8 more photos, spread as the views are overall: 20/7 of them show a branch.
    # The first species has two tagged photos, both of a branch; the second has one, of no branch.
    assert np.exp(log_shares[branch]) == pytest.approx([(2 + 20 / 7) / 10, 20 / 7 / 9])
    assert not log_shares[no_view].any()


def test_a_tie_counts_against_the_true_species():
    probabilities = np.array([[0.4, 0.4, 0.2], [0.5, 0.3, 0.2]])
    labels = np.array([0, 0])
    assert held_out.true_ranks(probabilities, labels).tolist() == [2, 1]


def test_validation_has_the_tests_sizes_and_views():
    # The test has 13,146 photos in 8,163 observations, with 696 scans and 4,559 flowers.
    # A view's weight is its share there, over its share here, which is 1/2.
    weights = view_weights(photos_with_views("LeafScan", "Flower"), TEST_2014)
    assert weights == pytest.approx([2 * 696 / 13146, 2 * 4559 / 13146])
    mean_size = TEST_2014.sizes @ np.arange(1, 13)
    assert mean_size == pytest.approx(13146 / 8163, abs=0.01)


def test_calibration_finds_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(6000, 3, 2))  # (photos, species, heads)
    by_view = rng.normal(size=(6000, 3))
    log_prior = np.log([0.7, 0.2, 0.1])
    true_logits = logits @ [2, 0.5] + by_view + 0.8 * log_prior
    # With Gumbel noise, the argmax is a draw from the softmax.
    labels = (true_logits + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    labels[:1000] = 2  # These are spoilt, and have no weight.
    weights = np.arange(6000) >= 1000

    fitted = calibration.fit_calibration(logits, by_view, log_prior, labels, weights)
    assert fitted.head_weights == pytest.approx([2, 0.5], abs=0.1)
    assert fitted.view_weight == pytest.approx(1, abs=0.1)
    assert fitted.prior_weight == pytest.approx(0.8, abs=0.1)

    # Heads that point the wrong way get the smallest weight that is allowed.
    misled = calibration.fit_calibration(-logits, by_view, log_prior, labels, np.ones(6000))
    assert misled.head_weights.tolist() == [0.05, 0.05]


def test_without_held_out_photos_calibration_keeps_its_start():
    logits = np.zeros((0, 3, 2))
    by_view = np.zeros((0, 3))
    fitted = calibration.fit_calibration(logits, by_view, np.zeros(3), np.zeros(0), np.zeros(0))
    assert fitted.head_weights.tolist() == [0.5, 0.5]
    assert fitted.view_weight == 0.3
    assert fitted.prior_weight == 0.5


def test_an_empty_tag_has_the_last_code():
    assert view_codes(photos_with_views("Entire", "")).tolist() == [1, 7]


@pytest.mark.parametrize(
    ("more_columns", "answers", "expected"),
    [
        # Without observations, each photo counts alike.
        ({}, None, (1 / 2 + 1 + 1 / 2) / 3),
        # The first observation's two photos, fused, give the rank 1.
        (OBSERVED, None, (1 + 1 / 2) / 2),
        # The image score has an inner mean over each observation.
        (OBSERVED, "photo", ((1 / 2 + 1) / 2 + 1 / 2) / 2),
        # A file's own fused probabilities are taken as they are.
        (OBSERVED | {"fused": [[0, 1], [0, 1], [1, 0]]}, "observation", 1),
        # In 2011, only the rank 1 earns a point.
        (SCANS, None, ((0 + 1) / 2 + 0) / 2),
        (SCANS, "observation", (1 + 0) / 2),
    ],
)
def test_held_out_photos_score_as_their_edition_does(more_columns, answers, expected):
    scores = held_out.score_held_out(held_out_arrays(more_columns), answers)
    assert scores.score == pytest.approx(expected)


def test_held_out_items_keep_what_compare_splits_by():
    arrays = held_out_arrays(OBSERVED)
    observation = held_out.score_held_out(arrays).items[0]
    photo = held_out.score_held_out(arrays, "photo").items[1]

    assert observation["query"] == "1"
    assert observation["view"] == "Leaf+Stem"
    assert photo["query"] == "2.jpg"
    assert photo["view"] == "Stem"
    for item in (observation, photo):
        assert item["author"] == "Ann"
        assert item["species"] == "8"
        assert item["species_name"] == "b"
        assert item["photos"] == 2
    with pytest.raises(firstrun.InputError, match="photo or observation, not plant"):
        held_out.score_held_out(arrays, "plant")


@pytest.fixture
def xml_folder(tmp_path):
    """The XML of the three photos of `BY_PHOTO`."""
    for number, (observation, view) in enumerate([(1, "Leaf"), (1, "Stem"), (2, "")], start=1):
        tags = f"<ObservationId>{observation}</ObservationId><Content>{view}</Content>"
        written(tmp_path, f"{number}.xml", f"<Image>{tags}</Image>")
    return tmp_path


@pytest.mark.parametrize(
    ("rule", "best"),
    [
        (None, 0.7),  # The product: 0.25 * 0.875 against 0.75 * 0.125.
        ("mean", 0.5625),  # (0.25 + 0.875) / 2
    ],
)
def test_the_runs_of_a_users_probabilities(rule, best, xml_folder):
    prediction = decision.write_run(BY_PHOTO, xml_folder, ["7", "8"], rule)
    lines = run_lines(prediction)
    assert lines[".run"] == [f"1;8;1;{best:g}", f"1;7;2;{1 - best:g}", "2;8;1;0.75", "2;7;2;0.25"]
    assert lines["_image.run"][:3] == ["1.jpg;7;1;0.75", "1.jpg;8;2;0.25", "2.jpg;8;1;0.875"]
    assert f"by the {rule or 'product'} rule" in prediction.method

    details = {name: np.array(values).tolist() for name, values in prediction.details.items()}
    probabilities = details.pop("probabilities")
    assert probabilities[0] == pytest.approx([best, 1 - best])
    assert details == {
        "observations": ["1", "2"],
        "members": [[0, 1], [2, -1]],
        "best": [[1, 0], [1, 0]],
        "photos": ["1.jpg", "2.jpg", "3.jpg"],
        "views": ["Leaf", "Stem", ""],
        "species": ["7", "8"],
        "species_names": ["7", "8"],
    }


def test_rows_of_observations_give_no_image_run_and_show_the_ten_best(xml_folder):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(30), size=2)
    classes = [str(number) for number in range(30)]
    prediction = decision.write_run(probabilities, xml_folder, classes)
    assert list(prediction.files) == [".run"]
    assert "as a whole" in prediction.method
    assert prediction.details["best"].tolist() == np.argsort(-probabilities)[:, :10].tolist()


def test_2011_answers_each_picture_alone(tmp_path):
    xml = "<Image><IndividualPlantId>5</IndividualPlantId><Type>Scan</Type></Image>"
    written(tmp_path, "1.xml", xml)
    written(tmp_path, "2.xml", xml)
    classes = ["Acer a", "Acer b"]

    prediction = decision.write_run(BY_PHOTO[:2], tmp_path, classes, year=2011)
    first_answers = run_lines(prediction)[".txt"][::2]
    assert first_answers == ["1.jpg Acer a 1 0.75", "2.jpg Acer b 1 0.875"]
    assert prediction.details["observations"] == ["1.jpg", "2.jpg"]
    assert prediction.details["best"].tolist() == [[0, 1], [1, 0]]
    assert prediction.method == ""
    with pytest.raises(firstrun.InputError, match="judges each picture alone"):
        decision.write_run(BY_PHOTO[:1], tmp_path, classes, year=2011)


@pytest.mark.parametrize(
    ("rows", "classes", "rule", "cause"),
    [
        (3, None, None, "each of the 2 columns"),
        (3, ["7"], None, "each of the 2 columns"),
        (3, ["7", "8"], "meen", "the rule meen is unknown here; did you mean mean"),
        (2, ["7", "8"], "max", "nothing to fuse"),
    ],
)
def test_what_makes_no_run_is_refused(rows, classes, rule, cause, xml_folder):
    with pytest.raises(firstrun.InputError, match=cause):
        decision.write_run(BY_PHOTO[:rows], xml_folder, classes, rule)
