"""What is particular to one task's `train` and `predict`."""

import json
import shutil
from datetime import datetime

import numpy as np
import pytest
import torch
from helpers import write_aac, written
from scipy.io import loadmat, savemat

import firstrun
from firstrun.datasets.events.demo import RATE, music
from firstrun.datasets.places.records import read_sequence
from firstrun.datasets.rooms.demo import write_cloud
from firstrun.datasets.rooms.records import read_mat
from firstrun.media.timestamps import read_timestamps
from firstrun.models.rooms import svm


def texts(task, data, model, out, **options):
    """Predict, and return the text of each run file."""
    return [path.read_text() for path in firstrun.predict(task, data, out, model, **options)]


def test_2014_needs_no_mat_and_ignores_test_labels(demo, trained, tmp_path):
    data = shutil.copytree(demo("robot2014").test, tmp_path / "data")
    model, [run] = trained("robot2014")
    mat = data / "ConfigurationDemo.mat"
    configuration = loadmat(mat, simplify_cells=True)["Configuration"]
    configuration["testInfo"]["class"] = configuration["testInfo"]["class"][::-1]
    savemat(mat, {"Configuration": configuration})
    firstrun.train("robot2014", data, tmp_path / "model", "smoke")
    assert texts("robot2014", data, tmp_path / "model", tmp_path) == [run.read_text()]
    mat.unlink()
    assert texts("robot2014", data, model, tmp_path) == [run.read_text()]


def test_2014_lists_all_bad_files_or_answers_every_frame(demo, trained, tmp_path, cli):
    data = shutil.copytree(demo("robot2014").test, tmp_path / "data")
    # Three bad files: one missing, one empty and one cut. A cloud of NaN is a valid file.
    (data / "testVisual/visual_1.png").unlink()
    written(data, "testDepth/depth_1.pcd", "")
    written(data, "testDepth/depth_2.pcd", (data / "testDepth/depth_2.pcd").read_bytes()[:-9])
    write_cloud(data / "testDepth/depth_3.pcd", np.full((60, 80), np.nan))
    model, [whole_run] = trained("robot2014")
    out = tmp_path / "runs"
    words = ["predict", "robot2014", "--data", data, "--checkpoint", model, "--out", out]

    status, _, err = cli(*words)
    assert status == 2
    for phrase in ("3 file(s)", "visual_1.png", "depth_2.pcd", "skip_bad=true"):
        assert phrase in err
    assert not out.exists()

    status, _, _ = cli(*words, "skip_bad=true")
    assert status == 0
    run = out / "firstrun_run1.results"
    assert firstrun.check("robot2014", run, data) == []
    answers = firstrun.read_run("robot2014", run)
    expected = firstrun.read_run("robot2014", whole_run)
    for frame in (2, 3):  # These still have their photos.
        assert answers[frame].room == expected[frame].room


def test_2014_reports_each_input_on_a_named_validation_set(demo, tmp_path):
    data = demo("robot2014").train
    figures = firstrun.train("robot2014", data, tmp_path, "smoke", validation=data, refit=True)
    assert figures["held_out_frames"] == 32
    assert list(figures["held_out_score"]) == ["photo", "depth", "photo+depth"]
    assert all(row["rooms"] > 16 for row in figures["held_out_score"].values())


def test_the_organisers_preset(demo, tmp_path):
    data = demo("robot2014")
    firstrun.train("robot2014", data.train, tmp_path / "model", "organisers")
    runs = firstrun.predict("robot2014", data.test, tmp_path, tmp_path / "model")
    metrics = firstrun.score("robot2014", runs[0], data.truth).metrics
    assert metrics["abstained"] == 0
    assert metrics["room_accuracy"] > 0.9


def test_the_organisers_classifier_is_scikit_learns(real):
    from sklearn.metrics.pairwise import chi2_kernel
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import SVC

    features = read_mat(real / "robot2014/featuresForTest.mat", "featuresForTest")
    rooms = read_mat(real / "robot2014/clasesForTest.mat", "clasesForTest")  # They count from 1.
    objects = read_mat(real / "robot2014/objectsForTest.mat", "objectsForTest").T

    room_names = list("abcdefghij")
    object_names = list("stuvwxyz")
    ours = svm.OrganisersBaseline({"method": "svm"}, room_names, object_names, ["photo"])
    ours.fit(features[:300], rooms[:300].astype(int) - 1, objects[:300])
    outputs = ours.classify({"photo": torch.tensor(features[300:])})
    answers = outputs[:, : len(room_names)].argmax(dim=1) + 1

    theirs = OneVsRestClassifier(SVC(kernel=chi2_kernel)).fit(features[:300], rooms[:300])
    assert answers.tolist() == theirs.predict(features[300:]).tolist()


