"""The module that `load` returns is the model that `predict` runs; `features` is its first half."""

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
# The task, its settings for training (None takes the shared smoke model), and those for deciding.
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
    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, devices=1)
    return trainer.predict(module, datamodule)


@pytest.mark.parametrize(("task", "training", "deciding"), CASES)
def test_a_trainer_gives_the_answers_of_predict(task, training, deciding, demo, trained, tmp_path):
    data = demo(task)
    if training:
        model = tmp_path / "model"
        firstrun.train(task, data.train, model, "smoke", **training)
    else:
        model, _ = trained(task)
    options = data.options.get("predict", {})

    module = firstrun.load(model, **deciding)
    assert isinstance(module, lightning.LightningModule)
    datamodule = module.datamodule(data.test, **options)
    outputs = predicted(module, datamodule)
    by_module = module.write_run(outputs, datamodule, tmp_path / "module", team="me", run=2)
    assert by_module[0].name.startswith("me_run2")
    record = json.loads((tmp_path / "module/me_run2.json").read_text())
    assert record["pretrained"] is False

    out = tmp_path / "command"
    by_command = firstrun.predict(task, data.test, out, model, **options, **deciding, precision=32)
    pairs = list(zip(by_module, by_command, strict=True))
    for run, expected in pairs[: find(task).benchmark.scored_files]:
        assert_same_answers(task, run, expected)


class Constant(torch.nn.Module):
    def forward(self, images):
        return torch.tensor([3.0, 8.0]).log().expand(len(images), 2)


def test_a_users_network_writes_the_run_that_its_score_measured(demo, tmp_path):
    """With the prior counted once for each photo, the likeliest species would be another."""
    data = datasets.PlantDataModule(demo("plant2014").train, demo("plant2014").test, image_size=16)
    common, rare = data.classes[:2]
    log_prior = np.log([0.8, 0.2])
    module = models.PlantClassifier(Constant(), [common, rare], class_prior=log_prior)
    outputs = predicted(module, data)

    runs = module.write_run(outputs, data, tmp_path)

    # A photo has a likelihood ratio of 3/8, against a prior of 4 to 1.
    # With two photos, the odds of the common species are 4 * (3/8)**2, which is below 1.
    rankings = firstrun.read_run("plant2014", runs[0]).values()
    assert {tuple(ranking) for ranking in rankings} == {(rare, common)}
    with pytest.raises(firstrun.InputError, match="got 32 outputs"):
        module.write_run(outputs[:1], data, tmp_path)


def test_the_optional_run_of_a_stored_model_is_filtered(trained):
    model, _ = trained("robot2009")
    module = firstrun.load(model)
    # One frame is surely in room 0, and the next leans to room 1. The last column is "unknown".
    outputs = np.zeros((2, len(module.classes) + 1))
    outputs[:, :2] = [[1, 0], [0.3, 0.7]]
    alone, over_time = module.pipeline().aggregate(outputs, None)
    assert alone[1].argmax() == 1
    assert over_time[1].argmax() == 0


def test_the_loaded_objects_are_those_of_the_truth(demo, trained):
    model, _ = trained("robot2014")
    module = firstrun.load(model)
    data = datasets.RoomDataModule(demo("robot2014").train, image_size=48)
    batch = next(iter(data.val_dataloader()))
    first_object = len(module.rooms)
    claimed = module(batch["image"], batch["depth"])[:, first_object:] > 0
    assert (claimed == batch["objects"].bool()).float().mean() > 0.8
    assert torch.equal(module.predict_step(batch)[:, first_object:] > 0.5, claimed)


