"""The module that `load` returns is the model that `predict` runs, and `features` is its first half."""

import json

import lightning
import numpy as np
import pytest
import torch
from helpers import assert_same_answers
from sklearn.linear_model import LogisticRegression

import firstrun
from firstrun import datasets, models
from firstrun.tasks import all_tasks, find

TUNED = {"finetune": True, "epochs": 1, "head_epochs": 8}
CASES = [
    ("plant2014", {"lda": True, "tta": 4, "rule": "attention", **TUNED}, {}),
    ("plant2014", {"method": "plain"}, {"rule": "mean", "top": 4}),
    ("plant2025", {"tta": 2}, {"grids": "1,3", "pool": "mean"}),
    ("robot2014", {"tta": 3, "depth_size": 32}, {"visio_name": "Videoconference"}),
    ("robot2014", {"method": "plain"}, {}),
    ("robot2014", {"method": "svm"}, {}),
    ("robot2009", None, {"boundary": 0.6, "unknown_share": 0.4}),
    ("robot2009", {"method": "plain"}, {}),
    ("adlt2018", None, {"bridge": 0}),
    ("lmrt2018", None, {"diversity": 4}),
    ("sem2015", None, {"fallback": "clock", "photo_window": 5}),
]


def predicted(module, datamodule):
    return lightning.Trainer(logger=False, enable_progress_bar=False, devices=1).predict(
        module, datamodule
    )


@pytest.mark.parametrize(("task", "training", "deciding"), CASES)
def test_a_trainer_gives_the_answers_of_predict(task, training, deciding, demo, trained, tmp_path):
    data, model = demo(task), tmp_path / "model" if training else trained(task)[0]
    if training:
        firstrun.train(task, data.train, model, "smoke", **training)
    module, options = firstrun.load(model, **deciding), data.options.get("predict", {})
    datamodule = module.datamodule(data.test, **options)
    ours = module.write_run(
        predicted(module, datamodule), datamodule, tmp_path / "module", team="me", run=2
    )
    theirs = firstrun.predict(
        task, data.test, tmp_path / "command", model, **options, **deciding, precision=32
    )
    assert isinstance(module, lightning.LightningModule) and ours[0].name.startswith("me_run2")
    for pair in list(zip(ours, theirs, strict=True))[: find(task).benchmark.scored_files]:
        assert_same_answers(task, *pair)
    assert json.loads((tmp_path / "module/me_run2.json").read_text())["pretrained"] is False


def test_a_users_network_writes_the_run_that_its_score_measured(demo, tmp_path):
    """With the prior counted once for each photo, the likeliest species would be another."""
    data = datasets.PlantDataModule(demo("plant2014").train, demo("plant2014").test)
    common, rare = data.classes[:2]
    module = models.PlantClassifier(
        torch.nn.Identity(), [common, rare], class_prior=np.log([0.8, 0.2])
    )
    outputs = torch.tensor([[0.6, 0.4]]).expand(
        len(data.test_set), 2
    )  # Odds of 3 to 2, against a prior of 4 to 1.
    answers = firstrun.read_run("plant2014", module.write_run([outputs], data, tmp_path)[0])
    assert {tuple(species) for species in answers.values()} == {
        (rare, common)
    }  # Two photos: 4 * (3 / 8) ** 2 < 1.
    with pytest.raises(firstrun.InputError, match="got 3 outputs"):
        module.write_run([outputs[:3]], data, tmp_path)


def test_the_optional_run_of_a_stored_model_is_filtered(trained):
    module = firstrun.load(trained("robot2009")[0])
    outputs = np.pad([[1, 0], [0.3, 0.7]], [(0, 0), (0, len(module.classes) - 1)])
    assert [run[1].argmax() for run in module.pipeline().aggregate(outputs, None)] == [1, 0]