def test_2009_judges_frames_alone_and_never_looks_ahead(demo, trained, tmp_path):
    photos = read_sequence(demo("robot2009").test).photos
    model, whole_runs = trained("robot2009")

    def rooms_in(runs):
        return [list(firstrun.read_run("robot2009", run).values()) for run in runs]

    def predict_sequence(name, rows):
        for time, row in enumerate(rows):
            written(tmp_path, f"{name}/t{time}_rBO_x0_y0_a0.png", photos[row].read_bytes())
        return rooms_in(firstrun.predict("robot2009", tmp_path / name, tmp_path / "runs", model))

    alone, over_time = rooms_in(whole_runs)
    assert "UK" in alone

    order = np.random.default_rng(0).permutation(len(photos))[:60]
    shuffled_alone, _ = predict_sequence("shuffled", order)
    assert shuffled_alone == [alone[row] for row in order]

    cut_alone, cut_over_time = predict_sequence("cut", range(41))
    assert cut_alone == alone[:41]
    assert cut_over_time == over_time[:41]


def test_2009_trains_on_several_sequences_with_validation(demo, tmp_path):
    data = demo("robot2009")
    model = tmp_path / "model"
    settings = {"validation": data.train, "finetune": True, "epochs": 1, "head_epochs": 8}
    figures = firstrun.train("robot2009", [data.train] * 2, model, "smoke", **settings)
    assert figures["held_out_frames"] == 76
    runs = firstrun.predict("robot2009", data.test, tmp_path, model)
    assert firstrun.score("robot2009", runs[0], data.truth).score > 40


def test_2009_takes_the_known_rooms_from_the_runs_json(demo, tmp_path, cli):
    data = demo("robot2009")
    for photo in read_sequence(data.train).photos:
        name = photo.name.replace("_rKT", "_rGarage")
        written(tmp_path, f"train/{name}", photo.read_bytes())
    model = tmp_path / "m"
    words = ["--data", tmp_path / "train", "--out", model, "--config", "smoke", "folds=4"]
    _, out, err = cli("train", "robot2009", *words)
    assert "not_covered" in out
    assert "folds: no effect" in err

    # A room that training did not see is unknown, whatever the truth calls it.
    truth = data.truth.read_text().replace("KT", "Garage")
    truths = []
    for name in ("UK", "Unknown", "Attic"):
        truths.append(written(tmp_path, f"{name}.txt", truth.replace("UK", name)))
    for run in firstrun.predict("robot2009", data.test, tmp_path, model):
        zero_padded = [f"000{line}\n" for line in run.read_text().splitlines()]
        run.write_text("".join(zero_padded))
        assert firstrun.check("robot2009", run, data.test) == []
        scores = {firstrun.score("robot2009", run, path).score for path in truths}
        assert len(scores) == 1
        assert scores.pop() > 70


def test_2009_plain_is_scikit_learns_logistic_regression(demo, tmp_path):
    data = demo("robot2009")
    firstrun.train("robot2009", data.train, tmp_path / "model", "smoke", method="plain")
    alone, over_time = firstrun.predict("robot2009", data.train, tmp_path, tmp_path / "model")
    assert alone.read_text() == over_time.read_text()
    assert firstrun.score("robot2009", alone, data.train).score == 76  # A point for every frame.


@pytest.mark.parametrize("rule", ["product", "mean", "max"])
def test_fusion_beats_single_photos(rule, demo, trained, tmp_path):
    data = demo("plant2014")
    model, _ = trained("plant2014")
    run, image_run = firstrun.predict("plant2014", data.test, tmp_path, model, rule=rule)
    fused = firstrun.score("plant2014", run, data.truth).score
    single = firstrun.score("plant2014", image_run, data.truth).score
    margin = 0.02 if rule == "max" else 0.1
    assert fused > single + margin