def plant_probabilities(image_run, photos, classes):
    """Read a run of single photos as a (photos, classes) array."""
    confidences = {}
    for line in image_run.read_text().splitlines():
        photo, species, _, confidence = line.split(";")
        confidences[photo, species] = float(confidence)
    rows = []
    for photo in photos:
        rows.append([confidences[photo, species] for species in classes])
    return np.array(rows)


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
    model = tmp_path / "model"
    firstrun.train(task, data.train, model, "smoke", **settings)
    pixels_only = {"views": False} if task == "plant2014" else {}
    runs = firstrun.predict(task, data.test, tmp_path, model, precision=32, **pixels_only)

    module = firstrun.load(model)
    module.to_onnx(tmp_path / "a.onnx", dynamo=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    batch = next(iter(module.datamodule(data.test, batch_size=1).predict_dataloader()))
    inputs = {}
    for port, key in zip(session.get_inputs(), ("image", "depth"), strict=False):
        inputs[port.name] = batch[key].numpy()
    logits = torch.from_numpy(session.run(None, inputs)[0])
    probabilities = module.probabilities(logits).numpy()

    if task == "robot2014":
        with np.load(tmp_path / "firstrun_run1_details.npz") as details:
            expected = np.hstack([details["room_probabilities"], details["object_probabilities"]])
    else:
        expected = plant_probabilities(runs[1], firstrun.items(task, data.test), module.classes)
    assert probabilities == pytest.approx(expected[: len(probabilities)], abs=2e-3)


@pytest.mark.parametrize("task", all_tasks())
def test_features_have_a_row_for_each_item_and_are_what_encode_gives(
    task, demo, trained, tmp_path, cli
):
    data = demo(task)
    model, _ = trained(task)
    words = ["--data", data.test, "--checkpoint", model, "--out", tmp_path / "a.npz"]
    status, _, _ = cli("features", task, *words, "precision=32")
    assert status == 0
    columns = dict(np.load(tmp_path / "a.npz"))
    assert {len(column) for column in columns.values()} == {len(columns["item"])}
    without_model = firstrun.features(task, data.test, config="smoke", precision=32)
    assert without_model["photo"] == pytest.approx(columns["photo"])
    if task == "sem2015":
        return

    assert columns["item"].tolist() == firstrun.items(task, data.test)
    module = firstrun.load(model)
    datamodule = module.datamodule(data.test, **data.options.get("predict", {}))
    images = datamodule.test_set[0]["image"]
    if task != "plant2025":  # A plot is already a batch, of its tiles.
        images = images[None]
    encoded = module.encode(images)
    if task == "robot2014":
        encoded = encoded["photo"]
    assert encoded.detach().numpy().ravel() == pytest.approx(columns["photo"][0].ravel(), abs=1e-4)


def test_an_own_head_on_the_features(demo, trained, tmp_path):
    data = demo("plant2014")
    model, _ = trained("plant2014")
    train = firstrun.features("plant2014", data.train, model)
    test = firstrun.features("plant2014", data.test, model)
    split_lines = (model / "split.csv").read_text().splitlines()[1:]
    assert train["fold"].tolist() == [int(line.split(",")[1]) for line in split_lines]
    assert "label" not in test
    assert set(test["view"]) <= set(datasets.PlantDataset.views)

    head = LogisticRegression(max_iter=1000).fit(train["photo"], train["label"])
    classes = head.classes_
    by_photo = head.predict_proba(test["photo"])
    by_observation = []
    for name in dict.fromkeys(test["observation"]):  # In the order of first appearance.
        by_observation.append(by_photo[test["observation"] == name].mean(axis=0))

    fused = firstrun.write_run(
        "plant2014", by_photo, data.test, tmp_path / "a", classes, rule="mean"
    )
    given = firstrun.write_run("plant2014", by_observation, data.test, tmp_path / "b", classes)
    assert_same_answers("plant2014", fused[0], given[0])
    assert firstrun.check("plant2014", given[0], data.test) == []
    assert firstrun.score("plant2014", given[0], data.truth).score > 0.7


def test_the_features_of_training_frames_have_their_labels(demo):
    columns = firstrun.features(
        "robot2014", demo("robot2014").train, config="smoke", part="training"
    )
    assert {"depth", "label", "objects", "fold"} <= columns.keys()
    assert columns["objects"].shape == (len(columns["item"]), len(columns["object_names"]))
