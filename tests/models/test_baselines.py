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
    return [path.read_text() for path in firstrun.predict(task, data, out, model, **options)]


def test_2014_needs_no_mat_and_ignores_test_labels(demo, trained, tmp_path):
    data, (model, [run]) = (
        shutil.copytree(demo("robot2014").test, tmp_path / "data"),
        trained("robot2014"),
    )
    struct = loadmat(mat := data / "ConfigurationDemo.mat", simplify_cells=True)["Configuration"]
    struct["testInfo"]["class"] = struct["testInfo"]["class"][::-1]
    savemat(mat, {"Configuration": struct})
    firstrun.train("robot2014", data, tmp_path / "model", "smoke")
    assert texts("robot2014", data, tmp_path / "model", tmp_path) == [run.read_text()]
    mat.unlink()
    assert texts("robot2014", data, model, tmp_path) == [run.read_text()]


def test_2014_lists_all_bad_files_or_answers_every_frame(demo, trained, tmp_path, cli):
    data = shutil.copytree(demo("robot2014").test, tmp_path / "data")
    (data / "testVisual/visual_1.png").unlink()
    written(data, "testDepth/depth_1.pcd", "")
    written(data, "testDepth/depth_2.pcd", (data / "testDepth/depth_2.pcd").read_bytes()[:-9])
    write_cloud(data / "testDepth/depth_3.pcd", np.full((60, 80), np.nan))
    words = [
        "predict",
        "robot2014",
        "--data",
        data,
        "--checkpoint",
        trained("robot2014")[0],
        "--out",
        tmp_path / "runs",
    ]
    status, _, err = cli(*words)
    assert (
        status == 2
        and "3 file(s)" in err
        and all(name in err for name in ("visual_1.png", "depth_2.pcd", "skip_bad=true"))
    )
    assert not (tmp_path / "runs").exists() and cli(*words, "skip_bad=true")[0] == 0
    run = tmp_path / "runs/firstrun_run1.results"
    assert firstrun.check("robot2014", run, data) == []
    said, before = (
        firstrun.read_run("robot2014", path) for path in (run, trained("robot2014")[1][0])
    )
    assert [said[n].room for n in (2, 3)] == [before[n].room for n in (2, 3)]


def test_2014_reports_each_input_on_a_named_validation_set(demo, tmp_path):
    data = demo("robot2014").train
    figures = firstrun.train("robot2014", data, tmp_path, "smoke", validation=data, refit=True)
    assert figures["held_out_frames"] == 32 and list(figures["held_out_score"]) == [
        "photo",
        "depth",
        "photo+depth",
    ]
    assert all(row["rooms"] > 16 for row in figures["held_out_score"].values())


def test_the_organisers_preset(demo, tmp_path):
    data = demo("robot2014")
    firstrun.train("robot2014", data.train, tmp_path / "model", "organisers")
    metrics = firstrun.score(
        "robot2014",
        firstrun.predict("robot2014", data.test, tmp_path, tmp_path / "model")[0],
        data.truth,
    ).metrics
    assert metrics["abstained"] == 0 and metrics["room_accuracy"] > 0.9


def test_the_organisers_classifier_is_scikit_learns(real):
    from sklearn.metrics.pairwise import chi2_kernel
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import SVC

    features, rooms, objects = (
        read_mat(real / f"robot2014/{n}ForTest.mat", f"{n}ForTest")
        for n in ("features", "clases", "objects")
    )
    machines = svm.OrganisersBaseline(
        {"method": "svm"}, list("abcdefghij"), list("stuvwxyz"), ["photo"]
    )
    machines.fit(features[:300], rooms[:300].astype(int) - 1, objects.T[:300])
    expected = (
        OneVsRestClassifier(SVC(kernel=chi2_kernel))
        .fit(features[:300], rooms[:300])
        .predict(features[300:])
    )
    assert (
        machines.classify({"photo": torch.tensor(features[300:])})[:, :10].argmax(1) + 1
    ).tolist() == expected.tolist()


def test_2009_judges_frames_alone_and_never_looks_ahead(demo, trained, tmp_path):
    photos, (model, runs) = read_sequence(demo("robot2009").test).photos, trained("robot2009")
    alone, over_time = (list(firstrun.read_run("robot2009", run).values()) for run in runs)
    assert "UK" in alone
    for name, order in (
        ("shuffled", np.random.default_rng(0).permutation(len(photos))[:60]),
        ("cut", range(41)),
    ):
        for time, row in enumerate(order):
            written(tmp_path, f"{name}/t{time}_rBO_x0_y0_a0.png", photos[row].read_bytes())
        said = [
            list(firstrun.read_run("robot2009", run).values())
            for run in firstrun.predict("robot2009", tmp_path / name, tmp_path / "runs", model)
        ]
        assert said[0] == [alone[row] for row in order]
    assert said[1] == over_time[:41]


def test_2009_trains_on_several_sequences_with_validation(demo, tmp_path):
    data = demo("robot2009")
    figures = firstrun.train(
        "robot2009",
        [data.train] * 2,
        tmp_path / "model",
        "smoke",
        validation=data.train,
        finetune=True,
        epochs=1,
        head_epochs=8,
    )
    assert figures["held_out_frames"] == 76
    assert (
        firstrun.score(
            "robot2009",
            firstrun.predict("robot2009", data.test, tmp_path, tmp_path / "model")[0],
            data.truth,
        ).score
        > 40
    )