def test_a_plant_ensemble_of_fisher_vectors_and_votes(demo, trained, tmp_path):
    data = demo("plant2014")
    options = {
        "image_size": 48,
        "tta": 2,
        "epochs": 5,
        "vote_weights": True,
        "least_vote": 4,
        "like": data.test,
    }
    fisher = tmp_path / "model"
    figures = firstrun.train("plant2014", data.train, fisher, "scratch", **options)
    assert list(figures["observation_score"]) == ["product", "mean", "max"]
    smoke, _ = trained("plant2014")

    def probabilities(models):
        lines = texts("plant2014", data.test, models, tmp_path)[0].splitlines()
        # A line is observation;species;rank;probability.
        return np.array([float(line.split(";")[3]) for line in sorted(lines)])

    ensemble = probabilities([fisher, smoke])
    mean = (probabilities(fisher) + probabilities(smoke)) / 2
    assert ensemble == pytest.approx(mean, abs=1e-5)


def test_one_lifelog_question_is_answered_in_the_terminal(demo, trained, cli):
    def ask(task, query):
        model, _ = trained(task)
        words = ["--data", demo(task).test, "--checkpoint", model, "--query", query]
        return cli("predict", task, *words)

    times, minutes = firstrun.read_run("adlt2018", demo("adlt2018").truth)[3]
    status, out, err = ask("adlt2018", "How long was I driving at weekends?")
    assert status == 0
    assert out.splitlines()[0] == f"{times} time(s), {minutes} minute(s)"
    assert "when: Sat Sun" in err

    _, out, _ = ask("lmrt2018", "cooking on 19 August")
    assert out.count("u1_2016-08-19") == 10


def test_adlt_raises_a_zero_to_one_and_warns(demo, trained, tmp_path, capsys):
    never_happened = "- {id: 1, adl: cooking, places: Nowhere, span: 2017-01-01}\n"
    topics = written(tmp_path, "t.yaml", never_happened)
    model, _ = trained("adlt2018")
    assert texts("adlt2018", demo("adlt2018").test, model, tmp_path, topics=topics) == ["1,1,1\n"]
    assert "refuses a zero" in capsys.readouterr().err
    assert json.loads((tmp_path / "firstrun_run1.json").read_text())["own_prompts"]


def test_sem_untrained_and_with_bad_files(demo, tmp_path, capsys):
    event = shutil.copytree(demo("sem2015").test, tmp_path / "event")
    written(event, "02/broken.jpg", "no photo")
    written(event, "03/empty.mp4", "")
    write_aac(event / "04/undated.m4a", music(3, np.random.default_rng(9))[None], RATE)
    out = tmp_path / "runs"
    run = firstrun.predict("sem2015", event, out, config="smoke", reference="02")[0]
    assert firstrun.check("sem2015", run, event) == []

    # Against gallery 01, the offset of 02 is 7231.25 s, and that of 04 is 3725 s.
    offsets = firstrun.read_run("sem2015", run)["offsets"]
    assert offsets["01"] == pytest.approx(-7231.25, abs=0.002)
    assert offsets["02"] == pytest.approx(0, abs=0.002)
    assert offsets["03"] == pytest.approx(-93343.75, abs=0.002)
    assert offsets["04"] == pytest.approx(3725 - 7231.25, abs=5)
    assert offsets["05"] is None

    times = {name: time for _, name, time in read_timestamps(out / "firstrun_run1_times.csv")}
    shift = times["01/take1.wav"] - datetime(2015, 5, 16, 10)
    assert shift.total_seconds() == pytest.approx(7231.25, abs=0.002)
    assert times["05/take3.wav"] is None

    warnings = capsys.readouterr().err
    for name in ("broken.jpg", "empty.mp4", "undated.m4a"):
        assert name in warnings


def test_sem_trains_with_truth_and_clusters_the_demo(demo, tmp_path):
    data = demo("sem2015")
    model = tmp_path / "model"
    figures = firstrun.train("sem2015", data.train, model, "smoke", truth=data.truth)
    assert figures["matches_trained_on"]["sound"]["real"] == 2
    assert firstrun.load(model).scorer.change.abs().max() > 1e-3
    run = firstrun.predict("sem2015", data.test, tmp_path, model)[0]
    assert firstrun.score("sem2015", run, data.truth).metrics["f1"] == 1