def test_the_loaded_objects_are_those_of_the_truth(demo, trained):
    module = firstrun.load(trained("robot2014")[0])
    batch = next(
        iter(datasets.RoomDataModule(demo("robot2014").train, image_size=48).val_dataloader())
    )
    claimed = module(batch["image"], batch["depth"])[:, len(module.rooms) :] > 0
    assert (claimed == batch["objects"].bool()).float().mean() > 0.8
    assert torch.equal(module.predict_step(batch)[:, len(module.rooms) :] > 0.5, claimed)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("plant2014", {"tta": 4, "lda": True}),
        ("plant2014", {"backbone": "fisher"}),
        ("robot2014", {}),
    ],
)
@pytest.mark.traces
def test_onnx_gives_the_probabilities_of_predict(task, settings, demo, tmp_path):
    import onnxruntime

    data = demo(task)
    firstrun.train(task, data.train, tmp_path / "model", "smoke", **settings)
    pixels_only = {"views": False} if task == "plant2014" else {}
    runs = firstrun.predict(
        task, data.test, tmp_path, tmp_path / "model", precision=32, **pixels_only
    )
    module = firstrun.load(tmp_path / "model")
    module.to_onnx(tmp_path / "a.onnx", dynamo=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    batch = next(iter(module.datamodule(data.test, batch_size=1).predict_dataloader()))
    inputs = {
        port.name: batch[key].numpy()
        for port, key in zip(session.get_inputs(), ("image", "depth"), strict=False)
    }
    probabilities = module.probabilities(torch.from_numpy(session.run(None, inputs)[0])).numpy()
    if task == "robot2014":
        with np.load(tmp_path / "firstrun_run1_details.npz") as details:
            expected = np.hstack([details["room_probabilities"], details["object_probabilities"]])
    else:
        lines = [line.split(";") for line in runs[1].read_text().splitlines()]
        said = {(query, species): float(value) for query, species, _, value in lines}
        expected = np.array(
            [
                [said[item, name] for name in module.classes]
                for item in firstrun.items(task, data.test)
            ]
        )
    assert probabilities == pytest.approx(expected[: len(probabilities)], abs=2e-3)


@pytest.mark.parametrize("task", all_tasks())
def test_features_have_a_row_for_each_item_and_are_what_encode_gives(
    task, demo, trained, tmp_path, cli
):
    data, model = demo(task), trained(task)[0]
    assert (
        cli(
            "features",
            task,
            "--data",
            data.test,
            "--checkpoint",
            model,
            "--out",
            tmp_path / "a.npz",
            "precision=32",
        )[0]
        == 0
    )
    columns = dict(np.load(tmp_path / "a.npz"))
    assert {len(column) for column in columns.values()} == {len(columns["item"])}
    assert firstrun.features(task, data.test, config="smoke", precision=32)[
        "photo"
    ] == pytest.approx(columns["photo"])
    if task != "sem2015":
        assert columns["item"].tolist() == firstrun.items(task, data.test)
        module = firstrun.load(model)
        images = module.datamodule(data.test, **data.options.get("predict", {})).test_set[0][
            "image"
        ]
        encoded = module.encode(images if task == "plant2025" else images[None])
        encoded = encoded["photo"] if task == "robot2014" else encoded
        assert encoded.detach().numpy().ravel() == pytest.approx(
            columns["photo"][0].ravel(), abs=1e-4
        )


def test_an_own_head_on_the_features(demo, trained, tmp_path):
    data, model = demo("plant2014"), trained("plant2014")[0]
    train, test = (
        firstrun.features("plant2014", folder, model) for folder in (data.train, data.test)
    )
    folds = [int(line.split(",")[1]) for line in (model / "split.csv").read_text().splitlines()[1:]]
    assert (
        train["fold"].tolist() == folds
        and "label" not in test
        and {*test["view"]} <= {*datasets.PlantDataset.views}
    )
    head = LogisticRegression(max_iter=1000).fit(train["photo"], train["label"])
    by_photo, observations = head.predict_proba(test["photo"]), test["observation"]
    means = [by_photo[observations == name].mean(0) for name in dict.fromkeys(observations)]
    fused = firstrun.write_run(
        "plant2014", by_photo, data.test, tmp_path / "a", head.classes_, rule="mean"
    )
    given = firstrun.write_run("plant2014", means, data.test, tmp_path / "b", head.classes_)
    assert_same_answers("plant2014", fused[0], given[0])
    assert (
        firstrun.check("plant2014", given[0], data.test) == []
        and firstrun.score("plant2014", given[0], data.truth).score > 0.7
    )


def test_the_features_of_training_frames_have_their_labels(demo):
    columns = firstrun.features(
        "robot2014", demo("robot2014").train, config="smoke", part="training"
    )
    assert {"depth", "label", "objects", "fold"} <= columns.keys()
    assert columns["objects"].shape == (len(columns["item"]), len(columns["object_names"]))