def test_2009_takes_the_known_rooms_from_the_runs_json(demo, tmp_path, cli):
    data = demo("robot2009")
    for photo in read_sequence(data.train).photos:
        written(tmp_path, f"train/{photo.name.replace('_rKT', '_rGarage')}", photo.read_bytes())
    _, out, err = cli(
        "train",
        "robot2009",
        "--data",
        tmp_path / "train",
        "--out",
        tmp_path / "m",
        "--config",
        "smoke",
        "folds=4",
    )
    assert "not_covered" in out and "folds: no effect" in err
    truth = data.truth.read_text().replace("KT", "Garage")
    truths = [
        written(tmp_path, f"{name}.txt", truth.replace("UK", name))
        for name in ("UK", "Unknown", "Attic")
    ]
    for run in firstrun.predict("robot2009", data.test, tmp_path, tmp_path / "m"):
        run.write_text("".join(f"000{line}\n" for line in run.read_text().splitlines()))
        assert firstrun.check("robot2009", run, data.test) == []
        [score] = {firstrun.score("robot2009", run, path).score for path in truths}
        assert score > 70


def test_2009_plain_is_scikit_learns_logistic_regression(demo, tmp_path):
    data = demo("robot2009")
    firstrun.train("robot2009", data.train, tmp_path / "model", "smoke", method="plain")
    alone, over_time = firstrun.predict("robot2009", data.train, tmp_path, tmp_path / "model")
    assert (
        alone.read_text() == over_time.read_text()
        and firstrun.score("robot2009", alone, data.train).score == 76
    )


@pytest.mark.parametrize("rule", ["product", "mean", "max"])
def test_fusion_beats_single_photos(rule, demo, trained, tmp_path):
    data = demo("plant2014")
    runs = firstrun.predict("plant2014", data.test, tmp_path, trained("plant2014")[0], rule=rule)
    fused, single = (firstrun.score("plant2014", run, data.truth).score for run in runs)
    assert fused > single + (0.02 if rule == "max" else 0.1)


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
    figures = firstrun.train("plant2014", data.train, tmp_path / "model", "scratch", **options)
    assert list(figures["observation_score"]) == ["product", "mean", "max"]
    models = [tmp_path / "model", trained("plant2014")[0]]

    def chances(chosen):
        lines = texts("plant2014", data.test, chosen, tmp_path)[0].splitlines()
        return np.array([float(line.split(";")[3]) for line in sorted(lines)])

    assert chances(models) == pytest.approx((chances(models[0]) + chances(models[1])) / 2, abs=1e-5)


def test_one_lifelog_question_is_answered_in_the_terminal(demo, trained, cli):
    times, minutes = firstrun.read_run("adlt2018", demo("adlt2018").truth)[3]
    words = [
        "--data",
        demo("adlt2018").test,
        "--checkpoint",
        trained("adlt2018")[0],
        "--query",
        "How long was I driving at weekends?",
    ]
    status, out, err = cli("predict", "adlt2018", *words)
    assert (status, out.splitlines()[0]) == (
        0,
        f"{times} time(s), {minutes} minute(s)",
    ) and "when: Sat Sun" in err
    words = [
        "--data",
        demo("lmrt2018").test,
        "--checkpoint",
        trained("lmrt2018")[0],
        "--query",
        "cooking on 19 August",
    ]
    assert cli("predict", "lmrt2018", *words)[1].count("u1_2016-08-19") == 10


def test_adlt_raises_a_zero_to_one_and_warns(demo, trained, tmp_path, capsys):
    topics = written(
        tmp_path, "t.yaml", "- {id: 1, adl: cooking, places: Nowhere, span: 2017-01-01}\n"
    )
    assert texts(
        "adlt2018", demo("adlt2018").test, trained("adlt2018")[0], tmp_path, topics=topics
    ) == ["1,1,1\n"]
    assert "refuses a zero" in capsys.readouterr().err
    assert json.loads((tmp_path / "firstrun_run1.json").read_text())["own_prompts"]


def test_sem_untrained_and_with_bad_files(demo, tmp_path, capsys):
    data = demo("sem2015")
    event = shutil.copytree(data.test, tmp_path / "event")
    written(event, "02/broken.jpg", "no photo")
    written(event, "03/empty.mp4", "")
    write_aac(event / "04/undated.m4a", music(3, np.random.default_rng(9))[None], RATE)
    run = firstrun.predict("sem2015", event, tmp_path / "runs", config="smoke", reference="02")[0]
    offsets = firstrun.read_run("sem2015", run)["offsets"]
    assert [offsets[name] for name in ("01", "02", "03", "05")] == pytest.approx(
        [-7231.25, 0, -93343.75, None], abs=0.002
    )
    assert (
        offsets["04"] == pytest.approx(3725 - 7231.25, abs=5)
        and firstrun.check("sem2015", run, event) == []
    )
    times = {
        name: time for _, name, time in read_timestamps(tmp_path / "runs/firstrun_run1_times.csv")
    }
    assert (times["01/take1.wav"] - datetime(2015, 5, 16, 10)).total_seconds() == pytest.approx(
        7231.25, abs=0.002
    )
    assert times["05/take3.wav"] is None
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("broken.jpg", "empty.mp4", "undated.m4a"))


def test_sem_trains_with_truth_and_clusters_the_demo(demo, tmp_path):
    data = demo("sem2015")
    figures = firstrun.train("sem2015", data.train, tmp_path / "model", "smoke", truth=data.truth)[
        "matches_trained_on"
    ]
    assert figures["sound"]["real"] == 2
    assert firstrun.load(tmp_path / "model").scorer.change.abs().max() > 1e-3
    run = firstrun.predict("sem2015", data.test, tmp_path, tmp_path / "model")[0]
    assert firstrun.score("sem2015", run, data.truth).metrics["f1"] == 1
